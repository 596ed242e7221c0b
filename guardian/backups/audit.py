"""Notices when someone else deletes or changes a backup in the store, and corrects the memory."""

from dataclasses import replace
from functools import partial

from guardian.backups.budget import BackupBudget
from guardian.core.ids import ReleaseId
from guardian.core.memory import Memory
from guardian.core.repair import Backup, BackupNote
from guardian.core.times import Clock
from guardian.helm.codec import is_intact
from guardian.store.base import Damaged
from guardian.store.cache import MemoryCache


class BackupAudit:
    """The backups whose version in the store is not the version that the memory has noted."""

    def __init__(self, cache: MemoryCache, budget: BackupBudget, clock: Clock) -> None:
        self._cache, self._budget, self._clock = cache, budget, clock
        self._changed: dict[ReleaseId, str] = {}  # The version is empty if the backup was deleted.

    def saw_in_store(self, release: ReleaseId, version: str) -> bool:
        """Notes the version that a backup has in the store. Returns whether the memory has noted another."""
        note = self._cache.get(release).backup
        if changed := note is not None and (not version or version != note.stored_version):
            self._changed[release] = version
        return changed

    def find_changed(self) -> set[ReleaseId]:
        """Returns the releases whose backup someone else has deleted or changed."""
        if not (self._cache.saving and (noted := self._budget.releases())):
            return set()
        versions = self._cache.store.backup_versions()
        return {release for release in noted if self.saw_in_store(release, versions.get(release, ""))}

    def verify(self, release: ReleaseId) -> None:
        """Makes memory say what the store really holds."""
        version, note = self._changed.get(release), self._cache.get(release).backup
        if version is None:
            return
        if note and (not version or version != note.stored_version):  # else it was the echo of our own write
            found = _note_of(read_undamaged(self._cache, release), note, version)
            self._budget.track(self._cache.update(release, partial(_as_found, found, self._clock.now())))
        if self._changed.get(release) == version:
            del self._changed[release]


def read_undamaged(cache: MemoryCache, release: ReleaseId) -> Backup | None:
    """Returns the release's backup, or None if the backup is absent or damaged."""
    try:
        return cache.store.read_backup(release)
    except Damaged:
        return None


def _note_of(found: Backup | None, note: BackupNote, version: str) -> BackupNote | None:
    """Returns the note that describes what was found in the store, or None if that is of no use."""
    if found is None or not is_intact(found.packed):
        return None
    same_record = (found.uid, len(found.packed)) == (note.uid, note.record_size)
    return found.note(note.version if same_record else "", version)


def _as_found(note: BackupNote | None, now: float, memory: Memory) -> Memory:
    if note is None and memory.backup:
        message = f"The backup of revision {memory.backup.revision} was deleted or damaged in the store."
        memory = memory.with_entry(now, "backup-lost", message)
    return replace(memory, backup=note)
