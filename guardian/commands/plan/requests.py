"""The writes that Helm would send for an operation, in its order. They hold values. Pure."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from guardian.commands.plan.model import Candidate, Hook, Result, Risk, Verb
from guardian.commands.plan.patches import NoPatch, Schema, merge_patch, strategic_patch
from guardian.core import ids
from guardian.core.fields import Json, mapping, mappings, text
from guardian.core.ids import ObjectId
from guardian.core.record import record_name
from guardian.helm.codec import pack, wrap
from guardian.helm.effects import is_kept
from guardian.helm.objects import as_helm_sends

Schemas = Callable[[str, str], Schema]  # by apiVersion and kind
_DELETING = ("before-hook-creation", "hook-succeeded")


class Method(Enum):
    """A kind of write. The value is its HTTP method, its verb in RBAC and its content type."""

    CREATE = "POST", "create", "application/json"
    APPLY = "PATCH", "patch", "application/apply-patch+yaml"
    STRATEGIC = "PATCH", "patch", "application/strategic-merge-patch+json"
    MERGE = "PATCH", "patch", "application/merge-patch+json"
    REPLACE = "PUT", "update", "application/json"
    DELETE = "DELETE", "delete", "application/json"


class Part(Enum):
    """What a write is for."""

    SETUP = auto()  # the CRDs of crds/ and the namespace of --create-namespace, which may exist already
    RECORD = auto()
    HOOK = auto()
    MANIFEST = auto()


@dataclass(frozen=True, repr=False)
class Request:
    part: Part
    method: Method
    object: ObjectId
    wanted: Json  # the whole object
    patch: Json | None = None  # sent instead of `wanted`
    is_new: bool = False  # The object does not exist by then.
    is_strict: bool = False  # An unknown field is an error.
    force: bool = False
    # Helm first takes over the fields that it wrote client-side. No dry run can, and this patch has the same result.
    migration: "Request | None" = None
    is_idle: bool = False  # an apply that changes nothing, which only a right or a policy can stop


def helms_requests(candidate: Candidate, schemas: Schemas) -> Iterator[Request | Result]:
    """Yields each write, or the risk that keeps Helm from sending it."""
    existing = set(candidate.live)
    yield from _setup(candidate)
    if candidate.pruned:
        yield _deleting_record(candidate, candidate.pruned)
    if candidate.target:
        yield from _new_record(candidate, candidate.target.record, candidate.target.number)
    yield from _hooks(candidate, "pre-", existing)
    yield from _contradicting_flags(candidate)
    for obj, body in candidate.new.items():
        if obj not in candidate.unread and (found := _write(candidate, obj, body, obj in existing, schemas)):
            yield found
    existing.update(candidate.new)
    kept = candidate.current.manifest.kept if candidate.current else frozenset()
    for obj, body in candidate.old.items():
        stays = obj in candidate.new or (is_kept(candidate.live.get(obj, {})) if candidate.target else obj in kept)
        if obj in candidate.live and not stays:
            existing.discard(obj)
            yield Request(Part.MANIFEST, Method.DELETE, obj, body)
    yield from _hooks(candidate, "post-", existing)
    if candidate.current and not candidate.target and not candidate.flags.keep_history:
        yield _deleting_record(candidate, candidate.current.number)


def _create(part: Part, obj: ObjectId, body: Json, *, server_side: bool, is_new: bool) -> Request:
    method = Method.APPLY if server_side else Method.CREATE
    return Request(part, method, obj, _placed(body, obj), is_new=is_new, is_strict=server_side)


def _placed(body: Json, obj: ObjectId) -> Json:
    return body | {"metadata": mapping(body, "metadata") | {"namespace": obj.namespace}}


def _setup(candidate: Candidate) -> Iterator[Request]:
    if candidate.verb is not Verb.INSTALL or not candidate.target:
        return
    objects, name = {} if candidate.flags.skip_crds else dict(candidate.target.crds), candidate.release.namespace
    if candidate.flags.create_namespace:
        metadata = {"name": name, "labels": {"name": name}}
        objects[ids.namespace_id(name)] = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
    for obj, body in objects.items():
        request = _create(Part.SETUP, obj, body, server_side=candidate.server_side, is_new=obj not in candidate.live)
        yield replace(request, force=candidate.flags.force_conflicts and obj.type == ids.CRD)


def _record_id(candidate: Candidate, revision: int) -> ObjectId:
    kind = "Secret" if candidate.driver == "secret" else "ConfigMap"
    return ObjectId("", kind, candidate.release.namespace, record_name(candidate.release, revision))


def _deleting_record(candidate: Candidate, revision: int) -> Request:
    return Request(Part.RECORD, Method.DELETE, _record_id(candidate, revision), {"apiVersion": "v1"})


def _new_record(candidate: Candidate, record: Json, revision: int) -> Iterator[Request]:
    """The record is whole, because the guardian's protection reads it."""
    obj, status = _record_id(candidate, revision), f"pending-{candidate.verb}"
    labels = {"owner": "helm", "name": candidate.release.name, "status": status, "version": str(revision)}
    labels = {**candidate.flags.labels, **labels}
    packed = pack(record | {"info": mapping(record, "info") | {"status": status}})
    body: Json = {"apiVersion": "v1", "kind": obj.kind, "metadata": {"name": obj.name, "labels": labels}}
    if candidate.driver == "secret":
        stored = {"type": "helm.sh/release.v1", "data": {"release": wrap(packed, "secret")}}
    else:
        stored = {"data": {"release": wrap(packed, "configmap")}}
    yield Request(Part.RECORD, Method.CREATE, obj, body | stored, is_new=True)
    if candidate.verb is not Verb.INSTALL:  # An install ignores that it cannot mark its record as deployed.
        yield Request(Part.RECORD, Method.REPLACE, obj, body)


def _hooks(candidate: Candidate, phase: str, existing: set[ObjectId]) -> Iterator[Request | Result]:
    """Keeps `existing` up to date. Helm 4 applies an uninstall's hooks server-side, whatever the record says."""
    server_side = candidate.server_side or (candidate.helm >= 4 and candidate.verb is Verb.UNINSTALL)
    hooks = [hook for hook in candidate.hooks if hook.event.startswith(phase) and hook.object not in candidate.unread]
    for hook in hooks:
        obj = hook.object
        if not obj.name and (server_side or any(_is_deleted(hook, policy) for policy in _DELETING)):
            yield nameless(obj)
            continue
        if _is_deleted(hook, "before-hook-creation"):
            existing.discard(obj)
            yield Request(Part.HOOK, Method.DELETE, obj, hook.body)
        if obj in existing and not server_side:
            yield hook_exists(obj)
            continue
        request = _create(Part.HOOK, obj, hook.body, server_side=server_side, is_new=obj not in existing)
        # A dry run deletes nothing, so an apply would meet the old object.
        yield replace(request, method=Method.CREATE) if request.is_new and obj in candidate.live else request
        existing.update([obj] if obj.name else ())
    for hook in hooks:
        if hook.object.name and _is_deleted(hook, "hook-succeeded"):
            existing.discard(hook.object)
            yield Request(Part.HOOK, Method.DELETE, hook.object, hook.body)


def _is_deleted(hook: Hook, policy: str) -> bool:
    return policy in hook.policies and hook.object.type != ids.CRD


def nameless(obj: ObjectId) -> Risk:
    message = f"A {obj.kind} has no name, which Helm needs to apply, update or delete it."
    return Risk("invalid", obj, message, "Give it a name in the place of generateName.")


def hook_exists(obj: ObjectId) -> Risk:
    hint = "Add before-hook-creation to its helm.sh/hook-delete-policy, or delete it first."
    hint = "Deleting it can lose data. If it holds none, delete it first." if obj.type in ids.HOLD_DATA else hint
    return Risk("hook-exists", obj, f"The hook {obj} is left from an earlier run, so Helm cannot create it.", hint)


def _contradicting_flags(candidate: Candidate) -> Iterator[Risk]:
    """Helm checks these only when it begins to update objects, which its dry run never does."""
    if not (any(obj in candidate.live for obj in candidate.new) if candidate.current is None else candidate.target):
        return
    if candidate.server_side and candidate.flags.force_replace:
        message = "Helm cannot replace objects by force while it uses server-side apply."
        yield Risk("invalid", None, message, "Leave out --force-replace (or --force), or add --server-side=false.")
    if candidate.flags.force_conflicts and not candidate.server_side:
        message = "Helm cannot force conflicts, because it applies this release client-side."
        yield Risk("invalid", None, message, "Leave out --force-conflicts, or add --server-side=true.")


def _write(candidate: Candidate, obj: ObjectId, body: Json, exists: bool, schemas: Schemas) -> Request | Risk | None:
    namespace = text(candidate.target.record if candidate.target else {}, "namespace") or candidate.release.namespace
    wanted, live = as_helm_sends(body, obj.namespace, candidate.release.name, namespace), candidate.live.get(obj)
    if not exists or live is None:
        request = _create(Part.MANIFEST, obj, wanted, server_side=candidate.server_side, is_new=not exists)
        return replace(request, method=Method.CREATE) if live else request
    if obj in candidate.old:
        old = _placed(candidate.old[obj], obj) if obj.namespace else candidate.old[obj]
    elif candidate.verb is not Verb.ROLLBACK:
        old = wanted  # Helm adopts it.
    elif candidate.helm >= 4:
        old = live
    else:
        message = f"{obj} had left the manifest and still exists, and Helm 3 cannot roll back to it."
        return Risk("kept-object", obj, message, "Upgrade to that revision's chart and values instead, or use Helm 4.")

    if candidate.server_side:
        return _apply(candidate, obj, old, wanted, schemas)
    if candidate.flags.force_replace:
        return Request(Part.MANIFEST, Method.REPLACE, obj, wanted, is_strict=candidate.helm >= 4)
    try:
        request = _patch(candidate, obj, old, wanted, schemas)
    except NoPatch:
        message = f"{obj}: a field that this kind does not have changes, and Helm cannot make a patch for it."
        return Risk("invalid", obj, message, "Take the field out of the chart or its values.")
    return request if request.patch else None


def _patch(candidate: Candidate, obj: ObjectId, old: Json, wanted: Json, schemas: Schemas) -> Request:
    live = candidate.live[obj]
    if obj.type.custom or obj.type in (ids.CRD, ids.API_SERVICE):
        is_three_way = candidate.verb is Verb.INSTALL and candidate.flags.take_ownership
        patch = merge_patch(old, wanted, live if is_three_way else old)
        return Request(Part.MANIFEST, Method.MERGE, obj, wanted, patch)
    patch = strategic_patch(old, wanted, live, schemas(text(wanted, "apiVersion"), obj.kind))
    return Request(Part.MANIFEST, Method.STRATEGIC, obj, wanted, patch)


def _apply(candidate: Candidate, obj: ObjectId, old: Json, wanted: Json, schemas: Schemas) -> Request:
    request = Request(Part.MANIFEST, Method.APPLY, obj, wanted, is_strict=True, force=candidate.flags.force_conflicts)
    entries = mappings(candidate.live[obj], "metadata", "managedFields")
    writers = {(text(e, "manager"), text(e, "operation")) for e in entries if e.get("subresource") != "status"}
    was_applied = candidate.current is not None and text(candidate.current.record, "apply_method") == "ssa"
    if ("helm", "Update") in writers and not (candidate.verb is Verb.UPGRADE and was_applied):
        try:
            return replace(request, migration=_patch(candidate, obj, old, wanted, schemas))
        except NoPatch:
            return request  # The apply fails at that field.
    # A removed field leaves no trace among the writers, but putting it back restores what was accepted before.
    is_same = candidate.old.get(obj) == candidate.new[obj] and not obj.type.custom
    return replace(request, is_idle=is_same and writers == {("helm", "Apply")})
