"""Tests a matcher against a release or a finding, and finds the window that is open for a release."""

import math
from typing import NamedTuple

from guardian.core.finding import Finding
from guardian.core.memory import Memory
from guardian.rules.cron import last_firing, next_firing
from guardian.rules.schema import FINDING_KEYS, MATCH_KEYS, Matcher, Rules, Window


def matches(matcher: Matcher | None, memory: Memory, finding: Finding | None = None) -> bool:
    """Whether every key matches. A key about an unknown or absent fact does not, such as `kind` with no finding."""
    if matcher is None:
        return True
    for field, key in MATCH_KEYS.items():
        wanted = getattr(matcher, field)
        if wanted is not None and not key.matches(wanted, memory, finding):
            return False
    return True


def matches_release(matcher: Matcher | None, memory: Memory) -> bool:
    """Whether the matcher can match some finding of the release."""
    return matcher is None or matches(on_releases(matcher), memory)


def on_releases(matcher: Matcher) -> Matcher:
    """Returns the matcher without its keys about findings."""
    return matcher.model_copy(update=dict.fromkeys(FINDING_KEYS))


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
