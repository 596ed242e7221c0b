"""Makes a decoded memory take less room.

Decoding gives each release its own copy of every part, even of an empty one, and 10,000 copies add up. Nothing changes
a part in place, so equal parts can be one object.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

from guardian.core.lifecycle import NamespaceMarks, Observed
from guardian.core.memory import Memory

T = TypeVar("T")
Pairs = tuple[tuple[str, str], ...]

_RECENT = 256  # A store lists the releases of one namespace together, so a few recent values are enough.


def with_shared_parts(memory: Memory) -> Memory:
    """Returns an equal memory. Made by its constructor, it also lacks the large `__dict__` that pydantic gives it."""
    repairs, admissions = memory.repairs, memory.admissions
    return replace(
        memory,
        observed=_observed(memory.observed),
        lifecycle=replace(memory.lifecycle, reinstalls=_shared(memory.lifecycle.reinstalls)),
        coverage=_shared(memory.coverage),
        admissions=Memory.admissions if admissions == Memory.admissions else admissions,
        repairs=Memory.repairs if repairs == Memory.repairs else repairs,
    )


def _observed(observed: Observed) -> Observed:
    labels = observed.namespace_labels
    marks = ((name, _pairs(each.labels), _pairs(each.annotations)) for name, each in observed.namespaces.items())
    return replace(
        observed,
        labels=_labels(_pairs(observed.labels)),
        deployed_chart=_shared(observed.deployed_chart),
        namespace_labels=None if labels is None else _labels(_pairs(labels)),
        namespaces=_namespaces(tuple(marks)),
    )


def _pairs(labels: Mapping[str, str]) -> Pairs:
    return tuple(labels.items())


def _shared(part: T) -> T:
    earlier: T = _first_seen(part)
    return earlier


@lru_cache(maxsize=_RECENT)
def _first_seen(part: Any) -> Any:
    return part


@lru_cache(maxsize=_RECENT)
def _labels(pairs: Pairs) -> dict[str, str]:
    return dict(pairs)


@lru_cache(maxsize=_RECENT)
def _namespaces(marks: tuple[tuple[str, Pairs, Pairs], ...]) -> dict[str, NamespaceMarks]:
    return {name: NamespaceMarks(_labels(labels), _labels(annotations)) for name, labels, annotations in marks}
