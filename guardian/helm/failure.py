"""Reads why a revision failed from its record's description, and puts that into words with advice.

The description is Helm's error, which can quote values. So it is matched from its start, and never searched for a name
or a field: a value could imitate one. An object counts only if the record lists it.
"""

import re
from collections.abc import Sequence
from itertools import takewhile

from guardian.core.drift import format_item
from guardian.core.ids import HOLD_DATA, STATEFUL_SET, ObjectId, is_word_for
from guardian.core.record import DeclaredObject, Failure, FailureCause, Hook
from guardian.core.text import some
from guardian.core.view import ReleaseView, is_gone

_START = re.compile(
    r'(?i:release|upgrade|rollback) "[^"]{1,63}" failed: '
    r"(?P<hook>failed (?:pre|post)-[a-z]+: |(?:pre|post)-[a-z]+ hooks failed: )?"
    r"(?:warning: Hook \S+ \S+ failed: |\d+ errors? occurred:\s+\* "
    r"|failed to (?:create resource|replace object): ){0,4}"
)
# Helm puts one of these before the API server's answer.
_REQUESTS = (
    re.compile(r'cannot patch "(?P<name>[^"]+)" with kind (?P<kind>\w+): '),
    re.compile(
        r"(?:server-side apply failed for|conflict occurred while applying) object "
        r"(?P<namespace>[^\s/]*)/(?P<name>\S+) \S+, Kind=(?P<kind>\w+): "
    ),
)
_ANSWER = re.compile(
    r'(?P<kind>\w+)[\w.-]*+ (?:"(?P<name>[^"]+)" )?(?P<verdict>already exists|is invalid: |is forbidden: )'
)
_WAITS = (
    re.compile(r"resource (?P<kind>\w+)/(?P<namespace>[^\s/]*)/(?P<name>\S+) not ready"),
    re.compile(r"(?P<kind>job|pod) (?P<name>\S+) failed"),
)
# The object exists, and the manifest that Helm starts from does not list it.
_KEPT = re.compile(r'(?:no|original object) (?P<kind>\w+) with the name "(?P<name>[^"]+)" (?:not )?found')
_REFUSALS = ("admission webhook ", "Internal error occurred: failed calling webhook ", "failed to create typed patch ")
_UNTYPED = re.compile(r"failed to create typed patch object \([^()\n]*\): (?:errors:\n)?")
_UNKNOWN_FIELD = re.compile(r" *(\S{1,300}): field not declared in schema")
_TIMEOUTS = ("context deadline exceeded", "timed out waiting for the condition", "would exceed context deadline")
_NEXT_ERROR = re.compile(r" && (?:cannot patch|server-side apply|conflict occurred|failed to) |\n\t\* ")
IMMUTABLE = re.compile(
    r"is immutable|may not change once set|cannot change roleRef|pod updates may not change"
    r"|updates to (?:statefulset spec|\w+ are forbidden)"
)
_INVALID_FIELD = re.compile(r"\[?(\S{1,300}): (?:Invalid value|Forbidden|Required value|Unsupported value|Too |Dupl)")
_ANOTHER_FIELD = re.compile(r", \S{1,300}: (?:Invalid value|Forbidden)")
_CONFLICTS = re.compile(r"Apply failed with \d+ conflicts?: ")
_CONFLICT = re.compile(r'(?:conflicts? with "[^"]*"(?: with subresource "\w+")?(?: using \S+(?: at \S+)?)?: ?|- )(.*)')
_ROOTS = (
    "spec|metadata|data|stringData|binaryData|type|immutable|rules|roleRef|subjects|webhooks|parameters|provisioner"
)
_PATH = re.compile(rf"\.(?:{_ROOTS})(?:\.[A-Za-z_][\w/-]{{0,62}}|\[[^\]]*\]){{0,16}}", re.ASCII)
_SUBSCRIPT = re.compile(r"\[([^\]]*)\]")
_KEY_FIELD = re.compile(r'(\w+)=(?:(\d{1,9})|"([^"]*)")(?:,|$)', re.ASCII)
_MOST_LINES = 50


def read_failure(description: str, objects: Sequence[DeclaredObject], hooks: Sequence[Hook]) -> Failure | None:
    """Returns the first error of a failed revision, or None if its description has no known form."""
    if not (start := _START.match(description)):
        return None
    error, in_hook = _NEXT_ERROR.split(description[start.end() :], 1)[0].rstrip(), bool(start["hook"])
    if request := _first_match(_REQUESTS, error):
        error = error[request.end() :]
    cause, fields = _classify(error, in_hook=in_hook)
    if cause is None:
        return None
    if subject := request or _first_match((_ANSWER, _KEPT, *_WAITS), error):
        candidates = {obj for obj in ([hook.object for hook in hooks] if in_hook else objects) if _is(obj, subject)}
    else:
        candidates = {hook.object for hook in hooks if in_hook and hook.failed and hook.object.name}
    return Failure(cause, candidates.pop() if len(candidates) == 1 else None, fields)


def _first_match(patterns: Sequence[re.Pattern[str]], error: str) -> re.Match[str] | None:
    return next((found for pattern in patterns if (found := pattern.match(error))), None)


def _classify(error: str, *, in_hook: bool) -> tuple[FailureCause | None, tuple[str, ...]]:
    if conflicts := _CONFLICTS.match(error):
        if in_hook:  # Only a hook that was left behind can have another field manager.
            return FailureCause.HOOK_EXISTS, ()
        return FailureCause.FIELD_CONFLICT, _conflicting_fields(error[conflicts.end() :])
    if answer := _ANSWER.match(error):
        details = error[answer.end() :]
        if answer["verdict"] == "already exists":
            return FailureCause.HOOK_EXISTS if in_hook else None, ()
        if answer["verdict"] == "is invalid: ":
            return _classify_invalid(details, in_hook=in_hook)
        # Quotas, Pod Security and admission policies say "forbidden" too, but no right would help against them.
        lacks_right = details.startswith(('User "', 'user "'))
        return FailureCause.FORBIDDEN if lacks_right else FailureCause.REFUSED, ()
    if _KEPT.match(error):
        return FailureCause.KEPT_OBJECT, ()
    if untyped := _UNTYPED.match(error):
        lines = error[untyped.end() :].split("\n", _MOST_LINES)[:_MOST_LINES]
        if unknown := list(takewhile(bool, map(_UNKNOWN_FIELD.fullmatch, lines))):
            return FailureCause.UNKNOWN_FIELD, tuple(filter(None, (field_path(each[1]) for each in unknown if each)))
    if error.startswith(_REFUSALS):
        return FailureCause.REFUSED, ()
    if error.endswith(_TIMEOUTS):
        return FailureCause.TIMEOUT, ()
    return FailureCause.HOOK_FAILED if in_hook else None, ()


def _classify_invalid(details: str, *, in_hook: bool) -> tuple[FailureCause, tuple[str, ...]]:
    first = _INVALID_FIELD.match(details)
    fields = (path,) if first and (path := field_path(f".{first[1]}")) else ()
    if not (immutable := IMMUTABLE.search(details)):
        return FailureCause.REFUSED, fields
    if in_hook:  # Helm 4 applies a hook over the one that was left behind, and a Job's pod template cannot change.
        return FailureCause.HOOK_EXISTS, ()
    is_first = not (details.startswith("[") and _ANOTHER_FIELD.search(details, 0, immutable.start()))
    return FailureCause.IMMUTABLE_FIELD, fields if is_first else ()


def _conflicting_fields(conflicts: str) -> tuple[str, ...]:
    paths = []
    for line in conflicts.split("\n", _MOST_LINES)[:_MOST_LINES]:
        if not (found := _CONFLICT.fullmatch(line)):
            break
        paths.append(field_path(found[1]))
    return tuple(dict.fromkeys(filter(None, paths)))


def field_path(written: str) -> str:
    """Returns a field's path, or "" for anything else."""
    if len(written) > 300 or not _PATH.fullmatch(written):
        return ""
    return _SUBSCRIPT.sub(lambda found: _item(found[1]), written)


def _item(subscript: str) -> str:
    """The API server writes a position, or the key fields, as in `port=80,protocol="TCP"`, or a value."""
    if re.fullmatch(r"[0-9]{1,4}", subscript):
        return f"[{subscript}]"
    fields = [] if _KEY_FIELD.sub("", subscript) else _KEY_FIELD.findall(subscript)
    return format_item({name: int(number) if number else text for name, number, text in fields})


def _is(obj: DeclaredObject, subject: re.Match[str]) -> bool:
    """Whether the error is about this object. The error gives a kind or its plural, and does not always give a name."""
    same_kind, parts = is_word_for(subject["kind"].lower(), obj.kind), subject.groupdict()
    same_namespace = not (obj.namespace and parts.get("namespace")) or obj.namespace == parts["namespace"]
    return bool(obj.name) and same_kind and same_namespace and parts["name"] in (None, obj.name)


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
    FailureCause.UNKNOWN_FIELD: (
        "the cluster's schema lacks {fields} of {object}",
        "Take the field out of the chart or its values, and upgrade again.",
    ),
    FailureCause.HOOK_EXISTS: (
        "{object} was left behind by an earlier run",
        "Delete it, and upgrade again. A rollback does not remove it."
        " To prevent this, add before-hook-creation to its helm.sh/hook-delete-policy.",
    ),
    FailureCause.HOOK_FAILED: ("{object} failed", "Fix what made the hook fail, and upgrade again."),
    FailureCause.KEPT_OBJECT: (
        "{object} had left the manifest and still exists",
        "Do not delete it: a repair takes it back into the release.",
    ),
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

# What stands in the way of a rollback, where no change to the chart helps.
_BEFORE_A_ROLLBACK = {
    FailureCause.IMMUTABLE_FIELD: "The rollback can finish only once the object is deleted, which can lose data.",
    FailureCause.HOOK_EXISTS: "The rollback can finish only once the hook is deleted.",
    FailureCause.HOOK_FAILED: "First fix what made the hook fail.",
    FailureCause.KEPT_OBJECT: _WORDS[FailureCause.KEPT_OBJECT][1],
    FailureCause.FORBIDDEN: "Repair as a user who has the right that helm history names.",
    FailureCause.REFUSED: "First lift the refusal. helm history has the reason.",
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
    if view.body and view.body.rollback:
        return _BEFORE_A_ROLLBACK.get(failure.cause, "")
    obj = failed_object(view, failure)
    if obj and failure.cause is FailureCause.HOOK_EXISTS and is_gone(view.lookup(obj)):
        return "It has been deleted since, so upgrade again."
    if failure.cause is FailureCause.HOOK_EXISTS and obj and obj.type in HOLD_DATA:
        return "Deleting it can lose data. If it holds none, delete it, and upgrade again."
    if failure.cause is FailureCause.UNKNOWN_FIELD and obj and obj.type.custom:
        return (
            "Upgrade again once the CRD has the field: Helm never updates a CRD from crds/."
            " If no version of the CRD has it, take the field out of the chart or its values."
        )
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
