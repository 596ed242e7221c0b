"""What the schema says about a matcher key or a kind of receiver, beyond the type of its value."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from guardian.model.finding import Finding
from guardian.model.memory import Memory
from guardian.model.selector import selects


@dataclass(frozen=True)
class MatchKey:
    """A matcher key that must equal a fact. The fact is of the release, or of one of its findings."""

    of_release: Callable[[Memory], Any] | None = None
    of_finding: Callable[[Finding], Any] | None = None

    def matches(self, wanted: Any, memory: Memory, finding: Finding | None) -> bool:
        """A fact that is unknown or absent matches nothing."""
        if self.of_release:
            fact = self.of_release(memory)
        else:
            fact = self.of_finding(finding) if self.of_finding and finding else None
        return fact is not None and self.accepts(wanted, fact)

    def accepts(self, wanted: Any, fact: Any) -> bool:
        return bool(wanted == fact)


@dataclass(frozen=True)
class GlobKey(MatchKey):
    """A matcher key whose value is a list of globs."""

    any_case: bool = False

    def accepts(self, wanted: tuple[str, ...], fact: str) -> bool:
        return fits(wanted, fact, any_case=self.any_case)


class ChartKey(GlobKey):
    """The matcher key for a chart's name. An upgrade to the wrong chart must not take a release out of its rules."""

    def matches(self, wanted: Any, memory: Memory, finding: Finding | None) -> bool:
        return super().matches(wanted, memory, finding) or any(fits(wanted, name) for name in memory.upgrades.charts)


class SelectorKey(MatchKey):
    """A matcher key whose value is a label selector."""

    def accepts(self, wanted: str, fact: Mapping[str, str]) -> bool:
        return selects(wanted, fact)


def fits(globs: tuple[str, ...], text: str, *, any_case: bool = False) -> bool:
    if any_case:
        return any(fnmatchcase(text.lower(), glob.lower()) for glob in globs)
    return any(fnmatchcase(text, glob) for glob in globs)


@dataclass(frozen=True)
class ReceiverKind:
    """A kind of receiver."""

    notifier: str  # the class that sends to it, as module:name
    http: bool = True  # its URL must start with http:// or https://
    withdrawals: bool = False  # it may keep alerts, and so must be told when one is withdrawn
    stateful: bool = False  # it always keeps alerts, so an alert that was withdrawn needs no resolution
    extra: str = ""  # the optional package that it needs
