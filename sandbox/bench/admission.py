"""What the admission webhook adds to a request."""

import statistics
import time
from contextlib import suppress
from typing import NamedTuple

from sandbox.admission import Admission, calls
from sandbox.client import Client, Refused, path
from sandbox.control_plane import ControlPlane
from sandbox.daemon import Daemon
from sandbox.helm import Helm

REQUESTS = 100


class Latency(NamedTuple):
    median: float  # milliseconds
    p95: float

    def __str__(self) -> str:
        return f"{self.median:.1f} ms, p95 {self.p95:.1f} ms"


def latencies(plane: ControlPlane, home: str) -> dict[str, Latency]:
    helm = Helm(plane, 4, plane.create_namespace("admitted"))
    for release in ("plain", "protected"):
        helm.install(release, values={"replicas": 0})
    rules = {"protect": [{"release": "protected"}]}
    results = {
        "a deletion, no webhook": _time(plane.client, "plain"),
        "an edit, no webhook": _time_edits(plane.client, "plain"),
    }
    with Admission(plane, plane.folder, home) as admission:
        arguments = "--interval=1h", f"--state=cluster:{home}", *admission.arguments()
        with Daemon(plane.folder, plane.kubeconfig(), *arguments, rules=rules) as daemon:
            before = calls(admission.connect(daemon.wait_ready(600)))
            time.sleep(5)  # The daemon scans once more after it has opened its watches.
            results |= {
                "a deletion, unprotected": _time(plane.client, "plain"),
                "a deletion, protected": _time(plane.client, "protected"),
                "an edit": _time_edits(plane.client, "protected"),
            }
            refused = daemon.metric("guardian_admission_requests_total", result="refused")
            if (calls(daemon) - before, refused) != (3 * REQUESTS, REQUESTS):
                raise RuntimeError("the webhook was not asked, or did not refuse, each time")
    return results


def _time(client: Client, release: str) -> Latency:
    """Times real deletions of one of the release's objects. The object is put back after each deletion."""
    times, obj = [], client.get(path("configmaps", "admitted", release))
    obj["metadata"] = {key: obj["metadata"][key] for key in ("name", "labels", "annotations")}
    for _ in range(REQUESTS):
        began = time.perf_counter()
        with suppress(Refused):
            client.delete(path("configmaps", "admitted", release))
        times.append((time.perf_counter() - began) * 1000)
        with suppress(Refused):
            client.create(path("configmaps", "admitted"), obj)
        time.sleep(0.05)  # This imitates one user's requests, and is not a load test.
    return Latency(statistics.median(times), statistics.quantiles(times, n=20)[-1])


def _time_edits(client: Client, release: str) -> Latency:
    """Times real edits of the release's Deployment."""
    times = []
    for count in range(REQUESTS):
        began = time.perf_counter()
        client.patch(path("deployments", "admitted", release), {"spec": {"minReadySeconds": count + 1}})
        times.append((time.perf_counter() - began) * 1000)
        time.sleep(0.05)
    return Latency(statistics.median(times), statistics.quantiles(times, n=20)[-1])
