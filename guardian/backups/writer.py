"""Writes and deletes backups within --backup-budget, and keeps the memory's note of each true to the store."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from guardian.backups.decision import Changes
from guardian.core.errors import GuardianError
from guardian.core.fields import Json, mapping, text
from guardian.core.ids import TOKEN_TYPE, ObjectId, ReleaseId
from guardian.core.memory import Memory
from guardian.core.record import Record
from guardian.core.repair import Backup, BackupNote, DependencyCopy
from guardian.core.times import Clock
from guardian.helm.codec import BadRecord, is_intact
from guardian.kube.api import Api
from guardian.repair.actions.restore import RESOURCES
from guardian.repair.plan import CannotRepair
from guardian.store.base import Damaged
from guardian.store.cache import MemoryCache
from guardian.store.cluster import ROLE
from guardian.store.document import room_for_dependencies

# After this many failures in a row, no copy is tried for some seconds. Each failure can cost a worker a timeout.
_FAILURES_BEFORE_A_PAUSE, _PAUSE = 3, 5
# These labels and annotations describe the old object, and would be wrong on a new one.
_STALE_KEYS = (
    "kubectl.kubernetes.io/last-applied-configuration",
    "kubernetes.io/service-account.uid",
    "kubernetes.io/legacy-token-last-used",
    "kubernetes.io/legacy-token-invalid-since",
)


class BackupBudget:
    """The bytes that the backups take, and the bytes that are reserved for the copies that are being written."""

    def __init__(self, limit: int, is_spare: Callable[[Memory], bool]) -> None:
        """`is_spare` says whether a removed release's backup may make room. Such a backup counts as free."""
        self.limit, self.used, self._is_spare = limit, 0, is_spare
        self.refused: set[ReleaseId] = set()  # the releases whose last copy did not fit
        self._lock = threading.Lock()
        self._sizes: dict[ReleaseId, int] = {}
        self._reserved: dict[ReleaseId, int] = {}
        self._removed: dict[ReleaseId, tuple[float, Memory]] = {}  # with the time of the removal

    def track(self, memory: Memory) -> None:
        """Takes the size of the release's backup from its memory."""
        with self._lock:
            self.used -= self._sizes.pop(memory.release, 0)
            self._removed.pop(memory.release, None)
            if memory.backup:
                self._sizes[memory.release] = memory.backup.size
                self.used += memory.backup.size
                if removal := memory.lifecycle.removal:
                    self._removed[memory.release] = removal.time, memory

    def releases(self) -> list[ReleaseId]:
        """Returns the releases that have a backup."""
        with self._lock:
            return list(self._sizes)

    def free(self) -> int:
        with self._lock:
            return self._free(None)

    def reserve(self, release: ReleaseId, size: int) -> bool:
        """Reserves room for a backup of this size, and returns whether it fits. A backup that shrinks always fits."""
        with self._lock:
            growth = size - self._sizes.get(release, 0)
            # Looking for spare backups goes through every removed release, so it comes last.
            if fits := growth < 0 or growth <= self._unused() or growth <= self._free(release):
                self._reserved[release] = max(growth, 0)
                self.refused.discard(release)
            else:
                self.refused.add(release)
            return fits

    def end_reservation(self, release: ReleaseId) -> None:
        with self._lock:
            self._reserved.pop(release, None)

    def take_room_for(self, release: ReleaseId) -> ReleaseId | None:
        """Returns the release whose backup must go next, or None if the budget is kept. It counts as gone at once."""
        with self._lock:
            if self.used <= self.limit or not (spare := self._spare(release)):
                return None
            oldest = min(spare, key=lambda each: self._removed[each][0])
            self.used -= self._sizes.pop(oldest)
            del self._removed[oldest]
            return oldest

    def _free(self, asker: ReleaseId | None) -> int:
        return self._unused() + sum(self._sizes[release] for release in self._spare(asker))

    def _unused(self) -> int:
        return self.limit - self.used - sum(self._reserved.values())

    def _spare(self, asker: ReleaseId | None) -> list[ReleaseId]:
        return [each for each, (_, memory) in self._removed.items() if each != asker and self._is_spare(memory)]


class Paused(Exception):
    """It is too soon after a run of failures to try another write."""


def packed_size(stored_size: int) -> int:
    """Returns about how much room a record takes in a backup, which holds it without Helm's base64."""
    return stored_size * 3 // 4


def usable_backup(cache: MemoryCache, release: ReleaseId) -> Backup | None:
    """Returns the release's backup, or None if the backup is absent or damaged."""
    try:
        return cache.store.read_backup(release)
    except Damaged:
        return None


def drop_backup(cache: MemoryCache, release: ReleaseId) -> Memory:
    cache.store.drop_backup(release)
    return cache.update(release, lambda memory: replace(memory, backup=None))


class BackupWriter:
    """Takes copies within the budget, and pauses while the writes keep failing."""

    def __init__(self, api: Api, cache: MemoryCache, budget: BackupBudget, clock: Clock) -> None:
        self._api, self._cache, self._budget, self._clock = api, cache, budget, clock
        self._failures, self._paused_until = 0, 0.0
        self._changed: dict[ReleaseId, str] = {}  # versions that the memory has not noted; empty if deleted

    def write_record(self, record: Record, size: int, read: Callable[[], Backup], *, with_dependencies: bool) -> None:
        """Copies the record if it fits the budget. `size` is what the record takes as Helm stores it."""
        self._require_no_pause()
        release, note = record.release, self._cache.get(record.release).backup
        if not self._budget.reserve(release, packed_size(size) + (note.size - note.record_size if note else 0)):
            return
        with self._writing(release):
            self._cache.save(release)  # nothing would ever find or drop a backup whose release is not in the store
            with suppress(CannotRepair, BadRecord):  # a record that has changed is copied at the next reconcile
                backup, note = read(), self._cache.get(release).backup
                # A copy may be all that is left of a dependency, so it passes to the new record's backup.
                if (with_dependencies or (note and note.dependencies)) and (old := usable_backup(self._cache, release)):
                    backup = replace(backup, dependencies=_fitting((), old.dependencies, room_for_dependencies(backup)))
                self._save(release, backup, record.resource_version)

    def write_dependencies(self, release: ReleaseId, changes: Changes) -> Changes:
        """Writes the changes that fit into the backup, and returns the rest."""
        self._require_no_pause()
        with self._writing(release):
            backup, note = usable_backup(self._cache, release), self._cache.get(release).backup
            if backup is None or note is None or backup.uid != note.uid:
                return changes  # Someone else has changed the backup, and its watch or the next audit will tell.
            copies, done = tuple(each for each in backup.dependencies if each.id not in changes.to_drop), set()
            room = min(room_for_dependencies(backup), note.size + self._budget.free() - len(backup.packed))
            for obj in changes.to_copy:  # One at a time, so that many large objects cannot fill the memory.
                if fresh := _read_copy(self._api, obj):
                    copies = _fitting(copies, [fresh], room)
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

    def saw_in_store(self, release: ReleaseId, version: str) -> bool:
        """Notes the version that a backup has in the store. Returns whether the memory has noted another."""
        note = self._cache.get(release).backup
        if changed := note is not None and (not version or version != note.stored_version):
            self._changed[release] = version
        return changed

    def verify(self, release: ReleaseId) -> None:
        """Makes memory say what the store really holds."""
        version, note = self._changed.get(release), self._cache.get(release).backup
        if version is None:
            return
        if note and (not version or version != note.stored_version):  # else it was the echo of our own write
            found = _note_of(usable_backup(self._cache, release), note, version)
            self._budget.track(self._cache.update(release, partial(_as_found, found, self._clock.now())))
        if self._changed.get(release) == version:
            del self._changed[release]

    def _require_no_pause(self) -> None:
        if self._clock.monotonic() < self._paused_until:
            raise Paused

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


def _read_copy(api: Api, obj: ObjectId) -> DependencyCopy | None:
    """Returns None if the object has gone, or is a Helm record or part of the guardian's store."""
    found = api.find(RESOURCES[obj.kind], obj.namespace, obj.name)
    labels = mapping(found, "metadata", "labels")
    if not found or labels.get("owner") == "helm" or ROLE in labels:
        return None
    return DependencyCopy(obj, text(found, "metadata", "resourceVersion"), _as_new(obj, found))


def _fitting(held: Iterable[DependencyCopy], fresh: Iterable[DependencyCopy], room: int) -> tuple[DependencyCopy, ...]:
    """Returns the copies that fit the room. An older copy stays if its fresh one does not fit."""
    kept = {copy.id: copy for copy in held}
    room -= sum(copy.size for copy in kept.values())
    for copy in sorted(fresh, key=lambda copy: copy.size):
        growth = copy.size - (kept[copy.id].size if copy.id in kept else 0)
        if growth <= max(room, 0):
            kept[copy.id], room = copy, room - growth
    return tuple(kept[obj] for obj in sorted(kept))


def _as_new(obj: ObjectId, live: Json) -> Json:
    metadata: Json = {"name": obj.name, "namespace": obj.namespace}
    for part in ("labels", "annotations"):
        metadata[part] = {k: value for k, value in mapping(live, "metadata", part).items() if k not in _STALE_KEYS}
    # A token is valid only for the old ServiceAccount, whose `secrets` name such tokens. Kubernetes issues a new one.
    stale = "data" if text(live, "type") == TOKEN_TYPE else "secrets"
    content = {key: value for key, value in live.items() if key != stale}
    return content | {"apiVersion": "v1", "kind": obj.kind, "metadata": metadata}
