"""Rewrites a record's objects from API versions that a cluster no longer serves to those that it does. Pure."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from guardian.core.fields import Json, mapping, mappings, text, texts
from guardian.core.ids import Kind, group_of
from guardian.core.record import DeclaredObject
from guardian.helm.document import BadManifest
from guardian.helm.manifest import split
from guardian.helm.objects import manifest_objects

KindVersion = tuple[str, str]  # an apiVersion and a kind

_MOVED_FROM_EXTENSIONS = {
    **dict.fromkeys(("Deployment", "DaemonSet", "ReplicaSet"), "apps"),
    **dict.fromkeys(("Ingress", "NetworkPolicy"), "networking.k8s.io"),
    "PodSecurityPolicy": "policy",
}
# Helm runs these hooks from a stored record. An install or an upgrade takes its hooks from the chart.
_RUN_FROM_A_RECORD = {"pre-rollback", "post-rollback", "pre-delete", "post-delete", "test"}
_SOURCE = re.compile(r"\n# Source: [ -~]*(?=\n)")
_NOT_PLAIN_IN_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def successor(api_version: str, kind: str) -> Kind:
    """Returns the kind under which a newer cluster has the same objects."""
    group = group_of(api_version)
    return Kind(_MOVED_FROM_EXTENSIONS.get(kind, group) if group == "extensions" else group, kind)


def mappable_objects(release: Json) -> Iterator[DeclaredObject]:
    """Yields the record's objects that Helm fails on if their API is not served."""
    yield from (item.declared for item in manifest_objects(text(release, "manifest")))
    for hook in mappings(release, "hooks"):
        yield from _objects_of_hook(hook)


def map_record(release: Json, versions: Mapping[KindVersion, str | None]) -> Json:
    """Returns the record with its manifest and its hooks mapped. A hook that is left with no object is dropped."""
    hooks = []
    for hook in mappings(release, "hooks"):
        if all(declared[:2] not in versions for declared in _objects_of_hook(hook)):
            hooks.append(hook)
        elif manifest := map_manifest(text(hook, "manifest"), versions):
            hooks.append(hook | {"manifest": manifest})
    mapped = release | {"manifest": map_manifest(text(release, "manifest"), versions)}
    return mapped | {"hooks": hooks} if release.get("hooks") else mapped


def _objects_of_hook(hook: Json) -> list[DeclaredObject]:
    if _RUN_FROM_A_RECORD.intersection(texts(hook, "events")):
        with suppress(BadManifest):  # A sound release can hold a broken hook, which must not block the rest.
            return [item.declared for item in manifest_objects(text(hook, "manifest"))]
    return []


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
