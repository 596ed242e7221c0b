"""From one view of a release to its next memory: detect, then decide. Pure."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from guardian.checks.evidence import TAKES_EFFECT, Evidence
from guardian.checks.interface import CheckContext
from guardian.checks.registry import CHECK_OF, CHECKS
from guardian.core.hints import Hints
from guardian.core.lifecycle import EXPIRES_AFTER, FADES_AFTER
from guardian.core.memory import Memory, as_new_verdict, orphans
from guardian.core.view import ReleaseView
from guardian.reconcile.findings import find, one_for_each_cause, remember, track, without_ignored
from guardian.reconcile.lifecycle import advance, has_expired
from guardian.reconcile.silence import apply_silence, note_window
from guardian.reconcile.tombstones import Tombstone, apply_tombstones
from guardian.rules.decide import decide, fires_at, ignores_path, next_window_change
from guardian.rules.schema import Rules


def judge(
    memory: Memory,
    view: ReleaseView,
    rules: Rules,
    hints: Hints,
    now: float,
    tombstones: Iterable[Tombstone] = (),
    retention: float = EXPIRES_AFTER,
) -> Memory | None:
    """Returns the release's next memory, or None once there is nothing left to remember."""
    expected = memory.release in rules.expected
    current = apply_tombstones(memory, tombstones, now, records_remain=bool(view.records))
    current = advance(current, view, now, expected=expected)
    if view.known and current.silence:
        current = apply_silence(memory, current, orphaned=not view.records and bool(orphans(current, view)), now=now)
    current = remember(memory, current, view, now)
    evidence = Evidence(memory, view, now) if view.known else None
    current = evidence.into_memory(memory, current) if evidence else current
    context = CheckContext(current, view, now, hints, expected, partial(ignores_path, rules, current), retention)
    find(context)
    findings, ignored = [], set()
    for key, finding in (context.carried | context.found).items():
        if evidence and key in context.found:
            finding = evidence.into_finding(finding, current, CHECK_OF[finding.check].blame(finding, current, evidence))
        if decided := decide(rules, finding, current, now):
            # Time alone must not open a finding that could not be checked.
            unproved = key not in context.found and finding.state == "waiting"
            findings.append(replace(decided, state="waiting") if unproved else decided)
        else:
            ignored.add(key)
    current = without_ignored(current, ignored, now)
    findings.sort(key=lambda finding: str(finding.key))
    told = one_for_each_cause(findings, current, view)
    keys = {finding.key for finding in told}
    yielded = tuple(finding for finding in findings if finding.key not in keys)
    current = current if yielded == current.yielded else replace(current, yielded=yielded)
    after = track(current, tuple(told), now, ignored)
    after = note_window(memory, after, rules, now) if after.findings else after
    after = evidence.into_trail(after) if evidence else after
    if not expected and has_expired(after, view, now, retention):
        return None
    return memory if after == memory else as_new_verdict(after, now)


def next_change(memory: Memory, view: ReleaseView, rules: Rules, now: float) -> float:
    """Returns when time alone will next change a verdict, or infinity if it never will."""
    times = [fires_at(rules, finding, memory) for finding in memory.all_findings if finding.state == "waiting"]
    times += [memory.silence.until] if memory.silence else []
    times += [next_window_change(rules, memory, now)] if memory.findings else []
    times += [attempt.time + TAKES_EFFECT for attempt in memory.admissions.attempts]
    times += [finding.since + FADES_AFTER for finding in memory.findings if finding.check.loss]
    times += [time for check in CHECKS if check.timers for time in check.timers(memory, view)]
    return min((time for time in times if time > now), default=math.inf)
