"""Judges the guardian's notifications and writes against the soak's journal. Times are seconds since the epoch."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from sandbox.client import Json

NOTICE_WITHIN = 30.0  # seconds without a fault, from when the finding is due
REPAIR_WITHIN = 90.0  # A repair that a fault broke is tried again only after a minute.


@dataclass
class Span:
    kind: str
    began: float
    ended: float = math.inf

    def covers(self, time: float) -> bool:
        return self.began <= time <= self.ended


@dataclass(frozen=True)
class ReceivedNotice:
    arrived: float
    made: float  # the time in the notification's body, in whole seconds
    status: str
    check: str
    namespace: str
    release: str
    object: str = ""  # Kind/name
    action: str = ""
    result: str = ""
    cause: str = ""
    body: Json = field(default_factory=dict, compare=False, repr=False)


@dataclass(frozen=True)
class Write:
    """A daemon's request that would change something in a lane's namespace."""

    time: float
    namespace: str
    request: str


@dataclass(frozen=True)
class Incident:
    check: str
    due: float
    object: str = ""
    cause: str = ""  # any, if empty


@dataclass(frozen=True)
class Answer:
    """The exit code of a command that was asked while the journal knew of a problem."""

    command: str
    problem: str
    code: int


@dataclass
class Operation(Span):
    """One action on a release. It ends once its incidents are fixed, and never if the release stays removed."""

    namespace: str = ""
    release: str = ""
    incidents: list[Incident] = field(default_factory=list)
    tolerated: set[str] = field(default_factory=set)  # checks that are true for a moment, and may go unseen
    repair: str = ""  # the action that a rule calls for
    timeouts: list[str] = field(default_factory=list)  # what the operation waited for and did not get
    damage: list[str] = field(default_factory=list)  # how the release differed from what it should be
    claims_deleted: list[str] = field(default_factory=list)  # by a repair
    answers: list[Answer] = field(default_factory=list)

    def concerns(self, notice: ReceivedNotice) -> bool:
        return (notice.namespace, notice.release) == (self.namespace, self.release) and self.covers(notice.arrived)

    def first_notice(self, notices: Sequence[ReceivedNotice], status: str, incident: Incident) -> ReceivedNotice | None:
        """Returns the first notification of the incident. A repeat from an earlier operation does not count."""
        wanted = status, incident.check, incident.object
        fresh = (n for n in notices if self.concerns(n) and n.made >= math.floor(self.began))
        alike = (n for n in fresh if (n.status, n.check, n.object) == wanted)
        return next((n for n in alike if incident.cause in ("", n.cause)), None)

    def outcomes(self, notices: Sequence[ReceivedNotice]) -> list[ReceivedNotice]:
        """Returns the outcomes of its repairs. A new leader may repeat one of the second in which it began."""
        recent = [n for n in notices if n.result and n.made >= math.floor(self.began)]
        return [n for n in _without_repeats(recent) if self.concerns(n)]

    def explains(self, notice: ReceivedNotice) -> bool:
        caused = any((notice.check, notice.object) == (i.check, i.object) for i in self.incidents)
        return self.concerns(notice) and (caused or notice.check in self.tolerated)


@dataclass
class Journal:
    """The soak's own record of its operations, its faults and the daemons' writes."""

    operations: list[Operation] = field(default_factory=list)
    faults: list[Span] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)

    @contextmanager
    def fault(self, kind: str) -> Iterator[None]:
        span = Span(kind, time.time())
        self.faults.append(span)
        try:
            yield
        finally:
            span.ended = time.time()

    def seconds_without_fault(self, start: float, end: float) -> float:
        """Returns how many seconds between `start` and `end` had no fault. Faults never overlap."""
        return max(end - start, 0) - sum(max(min(f.ended, end) - max(f.began, start), 0) for f in self.faults)


@dataclass(frozen=True)
class SoakError:
    time: float
    operation: Operation | None
    text: str


@dataclass(frozen=True)
class SoakResult:
    missed: list[SoakError]
    false_alarms: list[SoakError]
    wrong_repairs: list[SoakError]
    claims_deleted: list[SoakError]
    false_all_clears: list[SoakError]

    @property
    def columns(self) -> tuple[list[SoakError], ...]:
        return self.missed, self.false_alarms, self.wrong_repairs, self.claims_deleted, self.false_all_clears

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(map(len, self.columns))


def judge(journal: Journal, notices: Sequence[ReceivedNotice]) -> SoakResult:
    result = SoakResult([], [], [], [], [])
    for part, own in by_namespace(journal, notices):
        distinct = _without_repeats(own)
        result.missed.extend(_missed(part, own))
        result.false_alarms.extend(_false_alarms(part, distinct))
        result.wrong_repairs.extend(_wrong_repairs(part, distinct))
    for o in journal.operations:
        result.claims_deleted.extend(SoakError(o.began, o, claim) for claim in o.claims_deleted)
        wrong = (answer for answer in o.answers if answer.code == 0)
        result.false_all_clears.extend(SoakError(o.began, o, f"{a.command} exited 0: {a.problem}") for a in wrong)
    return result


def by_namespace(journal: Journal, notices: Sequence[ReceivedNotice]) -> list[tuple[Journal, list[ReceivedNotice]]]:
    """Splits a run, so that judging a long one does not compare every notice with every operation."""
    parts: dict[str, tuple[Journal, list[ReceivedNotice]]] = defaultdict(lambda: (Journal(faults=journal.faults), []))
    for operation in journal.operations:
        parts[operation.namespace][0].operations.append(operation)
    for write in journal.writes:
        parts[write.namespace][0].writes.append(write)
    for notice in notices:
        parts[notice.namespace][1].append(notice)
    return list(parts.values())


def _without_repeats(notices: Sequence[ReceivedNotice]) -> list[ReceivedNotice]:
    """Drops repeats. Delivery is at least once, so a new leader may send a notification again, however late."""
    first: dict[object, ReceivedNotice] = {}
    for n in notices:
        first.setdefault((n.made, n.status, n.check, n.namespace, n.release, n.object, n.action, n.result), n)
    return list(first.values())


def _missed(journal: Journal, notices: Sequence[ReceivedNotice]) -> Iterator[SoakError]:
    for operation in journal.operations:
        problems = [
            f"no {incident.check} {incident.object} in time"
            for incident in operation.incidents
            if not (notice := operation.first_notice(notices, "firing", incident))
            or journal.seconds_without_fault(incident.due, notice.arrived) > NOTICE_WITHIN
        ]
        if operation.ended == math.inf and not operation.timeouts:  # The release stays removed.
            # Only the last incident lasts: a stuck uninstall that is finished becomes a vanished release.
            problems += [
                f"{incident.check} was called resolved"
                for incident in operation.incidents[-1:]
                if not operation.repair and operation.first_notice(notices, "resolved", incident)
            ]
        for text in problems or operation.timeouts:
            yield SoakError(operation.began, operation, text)


def _false_alarms(journal: Journal, notices: Sequence[ReceivedNotice]) -> Iterator[SoakError]:
    for notice in notices:
        if notice.status == "firing" and not any(operation.explains(notice) for operation in journal.operations):
            yield SoakError(notice.arrived, _latest(journal, notice.namespace, notice.arrived), str(notice))


def _wrong_repairs(journal: Journal, notices: Sequence[ReceivedNotice]) -> Iterator[SoakError]:
    called_for = [operation for operation in journal.operations if operation.repair]
    for notice in notices:
        acted = notice.result in ("done", "failed")
        if acted and not any(o.concerns(notice) and o.repair == notice.action for o in called_for):
            yield SoakError(notice.arrived, _latest(journal, notice.namespace, notice.arrived), str(notice))
    for write in journal.writes:
        if not any(o.namespace == write.namespace and o.covers(write.time) for o in called_for):
            yield SoakError(write.time, _latest(journal, write.namespace, write.time), f"uncalled for: {write.request}")
    for operation in journal.operations:
        done = [n for n in operation.outcomes(notices) if n.result == "done"]
        # A restore may be done twice, because a slow deletion can need a second one.
        if len(done) > 1 and operation.repair in ("unlock", "rollback", "reapply"):
            yield SoakError(operation.began, operation, f"the {operation.repair} was done twice")
        if operation.damage:
            yield SoakError(operation.began, operation, "; ".join(operation.damage))


def _latest(journal: Journal, namespace: str, time: float) -> Operation | None:
    return next((o for o in reversed(journal.operations) if o.namespace == namespace and o.began <= time), None)
