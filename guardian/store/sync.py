"""Keeps the cache and the store in step, on threads of its own, so that no verdict waits for a write."""

import threading
import time
from collections.abc import Callable
from functools import partial

from guardian.core.errors import GuardianError, describe_bug
from guardian.core.ids import ReleaseId
from guardian.core.memory import Memory
from guardian.core.notice import Status
from guardian.core.times import MINUTE
from guardian.runtime import Loops, Priority, WorkQueue, log
from guardian.store.base import StoreError
from guardian.store.cache import MemoryCache

# Two workers take only urgent writes, so that an alert never waits behind a first start's thousands of others.
WORKERS = (Priority.URGENT, Priority.URGENT, Priority.ROUTINE, Priority.ROUTINE)
# An alert waits this many seconds for a store that does not answer, since the store may hold a new silence.
WAIT_FOR_STORE = 15
RELOAD_EVERY = 10 * MINUTE
_QUIET_LOG = 10  # seconds in which the same failure is logged only once
_PAUSE_AFTER_A_FAILURE = 0.05  # a quota that refuses thousands of documents must not cause a storm of retries


class StoreSync:
    def __init__(self, cache: MemoryCache, monotonic: Callable[[], float] = time.monotonic) -> None:
        self._cache, self._monotonic = cache, monotonic
        # Retries stay close together, because a crash loses whatever is not saved.
        self._queue = WorkQueue(first_retry=0.5, longest_retry=2, monotonic=monotonic)
        self._announced: dict[ReleaseId, str | None] = {}  # versions that a watch saw, and that may be someone else's
        self._lock = threading.Lock()
        self._untried: set[ReleaseId] = set()
        self._reload_at = monotonic() + RELOAD_EVERY
        self._reloads_asked = self._reloads_served = 0
        self._last_logged = "", 0.0

    @property
    def has_tried_everything(self) -> bool:
        """Whether each change so far was saved, or has had a try that failed."""
        return not self._untried

    @property
    def has_reloaded(self) -> bool:
        """Whether a reload has succeeded since one was last asked for."""
        return self._reloads_served == self._reloads_asked

    def start(self, loops: Loops) -> None:
        for lowest in WORKERS:
            loops.start("saving memory", partial(self.work, lowest, timeout=5, pause=loops.stopped.wait))
        loops.every(1, "publishing unsaved memory", self.publish_overdue)
        loops.every(0.2, "reloading memory", self.reload_if_due)

    def save_soon(self, memory: Memory) -> None:
        urgent = memory.findings or memory.delivery.outbox or memory.admissions != Memory.admissions
        self._untried.add(memory.release)
        self._queue.add([memory.release], priority=Priority.URGENT if urgent else Priority.ROUTINE)

    def changed_in_store(self, release: ReleaseId, version: str | None) -> None:
        """Notes that the store has this version of the document, or none. It is read until a read succeeds."""
        if version is None or version != self._cache.version(release):
            with self._lock:
                self._announced[release] = version
            if not self._queue.is_held(release):  # most often this is the echo of a write that is still under way
                self._queue.add([release])

    def request_reload(self) -> None:
        with self._lock:
            self._reloads_asked += 1
            self._reload_at = 0

    def reload_if_due(self) -> None:
        if self._monotonic() >= self._reload_at:
            with self._lock:
                self._reload_at, asked = self._monotonic() + RELOAD_EVERY, self._reloads_asked
            try:
                self._cache.reload()
            except Exception:
                self.request_reload()
                raise
            self._reloads_served = asked
            # An unreadable document may have stood in the way of a save until now.
            self._queue.add(self._cache.unsaved(), priority=Priority.ROUTINE)

    def publish_overdue(self) -> None:
        for release in self._cache.unsaved(longer_than=WAIT_FOR_STORE):
            if self._cache.get(release) is not self._cache.published(release):
                self._cache.publish_unsaved(release)

    def flush(self, seconds: float) -> None:
        """Saves what can be saved in that time, the releases with notices first."""
        deadline = self._monotonic() + seconds
        for release in sorted(self._cache.unsaved(), key=lambda release: not self._cache.get(release).findings):
            if self._monotonic() < deadline:
                self._sync(release)

    def work(
        self, lowest: Priority = Priority.ROUTINE, timeout: float = 0, pause: Callable[[float], object] = lambda _: None
    ) -> None:
        """Reads or writes one release's document."""
        with self._queue.take(1, timeout, lowest) as batch:
            results = {release: self._sync(release) for release in batch}
        for release, succeeded in results.items():
            self._untried.discard(release)
            if not succeeded:
                self._queue.retry(release)
                pause(_PAUSE_AFTER_A_FAILURE)
                continue
            self._queue.forget(release)
            if self._has_changed(release):
                self._queue.add([release])

    def _has_changed(self, release: ReleaseId) -> bool:
        """Whether a watch has seen a version of the document that the cache does not hold."""
        with self._lock:
            version = self._announced.get(release)
            if version is not None and version == self._cache.version(release):
                del self._announced[release]
            return release in self._announced

    def _sync(self, release: ReleaseId) -> bool:
        try:
            self._read_if_changed(release)
            self._save(release)
        except Exception as error:
            self._log(str(error) if isinstance(error, GuardianError) else describe_bug(error), release)
            return False
        return True

    def _read_if_changed(self, release: ReleaseId) -> None:
        if not self._has_changed(release):
            return
        with self._lock:
            version = self._announced.pop(release, None)
        try:
            self._cache.refresh(release)
        except Exception:
            with self._lock:
                self._announced.setdefault(release, version)
            raise

    def _save(self, release: ReleaseId) -> None:
        try:
            self._cache.save(release)
        except StoreError:
            # If the document can still be read, the cache knows of any new silence, and a new alert need not wait.
            # Other news does wait: a leader that took over without it would think that an alert was still open.
            self._cache.refresh(release)
            if any(notice.status is Status.FIRING for notice in self._cache.get(release).delivery.outbox):
                self._cache.publish_unsaved(release)
            raise

    def _log(self, problem: str, release: ReleaseId) -> None:
        last, when = self._last_logged
        if problem != last or self._monotonic() - when >= _QUIET_LOG:
            self._last_logged = problem, self._monotonic()
            log("warning", f"the stored document of {release} could not be synchronised with the store: {problem}")
