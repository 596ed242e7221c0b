"""Which parts of the rules apply to a release, in a form that is small enough to remember and to compare."""

import hashlib
import json
from typing import NamedTuple

from guardian.model.memory import AppliedRule, Memory
from guardian.rules.match import matches, on_releases
from guardian.rules.schema import FINDING_KEYS, MATCH_KEYS, Matcher, Rules, Section

# These keys only choose releases. Changing one changes nothing for a release that matches before and after.
_RELEASE_KEYS = set(MATCH_KEYS) - set(FINDING_KEYS)
_EXPECTED = AppliedRule("expect", "expect")


class _Part(NamedTuple):
    releases: Matcher | None
    applied: AppliedRule


_last: tuple[Rules, list[_Part]] | None = None  # Rules cannot be hashed, and a daemon has one set at a time.


def applying_rules(rules: Rules, memory: Memory) -> tuple[AppliedRule, ...]:
    """Returns the parts that can affect the release, in order. Receivers are left out, since their URLs are secret."""
    global _last
    if (last := _last) is None or last[0] is not rules:
        last = _last = rules, _parts(rules)
    found = [part.applied for part in last[1] if matches(part.releases, memory)]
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
    return _Part(matcher and on_releases(matcher), AppliedRule(name, digest))
