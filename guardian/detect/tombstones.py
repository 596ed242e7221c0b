"""What a watch saw of records that were gone before anyone could look. An uninstall is over in 0.2 s."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from guardian.detect.revisions import note_uninstall
from guardian.model.memory import Memory
from guardian.model.record import LEAVING, Record
from guardian.model.snapshot import ReleaseView


class Tombstone(NamedTuple):
    record: Record  # as it was when it was deleted
    was_deployed: bool


def recall(memory: Memory, view: ReleaseView, tombstones: Iterable[Tombstone], now: float) -> Memory:
    for record, was_deployed in tombstones:
        if view.records and record.uid != memory.record_uid:
            continue  # pruning
        if was_deployed and not memory.seen_deployed and not view.records:
            memory = replace(memory, seen_deployed=True, revision=record.revision, driver=record.driver)
            memory = replace(memory, labels=dict(record.labels or {}))
        if record.status not in LEAVING or memory.status in LEAVING or not memory.seen_deployed:
            continue
        if memory.removal is None:
            memory = replace(note_uninstall(memory, now), status=record.status)
        elif memory.removal.cause == "unknown":  # a scan came before the watch
            memory = replace(memory, status=record.status, removal=replace(memory.removal, cause="uninstalled"))
    return memory
