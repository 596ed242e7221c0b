"""This machine's clock, and the API server's."""

import time
from email.utils import parsedate_to_datetime

_TOLERANCE = 3  # seconds; the Date header has only whole ones
_LONGEST_ROUND_TRIP = 2


class LocalClock:
    def now(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()


class ClusterClock(LocalClock):
    """The API server's time, as the Date header of its answers tells it.

    Replicas and commands share one store. With their own clocks, a delay that one began could seem over to another.
    """

    def __init__(self) -> None:
        self._offset, self._last_date = 0.0, ""

    def now(self) -> float:
        return time.time() + self._offset

    def learn(self, date: str, sent: float, received: float) -> None:
        """Takes in one answer's Date header. `sent` and `received` are by this machine's clock."""
        if date == self._last_date:
            return
        self._last_date = date
        try:
            offset = parsedate_to_datetime(date).timestamp() + 0.5 - (sent + received) / 2
        except (ValueError, OverflowError):
            return
        # A slow answer gives an imprecise time, and small corrections would only make the clock jitter.
        if 0 <= received - sent <= _LONGEST_ROUND_TRIP and abs(offset - self._offset) > _TOLERANCE:
            self._offset = offset if abs(offset) > _TOLERANCE else 0
