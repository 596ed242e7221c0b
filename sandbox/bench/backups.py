"""What backing up every release costs the daemon, and what it says when the budget is spent."""

import signal
import time
from typing import NamedTuple

from sandbox.bench import deletions, usage, wide_fleet
from sandbox.bench.daemon import new_daemon, notifying
from sandbox.bench.etcd import Etcd
from sandbox.client import path
from sandbox.control_plane import ControlPlane
from sandbox.daemon import Daemon
from sandbox.receiver import RecordingReceiver
from sandbox.waiting import wait_until

HOME = "helm-guardian"
LOST = 10  # backups that the spent budget has no room for
_LATER_DELETIONS = 10
_TIMEOUT = 600


class FirstBackups(NamedTuple):
    taken: int
    seconds: float  # from the start of the process until that many were taken
    cpu: float
    delays_meanwhile: list[float]  # from a deletion to its alert
    delays_later: list[float]
    size: float  # of all backups, in bytes
    peak: int


class SpentBudget(NamedTuple):
    missing: float  # as the metric counts them
    peak: int


def first_backups(plane: ControlPlane, releases: int, patience: float) -> FirstBackups:
    """Starts a daemon with no `backup` in its rules on an empty store, and deletes objects while it takes backups.

    After `patience` seconds, it returns what it has measured so far.
    """
    etcd, state = Etcd(plane), f"cluster:{plane.create_namespace(HOME)}"
    # A prime stride spreads the deletions over releases with a backup and releases without.
    targets = (wide_fleet.release_name(number * 7919 % releases) for number in range(releases))
    began = time.monotonic()
    with RecordingReceiver() as hook, new_daemon(plane, plane.kubeconfig(), state, rules=notifying(hook)) as daemon:

        def taken() -> int:
            daemon.process.require_running()
            return etcd.count(f"/registry/secrets/{HOME}/guardian-backup-")

        def delay() -> float:
            time.sleep(0.5)
            return deletions.seconds_to_alert(plane.client, hook, *next(targets))

        wait_until(taken, _TIMEOUT, "the first backup")
        meanwhile = [delay()]
        while (count := taken()) < releases and time.monotonic() - began < patience:
            meanwhile.append(delay())
        seconds, cpu = time.monotonic() - began, usage.cpu(daemon.process.pid)
        if count < releases:
            return FirstBackups(count, seconds, cpu, meanwhile, [], _size(daemon), _peak(daemon))
        daemon.wait_ready(_TIMEOUT)
        daemon.process.signal(signal.SIGHUP)  # A reload is followed by a full scan, which lists the backups.
        later = [delay() for _ in range(_LATER_DELETIONS)]
        size, peak = _size(daemon), _peak(daemon)
        daemon.terminate()  # The next daemon can then take the Lease at once.
    return FirstBackups(count, seconds, cpu, meanwhile, later, size, peak)


def spent_budget(plane: ControlPlane) -> SpentBudget:
    """Deletes some backups, and starts a daemon whose budget has no room to take them again."""
    for backup in plane.client.get(f"{path('secrets', HOME)}?limit={LOST}")["items"]:
        plane.client.delete(path("secrets", HOME, backup["metadata"]["name"]))
    with new_daemon(plane, plane.kubeconfig(), f"cluster:{HOME}", "--backup-budget=4Ki") as daemon:
        daemon.wait_ready(_TIMEOUT)
        usage.cpu_once_idle(daemon.process.pid, 0.1)  # It is ready before it has looked at every backup.
        return SpentBudget(daemon.metric("guardian_backups_missing") or 0, _peak(daemon))


def _size(daemon: Daemon) -> float:
    return daemon.metric("guardian_backup_bytes") or 0


def _peak(daemon: Daemon) -> int:
    return usage.memory(daemon.process.pid, "VmHWM")
