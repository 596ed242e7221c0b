"""Keeps a copy of the last deployed record of each release that the rules select."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from guardian.engine.reconciler import Reconciler
from guardian.helm.codec import BadRecord
from guardian.model.ids import ReleaseId
from guardian.model.memory import EXPIRES_AFTER, Memory
from guardian.model.record import Record
from guardian.model.repair import BackupNote
from guardian.model.snapshot import ReleaseView
from guardian.model.times import DAY
from guardian.repair.plan import CannotRepair
from guardian.repair.records import copy_record
from guardian.rules.repairs import wants_backup
from guardian.store.cache import MemoryCache

BUDGET = 100 << 20
AFTER_ACCEPTANCE = 7 * DAY


class Backups:
    def __init__(self, reconciler: Reconciler, budget: int = BUDGET, *, owns_the_store: bool = False) -> None:
        """Only the store's owner drops a backup that its rules do not select; a `check` may have other rules."""
        self._reconciler, self.budget, self._owns_the_store = reconciler, budget, owns_the_store

    @property
    def size(self) -> int:
        return sum(memory.backup.size for memory in self._reconciler.cache.memories().values() if memory.backup)

    def lacking(self) -> list[ReleaseId]:
        """The releases that should have a backup of what runs now, and have none."""
        return [release for release, view in self._reconciler.views.items() if self._due(view)]

    def keep(self, releases: Iterable[ReleaseId]) -> None:
        cache = self._reconciler.cache
        for release in releases if cache.saving and cache.store.name != "none" else ():
            view = self._reconciler.views.get(release)
            if view and (record := self._due(view)):
                # A record that has changed meanwhile is copied after the next look.
                with cache.store.lock(release), suppress(CannotRepair, BadRecord):
                    self._take(record, view)
            elif view and view.known and self._is_spent(cache.get(release), view):
                drop_backup(cache, release)

    def _due(self, view: ReleaseView) -> Record | None:
        last_deployed, memory = view.last_deployed, self._reconciler.cache.get(view.release)
        if (
            not (last_deployed and last_deployed.status == "deployed" and view.last_deployed_body)
            or view.last_deployed_body.problem
            or memory.removal
        ):
            return None
        current = memory.backup and (memory.backup.uid, memory.backup.version) == (
            last_deployed.uid,
            last_deployed.resource_version,
        )
        return last_deployed if not current and wants_backup(self._reconciler.rules, memory) else None

    def _take(self, record: Record, view: ReleaseView) -> None:
        cache, release = self._reconciler.cache, record.release
        old = cache.get(release).backup
        assert view.last_deployed_body
        if (
            not self._due(view)
            or self.size - (old.size if old else 0) + view.last_deployed_body.size * 3 // 4 > self.budget
        ):
            return
        backup = copy_record(self._reconciler.collector.api, record)
        cache.store.save_backup(release, backup)
        note = BackupNote(record.revision, record.uid, record.resource_version, len(backup.packed))
        cache.update(release, lambda memory: replace(memory, backup=note))

    def _is_spent(self, memory: Memory, view: ReleaseView) -> bool:
        if memory.backup is None:
            return False
        if memory.accepted:
            return time.time() - memory.accepted >= AFTER_ACCEPTANCE
        if memory.removal:
            return (
                memory.release not in self._reconciler.rules.expected
                and time.time() - memory.removal.time >= EXPIRES_AFTER
            )
        unselected = view.status == "deployed" and view.complete and not wants_backup(self._reconciler.rules, memory)
        return unselected and self._owns_the_store


def drop_backup(cache: MemoryCache, release: ReleaseId) -> None:
    cache.store.drop_backup(release)
    cache.update(release, lambda memory: replace(memory, backup=None))
