"""Keeps all backups together within --backup-budget."""

import threading
from collections.abc import Callable

from guardian.core.ids import ReleaseId
from guardian.core.memory import Memory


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
