"""Parses an AdmissionReview into the Helm operation that the request is part of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from guardian.checks.drift.check import MOST_FIELDS
from guardian.checks.drift.compare import mismatches
from guardian.core import ids
from guardian.core.drift import DriftedField
from guardian.core.fields import Json, mapping, mappings, text
from guardian.core.finding import Actor, actor_of
from guardian.core.ids import Kind, ObjectId, ReleaseId, annotated_release
from guardian.core.memory import Act, Edit
from guardian.core.record import LEAVING, Body, Driver, Record, record_name
from guardian.core.text import printable
from guardian.core.view import LiveObject
from guardian.helm.codec import read_body, read_header
from guardian.read.objects import digest_object

_DRIVERS: dict[str, Driver] = {"Secret": "secret", "ConfigMap": "configmap"}


@dataclass(frozen=True, slots=True)
class AdmissionRequest:
    act: Act
    object: ObjectId
    uid: str
    actor: Actor
    dry_run: bool
    collection: bool  # one of the objects of a deletecollection
    record: Record | None = None
    annotated: ReleaseId | None = None  # by Helm's annotations, which name the target namespace
    owned: bool = False
    live: LiveObject | None = None  # a release's own object, as it was before its deletion
    defines: Kind | None = None  # if the object is a CRD
    edit: Edit | None = None
    read_body: Callable[[], Body] | None = field(default=None, repr=False)  # decodes a new record, which takes time
    stored: Json = field(default_factory=dict, repr=False)  # a new record's Secret or ConfigMap


def read_request(request: Json) -> AdmissionRequest | None:
    """Returns the parsed request, or None if the request cannot concern a release."""
    operation, old = text(request, "operation"), mapping(request, "oldObject")
    subject = old if operation == "DELETE" else mapping(request, "object")
    metadata, actor = mapping(subject, "metadata"), actor_of(mapping(request, "userInfo"), "admission")
    is_scale = text(request, "subResource") == "scale" and operation == "UPDATE"
    if actor is None or (text(request, "subResource") and not is_scale) or text(old, "metadata", "deletionTimestamp"):
        return None
    kind = text(request, "kind", "group"), text(request, "kind", "kind")
    generated = operation == "CREATE" and text(metadata, "generateName")  # A record has no name for such a hook.
    obj = ObjectId(*kind, text(metadata, "namespace"), "" if generated else text(metadata, "name"))
    record = _record(subject, obj)
    act = _act_on_record(operation, record, old) if record else _act_on_object(operation, obj, subject)
    if act is None:
        return None
    # Operators and replicators copy Helm's annotations, so without the label they mean nothing.
    annotated = annotated_release(subject) if text(metadata, "labels", ids.HELM_LABEL) == "Helm" else None
    is_deletion = act is Act.DELETE_OBJECT
    edit = _edit(old, subject, is_scale=is_scale) if act is Act.EDIT else None
    if act is Act.EDIT and edit is None:
        return None
    return AdmissionRequest(
        act,
        obj,
        text(metadata, "uid"),
        actor,
        request.get("dryRun") is True,
        operation == "DELETE" and not text(request, "name"),
        record,
        annotated,
        bool(mappings(metadata, "ownerReferences")),
        live=digest_object(obj.type, subject)[1] if is_deletion and annotated else None,
        defines=ids.defined_kind(subject) if is_deletion and obj.type == ids.CRD else None,
        edit=edit,
        read_body=partial(read_body, subject, record.driver) if record and act is Act.REVISE else None,
        stored=subject if act is Act.REVISE else {},
    )


def _edit(old: Json, new: Json, *, is_scale: bool) -> Edit | None:
    """Returns what the update writes, or None if it changes nothing that can drift."""
    version = int(stored) if (stored := text(old, "metadata", "resourceVersion")).isdecimal() else 0
    if is_scale:
        before, after = (mapping(scale, "spec").get("replicas", 0) for scale in (old, new))
        return Edit(version, replicas=after) if isinstance(after, int) and after != before else None
    # The API server has already updated managedFields, so this gives the paths and managers that a finding will have.
    fields = tuple(
        DriftedField(printable(each.path, 300), each.change, each.manager and printable(each.manager.name, 128))
        for each in islice(mismatches(old, new), MOST_FIELDS)
    )
    before, after = (mapping(obj, "metadata").get("generation", 0) for obj in (old, new))
    return Edit(version, after if isinstance(after, int) and after != before else 0, fields) if fields else None


def _record(subject: Json, obj: ObjectId) -> Record | None:
    if obj.group or obj.kind not in _DRIVERS or not (obj.name and obj.namespace):
        return None
    record = read_header(subject, _DRIVERS[obj.kind])
    genuine = record and record.release.valid and record.name == record_name(record.release, record.revision)
    return record if genuine else None


def _act_on_record(operation: str, record: Record, old: Json) -> Act | None:
    if operation == "CREATE":
        return Act.REVISE
    if operation == "DELETE":
        # Any other deletion is history pruning, or the end of an uninstall.
        return Act.DELETE_RECORD if record.status == "deployed" else None
    leaves = record.status in LEAVING and text(old, "metadata", "labels", "status") not in LEAVING
    return Act.UNINSTALL if leaves else None


def _act_on_object(operation: str, obj: ObjectId, subject: Json) -> Act | None:
    if operation == "CREATE":
        return Act.PRE_DELETE if "pre-delete" in text(subject, "metadata", "annotations", ids.HOOK) else None
    if operation != "DELETE":
        return Act.EDIT if operation == "UPDATE" else None
    return Act.DELETE_NAMESPACE if obj.type == ids.NAMESPACE else Act.DELETE_OBJECT
