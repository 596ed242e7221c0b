"""Which of the rules' recurring silences is open for a release."""

import math
from typing import NamedTuple

from guardian.model.memory import Memory
from guardian.rules.cron import last_firing, next_firing
from guardian.rules.match import matches
from guardian.rules.schema import Rules, Window


class OpenWindow(NamedTuple):
    until: float
    name: str


def closes_at(window: Window, now: float) -> float | None:
    """Returns when the window closes, or None if it is closed now."""
    opened = last_firing(window.cron, window.timezone, now, within=window.for_)
    return None if opened is None else opened + window.for_


def opens_at(window: Window, now: float) -> float:
    return next_firing(window.cron, window.timezone, now)


def open_window(rules: Rules, memory: Memory, now: float) -> OpenWindow | None:
    """Returns the release's open window. Of several, it returns the one that closes last."""
    ends = ((closes_at(window, now), window) for window in rules.windows)
    found = (OpenWindow(end, window.name) for end, window in ends if end and matches(window.match, memory))
    return max(found, default=None)


def silenced_until(rules: Rules, memory: Memory, now: float) -> float | None:
    """Returns the end of the release's silence or open window, whichever is later, or None if it has neither."""
    ends = [memory.silence.until] if memory.silence and memory.silenced(now) else []
    if rules.windows and (window := open_window(rules, memory, now)):
        ends.append(window.until)
    return max(ends, default=None)


def next_window_change(rules: Rules, memory: Memory, now: float) -> float:
    """Returns when one of the release's windows next opens or closes."""
    own = (window for window in rules.windows if matches(window.match, memory))
    return min((closes_at(window, now) or opens_at(window, now) for window in own), default=math.inf)
