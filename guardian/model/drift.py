"""How a live object differs from its manifest. It shows no value, except images and replica counts."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


class Change(StrEnum):
    CHANGED = "changed"
    REMOVED = "removed"
    ADDED = "added"


class DriftCause(StrEnum):
    """The causes of ObjectDrifted. Where an object has several, the first one here is the finding's."""

    OTHER_RELEASE = "other-release"
    BY_HAND = "by-hand"
    REMOVED = "removed"
    BY_PROGRAM = "by-program"


@dataclass(frozen=True, slots=True)
class DriftedField:
    """One entry of a finding's `fields`. Part of the stored format."""

    path: str
    change: Change
    manager: str | None = None  # A removed field leaves no manager behind.


FieldId = tuple[DriftedField, str]  # with the path's keys, since two fields whose keys are hidden can look the same


class Difference(NamedTuple):
    """A drifted field, with what else is known of it."""

    field: DriftedField
    cause: DriftCause
    time: float | None = None  # when its manager last wrote the object; `kubectl scale` leaves no time
    detail: str = ""  # such as "1 -> 4", only for an image or a replica count
    path_with_keys: str = ""  # if the path leaves out a key; only for matching rules, and never shown or stored

    def __repr__(self) -> str:
        return f"{self.field} {self.cause}"

    @property
    def id(self) -> FieldId:
        return self.field, self.path_with_keys

    @property
    def paths(self) -> tuple[str, ...]:
        """The paths by which a rule can name the field."""
        return (self.field.path, self.path_with_keys) if self.path_with_keys else (self.field.path,)


def worth_reporting(differences: Iterable[Difference], is_ignored: Callable[[str], bool]) -> list[Difference]:
    """Leaves out the ignored paths, and what a program changed unless nothing else has drifted."""
    found = [each for each in differences if not any(map(is_ignored, each.paths))]
    return [each for each in found if each.cause is not DriftCause.BY_PROGRAM] or found


def main_cause(differences: Iterable[Difference]) -> DriftCause:
    return min((each.cause for each in differences), key=list(DriftCause).index)


class Edits(NamedTuple):
    """What an object's metadata shows of writes to it. This tells which objects are worth comparing."""

    version: int  # its resourceVersion
    generation: int  # 0 for a kind that has none
    others: tuple[tuple[str, str], ...]  # the name and time of each manager besides Helm, status writers aside
    marks: int | None  # how many labels and annotations Helm still owns; None if no fields are tracked

    @property
    def of_spec(self) -> "Edits":
        """These edits without what a write of the status alone changes."""
        return self._replace(version=0) if self.generation else self
