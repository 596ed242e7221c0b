"""What the daemon costs, and how soon it alerts."""

import signal
import statistics
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from urllib3.exceptions import HTTPError

from sandbox.bench import deletions, fleet, usage
from sandbox.bench.check import RUNS
from sandbox.client import Json
from sandbox.control_plane import ControlPlane
from sandbox.daemon import Daemon
from sandbox.helm import Helm
from sandbox.proxy import Proxy, Request
from sandbox.receiver import RecordingReceiver
from sandbox.waiting import wait_until

_AS_IN_THE_IMAGE = {"MALLOC_ARENA_MAX": "1"}
_WARM_UP = 5


class Scans(NamedTuple):
    filling_cpu: float
    first_cpu: float
    quiet_cpu: float
    bodies: int  # requests for records' bodies, in all the quiet scans
    peak: float  # megabytes


class Churn(NamedTuple):
    p95: float
    before: float  # megabytes
    after: float
    peak: float


def scans(plane: ControlPlane, state: str) -> Scans:
    """Measures first and quiet scans. The first start also fills the store, so the medians leave it out."""
    starts = [_start(plane, state) for _ in range(1 + RUNS)]
    first, quiet = (statistics.median(start[field] for start in starts[1:]) for field in (0, 1))
    bodies, peak = sum(start[2] for start in starts), max(start[3] for start in starts)
    return Scans(starts[0][0], first, quiet, bodies, peak)


def _start(plane: ControlPlane, state: str) -> tuple[float, float, int, float]:
    with Proxy(plane) as proxy, new_daemon(plane, proxy.kubeconfig(), state) as daemon:
        wait_until(lambda: _is_listening(daemon))
        imports = usage.cpu(daemon.process.pid)
        daemon.wait_ready(600)
        first = usage.cpu(daemon.process.pid) - imports
        usage.cpu_once_idle(daemon.process.pid)
        if not any(map(_fetches_bodies, proxy.requests)):
            raise RuntimeError("a request for bodies is not recognised")
        proxy.requests.clear()
        done, before = _scans_done(daemon), usage.cpu(daemon.process.pid)
        daemon.process.signal(signal.SIGHUP)  # A reload is followed by a full scan.
        quiet = usage.cpu_once_idle(daemon.process.pid) - before
        if _scans_done(daemon) != done + 1:
            raise RuntimeError("what was measured is not one scan")
        peak = _megabytes(daemon, "VmHWM")
        daemon.terminate()  # The next daemon can then take the Lease at once.
        return first, quiet, sum(map(_fetches_bodies, proxy.requests)), peak


def churn(plane: ControlPlane, state: str, rounds: int) -> Churn:
    """Each round is a full scan, the deletion and return of one object, and real Helm work."""
    helm, delays, before = Helm(plane, 4, plane.create_namespace("churn")), [], 0.0
    helm.install("web", values={"replicas": 0})
    with RecordingReceiver() as hook, new_daemon(plane, plane.kubeconfig(), state, rules=notifying(hook)) as daemon:
        daemon.wait_ready(600)
        usage.cpu_once_idle(daemon.process.pid)
        for number in range(_WARM_UP + rounds):
            before = _megabytes(daemon, "VmRSS") if number == _WARM_UP else before
            done = _scans_done(daemon)
            daemon.process.signal(signal.SIGHUP)
            helm.upgrade("web", "--history-max=10", values={"replicas": 0, "extraConfigMap": number % 2 == 0})
            if number % 5 == 0:
                helm.install(f"brief-{number}", values={"replicas": 0})
                helm.uninstall(f"brief-{number}")
            time.sleep(number % 8 / 8)  # The delay varies, so that deletions meet every part of a scan.
            delays.append(deletions.seconds_to_alert(plane.client, hook, *fleet.release_name(number)))
            while _scans_done(daemon) == done:
                time.sleep(0.5)  # At this size, a scrape costs the daemon a large part of a scan.
        usage.cpu_once_idle(daemon.process.pid)
        after = _megabytes(daemon, "VmRSS")
        memory = before, after, _megabytes(daemon, "VmHWM")
        daemon.terminate()
    helm.uninstall("web")
    return Churn(statistics.quantiles(delays[_WARM_UP:], n=20, method="inclusive")[-1], *memory)


def new_daemon(plane: ControlPlane, kubeconfig: Path, state: str, *flags: str, rules: Json | None = None) -> Daemon:
    """Returns a daemon that is not started yet, and that scans only when it is asked to."""
    arguments = "--interval=1h", f"--state={state}", *flags
    return Daemon(plane.folder, kubeconfig, *arguments, rules=rules, variables=_AS_IN_THE_IMAGE)


def notifying(receiver: RecordingReceiver) -> Json:
    """Returns rules that send every notification to this receiver."""
    return {"receivers": [{"name": "hook", "webhook": {"url": receiver.url}}]}


def _is_listening(daemon: Daemon) -> bool:
    with suppress(HTTPError):
        return daemon.get("/healthz").status == 200
    return False


def _scans_done(daemon: Daemon) -> float:
    lines = daemon.get("/metrics").data.decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith("guardian_scans_total"))


def _fetches_bodies(request: Request) -> bool:
    selectors = request.query.get("labelSelector", "") + request.query.get("fieldSelector", "")
    return "status!=superseded" in selectors or "sh.helm.release" in selectors


def _megabytes(daemon: Daemon, field: str) -> float:
    return usage.memory(daemon.process.pid, field) / 1e6
