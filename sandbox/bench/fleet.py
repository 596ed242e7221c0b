"""A synthetic fleet of Helm releases, and their live objects. The same index always gives the same release."""

import base64
import gzip
import json
import random
import re
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from sandbox.client import Client, Json, path

NAMESPACES = 100
SYLLABLES = [c + v for c in "bcdfglmnprstv" for v in "aeiou"]
_rng = random.Random(0)
WORDS = ["".join(_rng.choices(SYLLABLES, k=_rng.randint(1, 4))) for _ in range(600)]
SENTENCES = [" ".join(_rng.choices(WORDS, k=_rng.randint(6, 13))) + "." for _ in range(5000)]
RBAC = "rbac.authorization.k8s.io"
CLUSTER_SCOPED = {"ClusterRole", "CustomResourceDefinition"}


def release_name(index: int) -> tuple[str, str]:
    return f"team-{index % NAMESPACES:03d}", f"app-{index:04d}"


def load(client: Client, indexes: Iterable[int], revisions: int) -> set[str]:
    """Returns the kinds that these releases use."""
    for namespace, _ in map(release_name, range(NAMESPACES)):
        if not client.find(path("namespaces", name=namespace)):
            client.create(path("namespaces"), {"metadata": {"name": namespace}})
    with ThreadPoolExecutor(6) as pool:
        return set().union(*pool.map(lambda index: _load_release(client, index, revisions), indexes))


def places(index: int) -> list[str]:
    """Returns the URL path of each object of a release."""
    namespace, name = release_name(index)
    declared = objects(random.Random(index), name, _is_big(index))
    return [f"{_collection(obj, namespace)}/{obj['metadata']['name']}" for obj in declared]


def _is_big(index: int) -> bool:
    return index % 33 == 7


def _collection(obj: Json, namespace: str) -> str:
    kind = obj["kind"]
    plural = f"{kind.lower()}{'es' if kind.endswith('s') else 's'}"
    return path(plural, "" if kind in CLUSTER_SCOPED else namespace, api_version=obj["apiVersion"])


def _create(client: Client, obj: Json, namespace: str) -> None:
    place = _collection(obj, namespace)
    client.create(f"{place}?fieldManager=helm", obj)  # Otherwise every object counts as edited by a script.


def b64(data: str | bytes) -> str:
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


def prose(rng: random.Random, lines: int) -> str:
    return "\n".join(rng.choices(SENTENCES, k=lines)) + "\n"


def to_yaml(node: Any, pad: str = "") -> str:
    """Returns a dict or a list as block YAML, the way charts write it."""
    out = []
    for key, value in node.items() if isinstance(node, dict) else ((None, item) for item in node):
        head = f"{pad}{key}:" if key else f"{pad}-"
        if isinstance(value, dict | list) and value:
            body = to_yaml(value, pad + "  ")
            out.append(f"{head}\n{body}" if key else f"{head} {body.lstrip()}")
        elif isinstance(value, str) and "\n" in value:
            out.append(f"{head} |\n" + "".join(f"{pad}  {line}\n" for line in value.splitlines()))
        else:
            plain = isinstance(value, str) and re.fullmatch(r"[A-Za-z][\w./-]{1,}", value) and value != "no"
            out.append(f"{head} {value if plain else json.dumps(value)}\n")
    return "".join(out)


def schema(rng: random.Random, depth: int) -> Json:
    node: Json = {"description": prose(rng, rng.randint(1, 4)), "type": "object" if depth else "string"}
    if depth:
        node["properties"] = {f"{word}Ref": schema(rng, depth - 1) for word in rng.sample(WORDS, 7)}
    return node


def objects(rng: random.Random, name: str, big: bool) -> list[Json]:
    labels = {"app.kubernetes.io/name": name, "app.kubernetes.io/instance": name}
    all_labels = {**labels, "helm.sh/chart": f"{name}-1.0.0", "app.kubernetes.io/managed-by": "Helm"}

    def obj(version: str, kind: str, called: str = name, **body: object) -> Json:
        return {"apiVersion": version, "kind": kind, "metadata": {"name": called, "labels": all_labels}, **body}

    probe = {"httpGet": {"path": "/healthz", "port": "http"}, "periodSeconds": 10}
    container = {
        "name": "app",
        "image": f"registry.example/{name}:1.0.0",
        "ports": [{"name": "http", "containerPort": 8080}],
        "env": [{"name": f"APP_{word.upper()}", "value": f"{word}-value"} for word in rng.sample(WORDS, 12)],
        "livenessProbe": probe,
        "readinessProbe": probe,
        "securityContext": {"runAsNonRoot": True},
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
    }
    workload = {
        "replicas": 0,
        "selector": {"matchLabels": labels},
        "template": {
            "metadata": {"labels": all_labels},
            "spec": {"serviceAccountName": name, "containers": [container]},
        },
    }
    rules = [{"apiGroups": [""], "resources": ["pods", "configmaps"], "verbs": ["get", "list", "watch"]}]
    backend = {"service": {"name": name, "port": {"number": 80}}}
    found = [
        obj("v1", "ServiceAccount"),
        obj("v1", "ConfigMap", data={"app.conf": prose(rng, rng.randint(10, 80))}),
        obj("v1", "Service", spec={"selector": labels, "ports": [{"name": "http", "port": 80, "targetPort": "http"}]}),
        obj("apps/v1", "Deployment", spec=workload),
    ]
    for chance, extra in [
        (0.5, [obj("v1", "Secret", data={"password": b64(rng.randbytes(24))})]),
        (
            0.4,
            [
                obj(f"{RBAC}/v1", "Role", rules=rules),
                obj(
                    f"{RBAC}/v1",
                    "RoleBinding",
                    roleRef={"apiGroup": RBAC, "kind": "Role", "name": name},
                    subjects=[{"kind": "ServiceAccount", "name": name}],
                ),
            ],
        ),
        (0.4, [obj("networking.k8s.io/v1", "Ingress", spec={"defaultBackend": backend})]),
        (
            0.3,
            [obj("policy/v1", "PodDisruptionBudget", spec={"maxUnavailable": 1, "selector": {"matchLabels": labels}})],
        ),
        (0.3, [obj("apps/v1", "Deployment", f"{name}-worker", spec=workload)]),
        (0.15, [obj("apps/v1", "StatefulSet", f"{name}-db", spec={**workload, "serviceName": name})]),
        (0.15, [obj(f"{RBAC}/v1", "ClusterRole", rules=rules)]),
    ]:
        found += extra if rng.random() < chance else []
    for n in range(rng.randint(3, 6) if big else 0):
        group, plural = f"{name}.example.com", f"widget{n}s"
        found.append(
            obj(
                "apiextensions.k8s.io/v1",
                "CustomResourceDefinition",
                f"{plural}.{group}",
                spec={
                    "group": group,
                    "scope": "Namespaced",
                    "names": {"kind": f"Widget{n}", "plural": plural},
                    "versions": [
                        {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema(rng, 3)}}
                    ],
                },
            )
        )
    return found


def _load_release(client: Client, index: int, revisions: int) -> set[str]:
    rng = random.Random(index)
    namespace, name = release_name(index)
    live = objects(rng, name, _is_big(index))
    texts = {f"templates/{o['kind'].lower()}-{n}.yaml": to_yaml(o) for n, o in enumerate(live)}
    manifest = "".join(f"---\n# Source: {name}/{file}\n{text}" for file, text in texts.items())
    texts["templates/_helpers.tpl"] = prose(rng, rng.randint(60, 400))
    chart = {
        "metadata": {"name": name, "version": "1.0.0", "apiVersion": "v2", "appVersion": "1.0.0"},
        "lock": None,
        "templates": [{"name": file, "data": b64(text)} for file, text in texts.items()],
        "values": {
            w: {"enabled": True, "note": rng.choice(WORDS), "limit": rng.randint(1, 999)}
            for w in rng.sample(WORDS, rng.randint(20, 150))
        },
        "schema": None,
        "files": [{"name": "README.md", "data": b64(prose(rng, rng.randint(40, 300)))}],
    }
    for obj in live:  # Helm writes the objects first, and the record last.
        obj["metadata"]["annotations"] = {
            "meta.helm.sh/release-name": name,
            "meta.helm.sh/release-namespace": namespace,
        }
        _create(client, obj, namespace)
    start = int(time.time()) - 86400 * revisions
    for revision in range(1, revisions + 1):
        status = "deployed" if revision == revisions else "superseded"
        at = start + 86400 * (revision - 1)
        first, last = (time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(t)) for t in (start, at))
        record = gzip.compress(
            json.dumps(
                {
                    "name": name,
                    "info": {
                        "first_deployed": first,
                        "last_deployed": last,
                        "deleted": "",
                        "status": status,
                        "description": "Upgrade complete" if revision > 1 else "Install complete",
                        "notes": prose(rng, 5),
                    },
                    "chart": chart,
                    "config": {"build": revision},
                    "manifest": manifest,
                    "version": revision,
                    "namespace": namespace,
                },
                separators=(",", ":"),
            ).encode(),
            4,
        )
        _create(
            client,
            {
                "apiVersion": "v1",
                "kind": "Secret",
                "type": "helm.sh/release.v1",
                "metadata": {
                    "name": f"sh.helm.release.v1.{name}.v{revision}",
                    "labels": {
                        "owner": "helm",
                        "name": name,
                        "status": status,
                        "version": str(revision),
                        "modifiedAt": str(at),
                    },
                },
                "data": {"release": b64(b64(record))},
            },
            namespace,
        )
    return {obj["kind"] for obj in live}
