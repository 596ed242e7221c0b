"""Applies the rules to a finding: which rule decides it, and which drifted fields are ignored."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

from guardian.core.drift import Difference, main_cause, worth_reporting
from guardian.core.finding import Check, Finding, Severity, Subject
from guardian.core.ids import ObjectId
from guardian.core.lifecycle import FADES_AFTER
from guardian.core.memory import Memory
from guardian.rules.load import default_rules
from guardian.rules.match import matches, silenced_until
from guardian.rules.schema import Rule, Rules

__all__ = ["applies", "decide", "deciding_rule", "fires_at", "matches"]


def decide(rules: Rules, finding: Finding, memory: Memory, now: float) -> Finding | None:
    """Returns the finding with its severity, state and rule, or None if a rule ignores the finding."""
    rule = deciding_rule(rules, finding, memory)
    if rule.ignore:
        return None
    faded = now - finding.since >= FADES_AFTER and _may_fade(rules, finding, memory)
    # `since` is by the cluster's clock, which may be ahead of ours.
    firing = not rule.for_ or now >= finding.since + rule.for_
    # A window is for work on releases, and must not hide that the guardian's own rules are broken.
    silenced = finding.check.spec.subject is not Subject.GUARDIAN and silenced_until(rules, memory, now)
    return replace(
        finding,
        severity=Severity.INFO if faded else rule.severity or finding.severity,
        state="waiting" if not firing else "silenced" if silenced else "firing",
        rule=rule.name or "",
    )


def _may_fade(rules: Rules, finding: Finding, memory: Memory) -> bool:
    """Whether the finding is a loss, and nothing in the user's rules says that it matters."""
    if not finding.check.spec.loss or finding.release in rules.expected:
        return False
    own_rule = next((rule for rule in rules.rules if applies(rule, finding, memory)), None)
    return not (own_rule and own_rule.severity) and not any(matches(entry, memory) for entry in rules.protect)


def deciding_rule(rules: Rules, finding: Finding, memory: Memory) -> Rule:
    """Returns the first rule that matches. The first matching default supplies the keys that the rule leaves out."""
    defaults = (rule for rule in default_rules() if applies(rule, finding, memory))
    first = next(defaults)
    default = next(defaults) if first.ignore else first
    must_show = finding.check is Check.RELEASE_VANISHED and finding.release in rules.expected
    for rule in rules.rules:
        if first.ignore and not (rule.match and rule.match.cause):
            continue  # What is ignored by default is reported only if a rule names its cause.
        if not (rule.ignore and must_show) and applies(rule, finding, memory):
            for_ = default.for_ if rule.for_ is None else rule.for_
            # A finding that goes to nobody by default is sent once a rule raises its severity, or repairs it.
            notify = default.notify if rule.notify is None and not (rule.severity or rule.repair) else rule.notify
            return rule.model_copy(
                update={"for_": for_, "severity": rule.severity or default.severity, "notify": notify}
            )
    return first


def fires_at(rules: Rules, finding: Finding, memory: Memory) -> float:
    """Returns the time at which the finding fires, or infinity if a rule ignores the finding."""
    rule = deciding_rule(rules, finding, memory)
    return math.inf if rule.ignore else finding.since + (rule.for_ or 0)


def applies(rule: Rule, finding: Finding, memory: Memory) -> bool:
    return (rule.check is None or finding.check in rule.check) and matches(rule.match, memory, finding)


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


def reported(rules: Rules, memory: Memory, obj: ObjectId, differences: Sequence[Difference]) -> list[Difference]:
    """Returns all the differences that the object's finding stands for. The finding itself lists only the first 50."""
    found = worth_reporting(differences, partial(ignores_path, rules, memory, obj))
    return found if found and is_reported(rules, memory, Check.OBJECT_DRIFTED, obj, main_cause(found).value) else []


def is_reported(rules: Rules, memory: Memory, check: Check, obj: ObjectId, cause: str | None = None) -> bool:
    """Whether the object has this finding, or no rule would ignore the finding."""
    finding = Finding(check, memory.release, "", "", 0, 0, object=obj, cause=cause)
    return memory.finding(check, obj) is not None or not deciding_rule(rules, finding, memory).ignore
