"""Decides which values a diff must hide, even from a user who asks for values."""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from guardian.drift.compare import Mismatch, comparable
from guardian.model.fields import Json, mapping

_LAST_APPLIED = "last-applied"  # Such an annotation is a copy of the whole object, with a Secret's data.
_SHORTEST_PART = 4  # A shorter text is found inside almost any other, so it counts only as a whole word.


class Secrecy:
    """The values of a release's Secrets, both plain and in base64."""

    def __init__(self, secrets: Iterable[Json]) -> None:
        self._texts: set[str] = set()
        for secret in secrets:
            data = mapping(comparable(secret | {"apiVersion": "v1", "kind": "Secret"}), "data")
            for encoded in data.values():
                self._texts.add(encoded)
                with suppress(ValueError):
                    self._texts.add(base64.b64decode(encoded).decode(errors="replace").strip())
        self._texts.discard("")

    def hides(self, mismatch: Mismatch, *, in_secret: bool) -> bool:
        """Whether both values of the field must be hidden. One password is a hint at the next."""
        if _LAST_APPLIED in mismatch.path or (in_secret and mismatch.steps[0] in ("data", "stringData")):
            return True
        values = [mismatch.wanted, mismatch.live]
        return _has_last_applied(values) or any(map(self._is_secret, _texts_in(values)))

    def _is_secret(self, value: str) -> bool:
        return any(_stands_in(value, secret) or _stands_in(secret, value) for secret in self._texts)


def _stands_in(part: str, whole: str) -> bool:
    if not part or part not in whole:
        return False
    return len(part) >= _SHORTEST_PART or re.search(rf"(?<![^\W_]){re.escape(part)}(?![^\W_])", whole) is not None


def _has_last_applied(value: object) -> bool:
    if isinstance(value, dict):
        return any(_LAST_APPLIED in str(key) or _has_last_applied(item) for key, item in value.items())
    return isinstance(value, list) and any(map(_has_last_applied, value))


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for item in value.values():
            yield from _texts_in(item)
    elif isinstance(value, list):
        for item in value:
            yield from _texts_in(item)
    elif value is not None:
        yield str(value).lower() if isinstance(value, bool) else str(value).strip()
