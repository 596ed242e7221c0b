"""Works out the object that a reapply writes. Everything here holds values."""

from collections.abc import Collection, Iterable
from copy import deepcopy
from functools import reduce
from typing import Any

from guardian.checks.drift.check import field_id, shown_values, with_scaling_to_zero
from guardian.checks.drift.compare import MEMBER, Mismatch, comparable
from guardian.core.drift import Change, FieldId, Item, Step
from guardian.core.fields import Json, mapping
from guardian.core.text import printable

_NOUNS = {Change.CHANGED: "a change", Change.REMOVED: "a removal", Change.ADDED: "an addition"}


def with_values(fields: Collection[FieldId], wanted: Json, live: Json) -> list[Mismatch]:
    """Returns the mismatches behind a finding's fields. A field that someone else has written since is left out."""
    found = with_scaling_to_zero(wanted, live)
    return sorted((each for each in found if field_id(each) in fields), key=lambda each: each.path)


def describe_undoing(mismatch: Mismatch) -> str:
    """Returns the path, and what is undone there. Only an image or a replica count comes with its values."""
    undoing = f"undoing {_NOUNS[mismatch.change]}"
    if mismatch.manager:
        undoing += f" by {printable(mismatch.manager.name, 128) or 'a client with no name'}"
    if values := shown_values(mismatch):
        wanted, live = values
        undoing = f"from {live} back to {wanted}, {undoing}"
    return f"{printable(mismatch.path, 300)} ({undoing})"


def undone(found: Iterable[Mismatch], wanted: Json, live: Json) -> Json:
    """Returns a copy of the live object, in which exactly these fields are as the manifest has them."""
    result, manifest = deepcopy(live), comparable(wanted)
    # An item is put back after its predecessors, so the order must be right first.
    for mismatch in sorted(found, key=lambda each: not each.is_order):
        if mismatch.is_order:
            _reorder(reduce(_child, mismatch.steps, result), mismatch.wanted)
        elif mismatch.change is Change.ADDED:
            _remove(result, manifest, mismatch.steps)
        elif mismatch.steps == ("spec", "replicas"):  # The manifest may leave the count to the default.
            result["spec"] = mapping(result, "spec") | {"replicas": mismatch.wanted}
        else:
            if mismatch.change is Change.CHANGED and not isinstance(key := mismatch.steps[-1], str):  # It is repeated.
                _drop(reduce(_child, mismatch.steps[:-1], result), key)
            _put_back(result, manifest, mismatch.steps)
    return result


def merged_field_sets(first: Json, second: Json) -> Json:
    """Returns the union of two `fieldsV1` sets. An empty set, or the key ".", stands for the field itself."""
    merged = dict(first)
    for name, below in second.items():
        if name not in first:
            merged[name] = below
        elif below or first[name]:
            merged[name] = merged_field_sets(first[name] or {".": {}}, below or {".": {}})
    return merged


def _reorder(items: Any, names: Any) -> None:
    """Sorts the named items among themselves. Any other item, such as an injected one, keeps its place."""
    places = {item.get("name"): place for place, item in enumerate(items) if item.get("name") in names}
    for place, item in zip(places.values(), [items[places[name]] for name in names], strict=True):
        items[place] = item


def _put_back(node: Any, manifest: Any, steps: tuple[Step, ...]) -> None:
    step, wanted = steps[0], _child(manifest, steps[0])
    if len(steps) > 1:
        if isinstance(step, str) and node.get(step) is None:
            node[step] = {}
        _put_back(_child(node, step), wanted, steps[1:])
    elif isinstance(step, str):
        node[step] = deepcopy(wanted)
    else:
        # Order matters: init containers run in turn, and a variable can use only those before it.
        earlier = manifest[: manifest.index(wanted)]
        keys = [
            {MEMBER: item} if MEMBER in step else {n: item[n] for n in step if n in item} for item in earlier if item
        ]
        places = (index + 1 for index, item in enumerate(node) if any(_has_key(item, key) for key in keys))
        node.insert(max(places, default=0), deepcopy(wanted))


def _remove(node: Any, manifest: Any, steps: tuple[Step, ...]) -> None:
    step = steps[0]
    if len(steps) > 1:
        below, wanted = _child(node, step), _child(manifest, step)
        _remove(below, wanted, steps[1:])
        if below or wanted is not None:  # Otherwise the edit added this map or list too.
            return
    elif isinstance(step, str) and (empty := _child(manifest, step)) is not None:
        node[step] = deepcopy(empty)  # An empty value can mean something else than none.
        return
    if isinstance(step, str):
        node.pop(step, None)
    elif step:  # An item of an atomic list stays, even if it is empty now.
        _drop(node, step)


def _drop(items: Any, key: Json) -> None:
    items[:] = [item for item in items if not _has_key(item, key)]


def _child(node: Any, step: Step) -> Any:
    if isinstance(step, str):
        return node.get(step) if isinstance(node, dict) else None
    if not isinstance(node, list):
        return None
    if isinstance(step, Item) and not step:  # An atomic list's items have only positions.
        return node[step.position]
    return next((item for item in reversed(node) if _has_key(item, step)), None)


def _has_key(item: object, key: Json) -> bool:
    if MEMBER in key:
        return bool(item == key[MEMBER])
    return isinstance(item, dict) and all(
        item.get(name) == value or (name == "protocol" and value == "TCP" and not item.get(name))
        for name, value in key.items()
    )
