"""The keys of a matcher, and how each is compared with a release or a finding."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated, Any

from pydantic import Field

from guardian.checks.upgrades import UPGRADES
from guardian.core.finding import Finding
from guardian.core.memory import Memory
from guardian.core.selector import selects
from guardian.rules.sections import Section, marked_fields
from guardian.rules.sources import Mistake, Node
from guardian.rules.values import Flag, Name, NamespaceGlob, ReleaseGlob, Selector, Some, WordGlob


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
        return super().matches(wanted, memory, finding) or any(
            fits(wanted, name) for name in UPGRADES.of(memory).charts
        )


class SelectorKey(MatchKey):
    """A matcher key whose value is a label selector."""

    def accepts(self, wanted: str, fact: Mapping[str, str]) -> bool:
        return selects(wanted, fact)


def fits(globs: tuple[str, ...], text: str, *, any_case: bool = False) -> bool:
    if any_case:
        return any(fnmatchcase(text.lower(), glob.lower()) for glob in globs)
    return any(fnmatchcase(text, glob) for glob in globs)


class Matcher(Section):
    """Every key that is given must match. Of a list, any one item must."""

    # This is the table of matcher keys: each key's type, the fact that it is compared with, and its description.
    namespace: Annotated[Some[NamespaceGlob] | None, GlobKey(lambda m: m.release.namespace)] = Field(
        None, description="Where the release's records are stored."
    )
    target_namespace: Annotated[
        Some[NamespaceGlob] | None, GlobKey(lambda m: m.observed.target_namespace or m.release.namespace)
    ] = Field(None, alias="targetNamespace", description="Where the release's objects go by default.")
    release: Annotated[Some[ReleaseGlob] | None, GlobKey(lambda m: m.release.name)] = Field(
        None, description="The release's name."
    )
    chart: Annotated[Some[WordGlob] | None, ChartKey(lambda m: m.observed.chart)] = Field(
        None, description="The chart's name, without its version."
    )
    kind: Annotated[Some[WordGlob] | None, GlobKey(of_finding=lambda f: f.object and f.object.kind, any_case=True)] = (
        Field(None, description="The kind of the finding's object, in any letter case.")
    )
    name: Annotated[Some[Name] | None, GlobKey(of_finding=lambda f: f.object and f.object.name)] = Field(
        None, description="The name of the finding's object."
    )
    cause: Annotated[Some[WordGlob] | None, GlobKey(of_finding=lambda f: f.cause, any_case=True)] = Field(
        None, description="The finding's cause, in any letter case."
    )
    down: Annotated[Flag | None, MatchKey(of_finding=lambda f: f.down)] = Field(
        None, description="Whether a workload concerned is gone or has no replica ready."
    )
    release_selector: Annotated[Selector | None, SelectorKey(lambda m: m.observed.labels)] = Field(
        None, alias="releaseSelector", description="The release's labels, in kubectl's -l syntax."
    )
    namespace_selector: Annotated[Selector | None, SelectorKey(lambda m: m.observed.namespace_labels)] = Field(
        None, alias="namespaceSelector", description="Its namespace's labels as last seen, in kubectl's -l syntax."
    )


MATCH_KEYS = marked_fields(Matcher, MatchKey)
FINDING_KEYS = tuple(name for name, key in MATCH_KEYS.items() if key.of_finding)


def key_name(field: str) -> str:
    """Returns a matcher key as a rules file spells it."""
    return Matcher.model_fields[field].alias or field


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
    if matcher is None:
        return True
    wanted = ((key, getattr(matcher, field)) for field, key in MATCH_KEYS.items() if key.of_release)
    return all(value is None or key.matches(value, memory, None) for key, value in wanted)


def finding_keys_in(matcher: Node, section: str) -> Iterator[Mistake]:
    """Yields a mistake for each key about findings, in a section that picks whole releases."""
    for key in map(key_name, FINDING_KEYS):
        if node := matcher.get(key):
            advice = "; did you mean 'release'?" if key == "name" else ""
            yield Mistake(node.start, f"{section!r} picks whole releases, so it takes no {key!r}{advice}")
