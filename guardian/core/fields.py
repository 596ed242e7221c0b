"""Reads JSON that someone else wrote. A field that is missing, null or of another type reads as empty."""

from typing import Any

from guardian.core.times import parse_time

Json = dict[str, Any]


def dig(node: object, *path: str) -> object:
    """Returns the value at a path of keys, or None if the path leads nowhere."""
    for key in path:
        if not isinstance(node, dict):
            return None
        node = node.get(key)
    return node


# `text`, `number`, `mapping` and `mappings` run many times for each object. Calling `dig` would double their cost.
def text(node: object, *path: str) -> str:
    for key in path:
        node = node.get(key) if isinstance(node, dict) else None
    return node if isinstance(node, str) else ""


def number(node: object, *path: str) -> int | None:
    """Returns an integer field. A string of digits counts, because Argo Rollouts writes its generation as one."""
    for key in path:
        node = node.get(key) if isinstance(node, dict) else None
    if type(node) is int:
        return node
    return int(node) if isinstance(node, str) and node.isascii() and node.isdigit() and len(node) < 19 else None


def moment(node: object, *path: str) -> float | None:
    value = text(node, *path)
    return parse_time(value) if value else None


def mapping(node: object, *path: str) -> Json:
    for key in path:
        node = node.get(key) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def mappings(node: object, *path: str) -> list[Json]:
    for key in path:
        node = node.get(key) if isinstance(node, dict) else None
    return [item for item in node if isinstance(item, dict)] if isinstance(node, list) else []


def texts(node: object, *path: str) -> tuple[str, ...]:
    value = dig(node, *path)
    return tuple(item for item in value if isinstance(item, str)) if isinstance(value, list) else ()


def last_written(obj: object) -> float | None:
    """Returns when the API server last saw a field of this object change."""
    times = [at for entry in mappings(obj, "metadata", "managedFields") if (at := moment(entry, "time"))]
    return max(times, default=None)


def controller(obj: object) -> Json:
    """Returns the owner reference of the object's controller, or an empty mapping."""
    for reference in mappings(obj, "metadata", "ownerReferences"):
        if reference.get("controller") is True:
            return reference
    return {}
