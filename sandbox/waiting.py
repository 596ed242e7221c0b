"""Waiting on a condition rather than on the clock."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(condition: Callable[[], T | None], timeout: float = 60, what: str = "") -> T:
    """Return the condition's first truthy value. A costly one is tried less often, to leave the CPU to the cluster."""
    deadline, pause = time.monotonic() + timeout, 0.02
    while True:
        began = time.thread_time()
        if value := condition():
            return value
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g}s for {what or condition}")
        time.sleep(max(pause, min(10 * (time.thread_time() - began), 1)))
        pause = min(pause * 1.5, 0.25)
