"""Mistakes that lie between entries, which may be in different files.

These read the documents as written and not the models, so that they still run when something else is wrong.
"""

from collections.abc import Iterator, Sequence

from guardian.rules.document import Node
from guardian.rules.mistakes import Mistake, Place


def cross_check(documents: Sequence[Node]) -> Iterator[Mistake]:
    yield from _repeated_names(documents, "rules", "rule")


def _repeated_names(documents: Sequence[Node], section: str, noun: str) -> Iterator[Mistake]:
    first: dict[str, Place] = {}
    for document in documents:
        for entry in document.each(section):
            name = entry.get("name")
            if name is None or not isinstance(name.value, str):
                continue
            place = max(name.place, entry.place)  # a name that came by a merge is written earlier
            if name.value in first:
                yield Mistake(place, f"duplicate {noun} name, first at {first[name.value]}")
            first.setdefault(name.value, place)
