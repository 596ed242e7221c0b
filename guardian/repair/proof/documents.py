"""The documents that a record would have a repair write, and what applying one would make of the live object."""

import hashlib
import json
from contextlib import suppress
from typing import Any, NamedTuple

from guardian.checks.drift.compare import comparable, is_placeholder
from guardian.core import ids
from guardian.core.drift import helm_managers
from guardian.core.fields import Json, mapping, mappings, moment, text
from guardian.core.ids import ObjectId, ReleaseId, group_of
from guardian.core.repair import Proof
from guardian.helm.document import BadManifest, BadRecord
from guardian.helm.objects import as_helm_sends, crd_files, hook_manifests, manifest_objects
from guardian.kube.api import Api, named
from guardian.kube.discovery import Discovery

REPLICAS = ("spec", "replicas")
ROLLBACK_HOOKS = ("pre-rollback", "post-rollback")
_OLD_DEFAULTS = ("imagePullPolicy",)  # This default follows the image's tag, and stays when the tag changes.


class Document(NamedTuple):
    id: ObjectId  # as `Proof.unproven` has it
    body: Json  # as Helm sends it
    in_crds: bool = False


def checksum_of(release: Json) -> str:
    """Helm's rewriting of the status leaves it as it is. The time, in nanoseconds, keeps a value from being guessed."""
    parts = [release.get(key) for key in ("name", "namespace", "version", "apply_method", "manifest")]
    parts += [hook_manifests(release, *ROLLBACK_HOOKS), text(release, "info", "last_deployed")]
    parts += crd_files(mappings(release, "chart", "files"))
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def documents_of(release: ReleaseId, record: Json, *, crds: bool = True) -> list[Document]:
    """An object that is listed twice has two documents, and Helm sends both."""
    if text(record, "namespace") not in ("", release.namespace):
        raise BadRecord("it is of a release in another namespace")
    found = []
    for declared, body in manifest_objects(text(record, "manifest")):
        namespace = declared.namespace or release.namespace
        obj = ObjectId(group_of(declared.api_version), declared.kind, namespace, declared.name)
        found.append(Document(obj, as_helm_sends(body, namespace, release.name, release.namespace)))
    for file in crd_files(mappings(record, "chart", "files")) if crds else ():
        with suppress(BadManifest):
            listed = (each for each in manifest_objects(file) if each.declared.kind == ids.CRD.kind)
            found += [Document(ObjectId(*ids.CRD, "", each.declared.name), each.body, True) for each in listed]
    return found


def proven_documents(release: ReleaseId, record: Json, proof: Proof) -> list[Document]:
    """A cluster-scoped object can be listed under several namespaces, so the namespace does not count here."""
    unproven = {obj._replace(namespace="") for obj in proof.unproven}
    return [each for each in documents_of(release, record) if each.id._replace(namespace="") not in unproven]


def read_live(api: Api, discovery: Discovery, document: Document) -> tuple[str, Json | None]:
    """Returns the object's path and the object, in the document's version. A list request needs no `get` right."""
    obj, version = document.id, text(document.body, "apiVersion")
    resource = discovery.resource(obj.type, version) if obj.name and discovery.serves(version, obj.kind) else None
    if resource is None:
        return "", None
    resource = resource._replace(api_version=version)
    found = list(api.items(resource, obj.namespace, fields=named(obj.name), whole=True))
    live = {"apiVersion": version, "kind": obj.kind, **found[0]} if found else None
    return resource.path(obj.namespace, obj.name), live


def helms_writes(live: Json) -> list[float]:
    helms = helm_managers(mapping(live, "metadata"))
    entries = mappings(live, "metadata", "managedFields")
    return [moment(entry, "time") or 0 for entry in entries if text(entry, "manager") in helms]


class _Owner(NamedTuple):
    """One manager's field set at some place in the object. An empty set owns the place as one value."""

    is_helm: bool
    fields: Json


def applied(document: Json, live: Json) -> Json:
    """Returns the live object with the document's values, and without the fields of Helm's that the document lacks.

    The API server fills in the defaults again. So it stores the result unchanged only if the document is in effect.
    """
    if (text(document, "apiVersion"), text(document, "kind")) == ("v1", "Secret"):
        document = document | {"data": comparable(document)["data"], "stringData": None}
    result: Json = _merged(document, live, _owners(live))
    return result


def removes(listed: Json, target: Json, live: Json) -> bool:
    """Whether a patch from `listed` to `target` would take a field from a manager other than Helm.

    Such a patch removes whatever only `listed` has, with all that is below it.
    """
    return _removes(listed, target, live, _owners(live))


def _removes(listed: Any, target: Any, live: Any, owners: list[_Owner]) -> bool:
    if live is None or all(owner.is_helm for owner in owners):
        return False
    if target is None:
        return True
    if isinstance(listed, dict) and isinstance(live, dict) and isinstance(target, dict):
        return any(_removes(listed[key], target.get(key), live.get(key), _below(owners, f"f:{key}")) for key in listed)
    if isinstance(listed, list) and isinstance(live, list) and isinstance(target, list):
        keys = _key_fields(owners)
        return any(
            _removes(old, new, item, _below(owners, _name_of(item, keys)))
            for item in live
            for old in listed
            if _is_same_item(old, item, keys)
            for new in [each for each in target if _is_same_item(each, item, keys)] or [None]
        )
    return False


def helm_owns(live: Json, *path: str) -> bool:
    owners = _owners(live)
    for key in path:
        owners = _below(owners, f"f:{key}")
    return any(owner.is_helm for owner in owners)


def _owners(live: Json) -> list[_Owner]:
    helms = helm_managers(mapping(live, "metadata"))
    return [
        _Owner(text(entry, "manager") in helms and not entry.get("subresource"), fields)
        for entry in mappings(live, "metadata", "managedFields")
        if (fields := mapping(entry, "fieldsV1"))
    ]


def _below(owners: list[_Owner], name: str) -> list[_Owner]:
    return [_Owner(owner.is_helm, mapping(owner.fields, name)) for owner in owners if name in owner.fields]


def _merged(wanted: Any, live: Any, owners: list[_Owner]) -> Any:
    if is_placeholder(wanted):
        return wanted if (left := _without_helms(live, owners)) is None else left
    if isinstance(wanted, dict) and isinstance(live, dict):
        return _merged_map(wanted, live, owners)
    if isinstance(wanted, list) and isinstance(live, list):
        return _merged_list(wanted, live, owners)
    return wanted


def _without_helms(live: Any, owners: list[_Owner]) -> Any:
    """Returns what stays of a value that the document does not have, or None if nothing does."""
    if not any(owner.is_helm for owner in owners):
        return live
    if isinstance(live, dict):
        return _merged_map({}, live, owners) or None
    return (_merged_list([], live, owners) or None) if isinstance(live, list) else None


def _merged_map(wanted: Json, live: Json, owners: list[_Owner]) -> Json:
    is_one_value, result = any(not owner.fields for owner in owners), {}
    for key in live | wanted:
        below = _below(owners, f"f:{key}")
        if key == "metadata":  # Kubernetes adds labels to a Job's empty template.
            below = [owner for owner in below if owner.fields]
        if key in wanted or (below and key not in _OLD_DEFAULTS):
            if (value := _merged(wanted.get(key), live.get(key), below)) is not None:
                result[key] = value
        elif below or not is_one_value:
            result[key] = live[key]
    return result


def _merged_list(wanted: list[Any], live: list[Any], owners: list[_Owner]) -> list[Any]:
    if not any(owner.fields.keys() - {"."} for owner in owners):  # The list is one value.
        return wanted
    keys, rest, result = _key_fields(owners), list(wanted), []
    for item in live:  # Other managers' items keep their places, and the document's items keep their order.
        below = _below(owners, _name_of(item, keys))
        if rest and _is_same_item(rest[0], item, keys):
            result.append(_merged(rest.pop(0), item, below))
        elif not any(owner.is_helm for owner in below):
            result.append(item)
    return result + rest


def _key_fields(owners: list[_Owner]) -> list[str]:
    names = (name for owner in owners for name in owner.fields if name.startswith("k:"))
    return sorted({key for name in names for key in json.loads(name[2:])})


def _name_of(item: Any, keys: list[str]) -> str:
    prefix, value = ("k:", {key: item[key] for key in keys if key in item}) if keys else ("v:", item)
    return prefix + json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _is_same_item(wanted: Any, live: Any, keys: list[str]) -> bool:
    """A key field that the document leaves out, such as a port's protocol, gets a default."""
    if keys and isinstance(wanted, dict):
        return all(wanted.get(key) in (None, live.get(key)) for key in keys)
    return bool(wanted == live)
