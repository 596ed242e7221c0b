"""Keeps a copy of the last deployed record of each release that the rules select, and of its dependencies."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from guardian.detect.tombstones import may_have_run_last, with_deployed
from guardian.engine.coverage import BACKUP_GRACE
from guardian.engine.dependency_copies import Changes, fitting, needed_changes, read_copy
from guardian.engine.harm import is_harmful
from guardian.helm.codec import BadRecord, is_intact, read_body, read_header
from guardian.kube.api import Api
from guardian.model.clock import Clock
from guardian.model.errors import GuardianError
from guardian.model.fields import Json
from guardian.model.ids import ReleaseId
from guardian.model.memory import Memory
from guardian.model.record import Body, Driver, Record
from guardian.model.repair import Backup, BackupNote
from guardian.model.snapshot import ReleaseView
from guardian.model.times import DAY
from guardian.repair.plan import CannotRepair
from guardian.repair.records import as_backup, copy_record
from guardian.rules.repairs import wants_backup, wants_dependencies
from guardian.rules.schema import Rules
from guardian.store.backup import room_for_dependencies
from guardian.store.base import Damaged
from guardian.store.cache import MemoryCache

BUDGET = 100 << 20
AFTER_ACCEPTANCE = 7 * DAY
# After this many failures in a row, no copy is tried for some seconds. Each failure can cost a worker a timeout.
_FAILURES_BEFORE_A_REST, _REST = 3, 5
_EXPIRED = "The backup was deleted, because its time was up."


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
        self.lacking: set[ReleaseId] = set()  # the selected releases whose backup is absent, outdated or incomplete
        self._lock = threading.Lock()
        self._sizes: dict[ReleaseId, int] = {}
        self._reserved: dict[ReleaseId, int] = {}  # for the copies that are being taken
        self._offered: dict[ReleaseId, tuple[Record, Json]] = {}  # deployed records that were seen, and not yet copied
        self._changed: dict[ReleaseId, str] = {}  # versions in the store that memory has no note of; empty if deleted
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

    def offer(self, obj: Json, driver: Driver) -> ReleaseId | None:
        """Holds a deployed record until the next `keep`. Returns its release if the backup needs that record."""
        record = read_header(obj, driver)
        if record is None or record.status != "deployed" or not record.release.valid:
            return None
        memory = self._cache.get(record.release)
        if not (self._cache.saving and _is_newer(record, memory) and wants_backup(self._rules(), memory)):
            return None
        with self._lock:
            earlier = self._offered.get(record.release)
            if earlier is None or _age_order(earlier[0]) < _age_order(record):
                self._offered[record.release] = record, obj
        return record.release

    def copies_dependencies(self, release: ReleaseId) -> bool:
        return wants_dependencies(self._rules(), self._cache.get(release))

    def saw_in_store(self, release: ReleaseId, version: str) -> bool:
        """Notes the version that a backup has in the store. Returns whether the next `keep` must look into it."""
        note = self._cache.get(release).backup
        if changed := note is not None and (not version or version != note.stored_version):
            self._changed[release] = version
        return changed

    def audit(self) -> set[ReleaseId]:
        """Returns the releases whose backup someone else has deleted or changed."""
        if not (self._cache.saving and (noted := self._sizes.copy())):
            return set()
        versions = self._cache.store.backup_versions()
        return {release for release in noted if self.saw_in_store(release, versions.get(release, ""))}

    def keep(self, release: ReleaseId, view: ReleaseView | None) -> bool:
        """Takes or drops the release's backup. Returns False if the release must be reconciled again.

        The caller holds the release. A standby has no view, and only copies what its webhook has seen.
        """
        if view is None:
            self.lacking.discard(release)
        if not self._cache.saving:
            return True
        entries = self._cache.get(release).entries
        self._verify(release)
        if not (self._keep_offered(release, view) and (view is None or not view.known or self._keep_current(view))):
            return False
        return self._cache.get(release).entries == entries  # a new entry is logged by the next reconcile

    def _verify(self, release: ReleaseId) -> None:
        """Makes memory say what the store really holds."""
        version, note = self._changed.get(release), self._cache.get(release).backup
        if version is None:
            return
        if note and (not version or version != note.stored_version):  # else it was the echo of our own write
            found = _note_of(self._stored(release), note, version)
            self.track(self._cache.update(release, partial(_as_found, found, self._clock.now())))
        if self._changed.get(release) == version:
            del self._changed[release]

    def _stored(self, release: ReleaseId) -> Backup | None:
        try:
            return self._cache.store.read_backup(release)
        except Damaged:
            return None

    def _keep_offered(self, release: ReleaseId, view: ReleaseView | None) -> bool:
        if (offer := self._offered.get(release)) is None:
            return True
        (record, obj), memory = offer, self._cache.get(release)
        if release in self._cache and _is_newer(record, memory):
            judged = view and view.last_deployed and view.last_deployed.resource_version == record.resource_version
            body = view.last_deployed_body if view and judged else read_body(obj, record.driver)
            if view is None:  # The leader may never see this record, and must not take an older one for the last.
                self._cache.update(release, partial(with_deployed, record))
            is_good = body and not body.problem and not self._holds_back(record, body)
            if body and is_good and not self._copy(record, body.size, partial(as_backup, record, obj)):
                return False
        with self._lock:
            if self._offered.get(release) is offer:
                del self._offered[release]
        return True

    def _keep_current(self, view: ReleaseView) -> bool:
        release, memory = view.release, self._cache.get(view.release)
        record, body = self._record_to_copy(memory, view), view.last_deployed_body
        is_held = bool(record and body and self._holds_back(record, body))
        if record and body and not is_held:
            self.lacking.add(release)
            if not self._copy(record, body.size, partial(copy_record, self._api, record)):
                return False
            memory = self._cache.get(release)
        if self._is_spent(memory, view):
            drop_backup(self._cache, release)
            note = partial(Memory.with_entry, time=self._clock.now(), event="backup-dropped", message=_EXPIRED)
            memory = self._cache.update(release, note)
            self.track(memory)
        if is_held:  # The copies of the dependencies stay too, because the earlier revision needs them.
            self.lacking.discard(release)
            return True
        changes = self._dependency_changes(memory, view)
        if changes.to_copy or changes.to_drop:
            self.lacking.add(release)
            if self._clock.monotonic() < self._rest_until:
                return False
            changes = self._copy_dependencies(release, changes)
        if changes.to_copy or changes.out_of_reach or self._record_to_copy(memory, view):
            self.lacking.add(release)
        else:
            self.lacking.discard(release)
        return True

    def _holds_back(self, record: Record, body: Body) -> bool:
        """Whether the last good backup stays in place of this record. If so, memory notes that for a restore."""
        memory = self._cache.get(record.release)
        if memory.backup is None or not is_harmful(record, body, memory, self._rules(), self._clock.now()):
            return False
        if memory.upgrades.not_backed_up != record.uid:
            self._cache.update(
                record.release, lambda m: replace(m, upgrades=replace(m.upgrades, not_backed_up=record.uid))
            )
        return True

    def _dependency_changes(self, memory: Memory, view: ReleaseView) -> Changes:
        rules, note = self._rules(), memory.backup
        if note and view.is_present and not memory.lifecycle.removal:
            if wants_dependencies(rules, memory):
                return needed_changes(memory, view, rules)
            # Copies that are no longer kept current must not be restored. An unselected backup goes as a whole.
            if note.dependencies and self._owns_the_store and view.complete and wants_backup(rules, memory):
                return Changes([], {each.id for each in note.dependencies}, out_of_reach=False)
        return Changes([], set(), out_of_reach=False)

    def _copy_dependencies(self, release: ReleaseId, changes: Changes) -> Changes:
        """Writes the changes that fit into the backup, and returns the rest."""
        with self._writing(release):
            backup, note = self._stored(release), self._cache.get(release).backup
            if backup is None or note is None or backup.uid != note.uid:
                return changes  # Someone else has changed the backup, and its watch or the next audit will tell.
            copies, done = tuple(each for each in backup.dependencies if each.id not in changes.to_drop), set()
            with self._lock:
                free = self.budget - self.size - sum(self._reserved.values())
            room = min(room_for_dependencies(backup), note.size + free - len(backup.packed))
            for obj in changes.to_copy:  # One at a time, so that many large objects cannot fill the memory.
                if fresh := read_copy(self._api, obj):
                    copies = fitting(copies, [fresh], room)
                    done |= {obj} if fresh in copies else set()
            changed = replace(backup, dependencies=copies)
            if changed.note(note.version, note.stored_version) != note:
                if not self._reserve(release, changed.note("", "").size):
                    return changes
                self._save(release, changed, note.version)
        return changes._replace(to_copy=[obj for obj in changes.to_copy if obj not in done])

    def _copy(self, record: Record, stored_size: int, read: Callable[[], Backup]) -> bool:
        """Returns False if it is too soon after a failure to try."""
        if self._clock.monotonic() < self._rest_until:
            return False
        note = self._cache.get(record.release).backup
        if self._reserve(record.release, stored_size * 3 // 4 + (note.size - note.record_size if note else 0)):
            self._take(record, read)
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
            if fits := growth < 0 or self.size + sum(self._reserved.values()) + growth <= self.budget:
                self._reserved[release] = max(growth, 0)
            return fits

    def _take(self, record: Record, read: Callable[[], Backup]) -> None:
        release = record.release
        with self._writing(release):
            self._cache.save(release)  # nothing would ever find or drop a backup whose release is not in the store
            with suppress(CannotRepair, BadRecord):  # a record that has changed is copied at the next reconcile
                backup, note = read(), self._cache.get(release).backup
                # A copy may be all that is left of a dependency, so it passes to the new record's backup.
                if ((note and note.dependencies) or self.copies_dependencies(release)) and (
                    old := self._stored(release)
                ):
                    backup = replace(backup, dependencies=fitting((), old.dependencies, room_for_dependencies(backup)))
                self._save(release, backup, record.resource_version)

    def _save(self, release: ReleaseId, backup: Backup, record_version: str) -> None:
        note = backup.note(record_version, self._cache.store.save_backup(release, backup))
        self.track(self._cache.update(release, lambda memory: replace(memory, backup=note)))

    @contextmanager
    def _writing(self, release: ReleaseId) -> Iterator[None]:
        """Counts the failures in a row, and ends the release's reservation."""
        try:
            yield
            self._failures = 0
        except GuardianError:
            self._failures += 1
            if self._failures >= _FAILURES_BEFORE_A_REST:
                self._rest_until = self._clock.monotonic() + _REST
            raise
        finally:
            with self._lock:
                self._reserved.pop(release, None)

    def _is_spent(self, memory: Memory, view: ReleaseView) -> bool:
        if memory.backup is None:
            return False
        lifecycle, rules, now = memory.lifecycle, self._rules(), self._clock.now()
        if lifecycle.accepted_at:
            return now - lifecycle.accepted_at >= AFTER_ACCEPTANCE
        if lifecycle.removal:
            return memory.release not in rules.expected and now - lifecycle.removal.time >= self._cache.store.retention
        unselected_at = memory.coverage.backup_unselected_at if memory.coverage else None
        is_whole = self._owns_the_store and view.status == "deployed" and view.complete
        return is_whole and unselected_at is not None and now - unselected_at >= BACKUP_GRACE


def _is_newer(record: Record, memory: Memory) -> bool:
    """Whether the record should take the place of the release's backup."""
    written_later = memory.backup is None or _number(record.resource_version) > _number(memory.backup.version)
    return written_later and may_have_run_last(record, memory)


def _age_order(record: Record) -> tuple[float, int, int]:
    """Sorts the oldest record first. A write to an old record does not make it a later revision."""
    return record.created, record.revision, _number(record.resource_version)


def _number(resource_version: str) -> int:
    return int(resource_version) if resource_version.isdecimal() else 0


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


def drop_backup(cache: MemoryCache, release: ReleaseId) -> Memory:
    cache.store.drop_backup(release)
    return cache.update(release, lambda memory: replace(memory, backup=None))
