"""Moves a release through its lifecycle, and updates what is remembered of its records and objects."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from guardian.core.ids import WORKLOADS
from guardian.core.lifecycle import (
    HELD_FOR,
    REMOVAL_MESSAGES,
    Lifecycle,
    LoggedRevision,
    NamespaceMarks,
    Observed,
    Reinstalls,
    Removal,
    State,
    TrackedObject,
)
from guardian.core.memory import Memory, orphans
from guardian.core.record import LEAVING, Record
from guardian.core.view import LiveObject, ReleaseView, Unseen, is_gone
from guardian.reconcile.revisions import chart_of, deployed_images, note_revisions, note_uninstall


def observe(memory: Memory, view: ReleaseView, logged: LoggedRevision | None, now: float) -> Observed:
    """Returns the facts that the view shows. Where the view shows nothing, the earlier facts stay."""
    before = memory.observed
    namespace_labels = before.namespace_labels if view.namespace_labels is None else view.namespace_labels
    if not view.records:
        return replace(
            before,
            manager=view.manager or before.manager,
            has_records=False,
            records_changed=now if before.has_records else before.records_changed,
            namespace_labels=namespace_labels,
            namespaces=_namespaces(memory, view),
        )
    newest, status = view.records[-1], view.status
    body = view.body if view.body and not view.body.problem else None
    readable = view.last_deployed_body and not view.last_deployed_body.problem and status not in LEAVING
    deployed = view.last_deployed if readable else None
    deployed_body = view.last_deployed_body
    same_record = (before.record_uid, before.status) == (newest.uid, status)
    # Helm or a repair may replace an object, so a new UID means something only while neither is at work.
    idle = same_record and status in ("deployed", "failed") and not memory.repairs.intent
    return Observed(
        has_records=True,
        records_changed=before.records_changed if same_record and before.has_records else now,
        driver=newest.driver,
        revision=newest.revision,
        status=status,
        record_uid=newest.uid,
        chart=body.chart if body else before.chart,
        chart_version=body.chart_version if body else before.chart_version,
        app_version=body.app_version if body else before.app_version,
        target_namespace=body.namespace if body else before.target_namespace,
        labels=dict(newest.labels or {}),
        manager=before.manager if view.manager is None else view.manager,
        pre_delete=tuple(obj for obj, hook in view.hooks.items() if "pre-delete" in hook.events),
        deployed_revision=deployed.revision if deployed else before.deployed_revision,
        deployed_uid=deployed.uid if deployed else before.deployed_uid,
        deployed_chart=chart_of(deployed_body) if deployed and deployed_body else before.deployed_chart,
        objects=_track_objects(before, view, now, compare_uids=idle) if deployed else before.objects,
        namespace_labels=namespace_labels,
        namespaces=_namespaces(memory, view),
        logged_revision=logged,
    )


def _namespaces(memory: Memory, view: ReleaseView) -> dict[str, NamespaceMarks]:
    """A namespace that the release has left is forgotten, unless the backup is of an earlier revision."""
    known = memory.observed.namespaces | {name: marks for name, marks in view.namespaces.items() if marks}
    deployed, backup = view.last_deployed, memory.backup
    if not (deployed and view.last_deployed_declared) or (backup and backup.uid != deployed.uid):
        return known
    return {name: marks for name, marks in known.items() if name in view.namespaces}


def _track_objects(before: Observed, view: ReleaseView, now: float, *, compare_uids: bool) -> tuple[TrackedObject, ...]:
    known = {obj.id: obj for obj in before.objects}
    same_revision = view.last_deployed is not None and view.last_deployed.uid == before.deployed_uid
    is_remembered = same_revision and before.deployed_chart is not None
    objects = []
    for obj, declared in view.last_deployed_declared.items():
        old, seen = known.get(obj), view.lookup(obj)
        uid = old.uid if old and compare_uids else None
        recreated = old.recreated if old and old.recreated and now - old.recreated < HELD_FOR else None
        completed = bool(old and old.completed)
        if isinstance(seen, LiveObject):
            if uid not in (None, seen.uid):
                recreated = now
            uid, completed = seen.uid, bool(seen.health and seen.health.finished and not seen.health.failed)
        lasting = not (declared.kept or declared.transient or completed)
        images = (old.images if old and is_remembered else None) or deployed_images(view, obj)
        has_gone = (old and old.gone) or (seen is Unseen.ABSENT and view.status == "deployed")
        gone = has_gone and not isinstance(seen, LiveObject)
        objects.append(TrackedObject(obj, declared.api_version, lasting, uid, recreated, completed, images, gone))
    return tuple(objects)


def advance(memory: Memory, view: ReleaseView, now: float, *, expected: bool) -> Memory:
    """Returns the memory with the view's facts, and with the state that they lead to. The findings are not touched."""
    if not view.known:
        return memory
    before, logged = memory.observed, memory.observed.logged_revision
    if view.records:
        memory, logged = note_revisions(memory, view, now)
        if memory.is_orphaned:  # an install that adopts orphans is no reinstall
            memory = replace(memory, lifecycle=replace(memory.lifecycle, installed_at=None))
    lifecycle = memory.lifecycle
    if view.records and _is_installed(view) and not _namespace_may_be_terminating(memory, view):
        lifecycle = _installed_lifecycle(memory, view, now)
        if lifecycle.reinstalls is not memory.lifecycle.reinstalls:
            message = "The release was installed again after a removal."
            memory = memory.with_entry(now, "reinstalled", message, revision=view.revision)
    if view.status != "uninstalled" and (view.status == "deployed" or _has_deployed_record(view)):
        lifecycle = lifecycle.deployed()
    if lifecycle.removal and not (lifecycle.seen_deployed or expected):
        lifecycle = lifecycle.no_longer_expected()
    memory = memory.updated(observed=observe(memory, view, logged, now), lifecycle=lifecycle)
    may_be_lost = (lifecycle.seen_deployed or expected) and not lifecycle.removal
    if may_be_lost and (cause := _cause_of_removal(memory, view, before.status)):
        memory = replace(memory, lifecycle=lifecycle.removed(Removal(_time_of_removal(view, now), cause)))
        if cause != "never-seen":
            memory = memory.with_entry(now, "removed", f"{REMOVAL_MESSAGES[cause]}.")
    return memory


def has_expired(memory: Memory, view: ReleaseView, now: float, retention: float) -> bool:
    """Whether the release's memory can be deleted.

    An accepted removal is kept as long as its orphans exist, or the orphans would cause a new finding.
    """
    if not view.known or view.records or memory.findings or memory.delivery.announced or memory.delivery.outbox:
        return False
    if memory.silence or memory.backup or memory.repairs.intent or memory.admissions.attempts:
        return False
    lifecycle = memory.lifecycle
    if lifecycle.state is State.ACCEPTED and (orphans(memory, view) or not view.searched):
        return False
    last = lifecycle.accepted_at or (lifecycle.removal and lifecycle.removal.time)
    last = last or (memory.trail[-1].time if memory.trail else None)
    return not last or now - last >= retention


def _has_deployed_record(view: ReleaseView) -> bool:
    """Whether a revision before the newest says deployed."""
    return any(record.status == "deployed" for record in view.records[:-1])


def _is_installed(view: ReleaseView) -> bool:
    if is_gone(view.namespace) or view.status in (*LEAVING, "pending-install"):
        return False
    return view.status == "deployed" or _has_deployed_record(view)


def _namespace_may_be_terminating(memory: Memory, view: ReleaseView) -> bool:
    """Whether the release was removed with its namespace, and that namespace could not be read now.

    A terminating namespace keeps its records for a while, so those records do not prove that the release is back.
    """
    went_with_it = memory.lifecycle.removal is not None and memory.lifecycle.removal.cause == "namespace-deleted"
    same_record = view.last_deployed is not None and view.last_deployed.uid == memory.observed.deployed_uid
    return went_with_it and same_record and not isinstance(view.namespace, LiveObject)


def _installed_lifecycle(memory: Memory, view: ReleaseView, now: float) -> Lifecycle:
    """Returns the lifecycle of a release that has a deployed revision. It counts a return as a reinstall."""
    lifecycle, body = memory.lifecycle, view.last_deployed_body
    installed_at = (body and body.first_deployed) or lifecycle.installed_at
    again = lifecycle.removal or (lifecycle.installed_at not in (None, installed_at) and not _goes_on(memory, view))
    # The record shows a restore even when a fault has kept the restore's outcome from being saved.
    restored = memory.repairs.restoring or (body and body.restored)
    if again and lifecycle.seen_deployed and not (lifecycle.state is State.ACCEPTED or restored):
        earlier = lifecycle.reinstalls
        recent = earlier.last is not None and now - earlier.last < HELD_FOR
        count = earlier.count + 1 if recent else 1
        fires = any(f.check.release_state == State.VANISHED and f.state == "firing" for f in memory.findings)
        reported = fires and (earlier.reported or not recent)
        lifecycle = replace(lifecycle, reinstalls=Reinstalls(count, now, reported=reported))
    if lifecycle.state in (State.VANISHED, State.ACCEPTED):
        lifecycle = lifecycle.returned()
    return lifecycle if installed_at == lifecycle.installed_at else replace(lifecycle, installed_at=installed_at)


def _goes_on(memory: Memory, view: ReleaseView) -> bool:
    """Whether the records continue the remembered ones. werf and nelm reset `first_deployed` at every write."""
    observed, body, deployed = memory.observed, view.last_deployed_body, view.last_deployed
    if body is None or deployed is None:
        return False
    if body.install:  # `helm install --replace` keeps the older records too.
        return deployed.uid == observed.record_uid and deployed.uid == observed.deployed_uid
    was_reset = (body.first_deployed or 0) >= (body.last_deployed or math.inf)
    is_later = deployed.revision > (observed.revision or 0)
    return (was_reset and is_later) or any(record.uid == observed.record_uid for record in view.records)


def _cause_of_removal(memory: Memory, view: ReleaseView, last_status: str) -> str | None:
    """Returns why the release is gone, or None if it exists or a failed read leaves that unknown."""
    history_lost = not view.records or _is_new_installation(memory, view)
    if not (
        view.status == "uninstalled" or is_gone(view.namespace) or (history_lost and _objects_are_gone(memory, view))
    ):
        return None
    if memory.observed.status in LEAVING or (last_status in LEAVING and history_lost):
        return "uninstalled"
    if not (memory.lifecycle.seen_deployed or view.records):
        return "never-seen"
    return "namespace-deleted" if is_gone(view.namespace) else "unknown"


def _is_new_installation(memory: Memory, view: ReleaseView) -> bool:
    """Whether the records belong to another installation, which has not succeeded yet."""
    began = view.body.first_deployed if view.body else None
    return (
        view.last_deployed is None
        and None not in (began, memory.lifecycle.installed_at)
        and began != memory.lifecycle.installed_at
    )


def _objects_are_gone(memory: Memory, view: ReleaseView) -> bool:
    if not memory.observed.objects:
        return view.searched and not orphans(memory, view)
    lasting = {obj.id: view.lookup(obj.id) for obj in memory.observed.objects if obj.lasting}
    pruned = memory.observed.stale and memory.observed.status not in LEAVING  # Argo CD may have removed a workload.
    if not pruned and any(obj.type in WORKLOADS and is_gone(seen) for obj, seen in lasting.items()):
        return True
    evidence = [seen for obj, seen in lasting.items() if obj.namespace] or list(lasting.values())
    read = [seen for seen in evidence if seen is not Unseen.SKIPPED]
    return all(map(is_gone, read)) and bool(read or not evidence or memory.observed.status in LEAVING)


def _time_of_removal(view: ReleaseView, now: float) -> float:
    if view.status == "uninstalled" and view.body and view.body.deleted:
        return min(view.body.deleted, now)
    return (view.namespace.deleting if isinstance(view.namespace, LiveObject) else None) or now


class Tombstone(NamedTuple):
    """What a watch saw of a record that was deleted before it could be read. An uninstall takes 0.2 s."""

    record: Record  # as it was when it was deleted
    was_deployed: bool


def apply_tombstones(memory: Memory, tombstones: Iterable[Tombstone], now: float, *, records_remain: bool) -> Memory:
    """Returns the memory as it would be if the guardian had read these records just before they went."""
    for record, was_deployed in tombstones:
        observed, lifecycle = memory.observed, memory.lifecycle
        if records_remain and record.uid != observed.record_uid:
            continue  # Helm has pruned an old revision
        if was_deployed and not records_remain and lifecycle.seen_deployed and _is_unseen(record, memory):
            message = f"Revision {record.revision} was deployed, and was gone before it could be read."
            event = "upgraded" if record.revision > 1 else "installed"
            memory = memory.with_entry(min(record.created, now), event, message, revision=record.revision)
            logged = LoggedRevision(record.created, record.revision, record.uid)
            observed = replace(with_deployed(record, memory).observed, revision=record.revision, logged_revision=logged)
            memory = replace(memory, observed=observed)
        if was_deployed and not lifecycle.seen_deployed and not records_remain:
            labels = dict(record.labels or {})
            observed = replace(observed, revision=record.revision, driver=record.driver, labels=labels)
            lifecycle = lifecycle.deployed()
            memory = replace(memory, observed=observed, lifecycle=lifecycle)
        if record.status not in LEAVING or observed.status in LEAVING or not lifecycle.seen_deployed:
            continue
        leaving = replace(observed, status=record.status)
        if lifecycle.removal is None:
            memory = replace(note_uninstall(memory, now), observed=leaving)
        elif lifecycle.removal.cause == "unknown":  # a scan came before the watch
            removal = replace(lifecycle.removal, cause="uninstalled")
            memory = replace(memory, observed=leaving, lifecycle=lifecycle.removed(removal))
    return memory


def with_deployed(record: Record, memory: Memory) -> Memory:
    """Returns the memory with this record as the last that ran, so that no restore takes an older backup for it."""
    if record.uid == memory.observed.deployed_uid or not _is_unseen(record, memory):
        return memory
    observed = replace(
        memory.observed,
        deployed_revision=record.revision,
        deployed_uid=record.uid,
        chart_version="",
        app_version="",
        deployed_chart=None,
    )
    return replace(memory, observed=observed)


def may_have_run_last(record: Record, memory: Memory) -> bool:
    """Whether memory knows of no later revision. Helm can leave an older record marked as deployed."""
    return record.uid == memory.observed.deployed_uid or _is_unseen(record, memory)


def _is_unseen(record: Record, memory: Memory) -> bool:
    logged = memory.observed.logged_revision
    return logged is None or logged.precedes(record)
