"""The memory of every release, held in the process and written through to a store."""

import threading
from collections.abc import Callable

from guardian.model.ids import ReleaseId
from guardian.model.memory import Memory
from guardian.store.base import Stale, Store, Stored, StoreError

# Returns None to drop the memory. It runs again if someone else wrote first, so it has no side effects.
Change = Callable[[Memory], Memory | None]

_TRIES = 10


class Ledger:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._lock = threading.RLock()
        self._held = store.load()

    def memories(self) -> dict[ReleaseId, Memory]:
        return {release: stored.memory for release, stored in self._held.copy().items()}

    def get(self, release: ReleaseId) -> Memory:
        stored = self._held.get(release)
        return stored.memory if stored else Memory(release)

    def update(self, release: ReleaseId, change: Change) -> Memory:
        with self._lock:
            for _ in range(_TRIES):
                try:
                    self._apply(release, change)
                    return self.get(release)
                except Stale:
                    self._hold(release, self.store.read(release))
        raise StoreError(f"the memory of {release} in {self.store.name} keeps changing; try again")

    def _apply(self, release: ReleaseId, change: Change) -> None:
        before, version = self._held.get(release) or (Memory(release), None)
        after = change(before)
        if after is None:
            if version is not None:
                self.store.delete(release, version)
            self._hold(release, None)
        elif after != before:
            self._hold(release, Stored(after, self.store.write(after, version)))

    def _hold(self, release: ReleaseId, stored: Stored | None) -> None:
        if stored:
            self._held[release] = stored
        else:
            self._held.pop(release, None)
