"""What is remembered of one release.

These classes are the stored format. A new field needs a default; any other change needs a new format version.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from guardian.model.actions import Action
from guardian.model.attempt import Attempt, DeniedCommand
from guardian.model.checks import Check
from guardian.model.finding import Actor, Finding
from guardian.model.ids import ObjectId, ReleaseId
from guardian.model.notice import Notice
from guardian.model.record import Driver
from guardian.model.repair import BackupNote, Intent, Outcome
from guardian.model.text import printable
from guardian.model.times import DAY, HOUR

HELD_FOR = HOUR  # how long a reinstall or a re-created object stays a finding
FADES_AFTER = DAY
EXPIRES_AFTER = 30 * DAY
TRAIL_LENGTH = 200
OUTBOX_LENGTH = 1000


class TrackedObject(NamedTuple):
    """An object of the last deployed revision."""

    id: ObjectId
    api_version: str
    lasting: bool  # goes only when the release does
    uid: str | None
    recreated: float | None = None


@dataclass(frozen=True, slots=True)
class Entry:
    number: int  # counts up within the release
    time: float
    event: str
    message: str
    revision: int | None = None
    actor: Actor | None = None
    check: Check | None = None
    object: ObjectId | None = None
    action: Action | None = None


@dataclass(frozen=True, slots=True)
class Removal:
    time: float
    cause: str
    actor: Actor | None = None


@dataclass(frozen=True, slots=True)
class Silence:
    until: float
    reason: str = ""
    allow_removal: bool = False


class LoggedRevision(NamedTuple):
    """The newest revision that the trail has an entry for."""

    created: float
    revision: int
    uid: str


@dataclass(frozen=True, slots=True)
class Memory:
    release: ReleaseId
    looks: int = 0  # counts changes, so that a slow look cannot overwrite a later one

    driver: Driver | None = None
    revision: int | None = None
    status: str = ""  # what the last record seen said
    chart: str = ""
    chart_version: str = ""
    target_namespace: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    namespace_labels: dict[str, str] | None = None
    manager: str = ""
    record_uid: str = ""  # of the newest record
    has_records: bool = False
    records_changed: float = 0  # when Helm, or anyone, was last seen at work on them

    seen_deployed: bool = False
    deployed_revision: int | None = None
    deployed_uid: str = ""
    installed_at: float | None = None
    objects: tuple[TrackedObject, ...] = ()

    removal: Removal | None = None
    accepted: float | None = None  # when someone said that the removal was meant
    reinstalls: int = 0
    reinstalled_at: float | None = None
    reinstalled_by: Actor | None = None  # who removed it the last time

    pre_delete: tuple[ObjectId, ...] = ()  # hooks carry no mark of their release
    attempts: tuple[Attempt, ...] = ()
    refusing: DeniedCommand | None = None

    findings: tuple[Finding, ...] = ()
    told: LoggedRevision | None = None
    trail: tuple[Entry, ...] = ()
    silence: Silence | None = None

    backup: BackupNote | None = None
    repair: Intent | None = None
    repaired: tuple[float, ...] = ()  # when rules' repairs began, for the limits
    last_outcome: Outcome | None = None  # of a rule's repair, so that the same hold is told once

    # The daemon's marks.
    announced: tuple[Notice, ...] = ()  # the last word on each finding that fires
    outbox: tuple[Notice, ...] = ()
    logged: int = 0  # the last entry that went to its log

    @property
    def entries(self) -> int:
        """How many entries the trail has ever had."""
        return self.trail[-1].number if self.trail else 0

    @property
    def standing(self) -> str:
        """Its newest record's status, or what became of it."""
        if self.has_records:
            return self.status
        if self.finding(Check.RELEASE_ORPHANED):
            return "orphaned"
        return "vanished" if self.removal and not self.accepted else "removed"

    @property
    def restoring(self) -> bool:
        """Then new objects and a new record are the guardian's own doing."""
        return self.repair is not None and self.repair.request.action is Action.RESTORE

    def finding(self, check: Check, obj: ObjectId | None = None) -> Finding | None:
        return next((finding for finding in self.findings if finding.check is check and finding.object == obj), None)

    def silenced(self, now: float) -> bool:
        return self.silence is not None and now < self.silence.until

    def removal_allowed(self, now: float) -> bool:
        return self.silence is not None and self.silence.allow_removal and self.silenced(now)

    def with_notices(self, *notices: Notice) -> Self:
        return replace(self, outbox=(*self.outbox, *notices)[-OUTBOX_LENGTH:])

    def with_entry(
        self,
        time: float,
        event: str,
        message: str,
        *,
        revision: int | None = None,
        actor: Actor | None = None,
        about: Finding | None = None,
        action: Action | None = None,
    ) -> Self:
        check, obj = about.key if about else (None, None)
        revision = revision or self.revision
        entry = Entry(self.entries + 1, time, event, printable(message), revision, actor, check, obj, action)
        return replace(self, trail=(*self.trail, entry)[-TRAIL_LENGTH:])
