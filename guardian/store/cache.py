"""The memory of every release, held in the process and written through to a store."""

import time
from collections.abc import Callable, Collection

from guardian.model.ids import ReleaseId
from guardian.model.memory import Memory
from guardian.store.base import Store, Stored, StoreError, WriteConflict

# Returns None to drop the memory. It runs again if someone else wrote first, so it has no side effects.
Change = Callable[[Memory], Memory | None]

_TRIES = 10
_MOST_UNSAVED = 50  # changes to one release that can be made again, if someone else's write comes between
_REST = 2  # seconds without writes after one has failed, so that an outage does not cost a timeout for each release
_DOUBT = 15  # seconds, which is time for two more writes that hang


class MemoryCache:
    def __init__(self, store: Store, namespaces: Collection[str] = (), *, saving: bool = True) -> None:
        self.store, self._namespaces, self.saving = store, namespaces, saving
        self._held = store.load(namespaces)
        self._unsaved: dict[ReleaseId, list[Change]] = {}
        self._unsaved_since: dict[ReleaseId, float] = {}
        self._rest_until = 0.0
        self.on_change: Callable[[Memory, Memory], None] = lambda before, after: None
        # Called with ours and theirs, before unsaved changes are made again on top of what someone else has written.
        self.on_merge: Callable[[Memory, Memory], None] = lambda ours, theirs: None
        # Asked when someone has deleted a document: whether to write back what is held.
        self.on_loss: Callable[[ReleaseId], bool] = lambda release: False
        # If set, a change that cannot be saved is kept and saved later: a store that is down must not cost an alert.
        self.on_failure: Callable[[StoreError], None] | None = None

    @property
    def unsaved(self) -> int:
        return len(self._unsaved)

    def memories(self) -> dict[ReleaseId, Memory]:
        return {release: stored.memory for release, stored in self._held.copy().items()}

    def trusted(self) -> list[Memory]:
        """Without those whose write has just failed: it would have brought in a silence that no watch has yet."""
        memories, since, now = self.memories(), self._unsaved_since.copy(), time.monotonic()
        return [memory for release, memory in memories.items() if release not in since or now - since[release] > _DOUBT]

    def get(self, release: ReleaseId) -> Memory:
        stored = self._held.get(release)
        return stored.memory if stored else Memory(release)

    def update(
        self, release: ReleaseId, change: Change, *, must_persist: bool = False, quietly: bool = False
    ) -> Memory:
        """With `must_persist`, the change is either saved or not made. With `quietly`, `on_change` is not called."""
        with self.store.lock(release):
            before = self.get(release)
            self._write(release, change, None if must_persist else self.on_failure)
            after = self.get(release)
            if after is not before and not quietly:
                self.on_change(before, after)
            return after

    def flush(self) -> None:
        for release in list(self._unsaved):
            self.update(release, lambda memory: memory)

    def refresh(self, release: ReleaseId, version: str | None = None) -> bool:
        """Takes in what someone else has written, unless that is the version held. Says whether anything was."""
        with self.store.lock(release):
            held = self._held.get(release)
            if version is not None and held and held.version == version:
                return False
            was_unreadable = release in self.store.unreadable
            stored = self.store.read(release)
            if was_unreadable:
                self._refill(release)
            if (stored and stored.version) == (held and held.version):
                return False
            self._rebase(release, stored)
            return True

    def reload(self) -> set[ReleaseId]:
        """Returns the releases that someone else has changed."""
        were_unreadable = set(self.store.unreadable.copy())
        found, held = self.store.load(self._namespaces), self._held.copy()
        changed = set()
        for release in found.keys() | held.keys():
            with self.store.lock(release):
                if release in were_unreadable:
                    self._refill(release)
                mine, theirs = self._held.get(release), found.get(release)
                # What this process wrote during the load is newer than the load.
                if mine is held.get(release) and (mine and mine.version) != (theirs and theirs.version):
                    self._rebase(release, theirs)
                    changed.add(release)
        return changed

    def _write(self, release: ReleaseId, change: Change, on_failure: Callable[[StoreError], None] | None) -> None:
        for _ in range(_TRIES):
            before, version = self._held.get(release) or (Memory(release), None)
            after = change(before)
            if after == before and release not in self._unsaved:
                return
            if on_failure and time.monotonic() < self._rest_until:
                break
            try:
                if self._try(release, after, version):
                    return
            except StoreError as error:
                if on_failure is None:
                    raise
                self._rest_until = time.monotonic() + _REST
                on_failure(error)
                break
        else:
            raise StoreError(f"the memory of {release} in {self.store.name} keeps changing; try again")
        if after is not None and after != before:
            self._unsaved_since.setdefault(release, time.monotonic())
            self._held[release] = Stored(after, version)
            self._unsaved[release] = [*self._unsaved.get(release, ()), change][-_MOST_UNSAVED:]

    def _try(self, release: ReleaseId, memory: Memory | None, version: str | None) -> bool:
        try:
            if memory is None:
                if version is not None and self.saving:
                    self.store.delete(release, version)
                self._held.pop(release, None)
            else:
                self._held[release] = Stored(memory, self.store.write(memory, version) if self.saving else version)
        except WriteConflict:
            self._rebase(release, self.store.read(release))
            return False
        self._unsaved.pop(release, None)
        self._unsaved_since.pop(release, None)
        return True

    def _refill(self, release: ReleaseId) -> None:
        """What could not be saved while an unreadable document was in its place is saved once that has gone."""
        if release in self._held and release not in self.store.unreadable:
            self._unsaved.setdefault(release, [])

    def _rebase(self, release: ReleaseId, stored: Stored | None) -> None:
        if release in self.store.unreadable and release in self._held:  # what is held is all that is left
            self._held[release] = Stored(self.get(release), None)
            return
        if stored is None and release in self._held and self.on_loss(release):
            self._held[release] = Stored(self.get(release), None)
            self._unsaved[release] = []
            return
        if stored and self._unsaved.get(release):
            self.on_merge(self.get(release), stored.memory)
        for change in self._unsaved.get(release, ()):
            memory, version = stored or (Memory(release), None)
            stored = Stored(change(memory) or memory, version)
        if stored:
            self._held[release] = stored
        else:
            self._held.pop(release, None)
