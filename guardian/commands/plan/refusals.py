"""Decides what a refused dry run means for the real operation, in which earlier requests have taken effect. Pure."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy

from guardian.commands.plan.answers import Refusal, Why
from guardian.commands.plan.model import Candidate, Result, Risk, Unknown, Verb
from guardian.commands.plan.quotas import QUOTA, over_quota
from guardian.commands.plan.requests import Method, Part, Request, hook_exists
from guardian.core import ids
from guardian.core.fields import Json, mapping, mappings, text
from guardian.core.ids import Kind, ObjectId
from guardian.core.text import some
from guardian.kube.api import Resource

_LABELS = ".metadata.labels"
_RBAC = "rbac.authorization.k8s.io"
_GRANTS = tuple(Kind(_RBAC, kind) for kind in ("RoleBinding", "ClusterRoleBinding"))
_ADMISSION = "admissionregistration.k8s.io"
_POLICIES = (
    *ids.WEBHOOK_CONFIGURATIONS,
    *(Kind(_ADMISSION, kind) for kind in ("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")),
)
_RULES = (ids.NAMESPACE, QUOTA, Kind("", "LimitRange"), Kind("storage.k8s.io", "StorageClass"))


class Earlier:
    """What the operation has written before one of its requests. No dry run sees any of it."""

    def __init__(self, candidate: Candidate, requests: Sequence[Request]) -> None:
        self.candidate, self._count, self._until = candidate, len(requests), 0
        self._of_object: dict[ObjectId, list[tuple[int, Request]]] = defaultdict(list)
        self._changes: dict[Kind, list[tuple[int, Request]]] = defaultdict(list)
        for index, request in enumerate(requests):
            obj = request.object
            self._of_object[obj].append((index, request))
            if request.method is not Method.DELETE and (request.is_new or _is_edit(request, candidate)):
                self._changes[obj.type].append((index, request))

    def at(self, index: int) -> "Earlier":
        earlier = copy(self)
        earlier._until = index
        return earlier

    def at_the_end(self) -> "Earlier":
        return self.at(self._count)

    def written(self, obj: ObjectId) -> Json:
        """Returns the object as it was last written, or nothing if it was not, or was deleted."""
        requests = [request for index, request in self._of_object.get(obj, ()) if index < self._until]
        return requests[-1].wanted if requests and requests[-1].method is not Method.DELETE else {}

    def creates(self, obj: ObjectId) -> bool:
        return obj not in self.candidate.live and bool(self.written(obj))

    def changed(self, namespace: str, *kinds: Kind) -> Iterator[Request]:
        """Yields the creations and changes of these kinds that can bear on this namespace."""
        for index, request in (each for kind in kinds for each in self._changes.get(kind, ())):
            obj = request.object
            if index < self._until and (obj.name if obj.type == ids.NAMESPACE else obj.namespace) in ("", namespace):
                yield request

    def defines(self, kind: Kind) -> bool:
        """Whether the kind's CRD is created or changed."""
        return any(ids.defined_kind(request.wanted) == kind for request in self.changed("", ids.CRD))


def _is_edit(request: Request, candidate: Candidate) -> bool:
    obj = request.object
    if request.part is Part.SETUP and candidate.updates_crds:
        return mappings(request.wanted, "spec", "versions") != mappings(candidate.live[obj], "spec", "versions")
    return request.part is Part.MANIFEST and candidate.old.get(obj) != candidate.new.get(obj)


def explain(refusal: Refusal, request: Request, resource: Resource, earlier: Earlier) -> Result | None:
    """Returns what the refusal means, or None if the real request would not meet it."""
    obj, candidate = request.object, earlier.candidate
    if _is_only_in_a_dry_run(refusal, request, earlier):
        return None
    if first := _lifted_by(refusal, request, earlier):
        return Unknown(f"{obj} would be refused now, but this operation first writes {first}, which may change that.")
    if refusal.why is Why.UNTRIED:
        return Unknown(f"{obj} could not be tried: {refusal.words}.")
    risk = _risk(refusal, request, resource, candidate)
    if request.method is Method.DELETE and request.part is Part.MANIFEST and candidate.target and candidate.helm < 4:
        return risk._replace(cause="left-behind", message=f"{risk.message} Helm 3 goes on, and leaves {obj} behind.")
    return risk


def explain_pod(refusal: Refusal | None, request: Request, earlier: Earlier) -> Result | None:
    """Returns what it means that a pod of the request's workload is refused, or without a refusal, accepted."""
    obj, is_awaited = request.object, request.part is Part.HOOK and request.object.type == ids.JOB
    if refusal is None or refusal.why is Why.NO_NAMESPACE:  # A new namespace has no rules but those that it comes with.
        namespace = ids.namespace_id(obj.namespace)
        if _pod_security(earlier.written(namespace)) <= _pod_security(earlier.candidate.live.get(namespace, {})):
            return None
        return Unknown(f"No pod can be tried against the Pod Security level that this operation gives {obj.namespace}.")
    if refusal.why is Why.RIGHT:
        return Unknown(f"No pod was tried: this user may not create pods in {obj.namespace}.")
    if refusal.why is Why.UNTRIED:
        return Unknown(f"A pod of {obj} could not be tried: {refusal.words}.")
    if refusal.why is Why.QUOTA and not (request.is_new and obj.type == ids.JOB):
        return None  # Old pods make room, so the whole operation is counted instead.
    if first := _lifted_by(refusal, request, earlier):
        return Unknown(f"The pods of {obj} would be refused now, but {first} is written first, which may change that.")
    reason = f"it would exceed the quota {refusal.words}" if refusal.why is Why.QUOTA else refusal.words
    message = f"{obj} would be accepted, but not its pod: {reason or _invalid(refusal)}."
    hint = "Change the pod template, or what refuses it."
    if is_awaited:
        cause = "quota" if refusal.why is Why.QUOTA else "refused"
        return Risk(cause, obj, f"{message} Helm would wait for this hook until it times out.", hint)
    return Risk("pods-refused", obj, message, hint)


def _pod_security(namespace: Json) -> int:
    level = text(namespace, "metadata", "labels", "pod-security.kubernetes.io/enforce")
    return {"baseline": 1, "restricted": 2}.get(level, 0)


def _is_only_in_a_dry_run(refusal: Refusal, request: Request, earlier: Earlier) -> bool:
    obj, candidate = request.object, earlier.candidate
    is_replaced = request.is_new and obj in candidate.live  # The dry run meets what Helm would have deleted.
    match refusal.why:
        case Why.EXISTS:
            return True  # Helm has checked, or does not mind.
        case Why.NOT_FOUND | Why.NO_NAMESPACE if request.method is Method.DELETE:
            return True
        case Why.NOT_FOUND | Why.ESCALATION if obj.type in _GRANTS:
            kind, name = (text(request.wanted, "roleRef", key) for key in ("kind", "name"))
            return earlier.creates(ObjectId(_RBAC, kind, obj.namespace if kind == "Role" else "", name))
        case Why.QUOTA:
            return is_replaced or any(earlier.changed(obj.namespace, QUOTA))
        case Why.TAKEN:
            return is_replaced
        case Why.PROTECTED if candidate.target and request.part is not Part.RECORD:
            # The guardian allows these once the new record exists, unless they take along what stays.
            holds = (each.namespace == obj.name or ids.defines(obj, each.type) for each in candidate.new)
            is_container = obj.type in (ids.NAMESPACE, ids.CRD) and any(holds)
            return refusal.names == (str(candidate.release),) and not is_container
    if request.part is Part.RECORD and request.method is Method.REPLACE:
        return refusal.why is not Why.RIGHT  # The record does not exist yet.
    is_size = refusal.why is Why.INVALID and _LABELS not in refusal.fields
    return request.part is Part.RECORD and is_size  # That is reported without a dry run.


def _lifted_by(refusal: Refusal, request: Request, earlier: Earlier) -> ObjectId | None:
    """Returns an object that the operation writes first, and that may lift the refusal."""
    obj = request.object
    match refusal.why:
        case Why.RIGHT | Why.ESCALATION:
            found = [each for each in earlier.changed(obj.namespace, *_GRANTS) if _may_bind(each, refusal.names)]
        case Why.POLICY:
            found = list(earlier.changed(obj.namespace, *_POLICIES, ids.NAMESPACE))
        case Why.ADMISSION | Why.QUOTA:
            found = list(earlier.changed(obj.namespace, *_RULES))
        case Why.INVALID | Why.IMMUTABLE | Why.UNKNOWN_FIELD:
            found = [each for each in earlier.changed("", ids.CRD) if ids.defined_kind(each.wanted) == obj.type]
        case Why.TAKEN:
            found = [each for each in earlier.changed(obj.namespace, ids.SERVICE) if _frees_a_port(each, earlier)]
        case _:
            found = []
    return found[0].object if found else None


def _may_bind(binding: Request, users: tuple[str, ...]) -> bool:
    """Whether the binding can be for the user. A refusal does not say which groups the user is in."""
    for subject in mappings(binding.wanted, "subjects"):
        name, namespace = text(subject, "name"), text(subject, "namespace") or binding.object.namespace
        if subject.get("kind") == "Group" or name in users or f"system:serviceaccount:{namespace}:{name}" in users:
            return True
    return False


def _frees_a_port(service: Request, earlier: Earlier) -> bool:
    before, after = earlier.candidate.old.get(service.object), service.wanted
    return before is not None and mapping(before, "spec") != mapping(after, "spec")


def _risk(refusal: Refusal, request: Request, resource: Resource, candidate: Candidate) -> Risk:
    obj, fields = request.object, some(refusal.fields) or "a field"
    subject = "Helm's record" if request.part is Part.RECORD else str(obj)
    subject = f"Deleting {subject}" if request.method is Method.DELETE else subject
    if request.part is Part.HOOK and not request.is_new and refusal.why in (Why.IMMUTABLE, Why.CONFLICT):
        return hook_exists(obj)
    match refusal.why:
        case Why.RIGHT:
            right = f"{refusal.words} {resource}" + (f" in {obj.namespace}" if obj.namespace else "")
            message = f"{subject} needs the right to {right}, which this user lacks."
            return Risk("forbidden", obj, message, "Grant that right, or deploy as a user who has it.")
        case Why.ESCALATION:
            message = f"{obj} would grant rights that this user lacks."
            return Risk("forbidden", obj, message, "Deploy as a user who has them, or who may bind and escalate.")
        case Why.QUOTA:
            return over_quota(obj, refusal.words)
        case Why.PROTECTED:
            what = "this revision" if request.part is Part.RECORD else f"the deletion of {obj}"
            what = "the uninstall" if candidate.verb is Verb.UNINSTALL else what
            namespace, _, name = refusal.names[0].partition("/")
            hint = f"If it is meant, first run: guardian silence {name} -n {namespace} --allow-removal"
            return Risk("refused", None, f"The guardian protects {some(refusal.names)}, and refuses {what}.", hint)
        case Why.NO_NAMESPACE:
            is_own = obj.namespace == candidate.release.namespace
            hint = "Create it first" + (", or add --create-namespace." if is_own else ".")
            message = f"The namespace {obj.namespace} does not exist."
            return Risk("refused", ids.namespace_id(obj.namespace), message, hint)
        case Why.CONFLICT:
            hint = "Take the field out of the chart, or add --force-conflicts to overwrite it."
            return Risk("field-conflict", obj, f"{obj}: {some(refusal.names)} has taken over {fields}.", hint)
        case Why.IMMUTABLE:
            return Risk("immutable-field", obj, f"{obj}: {fields} is immutable.", _replacing(obj))
        case Why.INVALID if request.part is Part.RECORD:
            return Risk("invalid", obj, "--labels has a label that is not valid.", "Correct its name or its value.")
        case Why.INVALID | Why.TAKEN | Why.UNKNOWN_FIELD:
            return Risk("invalid", obj, f"{obj}: {_invalid(refusal)}.", "Correct the chart or its values.")
    message = f"{subject} would be refused: {refusal.words or 'something that it refers to does not exist'}."
    return Risk("refused", obj, message, "Change the chart or its values, or what refuses it.")


def _invalid(refusal: Refusal) -> str:
    verdict = {Why.TAKEN: "is taken by another Service", Why.UNKNOWN_FIELD: "is not in the cluster's schema"}
    return f"{some(refusal.fields) or 'a field'} {verdict.get(refusal.why, 'is invalid')}"


def _replacing(obj: ObjectId) -> str:
    if obj.type == ids.STATEFUL_SET:
        return "Undo that change, or first delete the StatefulSet with --cascade=orphan, which leaves pods and claims."
    if obj.type in ids.HOLD_DATA or obj.type.custom:
        return "Undo that change. Deleting the object can lose data."
    return "Undo that change, or first delete the object, so that Helm creates it anew."
