"""Turns a log's bytes into lines, in bounded memory, however it was packed or encoded."""

import codecs
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain

MAX_LINE = 8 << 20  # characters; an event with both its bodies, at the API server's limit of 3 MiB each, fits
CHUNK = 1 << 16
_PADDING = "\ufeff\0\x1a \t"
_GZIP = b"\x1f\x8b"


class Lines:
    """Iterates over a log's lines. It yields None in place of a line that is too long."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self.cut_off = False

    def __iter__(self) -> Iterator[str | None]:
        head, chunks = _peek(self._chunks)
        if head.startswith(_GZIP):
            head, chunks = _peek(self._inflate(chunks))
        parts: list[str] = []
        length = 0
        for text in chain(codecs.iterdecode(chunks, _encoding(head), "replace"), "\n"):
            *ended, rest = text.replace("\r", "\n").split("\n")
            for end in ended:
                yield "".join([*parts, end]) if length + len(end) <= MAX_LINE else None
                parts, length = [], 0
            length += len(rest)
            if length <= MAX_LINE:
                parts.append(rest)

    def _inflate(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        member = zlib.decompressobj(31)
        try:
            for chunk in chunks:
                while chunk:
                    if member.eof:  # rotated logs are often joined with cat, and tapes pad with zeros
                        if not (chunk := chunk.lstrip(b"\0")):
                            break
                        member = zlib.decompressobj(31)
                    yield member.decompress(chunk, CHUNK)
                    chunk = member.unused_data if member.eof else member.unconsumed_tail
            yield member.flush()
        except zlib.error:
            self.cut_off = True
        self.cut_off |= not member.eof


def unfolded(lines: Iterable[str | None]) -> Iterator[str | None]:
    """Yields each line that is not blank, but each indented JSON object as one line, as `gcloud` and `jq` print them.

    Only one object of an array is held at a time. None stands for a line or an object that is too long.
    """
    parts: list[str] = []
    depth = length = 0
    for line in lines:
        content = (line or "").strip(_PADDING)
        if line is not None and not content:
            continue
        indent = len(line) - len(line.lstrip(" \t")) if line else depth + 1
        if parts:
            closes = indent == depth and content in ("}", "},")
            if closes or indent > depth:
                length += len(line) if line else MAX_LINE
                if length <= MAX_LINE:
                    parts.append("}" if closes else content)
                if not closes:
                    continue
            yield "".join(parts) if length <= MAX_LINE else None  # if it was cut off, it counts as one bad line
            parts = []
            if closes:
                continue
        if content == "{":
            parts, depth, length = [content], indent, 1
        elif content not in ("[", "]"):
            yield content or None
    if parts:
        yield "".join(parts)


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= 2:
            break
    return head[:2], chain([head], chunks)


def _encoding(head: bytes) -> str:
    if head == codecs.BOM_UTF16_LE or (head[1:] == b"\0" and head[0]):
        return "utf-16-le"
    if head == codecs.BOM_UTF16_BE or (head[:1] == b"\0" and any(head)):
        return "utf-16-be"
    return "utf-8"
