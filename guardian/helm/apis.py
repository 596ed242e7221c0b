"""Rewrites a manifest's objects from API versions that a cluster no longer serves to those that it does. Pure."""

import json
import re
from collections.abc import Mapping

from guardian.core.fields import Json, mapping, mappings, text
from guardian.core.ids import Kind, group_of
from guardian.helm.manifest import split
from guardian.helm.objects import manifest_objects

KindVersion = tuple[str, str]  # an apiVersion and a kind

_MOVED_FROM_EXTENSIONS = {
    **dict.fromkeys(("Deployment", "DaemonSet", "ReplicaSet"), "apps"),
    **dict.fromkeys(("Ingress", "NetworkPolicy"), "networking.k8s.io"),
    "PodSecurityPolicy": "policy",
}
_SOURCE = re.compile(r"\n# Source: [ -~]*(?=\n)")
_NOT_PLAIN_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def successor(api_version: str, kind: str) -> Kind:
    """Returns the kind under which a newer cluster has the same objects."""
    group = group_of(api_version)
    return Kind(_MOVED_FROM_EXTENSIONS.get(kind, group) if group == "extensions" else group, kind)


def map_manifest(manifest: str, versions: Mapping[KindVersion, str | None]) -> str:
    """Returns the manifest with these kinds in their new versions, and without those that have None.

    Any other document stays as it is written.
    """
    documents = []
    for source in filter(str.strip, split(manifest)):
        objects = manifest_objects(source)
        if all(item.declared[:2] not in versions for item in objects):
            documents.append(source)
            continue
        comment = found[0] if (found := _SOURCE.match(source)) else ""
        for declared, body in objects:
            if version := versions.get(declared[:2], declared.api_version):
                documents.append(f"{comment}\n{_as_document(_converted(body, version))}\n")
    return "".join(
        f"---{each}" if each.endswith("\n") or each is documents[-1] else f"---{each}\n" for each in documents
    )


def _as_document(body: Json) -> str:
    """JSON is YAML in which no string can be taken for a number or a boolean."""
    written = json.dumps(body, indent=2, ensure_ascii=False)
    return _NOT_PLAIN_IN_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", written)


def _converted(body: Json, version: str) -> Json:
    is_old_ingress = text(body, "kind") == "Ingress" and text(body, "apiVersion") != version == "networking.k8s.io/v1"
    return body | {"apiVersion": version} | ({"spec": _ingress_spec(mapping(body, "spec"))} if is_old_ingress else {})


def _ingress_spec(old: Json) -> Json:
    """Returns a v1beta1 spec as the API server shows it in v1."""
    spec = {key: value for key, value in old.items() if key != "backend"}
    if backend := mapping(old, "backend"):
        spec["defaultBackend"] = _backend(backend)
    if rules := mappings(old, "rules"):
        spec["rules"] = [_rule(rule) for rule in rules]
    return spec


def _rule(old: Json) -> Json:
    paths = [
        {"pathType": "ImplementationSpecific", **path, "backend": _backend(mapping(path, "backend"))}
        for path in mappings(old, "http", "paths")
    ]
    return old | {"http": {"paths": paths}} if paths else old


def _backend(old: Json) -> Json:
    if "serviceName" not in old:
        return old
    port = old.get("servicePort")
    return {"service": {"name": old["serviceName"], "port": {"name" if isinstance(port, str) else "number": port}}}
