"""Keeps a copy of the last deployed record of each release that the rules select."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from guardian.engine.guard import Guard
from guardian.helm.codec import BadRecord
from guardian.model.ids import ReleaseId
from guardian.model.memory import EXPIRES_AFTER, Memory
from guardian.model.record import Record
from guardian.model.repair import BackupNote
from guardian.model.snapshot import ReleaseView
from guardian.model.times import DAY
from guardian.repair.plan import Cannot
from guardian.repair.records import copy_record
from guardian.rules.repairs import wants_backup
from guardian.store.ledger import Ledger

BUDGET = 100 << 20
AFTER_ACCEPTANCE = 7 * DAY


class Backups:
    def __init__(self, guard: Guard, budget: int = BUDGET, *, owns_the_store: bool = False) -> None:
        """Only the store's owner drops a backup that its rules do not select; a `check` may have other rules."""
        self._guard, self.budget, self._owns_the_store = guard, budget, owns_the_store

    @property
    def size(self) -> int:
        return sum(memory.backup.size for memory in self._guard.ledger.memories().values() if memory.backup)

    def lacking(self) -> list[ReleaseId]:
        """The releases that should have a backup of what runs now, and have none."""
        return [release for release, view in self._guard.views.items() if self._due(view)]

    def keep(self, releases: Iterable[ReleaseId]) -> None:
        ledger = self._guard.ledger
        for release in releases if ledger.saving and ledger.store.name != "none" else ():
            view = self._guard.views.get(release)
            if view and (record := self._due(view)):
                # A record that has changed meanwhile is copied after the next look.
                with ledger.store.lock(release), suppress(Cannot, BadRecord):
                    self._take(record, view)
            elif view and view.known and self._is_spent(ledger.get(release), view):
                drop_backup(ledger, release)

    def _due(self, view: ReleaseView) -> Record | None:
        good, memory = view.good, self._guard.ledger.get(view.release)
        if not (good and good.status == "deployed" and view.good_body) or view.good_body.problem or memory.removal:
            return None
        current = memory.backup and (memory.backup.uid, memory.backup.version) == (good.uid, good.resource_version)
        return good if not current and wants_backup(self._guard.rules, memory) else None

    def _take(self, record: Record, view: ReleaseView) -> None:
        ledger, release = self._guard.ledger, record.release
        old = ledger.get(release).backup
        assert view.good_body
        if not self._due(view) or self.size - (old.size if old else 0) + view.good_body.size * 3 // 4 > self.budget:
            return
        backup = copy_record(self._guard.collector.api, record)
        ledger.store.save_backup(release, backup)
        note = BackupNote(record.revision, record.uid, record.resource_version, len(backup.packed))
        ledger.update(release, lambda memory: replace(memory, backup=note))

    def _is_spent(self, memory: Memory, view: ReleaseView) -> bool:
        if memory.backup is None:
            return False
        if memory.accepted:
            return time.time() - memory.accepted >= AFTER_ACCEPTANCE
        if memory.removal:
            return (
                memory.release not in self._guard.rules.expected and time.time() - memory.removal.time >= EXPIRES_AFTER
            )
        unselected = view.status == "deployed" and view.complete and not wants_backup(self._guard.rules, memory)
        return unselected and self._owns_the_store


def drop_backup(ledger: Ledger, release: ReleaseId) -> None:
    ledger.store.drop_backup(release)
    ledger.update(release, lambda memory: replace(memory, backup=None))
