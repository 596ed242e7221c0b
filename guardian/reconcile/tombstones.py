"""Applies what a watch saw of records that were deleted before they could be read. An uninstall takes 0.2 s."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from guardian.core.memory import Memory
from guardian.core.observed import LoggedRevision
from guardian.core.record import LEAVING, Record
from guardian.reconcile.revisions import note_uninstall


class Tombstone(NamedTuple):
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
    return logged is None or (record.created, record.revision) > (logged.created, logged.revision)
