"""Finds rules files, and turns their bytes into text however an editor saved them."""

import json
import re
import stat
from pathlib import Path
from typing import NamedTuple

from guardian.rules.mistakes import Mistake, Place, RulesError

MAX_BYTES = 1 << 20  # for all the files together, since they must also fit in a ConfigMap
SUFFIXES = (".yaml", ".yml", ".json")
TOO_LARGE = f"the {{}} are larger than {MAX_BYTES >> 20} MiB"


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
    # YAML tells its encodings apart as JSON does. A stray byte is harmless in a comment, and refused later in a value.
    text = data.decode(json.detect_encoding(data), errors="replace")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return re.sub("(?m)^\ufeff+", "", text)  # joining files leaves their byte order marks in the middle
