"""Messages for receivers, and which of them each receiver is still owed. Part of the stored format."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Literal, NamedTuple, Self

from guardian.core.finding import Finding, Key, Severity
from guardian.core.ids import ObjectId, ReleaseId
from guardian.core.repair import Outcome
from guardian.core.trail import Entry

EVENTS = "events"  # the receiver that is always there: Kubernetes Events
UNROUTED = "*"  # a command knows no receivers, and leaves them for the daemon to fill in
OUTBOX_LENGTH = 1000  # besides the last notice on each alert
_MOST_ALERTS = 100_000  # More than a record has room for objects. Only a receiver that stays down leaves so many.
_FLAP = 3  # with this many notices waiting on one alert, the alert has flapped


class Status(StrEnum):
    """A notice's tag. The first three are those of an alert."""

    FIRING = "firing"
    RESOLVED = "resolved"
    WITHDRAWN = "withdrawn"  # The cause remains, but the alert was silenced, or replaced by one with other labels.
    REPAIR = "repair"
    EVENT = "event"


class EventSubject(NamedTuple):
    """The object that a Kubernetes Event is about."""

    id: ObjectId
    uid: str = ""  # If it is not known, it is looked up.


@dataclass(frozen=True, slots=True, kw_only=True)
class _Envelope:
    """What every kind of notice has."""

    time: float
    to: tuple[str, ...] = ()  # in an outbox, the receivers that have yet to get the notice
    labels: dict[str, str] = field(default_factory=dict)  # the rule's
    # The cluster and the namespace, as labels. They are stored because an alert must end with the labels it began with.
    origin: dict[str, str] = field(default_factory=dict)
    copied: dict[str, str] = field(default_factory=dict)  # by `copyLabels`, and stored for the same reason

    @property
    def user_labels(self) -> dict[str, str]:
        """The labels that the rules put on the alert. The deciding rule's win over the copied ones."""
        return self.copied | self.labels


@dataclass(frozen=True, slots=True)
class AlertNotice(_Envelope):
    """Opens or ends the alert on a finding."""

    status: Literal[Status.FIRING, Status.RESOLVED, Status.WITHDRAWN]
    finding: Finding

    @property
    def release(self) -> ReleaseId:
        return self.finding.release

    @property
    def id(self) -> Hashable:
        """Tells this notice from all others, whoever is still owed it."""
        return self.release, self.status, self.time, self.finding.key, self.finding.severity


@dataclass(frozen=True, slots=True)
class RepairNotice(_Envelope):
    """Tells what came of the repair of a finding."""

    finding: Finding
    repair: Outcome
    status: Literal[Status.REPAIR] = Status.REPAIR

    @property
    def release(self) -> ReleaseId:
        return self.finding.release

    @property
    def id(self) -> Hashable:
        return self.release, self.time, self.finding.key, self.repair


@dataclass(frozen=True, slots=True)
class EntryNotice(_Envelope):
    """Tells of an entry of a release's trail."""

    release: ReleaseId
    entry: Entry
    status: Literal[Status.EVENT] = Status.EVENT

    @property
    def id(self) -> Hashable:
        return self.release, self.time, self.entry


Notice = AlertNotice | RepairNotice | EntryNotice


def alert_of(notice: Notice) -> Hashable:
    """Names the alert that the notice opens or ends. Any other kind of notice stands alone."""
    if not isinstance(notice, AlertNotice):
        return notice.id
    labels = sorted((notice.origin | notice.user_labels).items())
    return notice.release, notice.finding.key, notice.finding.severity, *labels


def is_critical(notice: Notice) -> bool:
    return notice.status is Status.FIRING and notice.finding.severity is Severity.CRITICAL


@dataclass(frozen=True, slots=True)
class Delivery:
    """The notices that the daemon has announced for a release, and those that it must still deliver."""

    announced: tuple[AlertNotice, ...] = ()  # the last notice on each finding that fires
    outbox: tuple[Notice, ...] = ()  # oldest first
    logged: int = 0  # the number of the last trail entry that went to stdout
    dropped: dict[str, int] = field(default_factory=dict)  # by receiver, the notices that the outbox had no room for

    def with_notices(self, *notices: Notice) -> Self:
        """Adds the notices. The outbox has room for the last state of each alert, however many there are at once."""
        outbox = *self.outbox, *notices
        alerts = len({alert_of(notice) for notice in outbox if isinstance(notice, AlertNotice)})
        return replace(self, outbox=outbox).limited_to(OUTBOX_LENGTH + min(alerts, _MOST_ALERTS))

    def cut_to(self, length: int, findings: set[Key]) -> Self:
        """Returns what to store beside only these findings. An alert that is cut is announced anew after a restart."""
        outbox = tuple(n for n in self.outbox if n.status is not Status.FIRING or n.finding.key in findings)
        cut = replace(self, outbox=outbox).limited_to(length)
        # An announcement without its finding would pass for a finding that has ended.
        kept = findings - (_firing_keys(outbox) - _firing_keys(cut.outbox))
        return replace(cut, announced=tuple(notice for notice in self.announced if notice.finding.key in kept))

    def limited_to(self, length: int) -> Self:
        """Drops and counts what does not fit. Outdated notices go first, and the last state of an alert goes last."""
        if len(self.outbox) <= length:
            return self
        last = {alert_of(notice): notice for notice in self.outbox}
        by_worth = sorted(
            self.outbox, key=lambda n: (last[alert_of(n)] is n, isinstance(n, AlertNotice), is_critical(n))
        )
        lost, dropped = by_worth[: len(by_worth) - length], dict(self.dropped)
        for name in (name for notice in lost for name in notice.to):
            dropped[name] = dropped.get(name, 0) + 1
        gone = set(map(id, lost))
        return replace(self, outbox=tuple(n for n in self.outbox if id(n) not in gone), dropped=dropped)

    def firing(self, findings: Iterable[Finding]) -> list[AlertNotice]:
        """Returns the notice that opened each open alert, with the finding's latest version."""
        latest = {finding.key: finding for finding in findings}
        still_open = (notice for notice in self.announced if notice.status is Status.FIRING)
        return [replace(notice, finding=latest.get(notice.finding.key, notice.finding)) for notice in still_open]

    def delivered(self, receiver: str, ids: Collection[Hashable]) -> Self:
        """The receiver is no longer owed the notices with these ids."""
        outbox = (
            replace(notice, to=tuple(name for name in notice.to if name != receiver)) if notice.id in ids else notice
            for notice in self.outbox
        )
        return replace(self, outbox=tuple(notice for notice in outbox if notice.to))


@dataclass(frozen=True, slots=True)
class OwnState:
    """The open alerts about the guardian itself. From this the next leader repeats none, and resolves each."""

    findings: tuple[Finding, ...] = ()
    lost: tuple[str, ...] = ()  # the parts of the rules that ProtectionEnded waits for
    delivery: Delivery = Delivery()


def _firing_keys(notices: Iterable[Notice]) -> set[Key]:
    return {notice.finding.key for notice in notices if notice.status is Status.FIRING}


def superseded(notices: Iterable[Notice]) -> set[Hashable]:
    """Returns the ids of the notices that a receiver can do without: of an alert that flapped, all but the last.

    An alert that fired and ended once has not flapped, and the receiver is told of both.
    """
    by_alert: dict[Hashable, list[Notice]] = defaultdict(list)
    for notice in notices:
        by_alert[alert_of(notice)].append(notice)
    flaps = (run for run in by_alert.values() if len(run) >= _FLAP)
    return {notice.id for run in flaps for notice in run if notice.id != run[-1].id}
