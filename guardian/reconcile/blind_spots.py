"""Finds what could not be read of a release, and could hide a finding that the rules would report. Pure."""

from collections.abc import Iterator, Sequence

from guardian.checks.interface import Applies, Question
from guardian.checks.registry import CHECKS, FINDING_TYPES
from guardian.core import ids
from guardian.core.finding import Finding, FindingType, Subject
from guardian.core.ids import ObjectId
from guardian.core.memory import Memory
from guardian.core.view import Gap, ReleaseView
from guardian.rules.decide import deciding_rule, ignores_path
from guardian.rules.match import matches_release
from guardian.rules.schema import Rules


def blind_spots(view: ReleaseView, memory: Memory, rules: Rules, unread: Sequence[Gap]) -> tuple[Gap, ...]:
    """Returns the gaps that leave the view incomplete, and those among `unread` that a check needs."""
    gaps: list[Gap] = []
    if not view.complete:
        gaps += view.gaps or [Gap(f"the release {view.release}", "it changed while it was read; try again")]
    for obj, (gap, path) in view.uncompared.items():
        is_reported = any(_reports(rules, memory, check, obj) for check in gap.checks)
        if is_reported and not (path and ignores_path(rules, memory, obj, path)):
            gaps.append(gap)
    for question in _open_questions(view, memory, rules) if unread and view.known else ():
        checks = tuple(c for c in question.checks if _reports(rules, memory, c, question.object, question.cause))
        gaps += [
            gap._replace(checks=checks)
            for gap in unread
            if checks and gap.read and gap.read.kind in question.kinds
            if gap.read.namespace in (None, question.namespace)
        ]
    return tuple(dict.fromkeys(gaps))


def _reports(rules: Rules, memory: Memory, check: FindingType, obj: ObjectId | None, cause: str | None = None) -> bool:
    """Whether the rules would report some finding of this check on this object."""
    findings = (
        Finding(check, memory.release, "", "", 0, 0, object=obj, cause=each, down=down)
        for each in ([cause] if cause else [None, *check.causes])
        for down in (False, True)
    )
    return any(not deciding_rule(rules, finding, memory).ignore for finding in findings)


def _open_questions(view: ReleaseView, memory: Memory, rules: Rules) -> Iterator[Question]:
    is_present = view.is_present and not memory.lifecycle.removal
    for check in CHECKS:
        if is_present or check.applies is Applies.ALWAYS:
            yield from check.open_questions(view, memory)
    if is_present and memory.observed.namespace_labels is None:
        yield from _about_namespace_labels(memory, rules)


def _about_namespace_labels(memory: Memory, rules: Rules) -> Iterator[Question]:
    """A rule that selects namespaces by their labels may make a finding fire that would otherwise pass."""
    for rule in rules.rules:
        if rule.ignore or rule.match is None or rule.match.namespace_selector is None:
            continue
        if matches_release(rule.match.model_copy(update={"namespace_selector": None}), memory):
            checks = rule.check or [check for check in FINDING_TYPES if check.subject is not Subject.GUARDIAN]
            yield Question(checks, None, [ids.NAMESPACE], memory.release.namespace)
