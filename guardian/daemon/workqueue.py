"""Which releases to look at, and when."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from guardian.model.ids import ReleaseId


class WorkQueue:
    def __init__(self) -> None:
        self._due: dict[ReleaseId, float] = {}
        self._taken: set[ReleaseId] = set()
        self._changed = threading.Condition()

    def add(self, releases: Iterable[ReleaseId], delay: float = 0) -> None:
        """The earlier time stands."""
        at = time.monotonic() + delay
        with self._changed:
            for release in releases:
                self._due[release] = min(self._due.get(release, at), at)
            self._changed.notify_all()

    @contextmanager
    def taking(self, timeout: float) -> Iterator[set[ReleaseId]]:
        """Waits until something is due, or the patience runs out. No other thread gets the same releases meanwhile."""
        give_up = time.monotonic() + timeout
        with self._changed:
            while (wait := min([give_up, *self._free().values()]) - time.monotonic()) > 0:
                self._changed.wait(wait)
            due = {release for release, at in self._free().items() if at <= time.monotonic()}
            for release in due:
                del self._due[release]
            self._taken |= due
        try:
            yield due
        finally:
            with self._changed:
                self._taken -= due
                self._changed.notify_all()

    def _free(self) -> dict[ReleaseId, float]:
        return {release: at for release, at in self._due.items() if release not in self._taken}
