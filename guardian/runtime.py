"""What long-running parts are made of: threads, scheduled jobs, the log and the work queue."""

import heapq
import logging
import math
import sys
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from enum import IntEnum
from itertools import count, islice

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.background import BackgroundScheduler
from loguru import logger

from guardian.core.errors import GuardianError, describe_bug
from guardian.core.ids import ReleaseId
from guardian.core.text import printable
from guardian.core.times import MINUTE

# This is far longer than any request may take, so that an outage of the API is never taken for a hang.
HUNG_AFTER = 5 * MINUTE
_PAUSE_AFTER_A_FAILURE = 1
_JOBS_AT_ONCE = 16  # more than there are jobs, so that none waits for another


def set_up_log() -> None:
    logger.remove()
    form = "{time:YYYY-MM-DDTHH:mm:ss!UTC}Z {level} {message}"
    # With `diagnose`, a traceback would print the values of variables, and so of records.
    logger.add(sys.stderr, format=form, level="INFO", diagnose=False)
    logging.disable()  # libraries log URLs and request lines, which hold secrets


def log(level: str, message: object) -> None:
    logger.log(level.upper(), "{}", printable(str(message)))


@contextmanager
def surviving(what: str) -> Iterator[None]:
    """Logs an exception in the block, and goes on after the block."""
    try:
        yield
    except GuardianError as error:
        log("warning", f"{what}: {error}")
    except Exception as error:
        log("error", f"{what}: {describe_bug(error)}")


class Loops:
    """Runs what waits for work on threads, and what goes by the clock on APScheduler. Each has a heartbeat.

    A thread or a job outlives a failure of its work.
    """

    def __init__(self, monotonic: Callable[[], float] = time.monotonic) -> None:
        self.stopped = threading.Event()
        self._monotonic = monotonic
        self._heartbeats: dict[object, tuple[str, float]] = {}  # by thread, and one for the scheduler
        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            executors={"default": ThreadPoolExecutor(_JOBS_AT_ONCE)},
            job_defaults={"misfire_grace_time": None, "coalesce": True},  # A run that is late still happens, once.
        )

    def start(self, name: str, step: Callable[[], object], until: threading.Event | None = None) -> None:
        """Repeats the step on a new thread. The step does its own waiting, for less than HUNG_AFTER."""
        stopped = until or self.stopped

        def loop() -> None:
            while not stopped.is_set():
                self._run(name, step)

        threading.Thread(target=loop, name=name, daemon=True).start()

    def every(self, seconds: float, name: str, job: Callable[[], object]) -> None:
        """Runs the job after each interval, unless its last run is still under way."""
        self._scheduler.add_job(self._run, "interval", (name, job), seconds=seconds)

    def once(self, delay: float, name: str, job: Callable[[], object]) -> None:
        self._scheduler.add_job(self._run, "date", (name, job), run_date=datetime.now(UTC) + timedelta(seconds=delay))

    def start_jobs(self) -> None:
        """No job runs before this call."""
        self._pulse()
        self.every(1, "the scheduler", self._pulse)
        self._scheduler.start()
        ahead = time.time() - time.monotonic()
        threading.Thread(target=self._watch_the_clock, args=(ahead,), name="the clock", daemon=True).start()

    def _watch_the_clock(self, ahead: float) -> None:
        """APScheduler goes by the wall clock. If that is set back by an hour, every job would wait an hour longer."""
        while not self.stopped.wait(1):
            before, ahead = ahead, time.time() - time.monotonic()
            if ahead < before - 1:
                for job in self._scheduler.get_jobs():
                    with suppress(JobLookupError):  # It was to run once, and just has.
                        job.modify(next_run_time=datetime.now(UTC))

    def _pulse(self) -> None:
        self._heartbeats[self._scheduler] = "the scheduler", self._monotonic()

    def _run(self, name: str, job: Callable[[], object]) -> None:
        self._heartbeats[threading.get_ident()] = name, self._monotonic()
        succeeded = False
        with surviving(name):
            job()
            succeeded = True
        del self._heartbeats[threading.get_ident()]
        if not succeeded:
            self.stopped.wait(_PAUSE_AFTER_A_FAILURE)

    def beat(self, _: object = None) -> None:
        """Shows that the calling thread is making progress within a long step."""
        if found := self._heartbeats.get(threading.get_ident()):
            self._heartbeats[threading.get_ident()] = found[0], self._monotonic()

    def hung(self) -> list[str]:
        now = self._monotonic()
        return [name for name, last in self._heartbeats.copy().values() if now - last > HUNG_AFTER]


class Backoff:
    """A delay that doubles with each failure, for a loop that retries one thing."""

    def __init__(self, first: float, longest: float) -> None:
        self._first, self._longest, self._next = first, longest, 0.0
        self._until = 0.0

    @property
    def failing(self) -> bool:
        return self._next > 0

    @property
    def left(self) -> float:
        return max(self._until - time.monotonic(), 0)

    def fail(self, at_least: float = 0) -> float:
        self._next = min(self._next * 2 or self._first, self._longest)
        delay = max(self._next, at_least)
        self._until = time.monotonic() + delay
        return delay

    def succeed(self) -> None:
        self._next = self._until = 0.0


class Priority(IntEnum):
    URGENT = 0  # deletions, record changes, timers and alerts
    ROUTINE = 1  # status changes and retries


# When a release is due at each priority, in the order of the priorities.
_Dues = tuple[float, ...]
_NEVER = (math.inf,) * len(Priority)


class WorkQueue:
    """Hands each release to one worker at a time, as the queue of a Kubernetes controller does. It owns all waiting.

    A release that is added twice is handed out once, at the earlier time. It is urgent only once its urgent time has
    come. A release that is added while a worker holds it is handed out again after that worker is done.
    """

    def __init__(
        self,
        *,
        first_retry: float = 1,
        longest_retry: float = 1,
        group: Callable[[ReleaseId], str] = lambda release: release.namespace,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        """The groups take turns. Within one, releases are handed out in the order in which they became due."""
        self._first_retry, self._longest_retry = first_retry, longest_retry
        self._group, self._monotonic = group, monotonic
        # Waking a thread costs more than most tasks, so each kind of waiter has a condition of its own on one lock.
        self._lock = threading.RLock()
        self._workers = {lowest: threading.Condition(self._lock) for lowest in Priority}
        self._released = threading.Condition(self._lock)
        self._pending: dict[ReleaseId, _Dues] = {}
        # A heap. An entry that `_pending` has outdated is skipped.
        self._timers: list[tuple[float, int, ReleaseId]] = []
        self._order = count()
        # What is due and not held, by priority and group, in the order in which it became due.
        self._ready: dict[Priority, OrderedDict[str, dict[ReleaseId, None]]] = {p: OrderedDict() for p in Priority}
        self._held: set[ReleaseId] = set()
        self._held_since_scan: set[ReleaseId] | None = None
        self._retry_delays: dict[ReleaseId, float] = {}

    def add(self, releases: Iterable[ReleaseId], delay: float = 0, priority: Priority = Priority.URGENT) -> None:
        with self._lock:
            due = self._monotonic() + delay
            for release in releases:
                dues = self._pending.get(release, _NEVER)
                if due < dues[priority]:
                    self._pending[release] = (*dues[:priority], due, *dues[priority + 1 :])
                    self._set_timer(release, due, priority)

    def retry(self, release: ReleaseId, give_up_at: float = math.inf) -> None:
        """Adds the release after a delay that doubles with each failure, unless the delay has reached `give_up_at`."""
        with self._lock:
            delay = min(self._retry_delays.get(release, self._first_retry / 2) * 2, self._longest_retry)
            self._retry_delays[release] = delay
            if delay < give_up_at:
                self.add([release], delay, Priority.ROUTINE)

    def forget(self, release: ReleaseId) -> None:
        """Notes a success, so that the next failure is retried quickly."""
        with self._lock:
            self._retry_delays.pop(release, None)

    def is_held(self, release: ReleaseId) -> bool:
        return release in self._held

    def depth(self) -> int:
        """Returns how many releases are due or held. A timer that has not run out does not count."""
        with self._lock:
            now = self._monotonic()
            return len(self._held.union(release for release, dues in self._pending.items() if min(dues) <= now))

    def wait_until_idle(self, timeout: float) -> None:
        """Waits until no release is held."""
        with self._lock:
            self._released.wait_for(lambda: not self._held, timeout)

    @contextmanager
    def take(self, limit: int, timeout: float, lowest: Priority = Priority.ROUTINE) -> Iterator[list[ReleaseId]]:
        """Holds a batch of due releases for the block. The batch is empty if nothing became due within the timeout.

        A batch has one priority and one group, so one list of a namespace serves it, and a slow one delays no other.
        """
        with self._lock:
            deadline = self._monotonic() + timeout
            while not (batch := self._due_batch(limit, lowest)) and (left := deadline - self._monotonic()) > 0:
                self._workers[lowest].wait(min(left, self._timers[0][0] - self._monotonic()) if self._timers else left)
            for release in batch:
                self._hold(release)
                del self._pending[release]  # the worker says when to come back
        try:
            yield batch
        finally:
            self._done(batch)

    @contextmanager
    def hold(self, release: ReleaseId) -> Iterator[None]:
        """Holds the release for the block, once no one else does. What is pending for it stays pending."""
        with self._lock:
            self._released.wait_for(lambda: release not in self._held)
            self._hold(release)
        try:
            yield
        finally:
            self._done([release])

    @contextmanager
    def scanning(self) -> Iterator[None]:
        """Within the block, the queue remembers which releases anyone has held, for `claim`."""
        with self._lock:
            self._held_since_scan = set(self._held)
        try:
            yield
        finally:
            with self._lock:
                self._held_since_scan = None

    @contextmanager
    def claim(self, release: ReleaseId) -> Iterator[bool]:
        """Holds the release for the scan, unless a worker has held it since the scan began.

        That worker may have read the release later than the scan did, so the release is queued instead.
        """
        with self._lock:
            assert self._held_since_scan is not None
            if claimed := release not in self._held_since_scan:
                self._unready(release)
                self._held.add(release)
            else:
                self.add([release], priority=Priority.ROUTINE)
        try:
            yield claimed
        finally:
            self._done([release] if claimed else [])

    def _set_timer(self, release: ReleaseId, due: float, priority: Priority) -> None:
        heapq.heappush(self._timers, (due, next(self._order), release))
        if len(self._timers) > 4 * len(self._pending) + 1000:  # a timer that is days away is outdated many times
            current = ((time, key) for key, dues in self._pending.items() for time in dues if time < math.inf)
            self._timers = sorted((time, next(self._order), key) for time, key in current)
        for lowest, workers in self._workers.items():
            if priority <= lowest:
                workers.notify_all()

    def _due_batch(self, limit: int, lowest: Priority) -> list[ReleaseId]:
        now = self._monotonic()
        while self._timers and self._timers[0][0] <= now:
            release = heapq.heappop(self._timers)[2]
            due = [priority for priority in Priority if self._pending.get(release, _NEVER)[priority] <= now]
            if due and release not in self._held:
                self._unready(release)
                self._ready[due[0]].setdefault(self._group(release), {})[release] = None
        for priority, groups in self._ready.items():
            if groups and priority <= lowest:
                group = next(iter(groups))
                groups.move_to_end(group)
                return list(islice(groups[group], limit))
        return []

    def _unready(self, release: ReleaseId) -> None:
        group = self._group(release)
        for groups in self._ready.values():
            if release in (releases := groups.get(group, {})):
                del releases[release]
                if not releases:
                    del groups[group]

    def _hold(self, release: ReleaseId) -> None:
        self._unready(release)
        self._held.add(release)
        if self._held_since_scan is not None:
            self._held_since_scan.add(release)

    def _done(self, releases: list[ReleaseId]) -> None:
        if not releases:
            return
        with self._lock:
            for release in releases:
                self._held.remove(release)
                for priority, due in zip(Priority, self._pending.get(release, _NEVER), strict=True):
                    if due < math.inf:
                        self._set_timer(release, due, priority)
            self._released.notify_all()
