"""What was made of each object at the last full scan, so that one whose text is the same is not even parsed."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from guardian.kube.stream import Text
from guardian.model.fields import Json

T = TypeVar("T")

_HEAD = 200  # characters, which nearly always tell the items of a list apart. Where they do not, it only costs time


class _Known(NamedTuple):
    length: int
    hash: int
    digest: Any


class Digests:
    def __init__(self) -> None:
        self._last: dict[object, dict[int, _Known]] = {}

    def reusing(self, subject: object, digest: Callable[[Json], T]) -> Callable[[Text], T]:
        """For one list of the subject. What that list no longer has is forgotten."""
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
