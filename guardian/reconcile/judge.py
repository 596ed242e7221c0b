"""From one view of a release to its next memory: runs the checks, so that one cause gives one finding. Pure."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial

from guardian.checks.evidence import TAKES_EFFECT, Evidence
from guardian.checks.interface import Applies, CheckContext
from guardian.checks.registry import CHECK_OF, CHECKS, REMEMBERED
from guardian.core.finding import Finding, FindingType, Key
from guardian.core.hints import Hints
from guardian.core.ids import ObjectId
from guardian.core.lifecycle import EXPIRES_AFTER, FADES_AFTER, State
from guardian.core.memory import Memory, as_new_verdict, orphans
from guardian.core.record import LEAVING
from guardian.core.text import Passage
from guardian.core.view import ReleaseView
from guardian.reconcile.lifecycle import Tombstone, advance, apply_tombstones, has_expired
from guardian.reconcile.silence import apply_silence, note_window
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
    unwatched: bool = False,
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
    ignores = partial(ignores_path, rules, current)
    context = CheckContext(current, view, now, hints, expected, ignores, retention, unwatched)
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
    # A failed read opens no finding, so one that has yielded goes on doing so until it can be checked.
    unchecked = {finding.key for finding in memory.yielded} - context.found.keys()
    told = [finding for finding in one_for_each_cause(findings, current, view) if finding.key not in unchecked]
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


_STATES = [(check.remembers, check.applies is Applies.READABLE) for check in CHECKS if check.remembers]


def remember(before: Memory, memory: Memory, view: ReleaseView, now: float) -> Memory:
    """Returns the memory with each check's new state. `before` is the memory of the previous verdict."""
    is_accepted = memory.lifecycle.state is State.ACCEPTED
    is_readable = view.known and view.is_present and not memory.lifecycle.removal
    for state, needs_manifest in _STATES:
        if needs_manifest and is_accepted:
            memory = state.slot.put(memory, state.slot.empty)
        elif is_readable if needs_manifest else view.known:
            memory = state.slot.put(memory, state.update(before, memory, view, now))
    return memory


def find(context: CheckContext) -> None:
    view = context.view
    if not view.known:
        context.carry(lambda finding: True)
        return
    reached = _reached(view, context.memory)
    for check in CHECKS:
        if check.applies <= reached:
            check.step(context)
    if reached >= Applies.RECORDED and (view.body is None or view.body.problem):
        context.carry(lambda finding: finding.object is not None)


def _reached(view: ReleaseView, memory: Memory) -> Applies:
    gone = memory.lifecycle.removal is not None
    if not view.records or view.status == "uninstalled" or (gone and view.status == "deployed"):
        return Applies.ALWAYS
    if gone or view.status in LEAVING:
        return Applies.RECORDED
    return Applies.INSTALLED if view.body is None or view.body.problem else Applies.READABLE


def without_ignored(memory: Memory, ignored: Collection[Key], now: float) -> Memory:
    """Lets each check forget what it remembers only for findings that a rule ignores."""
    for state in REMEMBERED if ignored else ():
        memory = state.slot.put(memory, state.ignore(state.slot.of(memory), ignored, now))
    return memory


def one_for_each_cause(findings: list[Finding], memory: Memory, view: ReleaseView) -> list[Finding]:
    """Drops the findings that yield to another. That depends on which of them fire, so the rules come first."""
    for check in CHECKS if len(findings) > 1 else ():
        if check.without_explained:
            findings = check.without_explained(findings, memory, view)
    return findings


def track(memory: Memory, findings: tuple[Finding, ...], now: float, ignored: Collection[Key] = ()) -> Memory:
    """Returns the memory with these findings, and with a trail entry for each finding that began or ended."""
    if findings == memory.findings:
        return memory
    was = {finding.key: finding for finding in memory.findings if finding.state != "waiting"}
    for finding in findings:
        if finding.state != "waiting":
            old = was.pop(finding.key, None)
            if old is None or old.severity != finding.severity:
                memory = _with_firing(memory, finding, now)
            elif _has_drifted_further(old, finding):
                # A finding keeps its last known actor, who need not have made this edit.
                actor = finding.actor if finding.actor != old.actor else None
                memory = memory.with_entry(now, "drift-changed", finding.message, about=finding, actor=actor)
    # Of a large release's findings, only those on the same object or on the whole release can be a successor.
    by_object: dict[ObjectId | None, list[Finding]] = defaultdict(list)
    for finding in findings:
        by_object[finding.object].append(finding)
    yielded = {finding.key for finding in memory.yielded}
    for finding in was.values():
        subject = f" on {finding.object}" if finding.object else ""
        event = "ignored" if finding.key in ignored else "resolved"
        successor = successor_of(finding, [*by_object[finding.object], *by_object[None]])
        by = f"the finding {successor}" if successor else "another finding" if finding.key in yielded else ""
        how = f"is replaced by {by}" if by else f"is {event}"
        memory = memory.with_entry(now, event, f"{finding.check}{subject} {how}.", about=finding)
    return replace(memory, findings=findings)


def _with_firing(memory: Memory, finding: Finding, now: float) -> Memory:
    """The page shows the entry without the finding's command, which may no longer be right by then."""
    title = f"{finding.check} ({finding.severity})"
    return memory.with_entry(
        now,
        "firing",
        f"{title}: {finding.message}",
        about=finding,
        actor=finding.actor,
        severity=finding.severity,
        passages=(Passage(f"{title}: {finding.message_without_advice}"),) if finding.advice else (),
    )


def _has_drifted_further(old: Finding, new: Finding) -> bool:
    """The message has each edit's time, so it shows a second edit of one field. It also names the revision."""
    if not new.fields:
        return False
    return new.fields != old.fields or (new.revision == old.revision and new.message != old.message)


def successor_of(ended: Finding, findings: Collection[Finding]) -> FindingType | None:
    """Returns the check of the finding that replaces the ended one, or None if the problem is really over."""
    for finding in findings:
        whole = finding.check.replaces_others
        worse = ended.object is not None and finding.object == ended.object and finding.state != "waiting"
        if finding.key != ended.key and (worse or (whole and ended.check.release_state != State.VANISHED)):
            return finding.check
    return None
