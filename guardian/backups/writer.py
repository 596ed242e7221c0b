"""Writes a record and its dependencies into a release's backup."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from guardian.backups.audit import read_undamaged
from guardian.backups.budget import BackupBudget
from guardian.backups.dependencies import Changes, fitting, read_copy
from guardian.core.errors import GuardianError
from guardian.core.ids import ReleaseId
from guardian.core.memory import Memory
from guardian.core.record import Record
from guardian.core.repair import Backup
from guardian.core.times import Clock
from guardian.helm.codec import BadRecord
from guardian.kube.api import Api
from guardian.repair.plan import CannotRepair
from guardian.store.cache import MemoryCache
from guardian.store.document import room_for_dependencies

# After this many failures in a row, no copy is tried for some seconds. Each failure can cost a worker a timeout.
_FAILURES_BEFORE_A_PAUSE, _PAUSE = 3, 5


def packed_size(stored_size: int) -> int:
    """Returns about how much room a record takes in a backup, which holds it without Helm's base64."""
    return stored_size * 3 // 4


def drop_backup(cache: MemoryCache, release: ReleaseId) -> Memory:
    cache.store.drop_backup(release)
    return cache.update(release, lambda memory: replace(memory, backup=None))


class BackupWriter:
    """Takes copies within the budget, and pauses while the writes keep failing."""

    def __init__(
        self,
        api: Api,
        cache: MemoryCache,
        budget: BackupBudget,
        *,
        clock: Clock,
        copies_dependencies: Callable[[ReleaseId], bool],
    ) -> None:
        self._api, self._cache, self._budget, self._clock = api, cache, budget, clock
        self._copies_dependencies = copies_dependencies
        self._failures, self._paused_until = 0, 0.0

    @property
    def is_paused(self) -> bool:
        return self._clock.monotonic() < self._paused_until

    def write_record(self, record: Record, stored_size: int, read: Callable[[], Backup]) -> bool:
        """Copies the record if it fits the budget. Returns False if it is too soon after a failure to try."""
        if self.is_paused:
            return False
        note = self._cache.get(record.release).backup
        dependencies_size = note.size - note.record_size if note else 0
        if self._budget.reserve(record.release, packed_size(stored_size) + dependencies_size):
            self._take(record, read)
        return True

    def write_dependencies(self, release: ReleaseId, changes: Changes) -> Changes:
        """Writes the changes that fit into the backup, and returns the rest."""
        with self._writing(release):
            backup, note = read_undamaged(self._cache, release), self._cache.get(release).backup
            if backup is None or note is None or backup.uid != note.uid:
                return changes  # Someone else has changed the backup, and its watch or the next audit will tell.
            copies, done = tuple(each for each in backup.dependencies if each.id not in changes.to_drop), set()
            room = min(room_for_dependencies(backup), note.size + self._budget.free() - len(backup.packed))
            for obj in changes.to_copy:  # One at a time, so that many large objects cannot fill the memory.
                if fresh := read_copy(self._api, obj):
                    copies = fitting(copies, [fresh], room)
                    done |= {obj} if fresh in copies else set()
            changed = replace(backup, dependencies=copies)
            if changed.note(note.version, note.stored_version) != note:
                if not self._budget.reserve(release, changed.note("", "").size):
                    return changes
                self._save(release, changed, note.version)
        return changes._replace(to_copy=[obj for obj in changes.to_copy if obj not in done])

    def drop(self, release: ReleaseId, why: str) -> None:
        """Deletes the backup, and says why in the trail."""
        try:
            drop_backup(self._cache, release)
            note = partial(Memory.with_entry, time=self._clock.now(), event="backup-dropped", message=why)
            self._cache.update(release, note)
        finally:
            self._budget.track(self._cache.get(release))

    def _take(self, record: Record, read: Callable[[], Backup]) -> None:
        release = record.release
        with self._writing(release):
            self._cache.save(release)  # nothing would ever find or drop a backup whose release is not in the store
            with suppress(CannotRepair, BadRecord):  # a record that has changed is copied at the next reconcile
                backup, note = read(), self._cache.get(release).backup
                # A copy may be all that is left of a dependency, so it passes to the new record's backup.
                may_have_copies = (note and note.dependencies) or self._copies_dependencies(release)
                if may_have_copies and (old := read_undamaged(self._cache, release)):
                    backup = replace(backup, dependencies=fitting((), old.dependencies, room_for_dependencies(backup)))
                self._save(release, backup, record.resource_version)

    def _save(self, release: ReleaseId, backup: Backup, record_version: str) -> None:
        note = backup.note(record_version, self._cache.store.save_backup(release, backup))
        self._budget.track(self._cache.update(release, lambda memory: replace(memory, backup=note)))
        # Room is made only now, so that a write which fails costs no other release its backup.
        while oldest := self._budget.take_room_for(release):
            self.drop(oldest, f"The backup was deleted to make room for that of {release}. Its retention had ended.")

    @contextmanager
    def _writing(self, release: ReleaseId) -> Iterator[None]:
        """Counts the failures in a row, and ends the release's reservation."""
        try:
            yield
            self._failures = 0
        except GuardianError:
            self._failures += 1
            if self._failures >= _FAILURES_BEFORE_A_PAUSE:
                self._paused_until = self._clock.monotonic() + _PAUSE
            raise
        finally:
            self._budget.end_reservation(release)
