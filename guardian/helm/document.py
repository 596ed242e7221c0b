"""Reads one YAML document the way Helm's Go libraries do, which is not the way PyYAML's loaders do."""

import base64
import math
import re
import struct
from collections.abc import Callable
from typing import Any

import yaml

MAX_DEPTH = 200
MAX_ALIASED_NODES = 1_000_000

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_BOOLEANS = {
    spelling: meaning
    for meaning, words in ((True, ("y", "yes", "true", "on")), (False, ("n", "no", "false", "off")))
    for word in words
    for spelling in (word, word.capitalize(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO]?[0-7]+|0[bB][01]+|0|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_CORE = "tag:yaml.org,2002:"
_TYPED_TAGS = {_CORE + name for name in ("int", "float", "bool", "null")}


class BadManifest(ValueError):
    """Its text never quotes the manifest."""


def read_as_text(source: str) -> Any:
    """Scalars stay strings, nulls aside. Enough to tell what an object is called."""
    return _read(source, _as_text)


def read_typed(source: str) -> Any:
    """Scalars get the types that Helm would send to the API server."""
    return _read(source, _typed)


def _read(source: str, scalar: Callable[[Any], Any]) -> Any:
    try:
        next_event = _Parser(source).get_event
        next_event()  # the start of the stream
        if type(next_event()) is not yaml.DocumentStartEvent:
            return None
        return _Builder(next_event, scalar).node(next_event(), 0)
    except (yaml.YAMLError, UnicodeError):
        raise BadManifest("its manifest is not valid YAML") from None


class _Builder:
    def __init__(self, next_event: Callable[[], Any], scalar: Callable[[Any], Any]) -> None:
        self._next, self._scalar = next_event, scalar
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._nodes = self._aliased = 0

    def node(self, event: Any, depth: int) -> Any:
        kind, before = type(event), self._nodes
        self._nodes += 1
        if kind is yaml.ScalarEvent:
            value = self._scalar(event)
        elif kind is yaml.AliasEvent:
            return self._alias(event.anchor)
        elif depth >= MAX_DEPTH:
            raise BadManifest(f"its manifest nests deeper than {MAX_DEPTH} levels")
        elif kind is yaml.MappingStartEvent:
            value = self._mapping(depth + 1)
        else:
            value = []
            while type(item := self._next()) is not yaml.SequenceEndEvent:
                value.append(self.node(item, depth + 1))
        if event.anchor:
            self._anchors[event.anchor] = value, self._nodes - before
        return value

    def _alias(self, anchor: str) -> Any:
        if anchor not in self._anchors:
            raise BadManifest("its manifest uses an alias that has no anchor")
        value, size = self._anchors[anchor]
        self._nodes += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_NODES:
            raise BadManifest(f"its manifest's aliases expand past {MAX_ALIASED_NODES} nodes")
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        result: dict[str, Any] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key, value = self.node(event, depth), self.node(self._next(), depth)
            if key == "<<" and type(event) is yaml.ScalarEvent and event.implicit[0]:
                # A merge overwrites the keys before it; within a list of merges the first wins.
                for merged in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise BadManifest("its manifest merges something that is not a mapping")
                    result.update(merged)
            else:
                result[key if type(key) is str else _key(key)] = value
        return result


def _key(key: object) -> str:
    if isinstance(key, bool):
        return str(key).lower()
    if isinstance(key, float):
        # Go prints the shortest digits that give the same 32-bit float.
        single = struct.pack("f", key) if abs(key) < 3e38 else b""
        forms = (f"{key:.{digits}g}" for digits in range(1, 10))
        return next((form for form in forms if single and struct.pack("f", float(form)) == single), repr(key))
    if isinstance(key, list | dict):
        raise BadManifest("its manifest has a key that is not a scalar")
    return str(key)


def _as_text(event: Any) -> str | None:
    value: str = event.value
    return None if value in _NULLS and event.implicit[0] else value


def _typed(event: Any) -> object:
    value: str = event.value
    if event.tag == _CORE + "binary":
        try:
            return base64.b64decode(value).decode(errors="replace")
        except ValueError:
            raise BadManifest("its manifest has a !!binary value that is not base64") from None
    if not (event.implicit[0] or event.tag in _TYPED_TAGS):
        return value
    if value in _NULLS:
        return None
    if value in _BOOLEANS:
        return _BOOLEANS[value]
    if value[0] not in "+-.0123456789":
        return value
    digits = value if value[0] == "." else value.replace("_", "")
    if _INTEGER.fullmatch(digits):
        whole = int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)
        if -(1 << 63) <= whole < 1 << 64:  # past that, Go tries a float and then leaves it as text
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 1e21 else number
    return value
