"""Says how far each of a release's objects has got since a deploy. Pure."""

from collections.abc import Iterator
from dataclasses import replace
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from guardian.checks.workloads.check import describe, judge_workload, workload_hint
from guardian.core.health import Health, main_diagnosis
from guardian.core.hints import Hints
from guardian.core.ids import CLAIM, JOB, POD, ObjectId
from guardian.core.record import PENDING
from guardian.core.times import MINUTE
from guardian.core.view import ApiServiceSpec, LiveObject, ReleaseView, Unseen
from guardian.health.workloads import has_health

_FINAL_CAUSES = ("image-invalid", "claim-lost")
_GIVEN_UP = ("deadline-exceeded", "aborted", "degraded", "stalled")  # The workload's own controller says so.
_NO_STATUS = "is unchecked, because no status says whether it works"
_EVENTS_LAST = 60 * MINUTE  # the API server's default


class Phase(StrEnum):
    CURRENT = auto()  # The object is as the newest revision asks.
    UNCHECKED = auto()  # Nothing can show whether the object works, so the rollout does not wait for it.
    UNREAD = auto()  # The object could not be read.
    PROGRESSING = auto()  # The object is on its way, and nothing shows that it cannot get there.
    FAILING = auto()  # The object has a fault that may still pass, such as a crash loop.
    FAILED = auto()  # The object cannot recover without a change.


class ObjectProgress(NamedTuple):
    object: ObjectId
    phase: Phase
    text: str  # follows the object's name
    advice: str = ""
    hint: str = ""
    pod: str = ""  # the pod that has the fault
    health: Health | None = None  # of a workload that is current


class JobEnd(Enum):
    COMPLETED = auto()
    FAILED = auto()
    UNTOLD = auto()  # No Event says how the Job ended.
    UNREAD = auto()  # Its Events could not be read.


class Traces(NamedTuple):
    """What pods and Events show of a rollout, and the release's own objects do not."""

    jobs: dict[ObjectId, JobEnd]  # for each Job that is gone
    restarts: dict[ObjectId, float | None]  # each workload's last restart, or 0; None if its pods could not be read


def rollout_progress(view: ReleaseView, traces: Traces, hints: Hints, now: float) -> Iterator[ObjectProgress]:
    """Yields the progress of each running hook, each workload, and each object that is missing or was not read."""
    pending = view.status in PENDING
    for obj, hook in view.hooks.items() if pending else ():
        if hook.started and isinstance(seen := view.lookup(obj), LiveObject) and seen.health:
            progress = _workload(obj, seen.health, hints, now)
            # This may be the hook of an earlier run, which Helm is about to replace.
            phase = Phase.FAILING if progress.phase is Phase.FAILED else progress.phase
            runs = phase is Phase.PROGRESSING and not main_diagnosis(seen.health, now)
            state = "is still running" if runs else progress.text
            yield progress._replace(phase=phase, text=f"(the {'/'.join(hook.events)} hook) {state}")
    for obj in (*view.declared, *view.operated):
        seen = view.lookup(obj)
        if seen is Unseen.SKIPPED and not obj.namespace:  # A deployer's rights often end at the namespace.
            yield ObjectProgress(obj, Phase.UNCHECKED, "is unchecked, because you may not read it")
        elif seen in (Unseen.UNKNOWN, Unseen.SKIPPED) or traces.restarts.get(obj, 0) is None:
            yield ObjectProgress(obj, Phase.UNREAD, "could not be read")
        elif obj in traces.jobs:
            yield _removed_job(obj, traces.jobs[obj], view, now)
        elif isinstance(seen, LiveObject) and seen.deleting and obj.type == JOB and seen.health and not pending:
            yield _workload(obj, seen.health, hints, now)
        elif not isinstance(seen, LiveObject) or seen.deleting:
            if not (pending or _may_be_absent(obj, view)):
                state = "is being deleted" if isinstance(seen, LiveObject) else "is missing"
                yield ObjectProgress(obj, Phase.FAILING, state, hint=hints.guardian("explain", view.release))
            elif not pending and obj.type == POD:
                yield ObjectProgress(obj, Phase.UNCHECKED, "is unchecked, because it has been removed")
        elif seen.health:
            progress = _workload(obj, seen.health, hints, now)
            # Until Helm has applied the workload, its faults are those of the revision that is being replaced.
            is_earlier = pending and (seen.health.newest_pod or 0) < view.records[-1].created
            if is_earlier and progress.phase in (Phase.FAILING, Phase.FAILED):
                progress = progress._replace(phase=Phase.PROGRESSING)
            elif progress.phase is Phase.FAILED and _stalled_before(seen.health, view.records[-1].created):
                progress = progress._replace(phase=Phase.FAILING)
            yield progress
        elif isinstance(seen.spec, ApiServiceSpec) and not seen.spec.available:
            yield ObjectProgress(obj, Phase.PROGRESSING, f"is not available{seen.spec.reason}")
        elif has_health(obj.type):
            yield ObjectProgress(obj, Phase.UNCHECKED, _NO_STATUS)
        if obj.type.custom and isinstance(seen, LiveObject) and obj.namespace and not view.surroundings.owners_searched:
            yield ObjectProgress(obj, Phase.UNREAD, "may own workloads, which could not be read")


def wait_hint(hints: Hints, view: ReleaseView) -> str:
    """Returns the command that waits for the newest revision. A rollback passes only if it is named."""
    named = ("--revision", str(view.revision)) if view.body and view.body.rollback else ()
    return hints.guardian("wait", view.release, *named)


def _removed_job(job: ObjectId, end: JobEnd, view: ReleaseView, now: float) -> ObjectProgress:
    """A time to live removes a Job that has failed, just as it removes one that has completed."""
    if end is JobEnd.COMPLETED:
        return ObjectProgress(job, Phase.CURRENT, "has completed")
    if end is JobEnd.FAILED:
        return ObjectProgress(job, Phase.FAILED, "has failed, and has been removed", "Its Events have the reason.")
    # A restore leaves out a Job that had done its work.
    if now - view.records[-1].created > _EVENTS_LAST or (view.body and view.body.restored):
        return ObjectProgress(job, Phase.UNCHECKED, "is unchecked, because it has been removed")
    if end is JobEnd.UNREAD:
        return ObjectProgress(job, Phase.UNREAD, "has been removed, and its Events could not be read")
    return ObjectProgress(job, Phase.FAILING, "has been removed, and no Event says that it completed")


def _stalled_before(health: Health, deploy: float) -> bool:
    """A deploy can fix a stalled rollout and leave its template as it is, such as by adding a missing Secret."""
    return health.stall is not None and health.stall.since is not None and health.stall.since < deploy


def _may_be_absent(obj: ObjectId, view: ReleaseView) -> bool:
    """A Job may be tidied away, a token goes with its account, and an operator may remove its own workload."""
    declared = view.declared.get(obj)
    return declared is None or declared.transient or bool(declared.account) or obj.type == JOB


def _at_rest(obj: ObjectId, health: Health) -> ObjectProgress:
    if health.note == "suspended":
        return ObjectProgress(obj, Phase.UNCHECKED, "is unchecked, because it is suspended")
    if health.unproven:
        return ObjectProgress(obj, Phase.UNCHECKED, _NO_STATUS)
    if health.finished:
        text = "has completed"
    elif obj.type == CLAIM:
        text = "exists"
    elif health.selector and not health.wanted:
        text = "wants no pods"
    else:
        text = "is ready" if health.note in ("", "ready") else f"is ready ({health.note})"
    return ObjectProgress(obj, Phase.CURRENT, text, health=health)


def _workload(obj: ObjectId, health: Health, hints: Hints, now: float) -> ObjectProgress:
    # An upgrade that fixes a crash loop must not be blamed for the pods that it replaces.
    if own := tuple(each for each in health.diagnoses or () if not each.outdated):
        health = replace(health, diagnoses=own)
    verdict, diagnosis = judge_workload(health, now), main_diagnosis(health, now)
    if health.is_current and not (verdict or diagnosis):
        return _at_rest(obj, health)
    is_observed = not (health.stall and health.stall.cause == "not-observed")
    fatal = [each for each in (health.trouble, diagnosis) if each and each.fatal and not each.outdated]
    phase = Phase.PROGRESSING
    if (
        (health.failed and obj.type in (JOB, POD))
        or (health.stall and health.stall.cause in _GIVEN_UP)
        or (is_observed and any(each.cause in _FINAL_CAUSES for each in fatal))
    ):
        phase = Phase.FAILED
    # An operator may try a failed resource again, and a container that is up again may stay up.
    elif health.failed or (is_observed and any(each.running is None for each in fatal)):
        phase = Phase.FAILING
    words = describe(health, now)
    text = words if verdict else f"has {words}" if health.wanted else f"is in progress: {words}"
    shown = (verdict.diagnosis if verdict else None) or diagnosis
    hint = workload_hint(hints, obj, shown, health)
    return ObjectProgress(obj, phase, text, shown.advice if shown else "", hint, shown.pod if shown else "")
