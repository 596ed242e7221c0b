"""States that no Helm command produces: edited records, custom APIs and narrow rights."""

import base64
import gzip
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sandbox.client import Client, Json, path
from sandbox.helm import Helm
from sandbox.waiting import wait_until


def config_map(name: str, **metadata: object) -> Json:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, **metadata}}


def packed_record(helm: Helm, release: str, revision: int) -> bytes:
    stored = helm.plane.client.get(helm.record_path(release, revision))["data"]["release"]
    return base64.b64decode(base64.b64decode(stored) if helm.driver == "secret" else stored)


def overwrite_record(helm: Helm, release: str, revision: int, packed: bytes, **labels: str) -> None:
    change = {"metadata": {"labels": labels}, "data": _data(helm, packed)}
    helm.plane.client.patch(helm.record_path(release, revision), change)


def read_record(helm: Helm, release: str, revision: int) -> Json:
    body: Json = json.loads(gzip.decompress(packed_record(helm, release, revision)))
    return body


def edit_record(helm: Helm, release: str, revision: int, edit: Callable[[Json], object], **labels: str) -> None:
    body = read_record(helm, release, revision)
    edit(body)
    overwrite_record(helm, release, revision, _pack(body), **labels)


def append_to_manifest(helm: Helm, release: str, revision: int, document: str) -> None:
    edit_record(helm, release, revision, lambda body: body.update(manifest=f"{body['manifest']}\n---\n{document}\n"))


def store_record(helm: Helm, body: Json, revision: int, status: str) -> None:
    """Stores a copy of a record's body in this Helm's namespace, whichever namespace the body names."""
    body = {**body, "version": revision, "info": {**body["info"], "status": status}}
    labels = {"owner": "helm", "name": body["name"], "status": status, "version": str(revision)}
    record = {
        "metadata": {"name": f"sh.helm.release.v1.{body['name']}.v{revision}", "labels": labels},
        "data": _data(helm, _pack(body)),
        **({"type": "helm.sh/release.v1"} if helm.driver == "secret" else {}),
    }
    helm.plane.client.create(path(f"{helm.driver}s", helm.namespace), record)


def _pack(body: Json) -> bytes:
    return gzip.compress(json.dumps(body).encode())


def _data(helm: Helm, packed: bytes) -> Json:
    stored = base64.b64encode(packed)
    return {"release": (base64.b64encode(stored) if helm.driver == "secret" else stored).decode()}


def grant(client: Client, namespace: str, subject: Json, *rules: tuple[str, str]) -> None:
    """Gives the subject a Role, or with no namespace a ClusterRole. Each rule is resources and verbs, spaced."""
    rights = [{"apiGroups": ["*"], "resources": what.split(), "verbs": verbs.split()} for what, verbs in rules]
    metadata, kind = {"name": subject["name"]}, "Role" if namespace else "ClusterRole"
    client.create(path(f"{kind.lower()}s", namespace), {"metadata": metadata, "rules": rights})
    binding = {"metadata": metadata, "roleRef": {"kind": kind, **metadata}, "subjects": [subject]}
    client.create(path(f"{kind.lower()}bindings", namespace), binding)
    name = subject["name"] if subject["kind"] == "User" else f"system:serviceaccount:{namespace}:{subject['name']}"
    resource, verb = (words.split()[0] for words in rules[0])
    review = {
        "spec": {"user": name, "resourceAttributes": {"namespace": namespace, "resource": resource, "verb": verb}}
    }
    reviews = path("subjectaccessreviews", api_version="authorization.k8s.io/v1")
    wait_until(lambda: client.create(reviews, review)["status"]["allowed"])


def user(name: str) -> Json:
    return {"kind": "User", "name": name}


def define_kind(client: Client, group: str, kind: str = "Widget") -> Json:
    """Serves a custom kind, if it is not served yet, and returns an object of it."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    plural = f"{kind.lower()}s"
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}],
    }
    if not client.find(path("customresourcedefinitions", name=f"{plural}.{group}")):
        client.create(path("customresourcedefinitions"), {"metadata": {"name": f"{plural}.{group}"}, "spec": spec})
    wait_until(lambda: client.answers(f"/apis/{group}/v1/{plural}") and _listed(client, group))
    wait_until(lambda: any(each["kind"] == kind for each in client.get(f"/apis/{group}/v1")["resources"]))
    return {"apiVersion": f"{group}/v1", "kind": kind, "metadata": {"name": "knob"}}


def remove_widgets(client: Client, group: str) -> None:
    client.delete(path("customresourcedefinitions", name=f"widgets.{group}"))
    wait_until(lambda: not client.answers(f"/apis/{group}/v1") and not _listed(client, group))


@contextmanager
def dead_api(client: Client, group: str) -> Iterator[None]:
    """Registers an aggregated API whose Service does not exist, so the API server answers 503 and dials nothing."""
    name = f"v1beta1.{group}"
    spec = {
        "group": group,
        "version": "v1beta1",
        "service": {"namespace": "kube-system", "name": "absent"},
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
    }
    client.create(path("apiservices"), {"metadata": {"name": name}, "spec": spec})
    try:
        wait_until(lambda: _listed(client, group))
        yield
    finally:
        client.delete(path("apiservices", name=name))
        wait_until(lambda: not _listed(client, group))


def _listed(client: Client, group: str) -> bool:
    return any(entry["name"] == group for entry in client.get("/apis")["groups"])
