"""Reads one YAML document the way Helm's Go libraries do, which is not the way PyYAML's loaders do."""

import base64
import math
import re
import struct
from collections.abc import Callable
from typing import Any

import yaml

from guardian.helm.limits import MAX_ANCHORS, MAX_DEPTH, MAX_DOCUMENT, MAX_NODES, MAX_RECORD_NODES, ManifestTooLarge
from guardian.helm.limits import BadManifest as BadManifest

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
NULLS = frozenset({"", "~", "null", "Null", "NULL"})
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


class NodeBudget:
    """A count of the YAML nodes that were read for one record."""

    def __init__(self) -> None:
        self._spent = 0

    def spend(self, nodes: int) -> None:
        self._spent += nodes
        if self._spent > MAX_RECORD_NODES:
            raise ManifestTooLarge(f"the manifests have more than {MAX_RECORD_NODES:,} YAML nodes")


def document_too_long() -> ManifestTooLarge:
    return ManifestTooLarge(f"a manifest has a document of more than {MAX_DOCUMENT >> 20} MiB")


def read_as_text(source: str, budget: NodeBudget | None = None) -> Any:
    """Returns the document with every scalar as a string or None, which is enough to name an object."""
    return _read(source, _as_text, budget)


def read_typed(source: str, budget: NodeBudget | None = None) -> Any:
    """Returns the document with the scalar types that Helm would send to the API server."""
    return _read(source, _typed, budget)


def _read(source: str, scalar: Callable[[Any], Any], budget: NodeBudget | None) -> Any:
    try:
        next_event = _Parser(source).get_event
        next_event()  # The first event is the start of the stream.
        if type(next_event()) is not yaml.DocumentStartEvent:
            return None
        builder = _Builder(next_event, scalar)
        try:
            return builder.node(next_event(), 0)
        finally:
            if budget:
                budget.spend(builder.nodes)
    except (yaml.YAMLError, UnicodeError):
        raise BadManifest("a manifest is not valid YAML") from None


class _Builder:
    def __init__(self, next_event: Callable[[], Any], scalar: Callable[[Any], Any]) -> None:
        self._next, self._scalar = next_event, scalar
        self._anchors: dict[str, tuple[Any, int]] = {}
        self.nodes = 0  # An alias counts as all the nodes that it stands for.

    def node(self, event: Any, depth: int) -> Any:
        kind, before = type(event), self.nodes
        if kind is yaml.AliasEvent:
            if event.anchor not in self._anchors:
                raise BadManifest("a manifest uses an alias that has no anchor")
            value, size = self._anchors[event.anchor]
            self.nodes += size
        else:
            self.nodes += 1
        if self.nodes > MAX_NODES:
            raise ManifestTooLarge(f"a manifest has a document of more than {MAX_NODES:,} YAML nodes")
        if kind is yaml.ScalarEvent:
            value = self._scalar(event)
        elif kind is yaml.AliasEvent:
            return value
        elif depth >= MAX_DEPTH:
            raise BadManifest(f"a manifest nests deeper than {MAX_DEPTH} levels")
        elif kind is yaml.MappingStartEvent:
            value = self._mapping(depth + 1)
        else:
            value = []
            while type(item := self._next()) is not yaml.SequenceEndEvent:
                value.append(self.node(item, depth + 1))
        if event.anchor:
            self._anchors[event.anchor] = value, self.nodes - before
            if len(self._anchors) > MAX_ANCHORS:
                raise ManifestTooLarge(f"a manifest has a document of more than {MAX_ANCHORS:,} anchors")
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        result: dict[str, Any] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key, value = self.node(event, depth), self.node(self._next(), depth)
            if key == "<<" and type(event) is yaml.ScalarEvent and event.implicit[0]:
                # A merge overwrites earlier keys. In a list of merges, the first mapping wins.
                for merged in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise BadManifest("a manifest merges something that is not a mapping")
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
        raise BadManifest("a manifest has a key that is not a scalar")
    return str(key)


def _as_text(event: Any) -> str | None:
    value: str = event.value
    return None if value in NULLS and event.implicit[0] else value


def _typed(event: Any) -> object:
    value: str = event.value
    if event.tag == _CORE + "binary":
        try:
            return base64.b64decode(value).decode(errors="replace")
        except ValueError:
            raise BadManifest("a manifest has a !!binary value that is not base64") from None
    if not (event.implicit[0] or event.tag in _TYPED_TAGS):
        return value
    if value in NULLS:
        return None
    if value in _BOOLEANS:
        return _BOOLEANS[value]
    if value[0] not in "+-.0123456789":
        return value
    digits = value if value[0] == "." else value.replace("_", "")
    if _INTEGER.fullmatch(digits):
        whole = int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)
        if -(1 << 63) <= whole < 1 << 64:  # Go reads a larger number as a float, or else as text.
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 1e21 else number
    return value
