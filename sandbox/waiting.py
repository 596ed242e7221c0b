"""Waiting on a condition rather than on the clock."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(condition: Callable[[], T | None], timeout: float = 60, what: str = "") -> T:
    """Return the condition's first truthy value."""
    deadline, pause = time.monotonic() + timeout, 0.02
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g}s for {what or condition}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return value
