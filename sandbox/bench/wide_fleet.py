"""A wide, shallow fleet: each release has one small record and four objects, and each namespace has ten releases.

The fleet is written straight into etcd, which loads 10,000 releases in seconds. The control plane must run without a
controller manager, or every Deployment would get a pod.
"""

import gzip
import json
import time
import uuid
from collections.abc import Iterator

from sandbox.bench.etcd import Etcd
from sandbox.bench.fleet import b64
from sandbox.client import Json, path
from sandbox.control_plane import ControlPlane
from sandbox.waiting import wait_until

PER_NAMESPACE = 10
PLURALS = "serviceaccounts", "configmaps", "services", "deployments"
_CREATED = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 7200))


def release_name(index: int) -> tuple[str, str]:
    """Returns the namespace and the name. Releases sort by their index."""
    return f"t-{index // PER_NAMESPACE:04}", f"app-{index:05}"


def healthy_status(message: str = "") -> Json:
    """Returns the status of a Deployment whose one pod is ready."""
    counts = "observedGeneration", "replicas", "updatedReplicas", "readyReplicas", "availableReplicas"
    conditions = [
        {"type": "Available", "status": "True", "reason": "MinimumReplicasAvailable", "message": message},
        {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
    ]
    return {**dict.fromkeys(counts, 1), "conditions": conditions}


def load(plane: ControlPlane, releases: int) -> None:
    """Writes the fleet, and returns once the API server's caches hold all of it."""
    Etcd(plane).put(map(_stored, _fleet(releases)))
    namespace, _ = release_name(releases - 1)
    cached = [f"{path(plural, namespace)}?resourceVersion=0" for plural in (*PLURALS, "secrets")]
    wait_until(
        lambda: all(len(plane.client.get(url)["items"]) == PER_NAMESPACE for url in cached), 300, "the fleet to load"
    )


def load_large_release(plane: ControlPlane, namespace: str, name: str, objects: int) -> None:
    """Writes one release that has as many objects as many of the fleet's together."""
    applications = [f"app-{number:05}" for number in range(objects // len(PLURALS))]
    Etcd(plane).put(map(_stored, _release(namespace, name, applications)))


def _fleet(releases: int) -> Iterator[Json]:
    for index in range(releases):
        namespace, name = release_name(index)
        if index % PER_NAMESPACE == 0:
            yield {
                "apiVersion": "v1",
                "kind": "Namespace",
                "metadata": {"name": namespace, "labels": {"kubernetes.io/metadata.name": namespace}},
                "spec": {"finalizers": ["kubernetes"]},
                "status": {"phase": "Active"},
            }
        yield from _release(namespace, name, [name])


def _declared(name: str) -> list[tuple[str, str, Json]]:
    labels = {"app": name}
    containers = [{"name": "app", "image": "example.invalid/app:1"}]
    pod = {"metadata": {"labels": labels}, "spec": {"serviceAccountName": name, "containers": containers}}
    return [
        ("v1", "ServiceAccount", {}),
        ("v1", "ConfigMap", {"data": {"mode": "quiet"}}),
        ("v1", "Service", {"spec": {"clusterIP": "None", "selector": labels, "ports": [{"port": 80}]}}),
        ("apps/v1", "Deployment", {"spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": pod}}),
    ]


def _release(namespace: str, release: str, applications: list[str]) -> Iterator[Json]:
    manifest = ""
    declared = [(name, *each) for name in applications for each in _declared(name)]
    for name, version, kind, body in declared:
        manifest += f"---\n# Source: app/templates/{kind.lower()}.yaml\n"
        manifest += f"apiVersion: {version}\nkind: {kind}\nmetadata:\n  name: {name}\n"
        manifest += "".join(f"{key}: {json.dumps(value)}\n" for key, value in body.items())
        metadata = {
            "name": name,
            "namespace": namespace,
            "labels": {"app.kubernetes.io/managed-by": "Helm"},
            "annotations": {"meta.helm.sh/release-name": release, "meta.helm.sh/release-namespace": namespace},
        }
        status = {"status": healthy_status()} if kind == "Deployment" else {}
        yield {"apiVersion": version, "kind": kind, "metadata": metadata, **body, **status}
    yield _record(namespace, release, manifest)


def _record(namespace: str, name: str, manifest: str) -> Json:
    times = {"first_deployed": _CREATED, "last_deployed": _CREATED, "deleted": ""}
    body = {
        "name": name,
        "namespace": namespace,
        "version": 1,
        "manifest": manifest,
        "config": {},
        "info": {**times, "status": "deployed", "description": "Install complete"},
        "chart": {"metadata": {"name": "app", "version": "1.0.0", "apiVersion": "v2"}, "templates": [], "values": {}},
    }
    labels = {"owner": "helm", "name": name, "status": "deployed", "version": "1"}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "helm.sh/release.v1",
        "metadata": {"name": f"sh.helm.release.v1.{name}.v1", "namespace": namespace, "labels": labels},
        "data": {"release": b64(b64(gzip.compress(json.dumps(body).encode())))},
    }


def _stored(obj: Json) -> tuple[str, Json]:
    """Returns the object's key in etcd, and the object with the fields that the API server would have added."""
    metadata = obj["metadata"] | {"uid": str(uuid.uuid4()), "creationTimestamp": _CREATED, "generation": 1}
    folder = "services/specs" if obj["kind"] == "Service" else f"{obj['kind'].lower()}s"
    key = "/".join(filter(None, ["/registry", folder, metadata.get("namespace"), metadata["name"]]))
    return key, obj | {"metadata": metadata}
