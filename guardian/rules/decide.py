"""Applies the rules: which one decides a finding, who is told, what is repaired, and what is protected or backed up."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from guardian.checks.drift.check import OBJECT_DRIFTED
from guardian.checks.presence import RELEASE_VANISHED
from guardian.core.drift import Difference, main_cause, worth_reporting
from guardian.core.finding import Finding, FindingType, Severity, Subject
from guardian.core.ids import ObjectId
from guardian.core.lifecycle import FADES_AFTER
from guardian.core.memory import Memory
from guardian.core.repair import Action
from guardian.core.trail import Entry
from guardian.rules.cron import last_firing, next_firing
from guardian.rules.load import default_rules
from guardian.rules.match import Matcher, matches, matches_release
from guardian.rules.schema import BackupEntry, Rule, Rules, Window, alert_label


def decide(rules: Rules, finding: Finding, memory: Memory, now: float) -> Finding | None:
    """Returns the finding with its severity, state and rule, or None if a rule ignores the finding."""
    rule = deciding_rule(rules, finding, memory)
    if rule.ignore:
        return None
    faded = now - finding.since >= FADES_AFTER and _may_fade(rules, finding, memory)
    # `since` is by the cluster's clock, which may be ahead of ours.
    firing = not rule.for_ or now >= finding.since + rule.for_
    # A window is for work on releases, and must not hide that the guardian's own rules are broken.
    silenced = finding.check.subject is not Subject.GUARDIAN and silenced_until(rules, memory, now)
    return replace(
        finding,
        severity=Severity.INFO if faded else rule.severity or finding.severity,
        state="waiting" if not firing else "silenced" if silenced else "firing",
        rule=rule.name or "",
    )


def _may_fade(rules: Rules, finding: Finding, memory: Memory) -> bool:
    """Whether the finding is a loss, and nothing in the user's rules says that it matters."""
    if not finding.check.loss or finding.release in rules.expected:
        return False
    own_rule = next((rule for rule in rules.rules if applies(rule, finding, memory)), None)
    return not (own_rule and own_rule.severity) and not is_protected(rules, memory)


def deciding_rule(rules: Rules, finding: Finding, memory: Memory) -> Rule:
    """Returns the first rule that matches. The first matching default supplies the keys that the rule leaves out."""
    defaults = (rule for rule in default_rules() if applies(rule, finding, memory))
    first = next(defaults)
    default = next(defaults) if first.ignore else first
    must_show = finding.check is RELEASE_VANISHED and finding.release in rules.expected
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
    about = Finding(OBJECT_DRIFTED, memory.release, "", "", 0, 0, object=obj)
    return any(
        any(_compiled(pattern).match(path) for pattern in entry.paths) and matches(entry.match, memory, about)
        for entry in rules.ignore_drift
    )


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> re.Pattern[str]:
    """A pattern covers its own path and all below it. Only `*` is special, since paths are full of brackets."""
    first, *rest = map(re.escape, pattern.split("*"))
    # Atomic groups keep a pattern with many stars from taking exponential time.
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1])
    return re.compile(first + middle + (f".*?{rest[-1]}" if rest else "") + r"(?=[.\[]|\Z)")


def reported(rules: Rules, memory: Memory, obj: ObjectId, differences: Sequence[Difference]) -> list[Difference]:
    """Returns all the differences that the object's finding stands for. The finding itself lists only the first 50."""
    found = worth_reporting(differences, partial(ignores_path, rules, memory, obj))
    return found if found and is_reported(rules, memory, OBJECT_DRIFTED, obj, main_cause(found).value) else []


def is_reported(rules: Rules, memory: Memory, check: FindingType, obj: ObjectId, cause: str | None = None) -> bool:
    """Whether the object has this finding, or no rule would ignore the finding."""
    finding = Finding(check, memory.release, "", "", 0, 0, object=obj, cause=cause)
    return memory.finding(check, obj) is not None or not deciding_rule(rules, finding, memory).ignore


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


def receivers_of(rules: Rules, rule: Rule, finding: Finding, memory: Memory) -> tuple[str, ...]:
    """Returns the receivers that the rule notifies and that want the finding. Kubernetes Events are not included."""
    return tuple(
        receiver.name
        for receiver in rules.receivers
        if (rule.notify is None or receiver.name in rule.notify)
        and receiver.findings
        and finding.severity.rank >= receiver.min_severity.rank
        and matches(receiver.match, memory, finding)
    )


def subscribers_of(rules: Rules, entry: Entry, memory: Memory) -> tuple[str, ...]:
    """Returns the receivers that have asked for this trail entry."""
    asking = (receiver for receiver in rules.receivers if entry.event in (receiver.events or ()))
    return tuple(receiver.name for receiver in asking if matches_release(receiver.match, memory))


def copied_labels(rules: Rules, memory: Memory) -> dict[str, str]:
    """Returns the labels that `copyLabels` takes from the namespace and the release. The release's label wins."""
    wanted, observed = rules.copy_labels, memory.observed
    sources = (wanted.namespace, observed.namespace_labels or {}), (wanted.release, observed.labels)
    return {alert_label(key): labels[key] for keys, labels in sources for key in keys or () if labels.get(key)}


def repair_rule(rules: Rules, finding: Finding, memory: Memory) -> Rule | None:
    """Returns the first matching rule that has a repair, unless an earlier rule ignores the finding."""
    deciding = (rule for rule in rules.rules if (rule.repair or rule.ignore) and applies(rule, finding, memory))
    rule = next(deciding, None)
    return None if rule is None or rule.ignore else rule


def repair_due(rules: Rules, finding: Finding, memory: Memory) -> float:
    """Returns when the repair is due, or infinity if no rule repairs the finding.

    A repair is due once the finding fires and `after` has passed since the finding was first seen.
    """
    rule = repair_rule(rules, finding, memory)
    if rule is None or rule.repair is None or finding.old:
        return math.inf
    # Each change of the records restarts `after`, because someone may be installing the release again.
    due = max(finding.first_seen, memory.observed.records_changed) + rule.repair.after
    return max(due, fires_at(rules, finding, memory)) if finding.state == "waiting" else due


def is_protected(rules: Rules, memory: Memory) -> bool:
    return any(matches(entry, memory) for entry in rules.protect)


def wants_backup(rules: Rules, memory: Memory) -> bool:
    return any(matches_release(matcher, memory) for matcher in backup_matchers(rules))


def wants_dependencies(rules: Rules, memory: Memory) -> bool:
    return any(entry.dependencies and matches(entry, memory) for entry in rules.backup)


def wants_proof(rules: Rules, memory: Memory) -> bool:
    """Whether a rule may write this release's objects. An unlock writes only a record."""
    return any(
        matches_release(rule.match, memory)
        for rule in rules.rules
        if rule.match and rule.repair and rule.repair.action is not Action.UNLOCK
    )


def trusts_outside_namespace(rules: Rules, memory: Memory) -> bool:
    """Whether a rule lets a restore of this release touch other namespaces."""
    return any(
        matches_release(rule.match, memory)
        for rule in rules.rules
        if rule.match and rule.repair and rule.repair.action.creates_objects and rule.repair.outside_namespace
    )


def backup_matchers(rules: Rules) -> tuple[Matcher, ...]:
    """Returns the entries of `backup`, and the matchers of the rules that restore."""
    restoring = (rule.match for rule in rules.rules if rule.repair and rule.repair.action.creates_objects)
    return *rules.backup, *filter(None, restoring)


def with_default_backup(rules: Rules, default: tuple[BackupEntry, ...]) -> Rules:
    """Returns the rules with this `backup` section, unless they have their own. An empty one counts as their own."""
    return rules if "backup" in rules.model_fields_set else rules.model_copy(update={"backup": default})
