"""Puts the failure of a revision into words: what happened, and what to do about it."""

from guardian.core.ids import HOLD_DATA, STATEFUL_SET, ObjectId
from guardian.core.record import Failure, FailureCause
from guardian.core.text import some
from guardian.core.view import ReleaseView, is_gone

# For each cause: what happened, and what to do about it.
_WORDS = {
    FailureCause.FIELD_CONFLICT: (
        "another field manager owns {fields} of {object}",
        "Take the field out of the chart, or upgrade with --force-conflicts to overwrite it.",
    ),
    FailureCause.IMMUTABLE_FIELD: (
        "{fields} of {object} cannot be changed",
        "Undo that change in the chart or its values, or delete the object and upgrade again to replace it.",
    ),
    FailureCause.HOOK_EXISTS: (
        "{object} was left behind by an earlier run",
        "Delete it, and upgrade again. A rollback does not remove it."
        " To prevent this, add before-hook-creation to its helm.sh/hook-delete-policy.",
    ),
    FailureCause.HOOK_FAILED: ("{object} failed", "Fix what made the hook fail, and upgrade again."),
    FailureCause.TIMEOUT: (
        "Helm timed out while it waited for {object}",
        "Fix what held it up, or upgrade again with a longer --timeout.",
    ),
    FailureCause.FORBIDDEN: (
        "the user who ran Helm lacks a right for {object}",
        "Grant the right that helm history names, and upgrade again.",
    ),
    FailureCause.REFUSED: (
        "the API server refused {object}{because}",
        "Fix the chart or its values, or the policy that refused it, and upgrade again. helm history has the reason.",
    ),
}


def describe_failure(view: ReleaseView, failure: Failure) -> str:
    """Returns the words that follow "failed, because"."""
    obj = failed_object(view, failure)
    unnamed = "a hook" if failure.cause in (FailureCause.HOOK_EXISTS, FailureCause.HOOK_FAILED) else "an object"
    return _WORDS[failure.cause][0].format(
        object=f"the hook {obj}" if obj in view.hooks else obj or unnamed,
        fields=some(failure.fields) or "a field",
        because=f" for its field {some(failure.fields)}" if failure.fields else "",
    )


def advise(view: ReleaseView, failure: Failure) -> str:
    obj = failed_object(view, failure)
    if obj and failure.cause is FailureCause.HOOK_EXISTS and is_gone(view.lookup(obj)):
        return "It has been deleted since, so upgrade again."
    if failure.cause is FailureCause.HOOK_EXISTS and obj and obj.type in HOLD_DATA:
        return "Deleting it can lose data. If it holds none, delete it, and upgrade again."
    if failure.cause is FailureCause.IMMUTABLE_FIELD and obj and obj.type == STATEFUL_SET:
        return (
            "Undo that change in the chart or its values, or delete the StatefulSet with --cascade=orphan,"
            " which leaves its pods and claims, and upgrade again."
        )
    if failure.cause is FailureCause.IMMUTABLE_FIELD and (obj is None or obj.type in HOLD_DATA or obj.type.custom):
        return "Undo that change in the chart or its values, and upgrade again. Deleting the object can lose data."
    return _WORDS[failure.cause][1]


def failed_object(view: ReleaseView, failure: Failure) -> ObjectId | None:
    listed = (*view.declared.items(), *((obj, hook.object) for obj, hook in view.hooks.items()))
    return next((obj for obj, declared in listed if declared == failure.object), None)
