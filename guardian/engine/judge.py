"""From one look at a release to its next memory: detect, then decide."""

from dataclasses import replace

from guardian.detect.case import Case
from guardian.detect.findings import find, track
from guardian.detect.hints import Hints
from guardian.detect.lifecycle import has_expired, observe
from guardian.model.memory import Memory
from guardian.model.snapshot import ReleaseView
from guardian.rules.decide import decide
from guardian.rules.schema import Rules


def judge(memory: Memory, view: ReleaseView, rules: Rules, hints: Hints, now: float) -> Memory | None:
    """None once there is nothing left to remember."""
    expected = memory.release in rules.expected
    case = Case(observe(memory, view, now, expected=expected), view, now, hints, expected)
    find(case)
    findings, ignored = [], set()
    for key, finding in (case.carried | case.found).items():
        if decided := decide(rules, finding, case.memory, now):
            # Time alone must not open a finding that could not be looked at.
            unproved = key not in case.found and finding.state == "waiting"
            findings.append(replace(decided, state="waiting") if unproved else decided)
        else:
            ignored.add(key)
    after = track(case.memory, tuple(sorted(findings, key=lambda finding: str(finding.key))), now, ignored)
    if not expected and has_expired(after, view, now):
        return None
    return memory if after == memory else replace(after, looks=memory.looks + 1)
