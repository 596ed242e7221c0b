"""Keeps each object's digest from the last full scan, so that an unchanged object is not parsed again."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from guardian.kube.stream import Text
from guardian.model.fields import Json

T = TypeVar("T")

# This many characters nearly always tell the items of a list apart. Two items that begin alike only cost time.
_HEAD = 200


class _Known(NamedTuple):
    length: int
    hash: int
    digest: Any


class Digests:
    """A cache of the digests of list items, which recognises an item by the hash of its text."""

    def __init__(self) -> None:
        self._last: dict[object, dict[int, _Known]] = {}

    def reusing(self, subject: object, digest: Callable[[Json], T]) -> Callable[[Text], T]:
        """Returns an item reader for one listing of the subject. Items missing from that listing are forgotten."""
        old = self._last.get(subject, {})
        new = self._last[subject] = {}

        def reuse(text: Text) -> T:
            head = hash(text.ahead(_HEAD))
            known = old.get(head)
            if known and hash(text.ahead(known.length)) == known.hash:
                text.skip(known.length)
            else:
                item, source = text.item(), text.source()
                known = _Known(len(source), hash(source), digest(item))
            new[head] = known
            result: T = known.digest
            return result

        return reuse
