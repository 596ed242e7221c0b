"""Parses a list as it arrives, so that memory holds one item and not the list."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from guardian.model.fields import Json

_CHUNK = 1 << 18
_decode = json.JSONDecoder().raw_decode
_skip = re.compile(r"[\s,:]*").match


class _Text:
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read, self._decoder = read, codecs.getincrementaldecoder("utf-8")("replace")
        self._text, self._at = "", 0

    def _fill(self) -> None:
        rest = self._text[self._at :]
        data = self._read(max(_CHUNK, len(rest)))  # doubling keeps a huge item from being parsed many times
        if not data:
            raise ValueError("the list is cut short")
        self._text, self._at = rest + self._decoder.decode(data), 0

    def take(self, mark: str) -> bool:
        while True:
            self._at = _skip(self._text, self._at).end()  # type: ignore[union-attr]  # the pattern matches anywhere
            if self._at < len(self._text):
                break
            self._fill()
        found = self._text[self._at] == mark
        self._at += found
        return found

    def value(self) -> Any:
        self.take("")
        while True:
            try:
                value, self._at = _decode(self._text, self._at)
            except ValueError:
                self._fill()
            else:
                return value


def stream_items(read: Callable[[int], bytes], rest: Json) -> Iterator[Json]:
    """Yields the items, and puts the list's other fields into `rest`. Raises ValueError unless the list is whole."""
    text, listed = _Text(read), False
    if not text.take("{"):
        raise ValueError("not a JSON object")
    while not text.take("}"):
        key = str(text.value())
        if key != "items":
            rest[key] = text.value()
        elif text.take("["):
            listed = True
            while not text.take("]"):
                item = text.value()
                if not isinstance(item, dict):
                    raise ValueError("an item is not a JSON object")
                yield item
        else:
            listed = text.value() is None
    if not listed:
        raise ValueError("not a list")
