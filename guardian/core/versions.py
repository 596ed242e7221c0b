"""Orders chart versions, as Semantic Versioning does."""

import re

# Helm also accepts a leading v, and a version without its minor or patch number.
_VERSION = re.compile(r"v?(\d+)(?:\.(\d+))?(?:\.(\d+))?(?:-([\w.-]+))?(?:\+[\w.-]+)?", re.ASCII)
_Order = tuple[list[int], bool, list[tuple[bool, int, str]]]


def is_lower(version: str, than: str) -> bool:
    """Whether the first version is the lower one. A version that cannot be read is neither lower nor higher."""
    first, second = _order(version), _order(than)
    return first is not None and second is not None and first < second


def _order(version: str) -> _Order | None:
    if not (found := _VERSION.fullmatch(version)):
        return None
    *numbers, prerelease = found.groups("")
    words = [(False, int(word), "") if word.isdecimal() else (True, 0, word) for word in prerelease.split(".")]
    return [int(number or 0) for number in numbers], not prerelease, words
