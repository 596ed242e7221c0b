"""Checks on whether a release is there at all: vanished, orphaned, reinstalled."""

from collections.abc import Collection

from guardian.checks.backends.check import check_callers, describe_callers, questions_on_callers
from guardian.checks.data.check import describe_data_gone
from guardian.checks.data.state import HELD_DATA, DataHolder
from guardian.checks.evidence import Evidence
from guardian.checks.interface import Applies, Check, CheckContext, Remembered
from guardian.core.finding import STALE, Actor, Finding, FindingType, Key, Subject
from guardian.core.ids import CLAIM, WORKLOADS
from guardian.core.lifecycle import FADES_AFTER, HELD_FOR, REMOVAL_MESSAGES, Removal, State
from guardian.core.memory import ORPHANED, Act, Memory, Slot, orphans
from guardian.core.repair import Action
from guardian.core.text import counted, some
from guardian.core.view import LiveObject, NamespaceSpec, ReleaseView, is_gone, was_deleted

RELEASE_VANISHED = FindingType(
    "ReleaseVanished",
    Subject.RELEASE,
    "is gone",
    causes=tuple(REMOVAL_MESSAGES),
    repairs=(Action.RESTORE,),
    next_command="forget",
    absence=True,
    loss=True,
    release_state=State.VANISHED,
    replaces_others=True,
)
RELEASE_ORPHANED = FindingType(
    "ReleaseOrphaned",
    Subject.RELEASE,
    "has lost its records, and its objects still run",
    causes=(STALE,),
    repairs=(Action.RESTORE,),
    release_state=ORPHANED,
    absence=True,
)
_REPORTED = "removal-reported"
RELEASE_REINSTALLED = FindingType(
    "ReleaseReinstalled",
    Subject.RELEASE,
    "was removed and installed again",
    causes=(_REPORTED,),
    absence=True,
    keeps_actor="never",
)

# The claims of the installation that the backup is of, which a later installation now uses.
SURVIVORS: Slot[tuple[DataHolder, ...]] = Slot("presence", tuple[DataHolder, ...], ())


def _survivors(before: Memory, memory: Memory, view: ReleaseView, now: float) -> tuple[DataHolder, ...]:
    """Returns the claims that survive. `before` is the memory of the previous verdict."""
    lifecycle, body = memory.lifecycle, view.last_deployed_body
    if not (view.known and view.is_present and body) or lifecycle.removal:
        return SURVIVORS.of(memory)
    reinstalls = lifecycle.reinstalls
    claims = SURVIVORS.of(before)
    is_other = lifecycle.installed_at != before.lifecycle.installed_at
    if memory.backup is None or memory.backup.uid == memory.observed.deployed_uid or (is_other and body.restored):
        claims = ()
    elif not claims and (reinstalls.last != before.lifecycle.reinstalls.last or (is_other and body.install)):
        # An install that adopts orphans is not counted as a reinstall, but it makes new passwords all the same.
        is_meant = memory.removal_allowed(now) or before.lifecycle.accepted_at
        claims = tuple(
            each for each in HELD_DATA.of(before).holders if each.id.type == CLAIM and each.used and not is_meant
        )
    return tuple(each for each in claims if not was_deleted(view.lookup(each.id), each.uid))


def step(context: CheckContext) -> None:
    memory = context.memory
    if memory.lifecycle.state is State.ACCEPTED:
        check_callers(context)
        return
    if memory.lifecycle.removal:
        _vanished(context, memory.lifecycle.removal)
    elif not context.view.records and not is_gone(context.view.namespace):
        _orphaned(context)
    again = memory.lifecycle.reinstalls
    removal = f"a removal by {again.removed_by.name}" if again.removed_by else "a removal"
    if (survivors := SURVIVORS.of(memory)) and not memory.lifecycle.removal:
        context.report(
            RELEASE_REINSTALLED,
            f"The release was installed again, and the data in {some(each.id for each in survivors)} is from the"
            " earlier installation. Its backup is kept, because only it may have the passwords to that data. To go"
            " back to it, uninstall the release and repair it.",
            context.hints.guardian("history", memory.release),
            forget_if="If the new installation works",
        )
    elif again.last and context.now - again.last < HELD_FOR:
        context.report(
            RELEASE_REINSTALLED,
            f"The release was installed again after {removal}. That has happened {counted(again.count, 'time')}.",
            context.hints.guardian("history", memory.release),
            cause=_REPORTED if again.reported else None,
        )


def _vanished(context: CheckContext, removal: Removal) -> None:
    memory, age = context.memory, context.now - removal.time
    message = REMOVAL_MESSAGES.get(removal.cause, REMOVAL_MESSAGES["unknown"]) + (
        ", and is still gone." if age >= FADES_AFTER and memory.observed.status else "."
    )
    if memory.observed.deployed_revision:
        observed = memory.observed
        chart = f" ({observed.chart} {observed.chart_version})" if observed.chart_version else ""
        message += f" It last ran revision {observed.deployed_revision}{chart}."
    namespace = context.view.namespace
    if isinstance(namespace, LiveObject) and isinstance(namespace.spec, NamespaceSpec):
        message += f" {namespace.spec.blocker}"
    if callers := describe_callers(context.view):
        message += f" {callers}"
    advice, hint = _way_back(context)
    message += f" {advice}"
    if data := describe_data_gone(memory, removal):
        message += f" {data}"
    down = not memory.observed.objects or any(
        obj.lasting and obj.id.type in WORKLOADS for obj in memory.observed.objects
    )
    old = age >= context.retention and not (context.expected or memory.lifecycle.imported)
    context.report(
        RELEASE_VANISHED,
        message,
        hint,
        since=removal.time,
        cause=removal.cause,
        down=down,
        old=old,
        forget_if="" if removal.cause == "never-seen" else "If that was meant",
    )


def _way_back(context: CheckContext) -> tuple[str, str]:
    """Returns a sentence on how to get a vanished release back, and the command for it."""
    memory, hints = context.memory, context.hints
    if manager := memory.observed.manager:
        return f"To get it back, have {manager} install it again.", hints.guardian("explain", memory.release)
    has_record = context.view.records and not is_gone(context.view.namespace)
    if has_record or memory.backup:
        return f"A repair brings it back from its {'record' if has_record else 'backup'}.", context.restoring("")
    version = [f"--version={memory.observed.chart_version}"] if memory.observed.chart_version else []
    namespace = ["--create-namespace"] if is_gone(context.view.namespace) else []
    advice = "It has no backup. To get it back, run its pipeline again, or install it with your CHART and VALUES."
    return advice, hints.helm(memory, "install", "CHART", *version, "--values=VALUES", *namespace)


def _orphaned(context: CheckContext) -> None:
    left = orphans(context.memory, context.view)
    if not context.view.complete or not (left or context.view.searched):
        context.carry(lambda finding: finding.check is RELEASE_ORPHANED)
    elif left:
        context.report(
            RELEASE_ORPHANED,
            f"Helm's records are gone, but the objects are still there: {some(left)}."
            " Installing it again under the same name adopts them.",
            context.restoring(context.hints.kubectl("describe", left[0])),
            cause=STALE if context.is_stale else None,
            down=context.is_down(left),
        )
    elif context.memory.lifecycle.seen_deployed:
        message = "Helm's records are gone, and this user may not read the objects to see whether they went too."
        context.report(RELEASE_ORPHANED, message, context.hints.guardian("history", context.memory.release))


def _blame(finding: Finding, memory: Memory, evidence: Evidence) -> Actor | None:
    if finding.check is RELEASE_VANISHED:
        return memory.lifecycle.removal.actor if memory.lifecycle.removal else None
    if finding.check is RELEASE_ORPHANED:
        return evidence.last(Act.UNINSTALL) or evidence.last(Act.DELETE_RECORD)
    return memory.lifecycle.reinstalls.installed_by


def _unless_ignored(survivors: tuple[DataHolder, ...], ignored: Collection[Key], now: float) -> tuple[DataHolder, ...]:
    return () if (RELEASE_REINSTALLED, None) in ignored else survivors


CHECK = Check(
    reports=(RELEASE_VANISHED, RELEASE_ORPHANED, RELEASE_REINSTALLED),
    step=step,
    applies=Applies.ALWAYS,
    remembers=Remembered(SURVIVORS, _survivors, ignore=_unless_ignored),
    questions=questions_on_callers,
    blame=_blame,
)
