"""Warns of rules that are valid but cannot have the intended effect. Only certain cases are reported."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from guardian.checks.presence import RELEASE_VANISHED
from guardian.checks.registry import FINDING_TYPES, OBJECT_CHECKS
from guardian.checks.workloads.check import WORKLOAD_CHECKS
from guardian.core.finding import FindingType
from guardian.core.record import HELMS_LABELS
from guardian.core.selector import parse_selector
from guardian.core.text import printable, some
from guardian.core.times import format_time
from guardian.rules.decide import closes_at, opens_at
from guardian.rules.match import MATCH_KEYS, GlobKey, Matcher, SelectorKey, fits, key_name
from guardian.rules.schema import Rule, Rules, Window
from guardian.rules.sources import Place, quoted, suggestion
from guardian.rules.values import exact_duration

_EVERYTHING = Matcher.model_construct()
_LEFT_AT_DRY_RUN = "repairs, but the mode is left at dry-run; write 'repairs: {mode: enforce}', or 'dry-run' if meant"
_MOST_COMPARED = 500  # Each rule is compared with every earlier rule.


def warnings(rules: Rules, places: Sequence[Place] = ()) -> list[str]:
    """Returns one line for each warning. A line starts with the rule's place, if places are given."""
    lines = []
    # Whoever writes `mode: dry-run` means it.
    left_at_dry_run = (
        None if "mode" in rules.repairs.model_fields_set else next((r for r in rules.rules if r.repair), None)
    )
    for index, rule in enumerate(rules.rules):
        where = f"{places[index]}: " if places else ""
        earlier = rules.rules[:index] if index <= _MOST_COMPARED else ()
        problems = [
            *_rule_warnings(rule, earlier, expects=bool(rules.expect)),
            *([_LEFT_AT_DRY_RUN] if rule is left_at_dry_run else []),
        ]
        lines += [printable(f"{where}warning: rule {rule.name!r} {warning}") for warning in problems]
    return [*lines, *(printable(f"warning: {warning}") for warning in _routing_warnings(rules))]


def _routing_warnings(rules: Rules) -> Iterator[str]:
    deaf = {receiver.name for receiver in rules.receivers if not receiver.findings}
    for receiver in rules.receivers:
        if not (receiver.findings or receiver.events):
            yield f"receiver {receiver.name!r} gets nothing, as it has 'findings: false' and no 'events'"
    for rule in rules.rules:
        if rule.notify and set(rule.notify) <= deaf:
            yield f"rule {rule.name!r} alerts nobody, as each receiver in its 'notify' has 'findings: false'"
    for label in sorted(HELMS_LABELS.intersection(rules.copy_labels.release or ())):
        yield f"copyLabels can never copy the release's label {label!r}, as Helm reserves that name"


def _rule_warnings(rule: Rule, earlier: Sequence[Rule], *, expects: bool) -> Iterator[str]:
    match = rule.match or _EVERYTHING
    reasons = {check: _why_never(check, match) for check in rule.check or FINDING_TYPES}
    possible = [check for check, reason in reasons.items() if not reason]
    if rule.check:
        for check, reason in reasons.items():
            if reason:
                yield f"can never apply{f' to {check}' if len(reasons) > 1 else ''}: {reason}"
    if len(possible) == 1 and possible[0].causes:
        yield from (f"has an {problem}" for problem in _unknown_causes(possible[0], match))
    for field, key in MATCH_KEYS.items():
        if isinstance(key, SelectorKey) and (selector := getattr(match, field)) and _contradicts_itself(selector):
            yield f"can never apply: no labels satisfy its {key_name(field)}"
    yield from _shadowing(rule, possible, earlier, expects=expects)
    if rule.ignore and (rule.for_ is not None or rule.severity):
        yield "ignores what it matches, so its 'for' and 'severity' do nothing"


def _why_never(check: FindingType, match: Matcher) -> str:
    if (match.kind or match.name) and check not in OBJECT_CHECKS:
        return f"{check} is about a whole release, so it has no 'kind' or 'name' (did you mean 'release'?)"
    if match.cause and check.causes:
        problems = _unknown_causes(check, match)
        return problems[0] if len(problems) == len(match.cause) else ""
    return f"{check} has no 'cause'" if match.cause and check not in WORKLOAD_CHECKS else ""


def _unknown_causes(check: FindingType, match: Matcher) -> list[str]:
    return [
        f"unknown cause{quoted(glob)}; {suggestion(glob, check.causes)}"
        for glob in match.cause or ()
        if not any(fits((glob,), cause, any_case=True) for cause in check.causes)
    ]


def _contradicts_itself(selector: str) -> bool:
    requirements = parse_selector(selector)
    for key in {requirement.key for requirement in requirements}:
        own = [requirement for requirement in requirements if requirement.key == key]
        if any(requirement.operator in "<>" for requirement in own):
            continue
        values = {"some other value", *(value for requirement in own for value in requirement.values)}
        trials: list[dict[str, str]] = [{}, *({key: value} for value in values)]
        if not any(all(requirement.holds(labels) for requirement in own) for labels in trials):
            return True
    return False


def _shadowing(rule: Rule, checks: Sequence[FindingType], earlier: Sequence[Rule], *, expects: bool) -> Iterator[str]:
    """Yields a warning if earlier rules take all of this rule's findings.

    The first matching rule decides a finding, and the first matching rule with a repair repairs it. These can differ.
    """

    def decides(other: Rule, check: FindingType) -> bool:
        return not (other.ignore and expects and check is RELEASE_VANISHED and not rule.ignore)

    deciders = _shadows(rule, checks, earlier, decides)
    repairers = (
        _shadows(rule, checks, earlier, lambda other, _: bool(other.repair or other.ignore)) if rule.repair else []
    )
    if deciders and (repairers or not rule.repair):
        names = dict.fromkeys([*deciders, *repairers])
        yield f"can never apply: all that it matches is decided earlier, by {some(map(repr, names))}"
    elif repairers:
        yield f"can never repair: all that it matches is ignored or repaired earlier, by {some(map(repr, repairers))}"


def _shadows(
    rule: Rule, checks: Sequence[FindingType], earlier: Sequence[Rule], takes: Callable[[Rule, FindingType], bool]
) -> list[str]:
    """Returns the earlier rules that together take all of this rule's findings, or none if any finding gets through."""
    match = rule.match or _EVERYTHING
    wider = [other for other in earlier if _covers(other.match or _EVERYTHING, match)]
    names: dict[str, None] = {}
    for check in checks:
        for down in (True, False) if match.down is None else (match.down,):
            takers = (
                other
                for other in wider
                if check in (other.check or FINDING_TYPES)
                and (other.match or _EVERYTHING).down in (None, down)
                and takes(other, check)
            )
            if (first := next(takers, None)) is None:
                return []
            names[first.name or ""] = None
    return list(names)


def _covers(wide: Matcher, narrow: Matcher) -> bool:
    """Whether the wide matcher takes all that the narrow one does. The caller compares `down`."""
    for field, key in MATCH_KEYS.items():
        values = getattr(wide, field), getattr(narrow, field)
        if isinstance(key, GlobKey) and not _globs_cover(key, *values):
            return False
        if isinstance(key, SelectorKey) and not _selector_covers(*values):
            return False
    return True


def _globs_cover(key: GlobKey, wide: tuple[str, ...] | None, narrow: tuple[str, ...] | None) -> bool:
    if wide is None:
        return True
    if narrow is None:
        return "*" in wide and not key.of_finding  # a finding may have no object or cause
    # A star covers the narrower glob's stars. `?` and `[...]` can only be compared with plain text.
    starred = tuple(glob for glob in wide if "?" not in glob and "[" not in glob)
    return all(
        glob in wide
        or fits(starred if re.search(r"[*?\[]", glob) else wide, re.sub(r"\[.*\]", "*", glob), any_case=key.any_case)
        for glob in narrow
    )


def _selector_covers(wide: str | None, narrow: str | None) -> bool:
    return wide is None or (narrow is not None and set(parse_selector(wide)) <= set(parse_selector(narrow)))


def describe_window(window: Window, now: float) -> str:
    """Returns a sentence on when the window next opens, in its own time zone and in UTC."""

    def local(time: float) -> str:
        return f"{datetime.fromtimestamp(time, ZoneInfo(window.timezone)):%a %Y-%m-%d %H:%M %Z} ({format_time(time)})"

    closes, opens = closes_at(window, now), opens_at(window, now)
    state = f"is open until {local(closes)}, and " if closes else ""
    if opens == math.inf:
        return f"The window {window.name!r} {state}never opens again."
    return f"The window {window.name!r} {state}next opens {local(opens)}, for {exact_duration(window.for_)}."
