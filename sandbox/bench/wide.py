"""What the daemon costs on the wide fleet, and how soon it alerts there."""

import signal
import statistics
import time
from typing import NamedTuple

from sandbox.bench import deletions, usage, wide_fleet
from sandbox.bench.check import RUNS
from sandbox.bench.daemon import new_daemon
from sandbox.bench.etcd import Etcd
from sandbox.bench.status_writes import status_writes
from sandbox.control_plane import ControlPlane
from sandbox.daemon import Daemon
from sandbox.receiver import RecordingReceiver
from sandbox.waiting import wait_until

HOME = "helm-guardian"
DELETIONS = 30
WRITE_SECONDS = 30
_WARM_UP_SECONDS = 5
_TIMEOUT = 600
_IDLE_SHARE = 0.1  # of a core. What the daemon uses between scans can grow with the fleet.
_BACKUP_BUDGET = "4Ki"  # A few backups fit.


class EarlyAlert(NamedTuple):
    """An alert about an incident that happened before the store was full."""

    seconds: float
    documents: int  # The store held at most this many when the alert arrived.


class FirstStart(NamedTuple):
    cpu: float
    broken_before: EarlyAlert  # timed from the start of the process
    deleted_meanwhile: EarlyAlert  # timed from the deletion


def first_start(plane: ControlPlane, daemon: Daemon, receiver: RecordingReceiver, releases: int) -> FirstStart:
    """Starts the daemon on an empty store, with two incidents, and leaves it running on a healthy fleet."""
    etcd = Etcd(plane)

    def documents() -> int:
        daemon.process.require_running()
        return etcd.count(f"/registry/configmaps/{HOME}/guardian-memory-")

    broken = deletions.delete(plane.client, *wide_fleet.release_name(releases - 1))
    began = time.monotonic()
    daemon.start()
    wait_until(documents, _TIMEOUT, "the first document")
    deleted = deletions.delete(plane.client, *wide_fleet.release_name(releases - 2))
    if documents() >= releases:
        raise RuntimeError("the store was full before the deletion; use more releases")
    alerts: dict[str, EarlyAlert] = {}

    def both_arrived() -> bool:
        for deletion, since in ((broken, began), (deleted, deleted.began)):
            if deletion.name not in alerts and (post := deletion.notification(receiver)):
                alerts[deletion.name] = EarlyAlert(post.arrived - since, documents())
        return len(alerts) == 2

    wait_until(both_arrived, _TIMEOUT, "both alerts")
    wait_until(lambda: documents() == releases, _TIMEOUT, "a document for each release")
    daemon.wait_ready(_TIMEOUT)
    cpu = usage.cpu_once_idle(daemon.process.pid, _IDLE_SHARE)
    for deletion in (broken, deleted):
        deletion.undo(plane.client)
        deletion.wait_for(receiver, "resolved")
    return FirstStart(cpu, alerts[broken.name], alerts[deleted.name])


def quiet_scan_cpu(daemon: Daemon) -> float:
    """Returns the median CPU time of a full scan that finds no change."""
    pid, costs = daemon.process.pid, []
    usage.cpu_once_idle(pid, _IDLE_SHARE)
    before = _scrape(daemon)
    for _ in range(RUNS):
        began = usage.cpu_once_idle(pid, _IDLE_SHARE)
        daemon.process.signal(signal.SIGHUP)  # A reload is followed by a full scan.
        costs.append(usage.cpu_once_idle(pid, _IDLE_SHARE) - began)
        ended, after = time.time(), _scrape(daemon)
        if (after.scans - before.scans, after.complete_scans - before.complete_scans) != (1, 1):
            raise RuntimeError("the measurement did not cover exactly one complete scan")
        if after.last_scan > ended:
            raise RuntimeError(f"the scan ended {after.last_scan - ended:.2f} s after the measurement")
        if after.findings:
            raise RuntimeError(f"the scan was not quiet: {daemon.report()['findings'][:3]}")
        before = after
    return statistics.median(costs)


def api_cpu_under_writes(plane: ControlPlane, releases: int) -> float:
    """Returns the API server's CPU time for WRITE_SECONDS of status writes."""
    with status_writes(plane.client, releases):
        time.sleep(_WARM_UP_SECONDS)
        before = usage.cpu(plane.api_pid)
        time.sleep(WRITE_SECONDS)
        return usage.cpu(plane.api_pid) - before


def api_cpu_with_daemon(plane: ControlPlane, daemon: Daemon, receiver: RecordingReceiver, releases: int) -> float:
    """Measures the same, and verifies that the daemon watched the Deployments and found them healthy."""
    notifications = len(receiver.posts)
    cpu = api_cpu_under_writes(plane, releases)
    after = _scrape(daemon)
    if not after.watches_deployments:
        raise RuntimeError("the daemon does not watch Deployments")
    if after.findings or any(post.body["status"] == "firing" for post in receiver.posts[notifications:]):
        raise RuntimeError("the status writes were not healthy")
    return cpu


def alert_delays(plane: ControlPlane, receiver: RecordingReceiver, releases: int) -> list[float]:
    """Returns the seconds from each deletion to its alert, while status writes go on."""
    delays = []
    with status_writes(plane.client, releases):
        time.sleep(_WARM_UP_SECONDS)
        for number in range(DELETIONS):
            time.sleep(number % 8 / 8)  # The deletions must not fall into step with the daemon's timers.
            release = wide_fleet.release_name(number * releases // DELETIONS)
            delays.append(deletions.seconds_to_alert(plane.client, receiver, *release))
    return delays


def spent_budget_scan(plane: ControlPlane, releases: int) -> tuple[float, int]:
    """Returns a quiet scan's CPU time when every release should have a backup and few fit, and the peak memory."""
    rules, budget = {"backup": [{"namespace": "*"}]}, f"--backup-budget={_BACKUP_BUDGET}"
    with new_daemon(plane, plane.kubeconfig(), f"cluster:{HOME}", budget, rules=rules) as daemon:
        daemon.wait_ready(_TIMEOUT)
        usage.cpu_once_idle(daemon.process.pid, _IDLE_SHARE)
        etcd, prefix = Etcd(plane), f"/registry/secrets/{HOME}/guardian-backup-"
        taken = wait_until(lambda: etcd.count(prefix), _TIMEOUT, "the first backup")
        cpu = quiet_scan_cpu(daemon)
        missing = _scrape(daemon).backups_missing
        if not missing or (etcd.count(prefix), missing) != (taken, releases - taken):
            raise RuntimeError(f"the budget was not spent: {taken} backups were taken, and {missing} are missing")
        return cpu, usage.memory(daemon.process.pid, "VmHWM")


class _Scrape(NamedTuple):
    scans: float
    complete_scans: float
    last_scan: float
    findings: float  # without ObjectRecreated, which the benchmark causes when it puts an object back
    backups_missing: float
    watches_deployments: bool


def _scrape(daemon: Daemon) -> _Scrape:
    """Reads the metrics once. At this size that is expensive for the daemon, so no measurement may include it."""
    samples = daemon.metrics()

    def total(name: str, label: str = "") -> float:
        chosen = (sample for sample in samples if sample.name == f"guardian_{name}")
        return sum(s.value for s in chosen if not label or label in s.labels.values())

    watches = [sample for sample in samples if sample.name == "guardian_watch_up" and sample.value]
    return _Scrape(
        scans=total("scans_total"),
        complete_scans=total("scans_total", "complete"),
        last_scan=total("last_scan_timestamp_seconds"),
        findings=total("finding") - total("finding", "ObjectRecreated"),
        backups_missing=total("backups_missing"),
        watches_deployments=any("deployment" in watch.labels["watch"].lower() for watch in watches),
    )
