"""Whether a matcher speaks of a release, or of one of its findings."""

from guardian.model.finding import Finding
from guardian.model.memory import Memory
from guardian.rules.schema import MATCH_KEYS, Matcher


def matches(matcher: Matcher | None, memory: Memory, finding: Finding | None = None) -> bool:
    """A key that asks about something unknown or absent does not match, so with no finding `kind` never does."""
    if matcher is None:
        return True
    for field, key in MATCH_KEYS.items():
        wanted = getattr(matcher, field)
        if wanted is not None and not key.matches(wanted, memory, finding):
            return False
    return True
