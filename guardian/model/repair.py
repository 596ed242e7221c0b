"""Repairs, as they are asked for and remembered. Part of the stored format."""

from dataclasses import dataclass, field
from typing import NamedTuple

from guardian.model.actions import Action
from guardian.model.ids import ObjectId
from guardian.model.record import Driver

RESULTS = ("done", "failed", "held", "planned")


@dataclass(frozen=True, slots=True)
class RepairRequest:
    action: Action
    rule: str | None = None  # None by hand
    outside_namespace: bool = False
    volumes: bool = False
    force: bool = False
    no_hooks: bool = False
    only: tuple[ObjectId, ...] | None = None  # the missing objects that the rules want back, if not all


@dataclass(frozen=True, slots=True)
class Intent:
    """Saved before a repair acts, and dropped with its outcome. One that is found at a start was interrupted."""

    request: RepairRequest
    began: float


@dataclass(frozen=True, slots=True)
class Outcome:
    action: Action
    result: str  # one of RESULTS
    message: str
    rule: str | None = None


class BackupNote(NamedTuple):
    """Which record the backup is a copy of."""

    revision: int
    uid: str
    version: str
    size: int


@dataclass(frozen=True, slots=True)
class Backup:
    revision: int
    uid: str
    driver: Driver
    labels: dict[str, str]  # the record's, Helm's own among them
    packed: bytes = field(default=b"", repr=False)  # its compressed body, with the values
