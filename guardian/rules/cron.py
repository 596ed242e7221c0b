"""Works out when a cron schedule fires, as Debian's cron does.

A time that the clocks skip fires when they have jumped, and a time that they repeat fires once.
"""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from itertools import takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from guardian.core.times import MINUTE

_NICKNAMES = {
    "@hourly": "0 * * * *",
    **dict.fromkeys(("@daily", "@midnight"), "0 0 * * *"),
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    **dict.fromkeys(("@yearly", "@annually"), "0 0 1 1 *"),
}
_EXAMPLE = "write minute, hour, day of month, month and day of week, like '0 22 * * 6'"


def check_schedule(schedule: str) -> None:
    """Raises a ValueError that names the field at fault."""
    fields = _expanded(schedule).split()
    if len(fields) != 5:
        raise ValueError(f"must have five fields, and has {len(fields)}; {_EXAMPLE}")
    try:
        CronSim(" ".join(fields), datetime.fromtimestamp(0, UTC))
    except CronSimError as error:
        raise ValueError(f"must be a cron schedule, and has a {str(error).lower()}; {_EXAMPLE}") from None


def next_firing(schedule: str, timezone: str, now: float) -> float:
    """Returns the first firing after `now`, or infinity if there is none."""
    return _first_after(schedule, timezone, _minute(now))


def last_firing(schedule: str, timezone: str, now: float, within: float) -> float | None:
    """Returns the latest firing up to `now`, if it was less than `within` seconds ago."""
    last = _last_between(schedule, timezone, _minute(now - within), _minute(now))
    return last if last is not None and now < last + within else None


def _minute(time: float) -> float:
    """A schedule fires only on whole minutes, so one answer serves every finding for a minute."""
    return time // MINUTE * MINUTE


@lru_cache(maxsize=1024)
def _first_after(schedule: str, timezone: str, start: float) -> float:
    return next(_firings(schedule, timezone, start), math.inf)


@lru_cache(maxsize=1024)
def _last_between(schedule: str, timezone: str, start: float, end: float) -> float | None:
    return max(takewhile(lambda time: time <= end, _firings(schedule, timezone, start)), default=None)


def _firings(schedule: str, timezone: str, start: float) -> Iterator[float]:
    moments = CronSim(_expanded(schedule), datetime.fromtimestamp(start, ZoneInfo(timezone)))
    # From the second pass of a repeated hour, the library also yields the times of the first pass.
    return (time for time in map(datetime.timestamp, moments) if time > start)


def _expanded(schedule: str) -> str:
    return _NICKNAMES.get(schedule.strip().lower(), schedule)
