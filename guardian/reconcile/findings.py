"""Runs the checks that apply to a release, so that one cause gives one finding."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from guardian.checks import data, objects, upgrades
from guardian.checks.backends import check as backends
from guardian.checks.context import CheckContext
from guardian.checks.dependencies import check as dependencies
from guardian.checks.drift import check as drift
from guardian.checks.release import presence, records
from guardian.checks.release.presence import without_survivors
from guardian.checks.workloads import check as workloads
from guardian.core.dependencies import Dependencies
from guardian.core.finding import Check, Finding, Key
from guardian.core.ids import ObjectId
from guardian.core.lifecycle import FADES_AFTER, State
from guardian.core.memory import Memory
from guardian.core.record import LEAVING
from guardian.core.text import Passage
from guardian.core.view import ReleaseView


def find(context: CheckContext) -> None:
    view = context.view
    if not view.known:
        context.carry(lambda finding: True)
        return
    presence.check(context)
    gone = context.memory.lifecycle.removal is not None
    if not view.records or view.status == "uninstalled" or (gone and view.status == "deployed"):
        return
    records.check(context)
    if not gone and view.status not in LEAVING:
        upgrades.check(context)
    if view.body is None or view.body.problem:
        context.carry(lambda finding: finding.object is not None)
    elif not gone and view.status not in LEAVING:
        objects.check(context)
        workloads.check(context)
        dependencies.check(context)
        data.check(context)
        backends.check(context)
        drift.check(context)


def with_dependencies(memory: Memory, view: ReleaseView, now: float) -> Memory:
    """Returns the memory with what the view shows of the release's dependencies and data."""
    if memory.lifecycle.state is State.ACCEPTED:
        tracked = Dependencies()
    elif view.known and view.is_present and not memory.lifecycle.removal:
        seen = dependencies.seen_dependencies(memory, view, now)
        tracked = Dependencies(seen, *data.track_data(memory, view, now), backends.wired_objects(memory, view))
    else:
        return memory
    return memory if tracked == memory.dependencies else memory.updated(dependencies=tracked)


def without_ignored_losses(memory: Memory, ignored: Collection[Key], now: float) -> Memory:
    """Forgets each loss that a rule ignores, within a day. It has no finding, so no person could accept it."""
    if (Check.RELEASE_REINSTALLED, None) in ignored:
        memory = without_survivors(memory)
    replacement, losses = memory.upgrades.replacement, memory.dependencies.losses
    if replacement and (Check.RELEASE_REPLACED, None) in ignored and now - replacement.time >= FADES_AFTER:
        memory = replace(memory, upgrades=replace(memory.upgrades, replacement=None))
    kept = tuple(
        loss for loss in losses if (Check.DATA_LOST, loss.holder.id) not in ignored or now - loss.time < FADES_AFTER
    )
    return memory if kept == losses else replace(memory, dependencies=replace(memory.dependencies, losses=kept))


def one_for_each_cause(findings: list[Finding], memory: Memory, view: ReleaseView) -> list[Finding]:
    """Drops the findings that yield to another. That depends on which of them fire, so the rules come first."""
    findings = workloads.without_outranked(upgrades.without_explained(findings, memory))
    return drift.without_explained(dependencies.without_explained(findings, view))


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
    for finding in was.values():
        subject = f" on {finding.object}" if finding.object else ""
        event = "ignored" if finding.key in ignored else "resolved"
        successor = successor_of(finding, [*by_object[finding.object], *by_object[None]])
        how = f"is replaced by the finding {successor}" if successor else f"is {event}"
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
    if new.check is not Check.OBJECT_DRIFTED:
        return False
    return new.fields != old.fields or (new.revision == old.revision and new.message != old.message)


def successor_of(ended: Finding, findings: Collection[Finding]) -> Check | None:
    """Returns the check of the finding that replaces the ended one, or None if the problem is really over."""
    for finding in findings:
        whole = finding.check.spec.replaces_others
        worse = ended.object is not None and finding.object == ended.object and finding.state != "waiting"
        if finding.key != ended.key and (worse or (whole and ended.check is not Check.RELEASE_VANISHED)):
            return finding.check
    return None
