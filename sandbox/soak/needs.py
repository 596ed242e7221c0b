"""Operations on what a release needs besides its manifest: a Secret, its claims, and its Service's pods."""

from collections.abc import Sequence

from guardian.checks.backends.check import WIRED
from guardian.checks.data.state import HELD_DATA
from guardian.checks.dependencies.needs import SEEN_DEPENDENCIES
from guardian.core.memory import Memory
from sandbox.client import Json, path
from sandbox.soak.lane import CONTROLLER, Lane


def worker(name: str, *, secrets: Sequence[str] = (), volumes: Sequence[Json] = ()) -> Json:
    """Returns a Deployment whose pods need these Secrets and volumes."""
    sources = [{"secretRef": {"name": secret}} for secret in secrets]
    pod = {"containers": [{"name": "main", "image": "example.invalid/w:1", "envFrom": sources}], "volumes": [*volumes]}
    labels = {"worker": name}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def _database(name: str) -> Json:
    """Returns a StatefulSet of two pods, whose claims go when it is scaled down."""
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    database: Json = worker(name) | {"kind": "StatefulSet"}
    database["spec"] |= {
        "replicas": 2,
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
        "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"},
    }
    return database


def delete_dependency(lane: Lane) -> None:
    _replace_secret(lane, at_once=False)


def rotate_secret(lane: Lane) -> None:
    _replace_secret(lane, at_once=True)


def _replace_secret(lane: Lane, *, at_once: bool) -> None:
    name, secrets = lane.new_name(), path("secrets", lane.namespace)
    secret = {"metadata": {"name": name}}
    lane.create(secrets, secret)
    with lane.extra_objects(worker(name, secrets=[name])):
        lane.wait_until_remembered(
            "the Secret", lambda memory: any(s.id.name == name for s in SEEN_DEPENDENCIES.of(memory))
        )
        with lane.cluster.api_stays_up():
            lane.client.delete(f"{secrets}/{name}")
            if at_once:
                lane.client.create(secrets, secret)
        if not at_once:
            lane.expect_incident("DependencyMissing", f"Secret/{name}")
            lane.create(secrets, secret)
            lane.expect_resolved()


def delete_claim(lane: Lane) -> None:
    name = lane.new_name()
    with lane.extra_objects(_database(name)):
        claim = _wait_for_last_claim(lane, name)
        with lane.cluster.api_stays_up():
            lane.client.delete(path("persistentvolumeclaims", lane.namespace, claim))
        lane.operation.tolerated.add("DependencyMissing")  # for as long as the claim is Terminating
        lane.expect_incident("DataLost", f"PersistentVolumeClaim/{claim}")
    lane.forget("DataLost")


def scale_down_claims(lane: Lane) -> None:
    name = lane.new_name()
    with lane.extra_objects(_database(name)):
        claim = _wait_for_last_claim(lane, name)
        database = path("statefulsets", lane.namespace, name)
        lane.patch_as(CONTROLLER, database, {"spec": {"replicas": 1}})
        lane.wait_until_remembered("the scaling", lambda memory: not _uses(memory, claim))


def _wait_for_last_claim(lane: Lane, database: str) -> str:
    claim = f"data-{database}-1"
    lane.wait_until_remembered("the claim", lambda memory: _uses(memory, claim))
    return claim


def _uses(memory: Memory, claim: str) -> bool:
    return any(holder.used and holder.id.name == claim for holder in HELD_DATA.of(memory).holders)


def break_selector(lane: Lane) -> None:
    name, service = lane.release.name, lane.release.path("Service")
    lane.wait_until_remembered("the Service", lambda memory: bool(WIRED.of(memory)))
    lane.patch_as(CONTROLLER, service, {"spec": {"selector": {"app": "nothing"}}})
    lane.expect_incident("BackendMissing", f"Service/{name}")
    lane.patch_as(CONTROLLER, service, {"spec": {"selector": {"app": name}}})


def rename_key(lane: Lane) -> None:
    """An upgrade renames a ConfigMap's key, and the pods keep the old name."""
    name = lane.new_name()
    user, config = worker(name), {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}
    variable = {"name": "MODE", "valueFrom": {"configMapKeyRef": {"name": name, "key": "old"}}}
    user["spec"]["template"]["spec"]["containers"][0]["env"] = [variable]
    with lane.extra_objects(config | {"data": {"old": "on"}}, user):
        lane.run("upgrade", values=lane.new_values(extraObjects=[config | {"data": {"new": "on"}}, user]))
        lane.expect_incident("DependencyMissing", f"ConfigMap/{name}", cause="reference")


def rename_service(lane: Lane) -> None:
    """An upgrade renames a Service, and the Ingress keeps the old name."""
    name = lane.new_name()
    service = {"apiVersion": "v1", "kind": "Service", "spec": {"ports": [{"port": 80}]}}
    spec = {"defaultBackend": {"service": {"name": name, "port": {"number": 80}}}}
    ingress = {"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": name}, "spec": spec}
    with lane.extra_objects(service | {"metadata": {"name": name}}, ingress):
        renamed = service | {"metadata": {"name": f"{name}-renamed"}}
        lane.run("upgrade", values=lane.new_values(extraObjects=[renamed, ingress]))
        lane.expect_incident("BackendMissing", f"Ingress/{name}", cause="reference")


WEIGHTS = {
    rotate_secret: 3,
    scale_down_claims: 3,
    delete_dependency: 3,
    delete_claim: 3,
    break_selector: 3,
    rename_key: 3,
    rename_service: 3,
}
