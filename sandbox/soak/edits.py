"""What a person does to a release's objects with kubectl."""

import time

from sandbox.client import Json
from sandbox.soak.lane import Lane


def edit_by_hand(lane: Lane) -> None:
    """Changes the password. A rule then reapplies the manifest, or the next upgrade overwrites the edit."""
    _patch(lane, "Secret", "kubectl-edit", {"stringData": {"PASSWORD": "by-hand"}})
    lane.expect_incident("ObjectDrifted", f"Secret/{lane.release.name}")
    if lane.operation.repair:
        lane.expect_repair()
    else:
        lane.deploy(lane.new_values(), "upgrade")


def restart(lane: Lane) -> None:
    annotations = {"kubectl.kubernetes.io/restartedAt": str(time.time())}
    _patch(lane, "Deployment", "kubectl-rollout", {"spec": {"template": {"metadata": {"annotations": annotations}}}})


def _patch(lane: Lane, kind: str, manager: str, change: Json) -> None:
    lane.cluster.read(lambda: lane.client.patch(f"{lane.release.path(kind)}?fieldManager={manager}", change))


WEIGHTS = {edit_by_hand: 6, restart: 4}
