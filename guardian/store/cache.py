"""The memory of every release, held in the process and saved to a store.

A change takes effect in the process at once, and joins its release's journal until a save succeeds. If someone else
has written meanwhile, the journal is replayed on top of their version.
"""

import secrets
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count

from guardian.core.ids import ReleaseId
from guardian.core.memory import Memory
from guardian.core.times import Clock
from guardian.store.base import Stamp, Store, Stored, StoreError, WriteConflict

# A change returns None to drop the memory. It may be replayed, so it has no side effects and reads no clock.
Change = Callable[[Memory], Memory | None]

_TRIES = 10
_LONGEST_JOURNAL = 1000  # older changes are still saved, but are lost if someone else writes first
_WRITERS_KEPT = 8


class Listener:
    """Is told what happens in a cache. It is called under the release's lock, so it must be quick."""

    def changed(self, memory: Memory) -> None:
        """The process holds another memory of the release."""

    def rebased(self, release: ReleaseId) -> None:
        """Someone else has changed the release's document."""

    def needs_saving(self, memory: Memory) -> None:
        """The store lacks something that the process holds."""

    def published(self, base: Memory, previous: Memory, memory: Memory) -> None:
        """`memory` takes the place of `previous` as what the outside world may be told.

        `base` is what this process's own changes were applied to.
        """

    def after_replay(self, published: Memory, held: Memory, replayed: Memory) -> Memory:
        """Returns what to hold after a replay of changes that were published although they were not saved."""
        return replayed

    def keeps_lost(self, memory: Memory) -> bool:
        """Whether to hold on to a memory that the store has lost, or has an older version of."""
        return False


@dataclass(slots=True, eq=False)
class _Slot:
    """What the cache has on one release."""

    stored: Stored  # as last read or written
    memory: Memory | None  # the stored memory with the journal applied; None if there is nothing to remember
    published: Memory
    journal: list[tuple[int, Change]] = field(default_factory=list)  # each change has a rising number
    published_through: int = 0  # the number of the last change that was published without being saved
    # `store_lock` is held during a request to the store. `lock` guards the fields, and is never held during one.
    store_lock: threading.Lock = field(default_factory=threading.Lock)
    lock: threading.Lock = field(default_factory=threading.Lock)


class MemoryCache:
    def __init__(self, store: Store, clock: Clock, namespaces: Collection[str] = (), *, saving: bool = True) -> None:
        self.store, self.saving = store, saving and store.persistent
        self.listener = Listener()
        self.clock, self._namespaces = clock, namespaces
        self._writer, self._numbers = secrets.token_hex(4), count(1)
        self._slots = {release: _Slot(s, s.memory, s.memory) for release, s in store.load(namespaces).items()}
        self._unsaved: dict[ReleaseId, float] = {}  # since when, by the monotonic clock

    def get(self, release: ReleaseId) -> Memory:
        slot = self._slots.get(release)
        return (slot.memory if slot else None) or Memory(release)

    def __contains__(self, release: ReleaseId) -> bool:
        slot = self._slots.get(release)
        return slot is not None and slot.memory is not None

    def memories(self) -> dict[ReleaseId, Memory]:
        return {release: memory for release, slot in self._slots.copy().items() if (memory := slot.memory)}

    def published(self, release: ReleaseId) -> Memory:
        """Returns the memory as it was last saved, or as `publish_unsaved` released it."""
        slot = self._slots.get(release)
        return slot.published if slot else Memory(release)

    def version(self, release: ReleaseId) -> str | None:
        slot = self._slots.get(release)
        return slot.stored.version if slot else None

    def unsaved(self, longer_than: float = 0) -> list[ReleaseId]:
        """Returns the releases with changes that have waited at least this many seconds for a save."""
        since = self.clock.monotonic() - longer_than
        waiting = self._unsaved.copy().items()
        return [release for release, began in waiting if began <= since and release not in self.store.unreadable]

    def update(self, release: ReleaseId, change: Change) -> Memory:
        """Applies the change in the process, and returns the result. It neither waits for the store nor fails."""
        with self._locked(release) as slot:
            before = slot.memory or Memory(release)
            after = change(before)
            if after == before or (after is None and slot.memory is None):
                return before
            self._hold(slot, after)
            if self.saving:
                slot.journal.append((next(self._numbers), change))
                del slot.journal[:-_LONGEST_JOURNAL]
                self._mark_unsaved(slot)
            return after or Memory(release)

    def persist(self, release: ReleaseId, change: Change) -> Memory:
        """Applies the change only if it can be saved, and returns the result. Otherwise it raises."""
        if not self.saving:
            return self.update(release, change)
        self._save(release, change)
        return self.get(release)

    def save(self, release: ReleaseId) -> None:
        """Writes the release's unsaved changes, if there are any. After a StoreError they stay in the journal."""
        if release in self._unsaved:
            self._save(release, None)

    def save_all(self) -> None:
        if unsaved := self.unsaved():
            with self.store.batch():
                for release in unsaved:
                    self.save(release)

    def publish_unsaved(self, release: ReleaseId) -> None:
        """Stops waiting for the store, whose failure must not cost an alert."""
        with self._locked(release) as slot:
            slot.published_through = next(self._numbers)
            self._publish(slot, slot.stored.memory, slot.memory)

    def refresh(self, release: ReleaseId) -> None:
        """Reads the release's document again."""
        if self.saving:
            with self._locked(release, for_store=True) as slot:
                self._rebase(slot, self.store.read(release))

    def refresh_if_changed(self, release: ReleaseId) -> None:
        """Refreshes for a caller that asks often. While nobody writes, its cost does not grow with the document."""
        if self.saving and self.store.version(release) != self.version(release):
            self.refresh(release)

    def reload(self) -> None:
        """Reads every document again."""
        known = {release: slot.stored for release, slot in self._slots.copy().items()}
        found = self.store.load(self._namespaces, known)
        for release in found.keys() | known.keys():
            before = known.get(release)
            if before and found.get(release) is before:
                continue
            with self._locked(release, for_store=True) as slot:
                # If this process has read or written the document since the load began, the load may be older.
                overtaken = slot.stored is not before if before else slot.stored.version is not None
                self._rebase(slot, self.store.read(release) if overtaken else found.get(release))
                with slot.lock:
                    if slot.memory is None and slot.stored.version is None and release not in self._unsaved:
                        del self._slots[release]

    @contextmanager
    def _locked(self, release: ReleaseId, *, for_store: bool = False) -> Iterator[_Slot]:
        while True:
            if (slot := self._slots.get(release)) is None:
                empty = Memory(release)
                slot = self._slots.setdefault(release, _Slot(Stored(empty), None, empty))
            with slot.store_lock if for_store else slot.lock:
                if self._slots.get(release) is slot:  # a reload drops empty slots
                    yield slot
                    return

    def _save(self, release: ReleaseId, extra: Change | None) -> None:
        with self._locked(release, for_store=True) as slot:
            for _ in range(_TRIES):
                with slot.lock:
                    if extra is None and release not in self._unsaved:
                        return
                    memory = extra(slot.memory or Memory(release)) if extra else slot.memory
                    number = next(self._numbers)
                if problem := self.store.unreadable.get(release):
                    if extra:
                        raise StoreError(problem)
                    self.publish_unsaved(release)  # the document is left as it is, so there is no save to wait for
                    return
                try:
                    written = self._write(slot.stored, memory, number)
                except WriteConflict:
                    self._rebase(slot, self.store.read(release))
                    continue
                with slot.lock:
                    base, slot.stored = slot.stored.memory, written
                    slot.journal = [entry for entry in slot.journal if entry[0] > number]
                    if extra:
                        self._hold(slot, _replayed(release, memory, slot.journal))
                    if slot.journal:
                        self._unsaved[release] = self.clock.monotonic()
                    else:
                        self._unsaved.pop(release, None)
                    if number > slot.published_through:
                        self._publish(slot, base, memory)
                return
        raise StoreError(f"the document of {release} in {self.store.name} keeps changing; try again")

    def _write(self, old: Stored, memory: Memory | None, number: int) -> Stored:
        if memory is None:
            if old.version is not None:
                self.store.delete(old.memory.release, old.version)
            return Stored(Memory(old.memory.release))
        others = [pair for pair in old.stamp.writers.items() if pair[0] != self._writer]
        writers = dict([*others, (self._writer, number)][-_WRITERS_KEPT:])
        stamp = Stamp(old.stamp.serial + 1, self.clock.now(), writers)
        return Stored(memory, self.store.write(Stored(memory, old.version, stamp)), stamp)

    def _rebase(self, slot: _Slot, theirs: Stored | None) -> None:
        """Takes in what the store holds now."""
        with slot.lock:
            ours = slot.stored
            release = ours.memory.release
            if release in self.store.unreadable or not release.valid:  # what the process holds is all there is
                return
            if (theirs and theirs.version) == ours.version:
                return
            self.listener.rebased(release)
            if self._is_lost(ours, theirs) and slot.memory and self.listener.keeps_lost(slot.memory):
                slot.stored = ours._replace(version=theirs.version if theirs else None)
                self._mark_unsaved(slot)
                return
            slot.stored = theirs or Stored(Memory(release))
            landed = slot.stored.stamp.writers.get(self._writer, 0)
            slot.journal = [entry for entry in slot.journal if entry[0] > landed]
            replayed = _replayed(release, theirs.memory if theirs else None, slot.journal)
            if replayed and slot.memory and slot.journal and slot.journal[0][0] < slot.published_through:
                replayed = self.listener.after_replay(slot.published, slot.memory, replayed)
            self._hold(slot, replayed)
            if slot.journal:
                self._mark_unsaved(slot)
            else:
                self._unsaved.pop(release, None)
            # A write of ours may have landed, though it got no answer.
            if landed > max(ours.stamp.writers.get(self._writer, 0), slot.published_through):
                self._publish(slot, ours.memory, slot.stored.memory)
            elif not slot.journal or slot.published is ours.memory:
                self._publish(slot, slot.stored.memory, slot.stored.memory)

    def _is_lost(self, ours: Stored, theirs: Stored | None) -> bool:
        """Whether someone has deleted the document, or has restored the store from an older snapshot."""
        if theirs is None:
            return True
        # A higher serial or a later time shows a write that we have not seen.
        return theirs.stamp.serial < ours.stamp.serial and theirs.stamp.time <= ours.stamp.time

    def _hold(self, slot: _Slot, memory: Memory | None) -> None:
        slot.memory = memory
        self.listener.changed(memory or Memory(slot.stored.memory.release))

    def _mark_unsaved(self, slot: _Slot) -> None:
        release = slot.stored.memory.release
        self._unsaved.setdefault(release, self.clock.monotonic())
        self.listener.needs_saving(slot.memory or Memory(release))

    def _publish(self, slot: _Slot, base: Memory, memory: Memory | None) -> None:
        previous, slot.published = slot.published, memory or Memory(base.release)
        if slot.published is not previous:
            self.listener.published(base, previous, slot.published)


def _replayed(release: ReleaseId, memory: Memory | None, journal: Iterable[tuple[int, Change]]) -> Memory | None:
    for _, change in journal:
        memory = change(memory or Memory(release))
    return memory
