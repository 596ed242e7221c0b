"""Whether a matcher speaks of a release, or of one of its findings."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from guardian.model.finding import Finding
from guardian.model.memory import Memory
from guardian.model.selector import selects
from guardian.rules.schema import Matcher


def matches(matcher: Matcher | None, memory: Memory, finding: Finding | None = None) -> bool:
    """A key that asks about something unknown or absent does not match, so with no finding `kind` never does."""
    if matcher is None:
        return True
    obj = finding.object if finding else None
    return (
        fits(matcher.namespace, memory.release.namespace)
        and fits(matcher.release, memory.release.name)
        and fits(matcher.target_namespace, memory.target_namespace or memory.release.namespace)
        and fits(matcher.chart, memory.chart)
        and fits(matcher.kind, obj.kind if obj else None, any_case=True)
        and fits(matcher.name, obj.name if obj else None)
        and fits(matcher.cause, finding.cause if finding else None, any_case=True)
        and (matcher.down is None or (finding is not None and finding.down == matcher.down))
        and _selected(matcher.release_selector, memory.labels)
        and _selected(matcher.namespace_selector, memory.namespace_labels)
    )


def fits(globs: tuple[str, ...] | None, text: str | None, *, any_case: bool = False) -> bool:
    if globs is None:
        return True
    if text is None:
        return False
    if any_case:
        return any(fnmatchcase(text.lower(), glob.lower()) for glob in globs)
    return any(fnmatchcase(text, glob) for glob in globs)


def _selected(selector: str | None, labels: Mapping[str, str] | None) -> bool:
    return selector is None or (labels is not None and selects(selector, labels))
