"""Compares two documents that Helm stored: an object in two manifests, or two sets of values."""

from collections.abc import Iterator

from guardian.drift.compare import Mismatch
from guardian.model.drift import Change
from guardian.model.fields import Json, text
from guardian.model.paths import Item, Step

_ABSENT = object()  # In values, null is not the same as absent: it removes the chart's default.


def changes(old: object, new: object, steps: tuple[Step, ...] = ()) -> Iterator[Mismatch]:
    """Yields each field that differs, with the old value as `wanted` and the new one as `live`."""
    if isinstance(old, dict) and new is _ABSENT and old and isinstance(steps[-1], str):
        new = {}
    if isinstance(new, dict) and old is _ABSENT and new and isinstance(steps[-1], str):
        old = {}
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys(), key=str):
            yield from changes(old.get(key, _ABSENT), new.get(key, _ABSENT), (*steps, str(key)))
    elif (before := _by_name(old)) and (after := _by_name(new)):
        if [name for name in before if name in after] != [name for name in after if name in before]:
            yield Mismatch(steps, Change.CHANGED, None, list(before), list(after))  # The order has changed.
        positions = {name: position for names in (before, after) for position, name in enumerate(names)}
        for name, position in positions.items():
            item = Item({"name": name}, position)
            yield from changes(before.get(name, _ABSENT), after.get(name, _ABSENT), (*steps, item))
    elif old is _ABSENT:
        yield Mismatch(steps, Change.ADDED, None, None, new)
    elif new is _ABSENT:
        yield Mismatch(steps, Change.REMOVED, None, old, None)
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield Mismatch(steps, Change.CHANGED, None, old, new)


def _by_name(value: object) -> dict[str, Json]:
    """Returns a list's items by name, if each has a name of its own. Any other list is one value."""
    if not isinstance(value, list):
        return {}
    items = {text(item, "name"): item for item in value}
    return items if "" not in items and len(items) == len(value) else {}
