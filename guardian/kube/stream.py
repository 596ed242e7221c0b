"""Parses a list as it arrives, so that memory holds one item and not the list."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from guardian.core.fields import Json

_CHUNK = 1 << 18
_decode = json.JSONDecoder().raw_decode
_skip = re.compile(r"[\s,:]*").match


class BadAnswer(ValueError):
    """The server's answer is cut short, or is not the JSON that was asked for."""


def parse_object(data: bytes) -> Json:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise BadAnswer("not a JSON object")
    return value


class Text:
    """A cursor over JSON text that is still arriving."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read, self._decoder = read, codecs.getincrementaldecoder("utf-8")("replace")
        self._text, self._began, self._at = "", 0, 0

    def _more(self) -> bool:
        rest = self._text[self._at :]
        data = self._read(max(_CHUNK, len(rest)))  # Doubling avoids parsing a huge item many times.
        self._text, self._at = rest + self._decoder.decode(data), 0
        return bool(data)

    def _fill(self) -> None:
        if not self._more():
            raise BadAnswer("the list is cut short")

    def ahead(self, length: int) -> str:
        """Returns the next characters without consuming them. There are fewer only at the end of the stream."""
        while len(found := self._text[self._at : self._at + length]) < length and self._more():
            pass
        return found

    def skip(self, length: int) -> None:
        """Consumes characters that `ahead` has returned."""
        self._at += length

    def next_item(self) -> bool:
        """Moves to the next item of a list. At the end of the list, consumes the bracket and returns False."""
        if self._text.startswith(",{", self._at):  # The API server separates items in this way.
            self._at += 1
            return True
        return not self.take("]")

    def take(self, mark: str) -> bool:
        """Skips separators, then consumes `mark` if that character is next. Returns whether the mark was there."""
        while True:
            self._at = _skip(self._text, self._at).end()  # type: ignore[union-attr]  # The pattern always matches.
            if self._at < len(self._text):
                break
            self._fill()
        found = self._text[self._at] == mark
        self._at += found
        return found

    def value(self) -> Any:
        while True:
            try:
                self._began = self._at
                value, self._at = _decode(self._text, self._at)
            except ValueError:
                self._fill()
            except RecursionError:
                raise BadAnswer("a value is nested too deeply") from None
            else:
                return value

    def item(self) -> Json:
        if not isinstance(item := self.value(), dict):
            raise BadAnswer("an item is not a JSON object")
        return item

    def source(self) -> str:
        """Returns the text of the value that was just read."""
        return self._text[self._began : self._at]


def stream_items(read: Callable[[int], bytes], rest: Json, each: Callable[[Text], Any] = Text.item) -> Iterator[Any]:
    """Yields the items, and puts the list's other fields into `rest`. Raises BadAnswer unless the list is whole."""
    text, listed = Text(read), False
    if not text.take("{"):
        raise BadAnswer("the response is not a JSON object")
    while not text.take("}"):
        key = str(text.value())
        if key != "items":
            text.take("")
            rest[key] = text.value()
        elif text.take("["):
            listed = True
            while text.next_item():
                yield each(text)
        else:
            listed = text.value() is None
    if not listed:
        raise BadAnswer("the response is not a list")
