"""Keeps all backups together within --backup-budget."""

import threading

from guardian.model.ids import ReleaseId
from guardian.model.memory import Memory


class BackupBudget:
    """The bytes that the backups take, and the bytes that are reserved for the copies that are being written."""

    def __init__(self, limit: int) -> None:
        self.limit, self.used = limit, 0
        self._lock = threading.Lock()
        self._sizes: dict[ReleaseId, int] = {}
        self._reserved: dict[ReleaseId, int] = {}

    def track(self, memory: Memory) -> None:
        """Takes the size of the release's backup from its memory."""
        with self._lock:
            self.used -= self._sizes.pop(memory.release, 0)
            if memory.backup:
                self._sizes[memory.release] = memory.backup.size
                self.used += memory.backup.size

    def releases(self) -> list[ReleaseId]:
        """Returns the releases that have a backup."""
        with self._lock:
            return list(self._sizes)

    def free(self) -> int:
        with self._lock:
            return self._free()

    def reserve(self, release: ReleaseId, size: int) -> bool:
        """Reserves room for a backup of this size, and returns whether it fits. A backup that shrinks always fits."""
        with self._lock:
            growth = size - self._sizes.get(release, 0)
            if fits := growth < 0 or growth <= self._free():
                self._reserved[release] = max(growth, 0)
            return fits

    def end_reservation(self, release: ReleaseId) -> None:
        with self._lock:
            self._reserved.pop(release, None)

    def _free(self) -> int:
        return self.limit - self.used - sum(self._reserved.values())
