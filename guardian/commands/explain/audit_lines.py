"""Reads the JSON objects of a log, in bounded memory, and counts what it has to skip."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator

from guardian.core.errors import GuardianError
from guardian.core.fields import Json

MAX_LINE = 8 << 20  # characters; an event with both its bodies, at the API server's limit of 3 MiB each, fits
_CHUNK = 1 << 16
_BETWEEN_OBJECTS = re.compile(r"[\s,\[\]\ufeff\0\x1a]*")  # An array's items are read one at a time.
_OTHER_PACKINGS = {b"PK\3\4": "zip", b"BZh": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}
_DECODER = json.JSONDecoder()


class LogReader:
    """Iterates over the objects of a plain or gzipped log. They may be on a line each, indented, or in an array."""

    def __init__(self, name: str, file: io.BufferedReader) -> None:
        for magic, packing in _OTHER_PACKINGS.items():
            if file.peek().startswith(magic):
                raise GuardianError(f"{name} is packed with {packing}; unpack it first, since only gzip is read")
        self._lines = self._read_lines(gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file)
        self.bad, self.long, self.cut_off = 0, 0, False

    def __iter__(self) -> Iterator[Json]:
        text, at = "", 0  # whole lines, and how far they have been read
        while True:
            at = between.end() if (between := _BETWEEN_OBJECTS.match(text, at)) else at
            unfinished = at == len(text)
            if text.startswith("{", at):
                try:
                    document, at = _DECODER.raw_decode(text, at)
                except (ValueError, RecursionError) as error:
                    unfinished = isinstance(error, json.JSONDecodeError) and error.pos == len(text)
                else:
                    yield document
                    continue
            if unfinished and len(text) - at > MAX_LINE:
                self.long += 1
                text, at = "", 0
            elif unfinished and (more := self._take(max(_CHUNK, len(text) - at))):
                text, at = text[at:] + more, 0
            elif at == len(text):
                return
            else:
                self.bad += 1
                at = text.index("\n", at)

    def _take(self, size: int) -> str:
        """Returns the next lines, of about this size together."""
        taken = io.StringIO()
        while taken.tell() < size and (line := next(self._lines, "")):
            taken.write(line)
        return taken.getvalue()

    def _read_lines(self, file: io.BufferedReader | gzip.GzipFile) -> Iterator[str]:
        try:
            # A log that was truncated in place starts with zeros, which are no sign of UTF-32.
            encoding = json.detect_encoding(file.peek(4)[:4].removeprefix(bytes(4)))
            text = io.TextIOWrapper(file, encoding, errors="replace")
            while line := text.readline(MAX_LINE + 1):
                if len(line) <= MAX_LINE or line.endswith("\n"):
                    yield line if line.endswith("\n") else line + "\n"
                    continue
                self.long += 1
                while line and not line.endswith("\n"):
                    line = text.readline(_CHUNK)
        except (EOFError, gzip.BadGzipFile, zlib.error):
            self.cut_off = True
