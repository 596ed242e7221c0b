"""Deletions that do not simply remove an object of the manifest: it comes back, or a finalizer holds it."""

import time
from contextlib import suppress

from guardian.core.memory import Memory
from sandbox.client import Json, Refused, path
from sandbox.soak.lane import CONTROLLER, REPAIR_AFTER, Lane
from sandbox.soak.release import KINDS


def recreate_object(lane: Lane) -> None:
    """Replaces a ConfigMap as `kubectl replace --force` does. The finding ends when an upgrade drops the ConfigMap."""
    name, config_maps = lane.new_name(), path("configmaps", lane.namespace)
    declared: Json = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}
    with lane.extra_objects(declared):
        old = _wait_until_tracked(lane, name)
        copy = {"metadata": {key: old[key] for key in ("name", "labels", "annotations")}}
        lane.operation.tolerated.add("ObjectMissing")  # The ConfigMap is really gone between the two requests.
        with lane.cluster.api_stays_up():
            began = time.time()
            lane.client.delete(f"{config_maps}/{name}")
            with suppress(Refused):  # A rule's restore may have been faster.
                lane.client.create(config_maps, copy)
            gone_for = time.time() - began
        if lane.policy and gone_for >= REPAIR_AFTER:
            # On a slow machine a restore was due, and an object that appears during a restore raises nothing.
            lane.operation.repair = lane.policy["ObjectMissing"]
            lane.operation.tolerated.add("ObjectRecreated")
            _wait_until_tracked(lane, name)
        else:
            lane.expect_incident("ObjectRecreated", f"ConfigMap/{name}")


def _wait_until_tracked(lane: Lane, name: str) -> Json:
    """Returns a ConfigMap's metadata, once the daemon has saved its UID and no repair could explain a new one."""
    metadata: Json = lane.cluster.read(lambda: lane.client.get(path("configmaps", lane.namespace, name)))["metadata"]

    def is_tracked(memory: Memory) -> bool:
        is_idle = memory.observed.status == "deployed" and not memory.repairs.intent
        return is_idle and any(obj.uid == metadata["uid"] for obj in memory.observed.objects)

    lane.wait_until_remembered("the ConfigMap", is_tracked)
    return metadata


def hold_deletion(lane: Lane) -> None:
    """Deletes an object that has a finalizer. The object is missing once the finalizer is removed."""
    kind = lane.random.choice(KINDS)
    obj = lane.release.path(kind)
    lane.patch_as(CONTROLLER, obj, {"metadata": {"finalizers": ["example.com/hold"]}})
    lane.cluster.read(lambda: lane.client.delete(obj))
    lane.expect_incident("ObjectTerminating", f"{kind}/{lane.release.name}")
    lane.cluster.read(lambda: lane.client.find(obj) and lane.client.patch(obj, {"metadata": {"finalizers": None}}))
    recover_missing(lane, kind)


def recover_missing(lane: Lane, kind: str) -> None:
    """Expects an alert about the release's object of this kind, then has a rule or an upgrade create the object."""
    lane.expect_incident("ObjectMissing", f"{kind}/{lane.release.name}")
    if lane.operation.repair:
        lane.expect_repair()
    else:
        lane.deploy(lane.new_values(), "upgrade")


WEIGHTS = {recreate_object: 3, hold_deletion: 3}
