"""What is remembered of one release.

These classes are the stored format. A new field needs a default; any other change needs a step in store.migrations.
"""

from collections.abc import Mapping
from dataclasses import field, replace
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

from guardian.core.drift import DriftedField
from guardian.core.finding import Actor, Finding, Severity
from guardian.core.frozen import frozen
from guardian.core.ids import WORKLOADS, ObjectId, ReleaseId
from guardian.core.lifecycle import Lifecycle, Observed, State
from guardian.core.notice import Delivery
from guardian.core.repair import Action, BackupNote, Proof, RepairLog
from guardian.core.text import Passage, printable, with_reason
from guardian.core.trail import TRAIL_LENGTH, Changes, Dropped, Entry, appended, trimmed
from guardian.core.view import LiveObject, ReleaseView


class Act(StrEnum):
    """What a request to the admission webhook does."""

    REVISE = "revise"  # creates a record: an install, upgrade or rollback
    UNINSTALL = "uninstall"
    PRE_DELETE = "pre-delete"  # creates a hook that an uninstall runs first
    DELETE_RECORD = "delete-record"
    DELETE_OBJECT = "delete-object"
    DELETE_NAMESPACE = "delete-namespace"
    EDIT = "edit"  # updates one of a release's objects, or its scale


@frozen
class Edit:
    """What an update would write. It holds no value except a replica count."""

    version: int  # the object's resourceVersion before the update
    generation: int = 0  # the generation after the update, or 0 if the update does not raise it
    fields: tuple[DriftedField, ...] = ()
    replicas: int | None = None  # for an update of the scale subresource


@frozen
class Attempt:
    """A request that the webhook allowed. Only a later read of the cluster shows whether it took effect."""

    time: float
    act: Act
    actor: Actor
    object: ObjectId
    uid: str
    edit: Edit | None = None


@frozen
class DeniedCommand:
    """A command that goes on to other requests after its first was refused, as `helm uninstall` does."""

    user: str
    time: float
    uids: tuple[str, ...] = ()
    uninstall: float | None = None  # when it began, if it is one
    record_uid: str = ""  # of the revision whose objects an uninstall deletes


@frozen
class Admissions:
    """The recent requests on a release."""

    attempts: tuple[Attempt, ...] = ()
    denied: DeniedCommand | None = None  # the last deletion of a whole collection
    uninstalls: tuple[DeniedCommand, ...] = ()  # each user's last


ORPHANED = "orphaned"
S = TypeVar("S")
_STATE_TYPES: dict[str, Any] = {}


class Slot(Generic[S]):
    """The place of one check's state in a release's memory. An empty state is not stored."""

    def __init__(self, key: str, state_type: Any, empty: S) -> None:
        self.key, self.empty = key, empty
        _STATE_TYPES[key] = state_type

    def of(self, memory: "Memory") -> S:
        state: S = memory.checks.get(self.key, self.empty)
        return state

    def put(self, memory: "Memory", state: S) -> "Memory":
        """Returns the memory with this state, or the same memory if that is no news."""
        if state is (old := self.of(memory)) or state == old:
            return memory
        others = {key: each for key, each in memory.checks.items() if key != self.key}
        return memory.updated(checks=others if state == self.empty else others | {self.key: state})

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: GetCoreSchemaHandler) -> CoreSchema:
        """Each key of `Memory.checks` is stored as the type that its slot names."""
        fields = {
            key: core_schema.typed_dict_field(handler.generate_schema(each)) for key, each in _STATE_TYPES.items()
        }
        return core_schema.typed_dict_schema(fields, total=False)


@frozen
class Silence:
    until: float
    reason: str = ""
    allow_removal: bool = False
    actor: Actor | None = None


@frozen
class AppliedRule:
    """A part of the rules that applies to a release."""

    name: str
    digest: str  # of what the part does


@frozen
class Coverage:
    """What the daemon's rules do for a release."""

    protected: bool = False
    backed_up: bool = False
    backup_unselected_at: float | None = None  # since when it has a backup that no rule selects
    rules: tuple[AppliedRule, ...] = ()


@frozen
class Memory:
    """One release's stored document."""

    release: ReleaseId
    observed: Observed = Observed()
    lifecycle: Lifecycle = Lifecycle()
    checks: Annotated[Mapping[str, Any], Slot] = field(default_factory=dict)  # each check's state, by its slot's key
    findings: tuple[Finding, ...] = ()
    yielded: tuple[Finding, ...] = ()  # other findings tell of these, and rules still repair them
    trail: tuple[Entry, ...] = ()
    dropped_entries: tuple[Dropped, ...] = ()
    silence: Silence | None = None
    admissions: Admissions = Admissions()
    backup: BackupNote | None = None
    coverage: Coverage | None = None  # None until a daemon has judged the release
    proof: Proof | None = None
    repairs: RepairLog = RepairLog()
    delivery: Delivery = Delivery()
    # This differs after each new verdict, so that a process which read the cluster earlier cannot overwrite one.
    verdict_id: int = 0

    @property
    def all_findings(self) -> tuple[Finding, ...]:
        return self.findings + self.yielded

    @property
    def entries(self) -> int:
        """How many entries the trail has ever had."""
        return self.trail[-1].number if self.trail else 0

    @property
    def trail_with_gaps(self) -> tuple[Entry, ...]:
        """The trail as it is shown: with a `gap` entry for what was dropped."""
        return *(each.as_entry() for each in self.dropped_entries), *self.trail

    @property
    def display_status(self) -> str:
        """The newest record's status, or what became of a release that has no records."""
        if self.observed.has_records:
            return self.observed.status
        if self.is_orphaned:
            return ORPHANED
        return "vanished" if self.lifecycle.state is State.VANISHED else "removed"

    @property
    def is_orphaned(self) -> bool:
        return any(finding.check.release_state == ORPHANED for finding in self.findings)

    def updated(self, **parts: Any) -> Self:
        """Does what `dataclasses.replace` does, ten times faster. A scan calls this several times for each release."""
        memory = object.__new__(type(self))
        memory.__dict__.update(self.__dict__, **parts)
        memory.__dict__.pop("_findings_by_key", None)
        return memory

    def finding(self, check: str, obj: ObjectId | None = None) -> Finding | None:
        return self._findings_by_key.get((check, obj)) if self.findings else None

    @cached_property
    def _findings_by_key(self) -> dict[tuple[str, ObjectId | None], Finding]:
        return {finding.key: finding for finding in self.findings}

    def silenced(self, now: float) -> bool:
        return self.silence is not None and now < self.silence.until

    def removal_allowed(self, now: float) -> bool:
        return self.silence is not None and self.silence.allow_removal and self.silenced(now)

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
        changes: Changes | None = None,
        first_time: float | None = None,
        severity: Severity | None = None,
        passages: tuple[Passage, ...] = (),
    ) -> Self:
        """Returns the memory with one more entry in its trail."""
        entry = Entry(
            self.entries + 1,
            time,
            event,
            printable(message),
            revision=revision or self.observed.revision,
            actor=actor,
            check=about.check.name if about else None,
            object=about.object if about else None,
            action=action.value if action else None,
            changes=changes,
            first_time=first_time,
            severity=severity,
            passages=passages,
        )
        trail, dropped = trimmed(appended(self.trail, entry), self.dropped_entries, TRAIL_LENGTH)
        return self.updated(trail=trail, dropped_entries=dropped)


def orphans(memory: Memory, view: ReleaseView) -> list[ObjectId]:
    """Returns the objects that still exist of a release that has no records, workloads first."""
    target = ReleaseId(memory.observed.target_namespace or view.release.namespace, view.release.name)
    lasting = {obj.id for obj in memory.observed.objects if obj.lasting}
    found = (
        obj
        for obj, seen in view.objects.items()
        if isinstance(seen, LiveObject) and not seen.deleting and (obj in lasting or seen.owner == target)
    )
    return sorted(found, key=lambda obj: (obj.type not in WORKLOADS, obj))


def as_new_verdict(memory: Memory, now: float) -> Memory:
    """Gives the memory a verdict id that no other process will choose. The same input gives the same id."""
    return memory.updated(verdict_id=max(memory.verdict_id + 1, int(now * 1e6)))


def accept(memory: Memory, now: float, actor: Actor | None, reason: str = "", what: str = "removal") -> Memory:
    memory = as_new_verdict(replace(memory, lifecycle=memory.lifecycle.accepted(now)), now)
    return memory.with_entry(now, "accepted", with_reason(f"The {what} was accepted.", reason), actor=actor)


def without_uids(memory: Memory) -> Memory:
    """Forgets the objects' UIDs, so that the next reconcile finds no object re-created."""
    objects = tuple(replace(obj, uid=None) for obj in memory.observed.objects)
    return replace(memory, observed=replace(memory.observed, objects=objects))
