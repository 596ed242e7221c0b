"""What every loop of the daemon needs: a log, to outlive a failure, to back off, and to show that it is alive."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from loguru import logger

from guardian.core.errors import GuardianError, describe_bug
from guardian.core.text import printable
from guardian.core.times import MINUTE


def set_up_log() -> None:
    logger.remove()
    form = "{time:YYYY-MM-DDTHH:mm:ss!UTC}Z {level} {message}"
    # With `diagnose`, a traceback would print the values of variables, and so of records.
    logger.add(sys.stderr, format=form, level="INFO", diagnose=False)
    logging.disable()  # libraries log URLs and request lines, which hold secrets


def log(level: str, message: object) -> None:
    logger.log(level.upper(), "{}", printable(str(message)))


# This is far longer than any request may take, so that an outage of the API is never taken for a hang.
HUNG_AFTER = 5 * MINUTE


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
    """Starts the daemon's threads, and keeps a heartbeat for each."""

    def __init__(self, monotonic: Callable[[], float] = time.monotonic) -> None:
        self.stopped = threading.Event()
        self._monotonic = monotonic
        self._heartbeats: dict[int, tuple[str, float]] = {}

    def start(self, name: str, step: Callable[[], object], until: threading.Event | None = None) -> None:
        """Repeats the step on a new thread. The step does its own waiting, for less than HUNG_AFTER."""
        stopped = until or self.stopped

        def loop() -> None:
            while not stopped.is_set():
                self._heartbeats[threading.get_ident()] = name, self._monotonic()
                with surviving(name):
                    step()
                    continue
                stopped.wait(1)
            self._heartbeats.pop(threading.get_ident(), None)

        threading.Thread(target=loop, name=name, daemon=True).start()

    def every(self, seconds: float, name: str, job: Callable[[], object]) -> None:
        def step() -> None:
            job()
            self.stopped.wait(seconds)

        self.start(name, step)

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

    def fail(self) -> float:
        self._next = min(self._next * 2 or self._first, self._longest)
        self._until = time.monotonic() + self._next
        return self._next

    def succeed(self) -> None:
        self._next = self._until = 0.0
