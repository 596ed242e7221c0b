"""Keeps a copy of the last deployed record of each release that the rules select."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from guardian.helm.codec import BadRecord
from guardian.kube.api import Api
from guardian.model.clock import Clock
from guardian.model.errors import GuardianError
from guardian.model.ids import ReleaseId
from guardian.model.lifecycle import EXPIRES_AFTER
from guardian.model.memory import Memory
from guardian.model.record import Record
from guardian.model.repair import BackupNote
from guardian.model.snapshot import ReleaseView
from guardian.model.times import DAY
from guardian.repair.plan import CannotRepair
from guardian.repair.records import copy_record
from guardian.rules.repairs import wants_backup
from guardian.rules.schema import Rules
from guardian.store.cache import MemoryCache

BUDGET = 100 << 20
AFTER_ACCEPTANCE = 7 * DAY
# After this many failures in a row, no copy is tried for some seconds. Each failure can cost a worker a timeout.
_FAILURES_BEFORE_A_REST, _REST = 3, 5


class Backups:
    def __init__(
        self,
        api: Api,
        cache: MemoryCache,
        *,
        rules: Callable[[], Rules],
        clock: Clock,
        budget: int = BUDGET,
        owns_the_store: bool = False,
    ) -> None:
        """Only the store's owner drops a backup that its rules do not select; a `check` may have other rules."""
        self._api, self._cache, self._rules, self._clock = api, cache, rules, clock
        self.budget, self._owns_the_store = budget, owns_the_store
        self.lacking: set[ReleaseId] = set()  # the releases that should have a backup of what runs, and have none
        self._lock = threading.Lock()
        self._sizes: dict[ReleaseId, int] = {}
        self._reserved: dict[ReleaseId, int] = {}  # for the copies that are being taken
        self._failures, self._rest_until = 0, 0.0
        self.size = 0
        for memory in cache.memories().values():
            self.track(memory)

    def track(self, memory: Memory) -> None:
        """Keeps `size` current."""
        with self._lock:
            self.size -= self._sizes.pop(memory.release, 0)
            if memory.backup:
                self._sizes[memory.release] = memory.backup.size
                self.size += memory.backup.size

    def keep(self, release: ReleaseId, view: ReleaseView | None) -> bool:
        """Takes or drops the release's backup. The caller holds the release. Returns False if it must try again."""
        if view is None:
            self.lacking.discard(release)
        if not (self._cache.saving and view and view.known):
            return True
        memory = self._cache.get(release)
        if record := self._record_to_copy(memory, view):
            assert view.last_deployed_body
            self.lacking.add(release)
            if self._clock.monotonic() < self._rest_until:
                return False
            if self._reserve(release, view.last_deployed_body.size * 3 // 4):
                self._take(record)
            return True
        self.lacking.discard(release)
        if self._is_spent(memory, view):
            self.track(drop_backup(self._cache, release))
        return True

    def _record_to_copy(self, memory: Memory, view: ReleaseView) -> Record | None:
        record, body, note = view.last_deployed, view.last_deployed_body, memory.backup
        if not (record and record.status == "deployed" and body) or body.problem or memory.lifecycle.removal:
            return None
        current = note and (note.uid, note.version) == (record.uid, record.resource_version)
        return record if not current and wants_backup(self._rules(), memory) else None

    def _reserve(self, release: ReleaseId, size: int) -> bool:
        with self._lock:
            growth = size - self._sizes.get(release, 0)
            if fits := self.size + sum(self._reserved.values()) + growth <= self.budget:
                self._reserved[release] = max(growth, 0)
            return fits

    def _take(self, record: Record) -> None:
        release = record.release
        try:
            self._cache.save(release)  # nothing would ever find or drop a backup whose release is not in the store
            with suppress(CannotRepair, BadRecord):  # a record that has changed is copied at the next reconcile
                backup = copy_record(self._api, record)
                self._cache.store.save_backup(release, backup)
                note = BackupNote(record.revision, record.uid, record.resource_version, len(backup.packed))
                self.track(self._cache.update(release, lambda memory: replace(memory, backup=note)))
                self.lacking.discard(release)
            self._failures = 0
        except GuardianError:
            self._failures += 1
            if self._failures >= _FAILURES_BEFORE_A_REST:
                self._rest_until = self._clock.monotonic() + _REST
            raise
        finally:
            with self._lock:
                del self._reserved[release]

    def _is_spent(self, memory: Memory, view: ReleaseView) -> bool:
        if memory.backup is None:
            return False
        lifecycle, rules, now = memory.lifecycle, self._rules(), self._clock.now()
        if lifecycle.accepted_at:
            return now - lifecycle.accepted_at >= AFTER_ACCEPTANCE
        if lifecycle.removal:
            return memory.release not in rules.expected and now - lifecycle.removal.time >= EXPIRES_AFTER
        return self._owns_the_store and view.status == "deployed" and view.complete and not wants_backup(rules, memory)


def drop_backup(cache: MemoryCache, release: ReleaseId) -> Memory:
    cache.store.drop_backup(release)
    return cache.update(release, lambda memory: replace(memory, backup=None))
