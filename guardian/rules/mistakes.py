"""What is wrong with some rules, and where.

Rules can hold secrets, so a message quotes only keys, fixed words, durations and selectors.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from guardian.model.errors import GuardianError
from guardian.model.text import printable

MOST_SHOWN = 1000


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
