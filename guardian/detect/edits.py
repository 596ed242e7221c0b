"""Compares the edits that the webhook saw with a view: which took effect, and which explain a drifted field."""

from collections.abc import Iterable

from guardian.model.attempt import Attempt
from guardian.model.drift import Difference, DriftedField
from guardian.model.snapshot import LiveObject, ReleaseView

SIMULTANEOUS = 0.05  # Of two requests within this many seconds, either may have been the first.


def took_effect(attempt: Attempt, attempts: Iterable[Attempt], view: ReleaseView) -> bool:
    """Whether the object has moved on as the edit would move it, and no later edit began from the same state."""
    edit, seen = attempt.edit, view.lookup(attempt.object)
    if not (edit and isinstance(seen, LiveObject) and seen.edits and seen.uid == attempt.uid):
        return False
    if seen.edits.version <= edit.version or seen.edits.generation < edit.generation:
        return False
    later = (a.edit for a in attempts if a.edit and a.uid == attempt.uid and a.time > attempt.time + SIMULTANEOUS)
    return not any(other.version == edit.version or 0 < edit.generation == other.generation for other in later)


def explains(attempt: Attempt, differences: Iterable[Difference]) -> bool:
    """Whether the edit wrote one of these fields."""
    if (edit := attempt.edit) is None:
        return False
    if edit.replicas is not None:  # Many writes of the status follow a scaling, so the version proves little.
        return any(d.field.path == ".spec.replicas" and d.detail.endswith(f"-> {edit.replicas}") for d in differences)
    return any(_overlap(written, each.field) for each in differences for written in edit.fields)


def _overlap(written: DriftedField, drifted: DriftedField) -> bool:
    shorter, longer = sorted((written.path, drifted.path), key=len)
    same_place = longer == shorter or longer.startswith((f"{shorter}.", f"{shorter}["))
    return same_place and drifted.manager in (None, written.manager)
