"""The daemon's threads and scheduled jobs. Each outlives a failure, and shows that it is alive."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.background import BackgroundScheduler
from loguru import logger

from guardian.core.errors import GuardianError, describe_bug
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
    """Runs what waits for work on threads, and what goes by the clock on APScheduler. Each has a heartbeat."""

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
