"""Finds the receivers that are valid in rules that are refused, so that they can be told of the refusal."""

import re
from collections.abc import Iterator
from pathlib import Path

from guardian.rules.crosscheck import cross_check
from guardian.rules.document import Node, documents
from guardian.rules.mistakes import Mistake
from guardian.rules.schema import Receiver
from guardian.rules.sources import Source, readable_sources
from guardian.rules.validate import validate

# The key, and the lines below it that are indented, are list items, are comments or are empty.
_SECTION = re.compile(r"^receivers:.*(?:\n(?!---)(?:[-#\s].*)?$)*", re.MULTILINE)


def valid_receivers(path: Path) -> tuple[Receiver, ...]:
    found: dict[str, Receiver] = {}
    for entry in (entry for source in readable_sources(path, []) for entry in _entries(source)):
        mistakes = list(cross_check([Node({"receivers": entry}, entry.place)]))
        if (receiver := validate(Receiver, entry, mistakes)) and not mistakes:
            found.setdefault(receiver.name, receiver)
    return tuple(found.values())


def _entries(source: Source) -> Iterator[Node]:
    """A file that is not valid YAML is read a second time, with all but its `receivers` cut away."""
    mistakes: list[Mistake] = []
    parsed = list(documents(source, mistakes))
    for section in _SECTION.findall(source.text) if mistakes else ():
        parsed += documents(Source(source.name, section), [])
    return (entry for document in parsed for entry in document.each("receivers"))
