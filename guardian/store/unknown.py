"""Sets aside what a newer version wrote into a document, and puts it back when the document is written.

A path leads from the top of the document to a field, or to a list that an item was taken from. It names an item of a
list by what identifies the item, since the item's position changes.
"""

from collections.abc import Iterable
from typing import Any

from pydantic_core import ErrorDetails

from guardian.core.fields import Json
from guardian.core.memory import UnknownField

_UNKNOWN_KEY = "unexpected_keyword_argument"
_UNKNOWN_WORD = ("enum", "literal_error")  # such as a check or an action that this version does not have
_IDENTIFYING_KEYS = ("id", "check", "object", "time", "event", "finding")
_PART_FIELD = 3  # the length of a path such as memory.repairs.intent
_WHOLE_ITEM = ("item",)


def set_aside(document: Json, errors: Iterable[ErrorDetails]) -> tuple[UnknownField, ...]:
    """Takes out of the document whatever these validation errors show to be unknown, and returns it."""
    keys, wholes = set(), set()
    for error in errors:
        location = error["loc"]
        if error["type"] == _UNKNOWN_KEY:
            keys.add(location)
        elif error["type"] in _UNKNOWN_WORD:
            # Nothing can be done with a finding of an unknown check, so all of it is set aside.
            item = next((at for at, step in enumerate(location, 1) if isinstance(step, int)), None)
            if item or len(location) > _PART_FIELD:
                wholes.add(location[: item or _PART_FIELD])
    keys = {key for key in keys if not any(key[:length] in wholes for length in range(len(key)))}
    found = [(location, *_follow(document, location)) for location in sorted(keys | wholes, key=_in_order)]
    unknown = tuple(UnknownField(path, parent[location[-1]]) for location, parent, path in found)
    for location, parent, _ in reversed(found):
        del parent[location[-1]]
    return unknown


def put_back(document: Json, unknown: Iterable[UnknownField]) -> None:
    """A field is lost only together with the thing that it was part of, such as a finding that has ended."""
    indexes: dict[int, dict[Any, Any]] = {}
    for (*steps, last), value in unknown:
        node: Any = document
        for step in steps:
            if isinstance(node, list):
                if id(node) not in indexes:
                    indexes[id(node)] = {_identity(item): item for item in node}
                node = indexes[id(node)]
            node = node.get(step) if node else None
        if last == _WHOLE_ITEM and isinstance(node, list):
            node.append(value)
        elif isinstance(node, dict) and node.get(last) is None:
            node[last] = value


def _follow(document: Json, location: tuple[str | int, ...]) -> tuple[Any, tuple[Any, ...]]:
    """Returns the dict or list that holds the location, and the location as a path."""
    node: Any = document
    path: list[Any] = []
    for step in location[:-1]:
        node = node[step]
        path.append(_identity(node) if isinstance(step, int) else step)
    return node, (*path, _WHOLE_ITEM if isinstance(location[-1], int) else location[-1])


def _identity(item: Any) -> Any:
    if isinstance(item, dict):
        return tuple(_identity(item.get(key)) for key in _IDENTIFYING_KEYS)
    return tuple(map(_identity, item)) if isinstance(item, list) else item


def _in_order(location: tuple[str | int, ...]) -> list[str]:
    return [f"{step:09}" if isinstance(step, int) else step for step in location]
