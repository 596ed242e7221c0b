"""Checks on what the newest record says: stuck, failed and why, unreadable, nearly too large."""

from dataclasses import replace
from enum import StrEnum

from guardian.checks.evidence import Evidence
from guardian.checks.interface import Applies, Check, CheckContext
from guardian.checks.workloads.check import describe_workloads
from guardian.core.finding import Actor, Finding, FindingType, Subject
from guardian.core.health import main_diagnosis
from guardian.core.hints import RepairCommand
from guardian.core.ids import HOLD_DATA, JOB, POD, STATEFUL_SET, ObjectId
from guardian.core.memory import Act, Memory
from guardian.core.record import PENDING, Failure, FailureCause, Record
from guardian.core.repair import ABANDONED, Action
from guardian.core.text import counted, printable, some
from guardian.core.view import LiveObject, ReleaseView, Unseen, is_gone
from guardian.helm.codec import MAX_STORED
from guardian.helm.failure import advise, describe_failure, failed_object

RELEASE_PENDING = FindingType(
    "ReleasePending",
    Subject.RELEASE,
    "is stuck pending",
    repairs=(Action.UNLOCK, Action.ROLLBACK),
    next_command="repair",
    per_operation=True,
)
RELEASE_UNINSTALLING = FindingType(
    "ReleaseUninstalling",
    Subject.RELEASE,
    "is stuck uninstalling",
    repairs=(Action.RESTORE, Action.FINISH_UNINSTALL),
    next_command="repair",
    replaces_others=True,
)
RELEASE_FAILED = FindingType(
    "ReleaseFailed",
    Subject.RELEASE,
    "has failed",
    causes=tuple(cause.value for cause in FailureCause),
    repairs=(Action.ROLLBACK,),
)
RECORD_UNREADABLE = FindingType(
    "RecordUnreadable", Subject.RELEASE, "has a record that cannot be read", hides_objects=True
)
RECORD_NEAR_LIMIT = FindingType("RecordNearLimit", Subject.RELEASE, "has a record near the 1 MiB limit")


def fixing_hint(context: CheckContext, failure: Failure) -> str | None:
    """Returns the command for this cause, or None if no command does more for it than a rollback."""
    obj, hints = failed_object(context.view, failure), context.hints
    if obj is None or is_gone(seen := context.view.lookup(obj)):
        return None
    if failure.cause is FailureCause.HOOK_EXISTS:
        return hints.kubectl("describe" if obj.type in HOLD_DATA else "delete", obj)
    if not isinstance(seen, LiveObject):
        return None
    if failure.cause is FailureCause.HOOK_FAILED and obj.type in (JOB, POD):
        return hints.kubectl("logs", obj, "--all-containers")
    if failure.cause is FailureCause.IMMUTABLE_FIELD and not context.memory.observed.manager:
        # Only these two can be deleted without stopping a pod.
        if obj.type == STATEFUL_SET:
            return hints.kubectl("delete", obj, "--cascade=orphan")
        if obj.type == JOB and seen.health and seen.health.finished:
            return hints.kubectl("delete", obj)
    return None


_NEAR_LIMIT = 0.9


def step(context: CheckContext) -> None:
    view, newest = context.view, context.view.records[-1]
    if kept := _awaiting_rollback(context):
        _unfinished_rollback(context, kept)
    elif view.status in PENDING:
        _pending(context, newest)
    elif view.status == "uninstalling":
        _uninstalling(context)
    elif view.status != "deployed":
        _failed(context, newest)
    if view.body is None or not (view.body.problem or view.body.size > _NEAR_LIMIT * MAX_STORED):
        return
    record = ObjectId("", "Secret" if newest.driver == "secret" else "ConfigMap", newest.release.namespace, newest.name)
    if view.body.problem:
        context.report(
            RECORD_UNREADABLE,
            f"The record of revision {newest.revision} cannot be read: {view.body.problem}. Its objects go unchecked.",
            context.hints.kubectl("describe", record),
            since=newest.written,
        )
    else:
        context.report(
            RECORD_NEAR_LIMIT,
            f"The record of revision {newest.revision} fills {view.body.size / MAX_STORED:.0%} of its 1 MiB."
            " Past that, upgrades fail. Add the files that the chart does not need to .helmignore.",
            context.hints.kubectl("describe", record),
            since=newest.created,
        )


def _awaiting_rollback(context: CheckContext) -> Finding | None:
    """Returns the finding that must stay open because the rollback that is meant to end it has not finished.

    A rollback passes through failed and pending-rollback. If it stopped there, the finding would give way to a milder
    one, or to one that waits, and the rule that asked for the rollback would no longer match.
    """
    view, memory, body = context.view, context.memory, context.view.body
    if not (memory.repairs.rolling_back and body and (body.failed_by_guardian or body.rollback)):
        return None
    kept = memory.finding(RELEASE_PENDING) if view.status in ("failed", "pending-rollback") else None
    intent = memory.repairs.intent
    if not kept and view.status == "pending-rollback" and intent and context.now - intent.began < ABANDONED:
        kept = memory.finding(RELEASE_FAILED)
    return kept if kept and kept.state != "waiting" else None


def _unfinished_rollback(context: CheckContext, kept: Finding) -> None:
    view = context.view
    what = "was stuck pending" if kept.check is RELEASE_PENDING else "failed"
    sentences = [f"Revision {kept.revision} {what}, and the rollback has not finished."]
    sentences += [f"Revision {view.revision} is {view.status} now.", _describe_last_deployed(view)]
    hint = context.rollback_hint()
    context.carried[kept.key] = replace(
        kept,
        message=printable(_with_reasons(context, sentences)),
        hint=str(hint),
        hint_permits=hint.permits if isinstance(hint, RepairCommand) else None,
        down=context.is_down(_should_be_running(view)),
    )


def _pending(context: CheckContext, newest: Record) -> None:
    view = context.view
    sentences = [f"Revision {newest.revision} is {view.status}, and Helm refuses other upgrades until that ends."]
    sentences += [
        _describe_last_deployed(view) if view.last_deployed else _describe_existing(view),
        "Before you act, check that no Helm still runs.",
    ]
    context.report(
        RELEASE_PENDING,
        _with_reasons(context, sentences),
        context.rollback_hint(),
        since=newest.created,
        down=context.is_down(_should_be_running(view)),
    )


def _failed(context: CheckContext, newest: Record) -> None:
    view = context.view
    how = {"failed": "failed", "superseded": "is superseded, with nothing newer"}.get(
        view.status, "has no known status"
    )
    sentences = [f"Revision {newest.revision} {how}."]
    hint = context.rollback_hint()
    if failure := view.body.failure if view.body else None:
        why = describe_failure(view, failure)
        sentences = [f"Revision {newest.revision} failed, because {why}.", advise(view, failure)]
        hint = fixing_hint(context, failure) or hint
    context.report(
        RELEASE_FAILED,
        _with_reasons(context, [*sentences, _describe_last_deployed(view)]),
        hint,
        since=newest.written or newest.created,
        cause=failure.cause.value if failure else None,
        down=context.is_down(_should_be_running(view)),
    )


def _uninstalling(context: CheckContext) -> None:
    view = context.view
    sentences = ["An uninstall began and has not ended.", _describe_existing(view)]
    held = [(obj, seen) for obj in view.declared if isinstance(seen := view.lookup(obj), LiveObject) and seen.deleting]
    if held := [(obj, seen) for obj, seen in held if seen.finalizers]:
        sentences.append(f"Finalizers hold {some(f'{obj} ({some(seen.finalizers)})' for obj, seen in held)}.")
    blocker = next(iter([*running_hooks(view), *(obj for obj, _ in held)]), None)
    context.report(
        RELEASE_UNINSTALLING,
        _with_reasons(context, sentences),
        context.hints.kubectl("describe", blocker)
        if blocker
        else context.restoring(context.hints.helm(context.memory, "history")),
        since=view.operation_began,
        down=context.is_down(view.declared),
    )


class _HookState(StrEnum):
    """A started hook's state. The values are the words that a message uses."""

    RUNNING = "is still running"
    FINISHED = "has finished"
    FAILED = "has failed"


def running_hooks(view: ReleaseView) -> list[ObjectId]:
    return [obj for obj, state in _hook_states(view).items() if state is _HookState.RUNNING]


def has_stopped_at_a_hook(view: ReleaseView) -> bool:
    """Whether Helm has given up an uninstall. It leaves the release uninstalling when a pre-delete hook fails."""
    failed = (obj for obj, state in _hook_states(view).items() if state is _HookState.FAILED)
    return view.status == "uninstalling" and any("pre-delete" in view.hooks[obj].events for obj in failed)


def _hook_states(view: ReleaseView) -> dict[ObjectId, _HookState]:
    """Returns each started hook's state, from its Job or Pod. The record still says Running after a hook ends."""
    states = {}
    for obj, hook in view.hooks.items():
        if hook.started and (health := view.health(obj)):
            ended = _HookState.FAILED if health.failed else _HookState.FINISHED
            states[obj] = ended if health.finished else _HookState.RUNNING
    return states


def _with_reasons(context: CheckContext, sentences: list[str]) -> str:
    view = context.view
    if view.status != "uninstalling":
        sentences.append(describe_workloads(context))
    for obj, state in _hook_states(view).items():
        why = main_diagnosis(health, context.now) if (health := view.health(obj)) else None
        sentences.append(f"The {'/'.join(view.hooks[obj].events)} hook {obj} {state}{f': {why.text}' if why else ''}.")
    if missing := sorted(f"{kind} ({version})" for (version, kind), unserved in view.unserved.items() if unserved):
        sentences.append(f"The cluster does not serve {some(missing)}, which Helm needs to go on.")
    if context.memory.observed.manager:
        sentences.append(f"It is managed by {context.memory.observed.manager}: fix it there.")
    return " ".join(filter(None, sentences))


def _describe_existing(view: ReleaseView) -> str:
    lookups = {obj: view.lookup(obj) for obj in view.declared}
    if not lookups or Unseen.UNKNOWN in lookups.values():
        return ""
    left = [obj for obj, seen in lookups.items() if isinstance(seen, LiveObject)]
    if len(left) == len(lookups):
        return f"All its objects exist ({len(left)})."
    return f"{len(left)} of its {counted(len(lookups), 'object')} exist" + (f": {some(left)}." if left else ".")


def _describe_last_deployed(view: ReleaseView) -> str:
    if view.rollback and (target := view.going_back_to):
        left = view.rollback.left.revision
        to = f"revision {target.revision}" if target.revision < left else "an earlier one"
        return f"A rollback from revision {left} to {to} has not finished, and a repair finishes it."
    if view.last_deployed and view.last_deployed is not view.records[-1]:
        return f"The last good revision is {(view.rollback.left if view.rollback else view.last_deployed).revision}."
    return "No good revision is left to go back to."


def _should_be_running(view: ReleaseView) -> list[ObjectId]:
    """Returns the objects that should exist now. An object that a stuck revision never created is not lost."""
    return [
        obj for obj in view.declared if obj in view.last_deployed_declared or isinstance(view.lookup(obj), LiveObject)
    ]


def _blame(finding: Finding, memory: Memory, evidence: Evidence) -> Actor | None:
    if finding.check is RELEASE_UNINSTALLING:
        return evidence.last(Act.UNINSTALL)
    is_of_revision = finding.check in (RELEASE_PENDING, RELEASE_FAILED) and evidence.view.status != "superseded"
    return evidence.reviser(finding.revision) if is_of_revision else None


CHECK = Check(
    reports=(RELEASE_PENDING, RELEASE_UNINSTALLING, RELEASE_FAILED, RECORD_UNREADABLE, RECORD_NEAR_LIMIT),
    step=step,
    applies=Applies.RECORDED,
    blame=_blame,
)
