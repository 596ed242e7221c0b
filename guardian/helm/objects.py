"""Reads a record's objects and CRDs in full, as Helm would send them. They hold values, so they are never shown."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import pybase64
from msgspec import Raw

from guardian.core.fields import Json, mapping, mappings, text, texts
from guardian.core.ids import CRD, HELM_LABEL, RELEASE_NAME, RELEASE_NAMESPACE
from guardian.core.record import DeclaredObject
from guardian.helm.document import (
    MAX_DOCUMENT,
    MAX_OBJECTS,
    MAX_REPAIR_OBJECTS,
    BadManifest,
    BadRecord,
    ManifestTooLarge,
    NodeBudget,
    memory_size,
    read_typed,
    run_in_turn,
)
from guardian.helm.manifest import SEPARATOR, ManifestReader, declare, objects_in, split
from guardian.helm.skim import has_too_many_nodes

_INSTALL_ORDER = (
    *("PriorityClass", "Namespace", "NetworkPolicy", "ResourceQuota", "LimitRange", "PodSecurityPolicy"),
    *("PodDisruptionBudget", "ServiceAccount", "Secret", "ConfigMap", "StorageClass", "PersistentVolume"),
    *("PersistentVolumeClaim", "CustomResourceDefinition", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"),
    *("Service", "DaemonSet", "Pod", "ReplicationController", "ReplicaSet", "Deployment", "HorizontalPodAutoscaler"),
    *("StatefulSet", "Job", "CronJob", "IngressClass", "Ingress", "APIService"),
    *("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"),
)
_FALSE_SEPARATOR = re.compile(f"(?m)^(?=---)(?!{SEPARATOR.pattern})")

_SUFFIXES = (".yaml", ".yml", ".json")
_LARGEST_FILE = 8 << 20  # in base64


class ManifestObject(NamedTuple):
    """An object of a manifest with its whole body. The repr omits the body, which holds values."""

    declared: DeclaredObject
    body: Json

    def __repr__(self) -> str:
        return repr(self.declared)


def manifest_objects(manifest: str) -> list[ManifestObject]:
    """Returns the objects in Helm's install order. Kinds that Helm does not know come last."""
    found = run_in_turn(len(manifest), lambda: _read_objects(manifest))
    return sorted(found, key=lambda item: install_rank(item.declared.kind))


def install_rank(kind: str) -> int:
    return _INSTALL_ORDER.index(kind) if kind in _INSTALL_ORDER else len(_INSTALL_ORDER)


def _read_objects(manifest: str) -> list[ManifestObject]:
    found: list[ManifestObject] = []
    budget, size = NodeBudget(), 0
    for source in split(manifest):
        document = read_typed(source, budget)
        size += memory_size(document)
        if size > MAX_REPAIR_OBJECTS:
            raise ManifestTooLarge(f"the objects take more than {MAX_REPAIR_OBJECTS >> 20} MiB, too much for a repair")
        for obj in objects_in(document):
            if len(found) == MAX_OBJECTS:
                raise ManifestTooLarge(f"a manifest has more than {MAX_OBJECTS:,} objects")
            found.append(ManifestObject(declare(obj, document), obj))
    return found


def object_in(source: str, declared: DeclaredObject) -> Json:
    """Returns one object of a document, which may be a list."""
    document = run_in_turn(len(source), partial(read_typed, source))
    found = [obj for obj in objects_in(document) if declare(obj, document)[:4] == declared[:4]]
    if not found:
        raise BadManifest("a manifest's object has no name that is text")
    return found[-1]


def hook_manifests(release: Json, *events: str) -> list[str]:
    return [text(hook, "manifest") for hook in mappings(release, "hooks") if set(events) & set(texts(hook, "events"))]


def as_helm_sends(body: Json, namespace: str, release: str, release_namespace: str) -> Json:
    """Returns the object with Helm's ownership marks. `namespace` is empty for a cluster-scoped object."""

    def marked(key: str, marks: dict[str, str]) -> Json:
        return {name: "" if value is None else value for name, value in mapping(body, "metadata", key).items()} | marks

    metadata = {key: value for key, value in mapping(body, "metadata").items() if key not in ("namespace", "uid")}
    metadata["labels"] = marked("labels", {HELM_LABEL: "Helm"})
    metadata["annotations"] = marked("annotations", {RELEASE_NAME: release, RELEASE_NAMESPACE: release_namespace})
    return body | {"metadata": metadata | ({"namespace": namespace} if namespace else {})}


def require_one_reading(release: Json) -> None:
    """Raises BadRecord if Helm could read the record differently from the guardian.

    Helm never writes such a record, but someone could write one to hide an object from a repair's plan.
    """
    hooks = mappings(release, "hooks")
    # Go matches a key in any letter case.
    odd = any(not (key.isascii() and key == key.lower()) for part in (release, *hooks) for key in part)
    for manifest in (text(part, "manifest") for part in (release, *hooks)):
        odd = odd or bool(_FALSE_SEPARATOR.search(manifest))
        if re.match(r"\s*\{", manifest):  # Helm would go on to a second JSON object.
            odd = odd or not run_in_turn(len(manifest), partial(_is_one_json_document, manifest))
    if odd:
        raise BadRecord("the record is not in the form that Helm writes")


def _is_one_json_document(manifest: str) -> bool:
    if len(manifest) > MAX_DOCUMENT or has_too_many_nodes(manifest.encode(errors="replace")):
        return False
    try:
        json.loads(manifest)
    except (ValueError, RecursionError):
        return False
    return True


def crd_files(files: Iterable[Json]) -> Iterator[str]:
    """Yields the text of each file that Helm installs from crds/. A skimmed record has each file's data as Raw."""
    for file in files:
        name, data = text(file, "name"), file.get("data")
        if name.startswith("crds/") and name.lower().endswith(_SUFFIXES) and isinstance(data, str | Raw):
            with suppress(ValueError):
                if len(data) <= _LARGEST_FILE:
                    yield pybase64.b64decode(memoryview(data)[1:-1] if isinstance(data, Raw) else data).decode()


def crd_names(files: Iterable[Json], reader: ManifestReader) -> tuple[str, ...]:
    """A file that cannot be read is left out. With --skip-crds, Helm never read it either."""
    names: list[str] = []
    with suppress(BadRecord):
        for source in crd_files(files):
            with suppress(BadManifest):
                names += [obj.name for obj in reader.read([source]) if obj.kind == CRD.kind and obj.name]
    return tuple(dict.fromkeys(names))
