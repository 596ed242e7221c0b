"""Which drifted fields the rules ignore."""

import re
from functools import lru_cache

from guardian.model.checks import Check
from guardian.model.finding import Finding
from guardian.model.ids import ObjectId
from guardian.model.memory import Memory
from guardian.rules.match import matches
from guardian.rules.schema import Rules


def ignores_path(rules: Rules, memory: Memory, obj: ObjectId, path: str) -> bool:
    about = Finding(Check.OBJECT_DRIFTED, memory.release, "", "", 0, 0, object=obj)
    return any(
        any(_covers(pattern, path) for pattern in entry.paths) and matches(entry.match, memory, about)
        for entry in rules.ignore_drift
    )


def _covers(pattern: str, path: str) -> bool:
    """A pattern covers its own path and all below it. Only `*` is special, since paths are full of brackets."""
    return _compiled(pattern).match(path) is not None


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> re.Pattern[str]:
    first, *rest = map(re.escape, pattern.split("*"))
    # Atomic groups keep a pattern with many stars from taking exponential time.
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    return re.compile(first + middle + (f".*?{rest[-1]}" if rest else "") + r"(?=[.\[]|\Z)")
