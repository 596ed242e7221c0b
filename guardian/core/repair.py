"""The repair actions, and repairs as they are asked for and remembered. Part of the stored format."""

import json
from dataclasses import field
from enum import StrEnum

from guardian.core.fields import Json
from guardian.core.frozen import frozen
from guardian.core.ids import ObjectId
from guardian.core.record import Driver
from guardian.core.text import Passage
from guardian.core.times import MINUTE

ABANDONED = 10 * MINUTE  # longer than any repair takes


class Action(StrEnum):
    """A kind of repair. The values are released names."""

    # Each has a module of its name in guardian.repair.actions.
    UNLOCK = "unlock"
    ROLLBACK = "rollback"
    RESTORE = "restore"
    REAPPLY = "reapply"
    FINISH_UNINSTALL = "finish-uninstall"
    MAP_APIS = "map-apis"

    @property
    def removes_release(self) -> bool:
        """Such an action accepts the removal first, and no rule may ask for it."""
        return self is Action.FINISH_UNINSTALL

    @property
    def creates_objects(self) -> bool:
        """Such an action takes many steps, and may need a backup."""
        return self is Action.RESTORE


RULE_ACTIONS = tuple(action for action in Action if action not in (Action.FINISH_UNINSTALL, Action.MAP_APIS))


class Result(StrEnum):
    DONE = "done"
    PARTIAL = "partial"  # The repair has finished, and the release still lacks something that it needs.
    FAILED = "failed"  # The repair began, so the release may be half repaired.
    HELD = "held"  # The repair was held or refused, and nothing was changed.
    PLANNED = "planned"  # The rules are in dry-run mode.


class Permit(StrEnum):
    """What lets a repair do more. The value is the flag of `guardian repair`."""

    FORCE = "--force"
    OUTSIDE_NAMESPACE = "--outside-namespace"
    VOLUMES = "--volumes"


@frozen
class RepairRequest:
    action: Action
    rule: str | None = None  # None by hand
    outside_namespace: bool = False
    volumes: bool = False
    force: bool = False
    no_hooks: bool = False
    only: tuple[ObjectId, ...] | None = None  # the objects that the rules want repaired, if not all

    @property
    def outside_permit(self) -> str:
        """How whoever asked for this repair would allow it outside the namespace."""
        return "'outsideNamespace: true'" if self.rule else Permit.OUTSIDE_NAMESPACE


@frozen
class Intent:
    """A repair that has begun. It is saved before the first step, and dropped when the outcome is saved."""

    request: RepairRequest
    began: float
    record_uid: str = ""  # of the newest record when the repair was planned
    revision: int | None = None  # the last deployed revision at that time
    attempt: int = 1  # counts up each time that a leader resumes the repair
    accepted_losses: tuple[ObjectId, ...] = ()  # what `volumes` lets it delete, or create without its data


@frozen
class Outcome:
    action: Action
    result: Result
    message: str
    rule: str | None = None
    lifted_by: tuple[Permit, ...] = ()  # what lifts its holds, in a repair by hand
    passages: tuple[Passage, ...] = ()  # what the page shows, if the message has commands
    refused: bool = False  # The result is HELD, and no flag or wait would lift that.

    @property
    def word(self) -> str:
        """The result, as a sentence has it."""
        return "refused" if self.refused else self.result


@frozen
class RepairLog:
    """A release's repairs."""

    intent: Intent | None = None
    started: tuple[float, ...] = ()  # when rules' repairs began, for the limits
    last_outcome: Outcome | None = None  # of a rule's repair, so that the same hold is announced only once
    needs_volumes: tuple[ObjectId, ...] = ()  # what the last restore left out, since it would have been empty
    noted_at: int = 0  # the time of the last note on a record that has gone into the trail

    @property
    def restoring(self) -> bool:
        """Whether new objects and a new record are the guardian's own doing."""
        return self.intent is not None and self.intent.request.action is Action.RESTORE

    @property
    def rolling_back(self) -> bool:
        """Whether a rollback is under way, or a rule still wants one."""
        if self.intent:
            return self.intent.request.action is Action.ROLLBACK
        last = self.last_outcome
        return last is not None and last.action is Action.ROLLBACK and last.result is not Result.DONE


@frozen
class DependencyNote:
    """Which version of a dependency the backup holds."""

    id: ObjectId
    version: str
    size: int


@frozen
class BackupNote:
    """Which record the backup is a copy of."""

    revision: int
    uid: str
    version: str
    size: int  # with the dependencies
    stored_version: str = ""  # the copy's own version in the store, which shows whether someone has changed it
    dependencies: tuple[DependencyNote, ...] = ()

    @property
    def record_size(self) -> int:
        return self.size - sum(each.size for each in self.dependencies)


@frozen
class DependencyCopy:
    """A Secret, ConfigMap or ServiceAccount, in the form in which a restore creates it."""

    id: ObjectId
    version: str  # the resourceVersion that was copied
    body: Json = field(repr=False)

    @property
    def stored(self) -> Json:
        return {"version": self.version, "object": self.body}

    @property
    def size(self) -> int:
        return len(json.dumps(self.stored)) + len(", ")


@frozen
class Backup:
    revision: int
    uid: str
    driver: Driver
    labels: dict[str, str]  # the record's, Helm's own among them
    packed: bytes = field(default=b"", repr=False)  # its compressed body, with the values
    dependencies: tuple[DependencyCopy, ...] = ()

    def note(self, record_version: str, stored_version: str) -> BackupNote:
        copies = tuple(DependencyNote(copy.id, copy.version, copy.size) for copy in self.dependencies)
        size = len(self.packed) + sum(copy.size for copy in copies)
        return BackupNote(self.revision, self.uid, record_version, size, stored_version, copies)


@frozen
class Proof:
    """The last deployed record that the daemon compared with the cluster, and the objects that did not bear it out."""

    uid: str
    version: str  # the record's resourceVersion
    checksum: str  # of all that a repair takes from the record
    time: float
    unproven: tuple[ObjectId, ...] = ()  # with the release's namespace if they name none, even if cluster-scoped
    forbidden: bool = False  # The daemon lacked a right that the comparison needs.
