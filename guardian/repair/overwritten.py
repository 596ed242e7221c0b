"""Finds the changes that others have made to a release's objects, and that a rollback would overwrite."""

from collections.abc import Iterator
from itertools import takewhile

from guardian.drift.compare import Mismatch, mismatches
from guardian.drift.managers import may_have_drifted
from guardian.drift.undo import describe_undoing
from guardian.kube.api import Resource
from guardian.kube.errors import ApiError
from guardian.kube.schemas import Schemas
from guardian.model.drift import Change
from guardian.model.fields import Json, dig, text
from guardian.model.ids import HELM_LABEL, RELEASE_NAME, RELEASE_NAMESPACE, ObjectId
from guardian.model.snapshot import LiveObject
from guardian.repair.plan import RepairContext
from guardian.repair.whole import WholeObjects


def overwritten_fields(context: RepairContext, newest: Json, target: Json) -> tuple[str, ...]:
    """Returns one line for each field. Helm spares neither autoscalers nor the paths that the rules ignore."""
    release, schemas, lines = context.view.release, Schemas(context.api), []
    before, after = (WholeObjects(context.api, context.discovery, release, record) for record in (newest, target))
    server_side = text(target, "apply_method") == "ssa"
    for obj, wanted in after.wanted.items():
        if _may_be_edited(context, obj) and (live := after.live(obj)):
            old = before.wanted.get(obj, wanted)
            lines += [
                f"{obj}: {describe_undoing(each)}"
                for each in overwritten(old, wanted, live, server_side=server_side)
                if server_side or not obj.type.custom or is_in_merge_patch(old, wanted, each)
                if each.manager or _may_have_field(schemas, after.resources[obj], each)
            ]
    return tuple(sorted(lines))


def overwritten(newest: Json, target: Json, live: Json, *, server_side: bool) -> Iterator[Mismatch]:
    """Yields the fields of one object that a rollback from `newest` to `target` takes from someone other than Helm."""
    from_newest = {repr(each.steps): each for each in mismatches(newest, live)}
    for each in mismatches(target, live):
        in_newest = from_newest.get(repr(each.steps))
        if each.change is not Change.ADDED:
            if each.manager or in_newest:  # Otherwise the newest revision removed the field.
                yield each
        elif server_side:
            if each.steps[-2:-1] in (("selector",), ("nodeSelector",)):  # A server-side apply replaces these whole.
                yield each
        elif in_newest and in_newest.change is Change.CHANGED:  # A patch deletes what only the newest revision has.
            yield each


def is_in_merge_patch(old: Json, new: Json, mismatch: Mismatch) -> bool:
    """Helm patches a custom resource with only what differs between the manifests, and replaces a list whole."""
    keys = [str(key) for key in takewhile(lambda step: isinstance(step, str), mismatch.steps)]
    is_helms_mark = keys[-1] in (HELM_LABEL, RELEASE_NAME, RELEASE_NAMESPACE)  # Helm adds these only to the new one.
    return is_helms_mark or dig(old, *keys) != dig(new, *keys)


def _may_have_field(schemas: Schemas, resource: Resource, mismatch: Mismatch) -> bool:
    """The API server drops a field that it does not have, so nobody removed such a field."""
    try:
        return schemas.has_field(resource.api_version, resource.kind, mismatch.steps)
    except ApiError:
        return True  # Listing one field too many is better than holding the rollback.


def _may_be_edited(context: RepairContext, obj: ObjectId) -> bool:
    view, seen = context.view, context.view.lookup(obj)
    declared = view.last_deployed_declared.get(obj)
    if not (isinstance(seen, LiveObject) and seen.edits and declared and view.last_deployed):
        return True
    return may_have_drifted(seen.edits, declared, view.last_deployed)
