"""What a person does to a release's objects with kubectl or a script."""

import time

from sandbox.client import Json
from sandbox.soak.lane import Lane


def edit_by_hand(lane: Lane) -> None:
    """Changes the image. A rule then reapplies the manifest, or the next upgrade overwrites the edit."""
    [container] = _containers(lane)
    edited = container | {"image": "example.invalid/gateway:by-hand"}
    _patch(lane, lane.random.choice(("kubectl-edit", "python-urllib3")), {"spec": {"containers": [edited]}})
    lane.expect_incident("ObjectDrifted", f"Deployment/{lane.release.name}")
    if lane.operation.repair:
        lane.expect_repair()
    else:
        lane.deploy(lane.new_values(), "upgrade")
    if _containers(lane) != [container]:
        lane.operation.damage.append("its container is not as it was before the edit")


def restart(lane: Lane) -> None:
    annotations = {"kubectl.kubernetes.io/restartedAt": str(time.time())}
    _patch(lane, "kubectl-rollout", {"metadata": {"annotations": annotations}})


def _containers(lane: Lane) -> list[Json]:
    deployment = lane.cluster.read(lambda: lane.client.get(lane.release.path("Deployment")))
    return list(deployment["spec"]["template"]["spec"]["containers"])


def _patch(lane: Lane, manager: str, template: Json) -> None:
    lane.patch_as(manager, lane.release.path("Deployment"), {"spec": {"template": template}})


WEIGHTS = {edit_by_hand: 6, restart: 4}
