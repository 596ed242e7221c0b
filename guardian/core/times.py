"""Times and durations, which are seconds as floats inside the guardian, and the interface of a clock."""

import re
from datetime import UTC, datetime
from typing import Protocol

MINUTE, HOUR, DAY = 60, 3600, 86400
_PART = r"(\d{1,6}(?:\.\d{0,9})?|\.\d{1,9})([numµ]s|[dhms])"
DURATION_FORM = rf"(?:(?:{_PART}){{1,6}}|0)"  # Go's, which Helm takes, and days
_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": 1}
_FRACTIONS = {"ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_LAST_MOMENT = 253370764800  # This is the year 9999, the last year that datetime can print.


def parse_time(text: object) -> float | None:
    """Returns the seconds since 1970, or None for anything that is not a real time, such as Go's zero time."""
    if not isinstance(text, str):
        return None
    try:
        moment = datetime.fromisoformat(text)
        seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        return None
    return seconds if 0 < seconds < _LAST_MOMENT else None


def parse_typed_time(text: str) -> float | None:
    """Like `parse_time`, but also takes a time as `helm history` or `helm list` prints it."""
    try:
        return parse_time(datetime.strptime(text.strip(), "%a %b %d %H:%M:%S %Y").isoformat())
    except ValueError:
        return parse_time(re.sub(r" ([+-]\d{4}) \S+$", r"\1", text.strip()))


def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(min(seconds, _LAST_MOMENT), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_duration(text: str) -> float:
    if not re.fullmatch(DURATION_FORM, text, re.ASCII):
        raise ValueError(f"{text!r} is not a duration; write it like 0s, 90s, 1h30m or 7d")
    units = _UNITS | _FRACTIONS
    return round(float(sum(float(number) * units[unit] for number, unit in re.findall(_PART, text))), 9)


def format_duration(seconds: float) -> str:
    """Returns a duration in its two largest units, which is how people say an age."""
    left = max(0, int(seconds))
    parts: list[tuple[int, str]] = []
    for unit, size in _UNITS.items():
        count, left = divmod(left, size)
        if count or parts:
            parts.append((count, unit))
    return "".join(f"{count}{unit}" for count, unit in parts[:2] if count) or "0s"


class Clock(Protocol):
    def now(self) -> float:
        """Returns the seconds since the epoch. Use it for any time that is stored or shown."""

    def monotonic(self) -> float:
        """Returns seconds that never jump. Use it for waiting."""
