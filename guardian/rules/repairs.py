"""Which repair the rules want for a finding, and when."""

import math

from guardian.core.finding import Finding
from guardian.core.memory import Memory
from guardian.core.repair import Action
from guardian.rules.decide import applies, fires_at
from guardian.rules.match import Matcher, matches, matches_release
from guardian.rules.schema import BackupEntry, Rule, Rules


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
        if rule.match and rule.repair and rule.repair.action.spec.creates_objects and rule.repair.outside_namespace
    )


def backup_matchers(rules: Rules) -> tuple[Matcher, ...]:
    """Returns the entries of `backup`, and the matchers of the rules that restore."""
    restoring = (rule.match for rule in rules.rules if rule.repair and rule.repair.action.spec.creates_objects)
    return *rules.backup, *filter(None, restoring)


def with_default_backup(rules: Rules, default: tuple[BackupEntry, ...]) -> Rules:
    """Returns the rules with this `backup` section, unless they have their own. An empty one counts as their own."""
    return rules if "backup" in rules.model_fields_set else rules.model_copy(update={"backup": default})
