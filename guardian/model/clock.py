"""The interface of a clock. A test supplies a clock that it advances itself."""

from typing import Protocol


class Clock(Protocol):
    def now(self) -> float:
        """Returns the seconds since the epoch. Use it for any time that is stored or shown."""

    def monotonic(self) -> float:
        """Returns seconds that never jump. Use it for waiting."""
