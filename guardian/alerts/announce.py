"""Decides which receivers get which notices. Notices are kept in memory, so a restart loses and repeats none."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from guardian.checks.records import RELEASE_PENDING
from guardian.checks.registry import PROTECTION_ENDED
from guardian.core.finding import Finding
from guardian.core.ids import Cluster, ObjectId
from guardian.core.memory import Memory
from guardian.core.notice import (
    EVENTS,
    UNROUTED,
    AlertNotice,
    Delivery,
    EntryNotice,
    EventSubject,
    Notice,
    RepairNotice,
    Status,
)
from guardian.core.record import record_name
from guardian.core.repair import Result
from guardian.core.times import DAY
from guardian.rules.decide import copied_labels, deciding_rule, receivers_of, silenced_until, subscribers_of
from guardian.rules.schema import Rules
from guardian.store.base import Store
from guardian.store.cluster import ClusterStore, object_name

_WAITS_FOR_RECEIVER = 30 * DAY  # A receiver that the rules lack may be missing by mistake, and come back.


def announce(memory: Memory, rules: Rules, now: float, cluster: Cluster, guarded_since: float = 0) -> Memory:
    """Returns the memory with a notice for each finding that has begun, changed or ended since the last call.

    It adds the new trail entries that a receiver has asked for. `guarded_since` is when a daemon first used the store.
    """
    delivery = memory.delivery
    if not (memory.findings or delivery.announced or delivery.outbox) and delivery.logged == memory.entries:
        return memory
    announced, notices = _alerts(delivery, memory.findings, memory, rules, now, cluster)
    waiting = (_routed(each, memory, rules, cluster) for each in delivery.outbox)
    outbox = _only_for(rules, [*waiting, *notices, *_events(memory, rules, now, guarded_since)], now)
    delivery = replace(delivery, announced=announced, outbox=(), logged=memory.entries)
    return memory.updated(delivery=delivery.with_notices(*outbox))


def announce_own(
    delivery: Delivery, findings: Sequence[Finding], matched: Memory, rules: Rules, now: float, cluster: Cluster
) -> Delivery:
    """Does the same for findings about the guardian itself, which has no trail and no repairs."""
    announced, notices = _alerts(delivery, findings, matched, rules, now, cluster)
    return Delivery(announced).with_notices(*_only_for(rules, [*delivery.outbox, *notices], now))


def _alerts(
    delivery: Delivery, findings: Sequence[Finding], memory: Memory, rules: Rules, now: float, cluster: Cluster
) -> tuple[tuple[AlertNotice, ...], list[AlertNotice]]:
    """Returns what counts as announced from now on, and the notices that tell receivers the difference."""
    before = {notice.finding.key: notice for notice in delivery.announced}
    known = _receiver_names(rules)
    announced: list[AlertNotice] = []
    notices: list[AlertNotice] = []
    for finding in findings:
        if finding.state == "waiting":
            continue
        old = before.pop(finding.key, None)
        new = _firing(finding, memory, rules, now, cluster)
        if old and (missing := tuple(name for name in old.to if name not in known)):
            new = replace(new, to=new.to + missing)
        if finding.state == "silenced":
            if old and old.status is Status.FIRING:
                notices.append(replace(old, status=Status.WITHDRAWN, time=now))
            announced += [replace(old, status=Status.WITHDRAWN)] if old else []
        elif old is None or old.status is Status.WITHDRAWN:
            announced.append(_in_place_of(old, new, rules) if old else new)
            notices.append(new)
        elif _alert_identity(old) != _alert_identity(new):
            announced.append(_in_place_of(old, new, rules))
            notices += [replace(old, status=Status.WITHDRAWN, time=now), new]
        else:
            # The alert goes on, so it keeps its labels. Every receiver that got it must also get its resolution.
            new, is_news = replace(new, origin=old.origin, copied=old.copied), _is_news(old.finding, finding)
            announced.append(replace(new if is_news else old, to=tuple(dict.fromkeys(old.to + new.to))))
            notices.append(replace(new, to=tuple(name for name in new.to if is_news or name not in old.to)))
    notices += [replace(old, status=Status.RESOLVED, time=now) for old in before.values()]
    return tuple(announced), notices


def _events(memory: Memory, rules: Rules, now: float, guarded_since: float) -> Iterator[Notice]:
    """A release that is seen for the first time gets entries for its past, and those are no news."""
    logged = memory.delivery.logged
    for entry in memory.trail if logged != memory.entries else ():
        is_news = entry.number > logged and (logged or entry.time >= int(guarded_since))
        if is_news and (to := subscribers_of(rules, entry, memory)):
            yield EntryNotice(memory.release, entry, time=now, to=to, copied=copied_labels(rules, memory))


def _is_news(announced: Finding, finding: Finding) -> bool:
    """Whether the actor has become known, another operation is stuck, or the rules have lost another safeguard."""
    can_recur = finding.check in (RELEASE_PENDING, PROTECTION_ENDED)
    another = can_recur and finding.first_seen != announced.first_seen
    return another or (finding.actor is not None and announced.actor is None)


def keep_announcements(published: Memory, held: Memory, replayed: Memory) -> Memory:
    """Returns the replayed memory with what receivers were told, or are being told, while it could not be saved.

    A replay on someone else's write can come to other findings. The next `announce` then tells the difference.
    """
    released = {notice.id for notice in published.delivery.outbox}
    owed = [notice for notice in held.delivery.outbox if notice.id in released]
    owed += [
        notice for notice in replayed.delivery.outbox if notice.status is Status.REPAIR and notice.id not in released
    ]
    delivery = replace(replayed.delivery, announced=published.delivery.announced, outbox=tuple(owed))
    return replace(replayed, delivery=delivery)


def _firing(finding: Finding, memory: Memory, rules: Rules, now: float, cluster: Cluster) -> AlertNotice:
    rule = deciding_rule(rules, finding, memory)
    labels = {"cluster_id": cluster.id, "cluster": cluster.name, "namespace": finding.release.namespace}
    origin = {name: value for name, value in labels.items() if value}
    to = *receivers_of(rules, rule, finding, memory), EVENTS
    return AlertNotice(
        Status.FIRING,
        finding,
        time=now,
        to=to,
        labels=dict(rule.labels or {}),
        origin=origin,
        copied=copied_labels(rules, memory),
    )


def _routed(notice: Notice, memory: Memory, rules: Rules, cluster: Cluster) -> Notice:
    """Addresses a repair's notice to its finding's receivers. During a silence, a hold goes only to Events."""
    if not (isinstance(notice, RepairNotice) and UNROUTED in notice.to):
        return notice
    alert = _firing(notice.finding, memory, rules, notice.time, cluster)
    muted = notice.repair.result is Result.HELD and silenced_until(rules, memory, notice.time)
    to = (EVENTS,) if muted else alert.to
    return replace(notice, to=to, labels=alert.labels, origin=alert.origin, copied=alert.copied)


def event_subjects(store: Store, memory: Memory) -> list[EventSubject]:
    """Returns the objects that an Event on the release can refer to: its record, and then its memory's ConfigMap."""
    release, kind = memory.release, "ConfigMap" if memory.observed.driver == "configmap" else "Secret"
    record = ObjectId("", kind, release.namespace, record_name(release, memory.observed.revision or 1))
    subjects = [EventSubject(record, memory.observed.record_uid)]
    if isinstance(store, ClusterStore):
        subjects.append(EventSubject(ObjectId("", "ConfigMap", store.namespace, object_name("memory", release))))
    return subjects


def _alert_identity(notice: AlertNotice) -> object:
    """Returns the parts of a notice whose change ends its alert and opens another."""
    return notice.finding.severity, notice.labels


def _in_place_of(withdrawn: AlertNotice, new: AlertNotice, rules: Rules) -> AlertNotice:
    """Returns what to remember of an alert that follows a withdrawn one.

    A receiver that may have made nothing of the withdrawal still needs the resolution, even if it gets no more news.
    """
    stateful = {receiver.name for receiver in rules.receivers if receiver.kind.stateful}
    return replace(new, to=tuple(dict.fromkeys([*new.to, *(name for name in withdrawn.to if name not in stateful)])))


def _receiver_names(rules: Rules) -> set[str]:
    return {EVENTS, *(receiver.name for receiver in rules.receivers)}


def _only_for(rules: Rules, notices: list[Notice], now: float) -> Iterator[Notice]:
    """Leaves out each receiver that has no use for the notice, or that the rules have lacked for too long."""
    known = _receiver_names(rules)
    keeping = {receiver.name for receiver in rules.receivers if receiver.kind.withdrawals}
    for notice in notices:
        wanted = keeping if notice.status is Status.WITHDRAWN else known
        can_wait = now - notice.time < _WAITS_FOR_RECEIVER
        if to := tuple(name for name in notice.to if name in wanted or (can_wait and name not in known)):
            yield notice if to == notice.to else replace(notice, to=to)
