"""Finds rules files, reads their text, and says what is wrong with them and where.

Rules can hold secrets, so a message quotes only keys, fixed words, durations and selectors.
"""

import re
import stat
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from guardian.core.errors import GuardianError
from guardian.core.text import decode_text, printable

MOST_SHOWN = 1000
MAX_BYTES = 1 << 20  # for all the files together, since they must also fit in a ConfigMap
SUFFIXES = (".yaml", ".yml", ".json")
TOO_LARGE = f"the {{}} are larger than {MAX_BYTES >> 20} MiB"


class Place(NamedTuple):
    file: str
    line: int = 0  # from 1; 0 if the file could not be opened
    column: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.line else self.file


class Mistake(NamedTuple):
    place: Place
    message: str

    def __str__(self) -> str:
        return printable(f"{self.place}: {self.message}")


class RulesError(GuardianError):
    """An error with one line for each mistake, in the order of the files."""

    def __init__(self, mistakes: Iterable[Mistake]) -> None:
        self.mistakes = sorted(set(mistakes))  # an alias repeats the mistakes of its anchor
        shown, rest = self.mistakes[:MOST_SHOWN], self.mistakes[MOST_SHOWN:]
        if rest:
            shown.append(Mistake(rest[0].place, f"and {len(rest)} more from here on"))
        super().__init__("\n".join(map(str, shown)))


def quoted(word: str) -> str:
    """Returns the word in quotes after a space, or nothing if it could be a misplaced URL or another secret."""
    return f" {word!a}" if re.fullmatch(r"[^:/@=]{1,40}|guardian/\w{1,12}", word) else ""


@lru_cache(maxsize=1024)
def nearest(word: str, valid: tuple[str, ...]) -> str | None:
    from difflib import get_close_matches

    spellings = {candidate.lower(): candidate for candidate in valid}
    close = get_close_matches(word.lower()[:60], spellings, n=1, cutoff=0.55)
    return spellings[close[0]] if close else None


def suggestion(word: str, valid: tuple[str, ...]) -> str:
    if near := nearest(word, valid):
        return f"did you mean {near!r}?"
    return f"use {valid[0]}" if len(valid) == 1 else f"use one of {', '.join(valid)}"


class Source(NamedTuple):
    name: str
    text: str


def read_sources(path: Path) -> list[Source]:
    mistakes: list[Mistake] = []
    sources = readable_sources(path, mistakes)
    if mistakes:
        raise RulesError(mistakes)
    return sources


def readable_sources(path: Path, mistakes: list[Mistake], what: str = "rules") -> list[Source]:
    try:
        files = _files_in(path) if path.is_dir() else [path]
    except OSError as error:
        mistakes.append(_unreadable(what, path, error.strerror))
        return []
    sources, room = [], MAX_BYTES
    for file in files:
        try:
            if not stat.S_ISREG(file.stat().st_mode):
                mistakes.append(_unreadable(what, file, "not a regular file"))  # opening a pipe can wait for ever
                continue
            with file.open("rb") as stream:
                data = stream.read(room + 1)
        except OSError as error:
            mistakes.append(_unreadable(what, file, error.strerror))
            continue
        if (room := room - len(data)) < 0:
            mistakes.append(Mistake(Place(str(file), 1, 1), TOO_LARGE.format(what)))
            break
        sources.append(Source(str(file), _decode(data)))
    return sources


def _files_in(folder: Path) -> list[Path]:
    """Returns a folder's rules files. Names with a leading dot are skipped: a mounted ConfigMap has such copies."""
    named = (file for file in folder.iterdir() if file.suffix.lower() in SUFFIXES and not file.name.startswith("."))
    return sorted(file for file in named if not file.is_dir())


def _unreadable(what: str, path: Path, reason: str | None) -> Mistake:
    return Mistake(Place(str(path)), f"cannot read the {what}: {(reason or 'unknown error').lower()}")


def _decode(data: bytes) -> str:
    # A stray byte is harmless in a comment, and refused later in a value.
    text = decode_text(data).replace("\r\n", "\n").replace("\r", "\n")
    return re.sub("(?m)^\ufeff+", "", text)  # joining files leaves their byte order marks in the middle
