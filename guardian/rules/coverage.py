"""Which parts of the rules apply to a release, and the trail's entry when that changes."""

import hashlib
import json
from typing import NamedTuple

from guardian.core.memory import AppliedRule, Coverage, Memory
from guardian.core.text import some
from guardian.core.times import DAY, format_time
from guardian.rules.decide import is_protected, wants_backup
from guardian.rules.match import FINDING_KEYS, MATCH_KEYS, Matcher, matches_release
from guardian.rules.schema import Rules
from guardian.rules.sections import Section

# A backup outlives its rule by this long, because removing one label by mistake must not destroy it.
BACKUP_GRACE = 7 * DAY
# These keys only choose releases. Changing one changes nothing for a release that matches before and after.
_RELEASE_KEYS = set(MATCH_KEYS) - set(FINDING_KEYS)
_EXPECTED = AppliedRule("expect", "expect")


class _Part(NamedTuple):
    match: Matcher | None
    applied: AppliedRule


_last: tuple[Rules, list[_Part]] | None = None  # Rules cannot be hashed, and a daemon has one set at a time.


def applying_rules(rules: Rules, memory: Memory) -> tuple[AppliedRule, ...]:
    """Returns the parts that can affect the release, in order. Receivers are left out, since their URLs are secret."""
    global _last
    if (last := _last) is None or last[0] is not rules:
        last = _last = rules, _parts(rules)
    found = [part.applied for part in last[1] if matches_release(part.match, memory)]
    return tuple(dict.fromkeys([*found, *[_EXPECTED] * (memory.release in rules.expected)]))


def _parts(rules: Rules) -> list[_Part]:
    parts = []
    for rule in rules.rules:
        # The name is no part of the digest, because a rule without one is renumbered when another is put before it.
        content = _written(rule, {"name", "match"}), _written(rule.match, _RELEASE_KEYS)
        what = "ignore" if rule.ignore else f"repair: {rule.repair.action}" if rule.repair else ""
        parts.append(_part(f"rule {rule.name}" + (f" ({what})" if what else ""), rule.match, content))
    parts += [_part("the repairs section", rule.match, _written(rules.repairs)) for rule in rules.rules if rule.repair]
    for ignored in rules.ignore_drift:
        content = _written(ignored, {"match"}), _written(ignored.match, _RELEASE_KEYS)
        parts.append(_part("ignoreDrift", ignored.match, content))
    parts += [_part(f"window {each.name}", each.match, _written(each, {"name", "match"})) for each in rules.windows]
    # That a release is protected or backed up at all has entries of its own.
    for section, entries in (("protect", rules.protect), ("backup", rules.backup)):
        for entry in entries:
            if options := _written(entry, set(MATCH_KEYS)):
                parts.append(_part(f"the options of {section}", entry, options))
    return parts


def _written(section: Section | None, without: set[str] | None = None) -> object:
    """Leaves out defaults, so that a version of the guardian with a new key sees no change."""
    return section.model_dump(mode="json", exclude=without, exclude_defaults=True) if section else {}


def _part(name: str, matcher: Matcher | None, content: object) -> _Part:
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]
    return _Part(matcher, AppliedRule(name, digest))


def note_coverage(memory: Memory, rules: Rules, now: float) -> Memory:
    """Returns the memory with today's coverage. What a release has when a daemon first sees it is no change."""
    first_seen, before = memory.coverage is None, memory.coverage or Coverage()
    protected, backed_up = is_protected(rules, memory), wants_backup(rules, memory)
    unselected_at = None if backed_up or memory.backup is None else before.backup_unselected_at or now
    coverage = Coverage(protected, backed_up, unselected_at, applying_rules(rules, memory))
    if coverage == memory.coverage or not memory.observed.has_records:
        return memory
    memory = memory.updated(coverage=coverage)
    if first_seen:
        return memory
    if protected and not before.protected:
        memory = memory.with_entry(now, "protected", "The rules now protect the release.")
    if before.protected and not protected:
        memory = memory.with_entry(now, "unprotected", "The rules no longer protect the release.")
    if backed_up and not before.backed_up:
        memory = memory.with_entry(now, "backup-started", "The rules now select the release for backup.")
    if not backed_up and before.backed_up:
        kept = f" Its last backup stays until {format_time(now + BACKUP_GRACE)}." if memory.backup else ""
        memory = memory.with_entry(now, "backup-stopped", f"The rules no longer select the release for backup.{kept}")
    if how := _describe_change(before.rules, coverage.rules):
        memory = memory.with_entry(now, "rules-changed", f"The rules that apply to the release changed. {how}")
    return memory


def _describe_change(before: tuple[AppliedRule, ...], after: tuple[AppliedRule, ...]) -> str:
    """Returns sentences on what differs, or none if the parts were only renamed."""
    old, new = [part.digest for part in before], [part.digest for part in after]
    if list(dict.fromkeys(old)) == list(dict.fromkeys(new)):
        return ""
    came = dict.fromkeys(part.name for part in after if part.digest not in old)
    went = dict.fromkeys(part.name for part in before if part.digest not in new)
    lists = {
        "Added": [name for name in came if name not in went],
        "Changed": [name for name in came if name in went],
        "Removed": [name for name in went if name not in came],
    }
    sentences = [f"{verb}: {some(names, 5)}." for verb, names in lists.items() if names]
    return " ".join(sentences) or "They are now tried in another order."
