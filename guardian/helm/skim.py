"""Picks a few fields out of JSON, and skips the rest without building it."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any, TypedDict

import msgspec
from msgspec import Raw

from guardian.core.fields import Json
from guardian.helm.document import MAX_DOCUMENT, MAX_NODES, BadRecord, document_too_long

# A picker returns None for a value of another type than it expects. Raw is a view of the record, and not a copy.
Picker = Callable[[Raw], Any]

_PIECE = 1 << 16
_LONG_TEXT = 1 << 18
_NODE = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[{]|[^\s,:"\[\]{}]+', re.DOTALL)
_STRING_START = re.compile(rb'"(?:[^"\\]|\\u....|\\[^u]){0,2000}')
# This is manifest.SEPARATOR as JSON writes it. The look-behind rules out a backslash that is itself escaped.
_SEPARATOR = re.compile(rb"---(?<=[^\\]\\n---)(?= *(?:#|\\n|\\r\\n))")
_decode_string = msgspec.json.Decoder(str).decode
_decode_list = msgspec.json.Decoder(list[Raw]).decode


def has_too_many_nodes(data: bytes | bytearray | memoryview) -> bool:
    """Whether JSON text has more than MAX_NODES keys and values. None of them is built."""
    return len(data) > MAX_NODES and any(islice(_NODE.finditer(data), MAX_NODES, None))


def fields(pickers: Mapping[str, Picker]) -> Picker:
    """Returns a picker for these keys of an object. If a key is repeated, the last value counts."""
    shape = TypedDict("shape", dict.fromkeys(pickers, Raw), total=False)  # type: ignore[misc]  # The keys vary.
    decode = msgspec.json.Decoder(shape).decode

    def pick(raw: Raw) -> Json | None:
        try:
            found: Mapping[str, Any] = decode(raw)
        except msgspec.ValidationError:
            return None
        return {key: pickers[key](value) for key, value in found.items()}

    return pick


def items(picker: Picker) -> Picker:
    """Returns a picker for the items of a list. An item is picked only when the iterator reaches the item."""

    def pick(raw: Raw) -> Iterator[Any]:
        view = memoryview(raw)
        if view[0] != ord("["):
            return
        if has_too_many_nodes(view):
            raise BadRecord(f"a list in the record has more than {MAX_NODES:,} nodes")
        yield from map(picker, _decode_list(raw))

    return pick


def as_it_is(raw: Raw) -> Raw:
    return raw


def short_text(raw: Raw) -> str | None:
    """Picks a string. Of a long string, only the first 500 characters are sure to be there."""
    if len(raw) <= 2000:
        return _string(raw)
    start = _STRING_START.match(memoryview(raw))
    return _string(start[0] + b'"') if start else None


def long_text(raw: Raw) -> str | None:
    """Picks a string whose end matters too. Of a huge string, it keeps the start and the end, which stays escaped."""
    if len(raw) <= _LONG_TEXT:
        return _string(raw)
    start = short_text(raw)
    return start and f"{start} ... {bytes(memoryview(raw)[-200:-1]).decode(errors='replace')}"


def manifest_pieces(raw: Raw) -> Iterator[str]:
    """Picks a manifest as pieces that hold whole documents. As one str, a single emoji would quadruple its size."""
    view = memoryview(raw)
    start, last = 1, len(view) - 1
    while view[0] == ord('"') and start < last:
        separator = _SEPARATOR.search(view, start + _PIECE)
        end = separator.start() if separator else last
        if end - start > _PIECE + MAX_DOCUMENT:
            raise document_too_long()
        yield _string(b"".join((b'"', view[start:end], b'"'))) or ""
        start = end


def _string(data: Raw | bytes) -> str | None:
    try:
        return _decode_string(data)
    except msgspec.ValidationError:
        return None
    except ValueError:  # Helm accepts invalid UTF-8 and half a surrogate pair, and msgspec does not.
        value: str = json.loads(bytes(data).decode(errors="replace"))
        return value
