"""Says how far each of a release's objects has got since a deploy. Pure."""

from collections.abc import Iterator
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from guardian.detect.hints import Hints
from guardian.detect.workloads import workload_hint
from guardian.health.verdict import describe, judge_workload, main_diagnosis
from guardian.health.workloads import has_health
from guardian.model.health import Health
from guardian.model.ids import CLAIM, JOB, POD, ObjectId
from guardian.model.record import PENDING
from guardian.model.snapshot import LiveObject, ReleaseView, Unseen

_FINAL_CAUSES = ("image-invalid", "claim-lost")
_GIVEN_UP = ("deadline-exceeded", "aborted", "degraded", "stalled")  # The workload's own controller says so.


class Phase(Enum):
    CURRENT = auto()  # The object is as the newest revision asks.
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


def rollout_progress(view: ReleaseView, hints: Hints, now: float) -> Iterator[ObjectProgress]:
    """Yields the progress of each running hook, each workload, and each object that is missing."""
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
        if seen in (Unseen.UNKNOWN, Unseen.SKIPPED):
            # A deployer's rights often end at the namespace, and an object without a status has no rollout.
            if has_health(obj.type) and (obj.namespace or seen is Unseen.UNKNOWN):
                yield ObjectProgress(obj, Phase.UNREAD, "could not be read")
        elif not isinstance(seen, LiveObject) or seen.deleting:
            if not (pending or _may_be_absent(obj, view)):
                state = "is being deleted" if isinstance(seen, LiveObject) else "is missing"
                yield ObjectProgress(obj, Phase.FAILING, state, hint=hints.guardian("explain", view.release))
        elif seen.health:
            progress = _workload(obj, seen.health, hints, now)
            # Until Helm has applied the workload, its faults are those of the revision that is being replaced.
            is_earlier = pending and (seen.health.newest_pod or 0) < view.records[-1].created
            if is_earlier and progress.phase in (Phase.FAILING, Phase.FAILED):
                progress = progress._replace(phase=Phase.PROGRESSING)
            elif progress.phase is Phase.FAILED and _stalled_before(seen.health, view.records[-1].created):
                progress = progress._replace(phase=Phase.FAILING)
            yield progress


def _stalled_before(health: Health, deploy: float) -> bool:
    """A deploy can fix a stalled rollout and leave its template as it is, such as by adding a missing Secret."""
    return health.stall is not None and health.stall.since is not None and health.stall.since < deploy


def _may_be_absent(obj: ObjectId, view: ReleaseView) -> bool:
    """A Job may be tidied away, a token goes with its account, and an operator may remove its own workload."""
    declared = view.declared.get(obj)
    return declared is None or declared.transient or bool(declared.account) or obj.type == JOB


def _workload(obj: ObjectId, health: Health, hints: Hints, now: float) -> ObjectProgress:
    # An upgrade that fixes a crash loop must not be blamed for the pods that it replaces.
    if own := tuple(each for each in health.diagnoses or () if not each.outdated):
        health = replace(health, diagnoses=own)
    verdict, diagnosis = judge_workload(health, now), main_diagnosis(health, now)
    if health.is_current and not (verdict or diagnosis):
        is_done = health.finished and obj.type in (JOB, POD)
        return ObjectProgress(
            obj, Phase.CURRENT, "has completed" if is_done else "is ready" if obj.type != CLAIM else "exists"
        )
    is_observed = not (health.stall and health.stall.cause == "not-observed")
    fatal = [each for each in (health.trouble, diagnosis) if each and each.fatal and not each.outdated]
    phase = Phase.PROGRESSING
    if (
        health.failed
        or (health.stall and health.stall.cause in _GIVEN_UP)
        or (is_observed and any(each.cause in _FINAL_CAUSES for each in fatal))
    ):
        phase = Phase.FAILED
    elif is_observed and any(each.running is None for each in fatal):  # A container that is up again may stay up.
        phase = Phase.FAILING
    words = describe(health, now)
    text = words if verdict else f"has {words}" if health.wanted else f"is in progress: {words}"
    shown = (verdict.diagnosis if verdict else None) or diagnosis
    hint = workload_hint(hints, obj, shown, health)
    return ObjectProgress(obj, phase, text, shown.advice if shown else "", hint, shown.pod if shown else "")
