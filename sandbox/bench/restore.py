"""What `guardian repair` costs when it restores a whole release from its backup."""

import statistics

from sandbox.bench import check, wide_fleet
from sandbox.bench.daemon import new_daemon
from sandbox.bench.etcd import Etcd
from sandbox.client import path
from sandbox.control_plane import ControlPlane
from sandbox.waiting import wait_until

_TIMEOUT = 600


def cpu(plane: ControlPlane, objects: int) -> float:
    """Returns the median CPU time. Before each restore, the release's record and all its objects are deleted."""
    namespace, home = (plane.create_namespace(f"{role}-{objects}") for role in ("restore", "store"))
    wide_fleet.load_large_release(plane, namespace, "many", objects)
    with new_daemon(plane, plane.kubeconfig(), f"cluster:{home}", f"--namespace={namespace}") as daemon:
        daemon.wait_ready(_TIMEOUT)
        wait_until(lambda: Etcd(plane).count(f"/registry/secrets/{home}/guardian-backup-"), _TIMEOUT, "the backup")
        daemon.terminate()
    return statistics.median(_restore(plane, namespace, home, objects) for _ in range(check.RUNS))


def _restore(plane: ControlPlane, namespace: str, home: str, objects: int) -> float:
    collections = [path(plural, namespace) for plural in ("secrets", *wide_fleet.PLURALS)]
    for collection in collections:
        plane.client.delete(collection)
    cost, _ = check.measure(
        plane, [check.PROGRAM, "repair", "many", "-n", namespace, f"--state=cluster:{home}", "--yes"]
    )
    if (found := sum(len(plane.client.items(collection)) for collection in collections)) != objects + 1:
        raise RuntimeError(f"{found} objects came back, of {objects} and their record")
    return cost.cpu
