"""Claims and what makes them, and the oracle's own way to tell that one is lost."""

from collections.abc import Sequence

from sandbox.client import Client, Json, path
from sandbox.soak.lane import Lane, OperationAborted
from sandbox.soak.needs import worker

_LABEL = "soak/release"
_MODES = {"accessModes": ["ReadWriteOnce"]}


def claim(lane: Lane, name: str, **metadata: object) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "labels": {_LABEL: _mark(lane)}, **metadata},
        "spec": _MODES | {"resources": {"requests": {"storage": "1Gi"}}},
    }


def database(lane: Lane, name: str, *, replicas: int, secrets: Sequence[str] = (), **retention: str) -> Json:
    """Returns a StatefulSet whose pods each have a claim, `data-NAME-0` and so on."""
    body: Json = worker(name, secrets=secrets) | {"kind": "StatefulSet"}
    body["spec"] |= {"replicas": replicas, "volumeClaimTemplates": [claim(lane, "data")]}
    if retention:
        body["spec"]["persistentVolumeClaimRetentionPolicy"] = retention
    return body


def wait_for_database(lane: Lane, name: str) -> None:
    """Waits until the StatefulSet has all its pods. Its controller makes a pod's claim before the pod."""
    database = path("statefulsets", lane.namespace, name)
    lane.wait_for_cluster(f"the pods of {name}", lambda: _is_settled(lane.client.get(database)))


def bind(lane: Lane, name: str) -> None:
    """Gives a claim a volume, and waits until the claim exists and is bound."""
    volume, own = f"{lane.namespace}-{name}", path("persistentvolumeclaims", lane.namespace, name)
    uid = lane.wait_for_cluster(name, lambda: lane.client.find(own))["metadata"]["uid"]
    spec = {
        "capacity": {"storage": "1Gi"},
        "claimRef": {"namespace": lane.namespace, "name": name, "uid": uid},
        "csi": {"driver": "example.invalid", "volumeHandle": volume},
    }
    metadata = {"name": volume, "labels": {_LABEL: _mark(lane)}}
    lane.create(path("persistentvolumes"), {"metadata": metadata, "spec": _MODES | spec})
    lane.wait_for_cluster(f"{name} to be bound", lambda: lane.client.get(own)["status"]["phase"] == "Bound")


def present(lane: Lane) -> dict[str, str]:
    """Returns the UID of each of the release's claims, by its name."""
    listed = path("persistentvolumeclaims", lane.namespace)
    found = lane.cluster.read(lambda: lane.client.items(listed, f"{_LABEL}={_mark(lane)}"))
    return {each["metadata"]["name"]: each["metadata"]["uid"] for each in found}


def require_kept(lane: Lane, before: dict[str, str]) -> None:
    """Records the claims that a repair has deleted, once the StatefulSets' controller has acted on the repair."""
    databases = path("statefulsets", lane.namespace)
    lane.wait_for_cluster("the StatefulSets to settle", lambda: all(map(_is_settled, lane.client.items(databases))))
    lane.operation.claims_deleted += lane.cluster.read(lambda: lost(lane.client, lane.namespace, before))
    if lane.operation.claims_deleted:
        raise OperationAborted


def lost(client: Client, namespace: str, before: dict[str, str]) -> list[str]:
    """Returns the claims that are gone, replaced, being deleted, or left to the garbage collector."""

    def living(kind: str, name: str, uid: str) -> bool:
        metadata = (client.find(path(f"{kind.lower()}s", namespace, name)) or {}).get("metadata", {})
        if metadata.get("uid") != uid or "deletionTimestamp" in metadata:
            return False
        owners = metadata.get("ownerReferences", ())
        return not owners or any(living(owner["kind"], owner["name"], owner["uid"]) for owner in owners)

    return [name for name, uid in before.items() if not living("PersistentVolumeClaim", name, uid)]


def remove(lane: Lane) -> None:
    """Deletes the claims and volumes that a removed release has left."""
    with lane.cluster.api_stays_up():
        for collection in path("persistentvolumeclaims", lane.namespace), path("persistentvolumes"):
            lane.client.delete(f"{collection}?labelSelector={_LABEL}={_mark(lane)}")


def _mark(lane: Lane) -> str:
    return f"{lane.namespace}.{lane.release.name}"


def _is_settled(database: Json) -> bool:
    status = database["status"]
    is_seen = status.get("observedGeneration") == database["metadata"]["generation"]
    return is_seen and bool(status["replicas"] == database["spec"]["replicas"])
