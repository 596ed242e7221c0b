"""What every loop of the daemon needs: to outlive a failure, to back off, and to show that it is not hung."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from guardian.daemon.logs import log
from guardian.model.errors import GuardianError, describe_bug
from guardian.model.times import MINUTE

# Far longer than any request may take, so that an outage of the API is never taken for a hang.
HUNG_AFTER = 5 * MINUTE


@contextmanager
def surviving(what: str) -> Iterator[None]:
    """One failure must not end a loop."""
    try:
        yield
    except GuardianError as error:
        log("warning", f"{what}: {error}")
    except Exception as error:
        log("error", f"{what}: {describe_bug(error)}")


def keep_running(name: str, step: Callable[[], object], stopped: threading.Event) -> threading.Thread:
    """Repeats the step, which does its own waiting, on a thread of its own."""

    def loop() -> None:
        while not stopped.is_set():
            with surviving(name):
                step()
                continue
            stopped.wait(1)

    thread = threading.Thread(target=loop, name=name, daemon=True)
    thread.start()
    return thread


class Backoff:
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


class Heartbeats:
    def __init__(self) -> None:
        self._last: dict[int, tuple[str, float]] = {}

    @contextmanager
    def working(self, what: str) -> Iterator[None]:
        self._last[threading.get_ident()] = what, time.monotonic()
        try:
            yield
        finally:
            del self._last[threading.get_ident()]

    def beat(self, _: object = None) -> None:
        if found := self._last.get(threading.get_ident()):
            self._last[threading.get_ident()] = found[0], time.monotonic()

    def hung(self, now: float) -> list[str]:
        return [what for what, last in self._last.copy().values() if now - last > HUNG_AFTER]
