"""Parses an AdmissionReview into the Helm operation that the request is part of. Only metadata is kept."""

from dataclasses import dataclass

from guardian.collect.objects import digest_object
from guardian.helm.codec import read_header
from guardian.model import ids
from guardian.model.attempt import Act
from guardian.model.fields import Json, mapping, mappings, text
from guardian.model.finding import Actor, actor_of
from guardian.model.ids import Kind, ObjectId, ReleaseId, annotated_release
from guardian.model.record import LEAVING, Driver, Record, record_name
from guardian.model.snapshot import LiveObject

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


def read_request(request: Json) -> AdmissionRequest | None:
    """Returns the parsed request, or None if the request cannot concern a release."""
    operation, old = text(request, "operation"), mapping(request, "oldObject")
    subject = old if operation == "DELETE" else mapping(request, "object")
    metadata, actor = mapping(subject, "metadata"), actor_of(mapping(request, "userInfo"), "admission")
    if actor is None or text(request, "subResource") or text(old, "metadata", "deletionTimestamp"):
        return None
    kind = text(request, "kind", "group"), text(request, "kind", "kind")
    generated = operation == "CREATE" and text(metadata, "generateName")  # A record has no name for such a hook.
    obj = ObjectId(*kind, text(metadata, "namespace"), "" if generated else text(metadata, "name"))
    record = _record(subject, obj)
    if act := _act_on_record(operation, record, old) if record else _act_on_object(operation, obj, subject):
        # Operators and replicators copy Helm's annotations, so without the label they mean nothing.
        annotated = annotated_release(subject) if text(metadata, "labels", ids.HELM_LABEL) == "Helm" else None
        is_deletion = act is Act.DELETE_OBJECT
        defined = Kind(text(subject, "spec", "group"), text(subject, "spec", "names", "kind"))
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
            defines=defined if is_deletion and obj.type == ids.CRD else None,
        )
    return None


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
        return None
    return Act.DELETE_NAMESPACE if obj.type == ids.NAMESPACE else Act.DELETE_OBJECT
