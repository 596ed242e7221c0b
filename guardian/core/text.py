"""Text from files and from a cluster: decoded, and made safe to show."""

import json
from collections.abc import Iterable
from typing import NamedTuple


class Passage(NamedTuple):
    """Some prose, and the command that it leads to. Part of the stored format.

    Prose can quote a cluster or a person, so the page offers only `command` for copying.
    """

    text: str
    command: str = ""

    def __str__(self) -> str:
        return f"{self.text} {self.command}".strip()


def decode_text(data: bytes) -> str:
    """Returns the text of a file in UTF-8, UTF-16 or UTF-32, without its byte order mark. A bad byte becomes U+FFFD."""
    return data.decode(json.detect_encoding(data), errors="replace")


def printable(text: str, limit: int = 2000) -> str:
    """Returns the text as one line with no control characters, so that it cannot control a terminal or forge a line."""
    if len(text) > limit:
        text = text[: limit - 3] + "..."
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def some(things: Iterable[object], most: int = 3, total: int = 0) -> str:
    """Names the first few things, and counts the rest. `total` is their number, if the list was cut short."""
    names = [str(thing) for thing in things]
    rest = (total or len(names)) - most
    return ", ".join(names[:most]) + (f" and {rest} more" if rest > 0 else "")


def with_reason(message: str, reason: str) -> str:
    return f"{message} Reason: {reason}" if reason else message
