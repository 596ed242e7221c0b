"""Which releases to look at, and when."""

import threading
import time
from collections.abc import Iterable

from guardian.model.ids import ReleaseId


class Agenda:
    def __init__(self) -> None:
        self._due: dict[ReleaseId, float] = {}
        self._changed = threading.Condition()

    def add(self, releases: Iterable[ReleaseId], delay: float = 0) -> None:
        """The earlier time stands."""
        at = time.monotonic() + delay
        with self._changed:
            for release in releases:
                self._due[release] = min(self._due.get(release, at), at)
            self._changed.notify()

    def take(self, patience: float) -> set[ReleaseId]:
        """Waits until something is due, or the patience runs out."""
        give_up = time.monotonic() + patience
        with self._changed:
            while (wait := min([give_up, *self._due.values()]) - time.monotonic()) > 0:
                self._changed.wait(wait)
            now = time.monotonic()
            due = {release for release, at in self._due.items() if at <= now}
            for release in due:
                del self._due[release]
            return due
