"""Reads one YAML document the way Helm's Go libraries do, within limits that keep memory bounded."""

import base64
import math
import re
import struct
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from sys import getsizeof
from typing import Any, TypeVar

import yaml

T = TypeVar("T")

MAX_INFLATED = 64 << 20
MAX_DOCUMENT = 4 << 20  # The API server accepts no request over 3 MiB.
MAX_DEPTH = 200
MAX_ANCHORS = 10_000
MAX_NODES = 250_000  # This many keys and values may be built at once, from YAML or from JSON.
MAX_RECORD_NODES = 3_000_000  # This limit bounds the time that one record takes.
MAX_DOCUMENTS = 50_000
# The next three limits bound the digest, which stays in memory for every release.
MAX_OBJECTS = 20_000
MAX_NAME = 1024
MAX_NAMES = 4 << 20
# Several repairs run at once, and each holds whole records and their objects.
MAX_REPAIR_RECORD = 12 << 20
MAX_REPAIR_OBJECTS = 24 << 20

SMALL = 1 << 20
_small_inputs = threading.Lock()
_large_inputs = ThreadPoolExecutor(1, thread_name_prefix="decode")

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


class BadRecord(ValueError):
    """A record that cannot be read. The message never quotes the record."""


class BadManifest(ValueError):
    """A manifest that cannot be read. The message never quotes the manifest."""


class ManifestTooLarge(BadManifest):
    """A manifest that is past a limit. Even in a hook, such a manifest makes the whole record unreadable."""


def run_in_turn(size: int, decode: Callable[[], T]) -> T:
    """Returns the result of `decode`, which runs when no other input of a similar size is being decoded.

    A small input never waits for a large one. Large inputs share a thread rather than a lock, because malloc keeps
    freed memory for the thread that used it. `decode` must not call this function.
    """
    if size <= SMALL:
        with _small_inputs:
            result = _result_or_error(decode)
    else:
        result = _large_inputs.submit(_result_or_error, decode).result()
    if isinstance(result, BadRecord | BadManifest):
        raise result
    return result


def _result_or_error(decode: Callable[[], T]) -> T | BadRecord | BadManifest:
    try:
        return decode()
    except (BadRecord, BadManifest) as error:
        return type(error)(*error.args)  # The original's traceback would keep the decoded data alive.


def memory_size(root: object) -> int:
    """Returns the bytes that parsed JSON or YAML takes. A node counts once for each alias that names the node."""
    size, pending = 0, [root]
    while pending:
        size += getsizeof(node := pending.pop())
        if isinstance(node, dict):
            pending += node.values()
        if isinstance(node, dict | list):
            pending += node
    return size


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
        next_event = yaml.CBaseLoader(source).get_event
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
