"""Tests a matcher against a release, or against one of its findings."""

from guardian.model.finding import Finding
from guardian.model.memory import Memory
from guardian.rules.schema import FINDING_KEYS, MATCH_KEYS, Matcher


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
