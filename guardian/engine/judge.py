"""From one look at a release to its next memory: detect, then decide."""

import math
from collections.abc import Iterable
from dataclasses import replace

from guardian.detect.actors import TAKES_EFFECT, Evidence
from guardian.detect.context import CheckContext
from guardian.detect.findings import find, track
from guardian.detect.hints import Hints
from guardian.detect.lifecycle import has_expired, observe, orphans
from guardian.detect.tombstones import Tombstone, recall
from guardian.engine.silence import apply_silence
from guardian.model.memory import Memory
from guardian.model.snapshot import LiveObject, ReleaseView
from guardian.rules.decide import decide, fires_at
from guardian.rules.schema import Rules


def judge(
    memory: Memory, view: ReleaseView, rules: Rules, hints: Hints, now: float, tombstones: Iterable[Tombstone] = ()
) -> Memory | None:
    """None once there is nothing left to remember."""
    expected = memory.release in rules.expected
    observed = observe(recall(memory, view, tombstones, now), view, now, expected=expected)
    if view.known and observed.silence:
        observed = apply_silence(memory, observed, orphaned=not view.records and bool(orphans(observed, view)), now=now)
    evidence = Evidence(memory, view, now) if view.known else None
    observed = evidence.into_memory(memory, observed) if evidence else observed
    case = CheckContext(observed, view, now, hints, expected)
    find(case)
    findings, ignored = [], set()
    for key, finding in (case.carried | case.found).items():
        if evidence and key in case.found:
            finding = evidence.into_finding(finding, observed)
        if decided := decide(rules, finding, case.memory, now):
            # Time alone must not open a finding that could not be looked at.
            unproved = key not in case.found and finding.state == "waiting"
            findings.append(replace(decided, state="waiting") if unproved else decided)
        else:
            ignored.add(key)
    after = track(case.memory, tuple(sorted(findings, key=lambda finding: str(finding.key))), now, ignored)
    after = evidence.into_trail(after) if evidence else after
    if not expected and has_expired(after, view, now):
        return None
    return memory if after == memory else replace(after, looks=memory.looks + 1)


def next_change(memory: Memory, rules: Rules, now: float) -> float:
    """When time alone will next change a verdict, to the second. Infinity if never."""
    times = [fires_at(rules, finding, memory) for finding in memory.findings if finding.state == "waiting"]
    times += [memory.silence.until] if memory.silence else []
    times += [attempt.time + TAKES_EFFECT for attempt in memory.attempts]
    return min((time for time in times if time > now), default=math.inf)


def is_at_rest(memory: Memory, view: ReleaseView) -> bool:
    """Whether time alone can change nothing about it."""
    if view.status != "deployed" or memory.findings or memory.silence or memory.attempts or memory.repair:
        return False
    healths = (seen.health for seen in view.objects.values() if isinstance(seen, LiveObject))
    return not any(health and (health.rolling or health.diagnoses) for health in healths)
