"""The findings on a workload, and the one verdict that its health leads to."""

from typing import NamedTuple

from guardian.core import ids
from guardian.core.finding import FindingType, Subject
from guardian.core.health import Diagnosis, Health, main_diagnosis
from guardian.core.ids import ObjectId
from guardian.core.times import MINUTE

WORKLOAD_FAILING = FindingType(
    "WorkloadFailing", Subject.WORKLOAD, "is failing", object_state="failing", names_object=True
)
WORKLOAD_UNAVAILABLE = FindingType(
    "WorkloadUnavailable",
    Subject.WORKLOAD,
    "has too few ready replicas",
    object_state="unavailable",
    names_object=True,
    restarts_with_rollout=True,
)
ROLLOUT_STALLED = FindingType(
    "RolloutStalled", Subject.WORKLOAD, "has stopped rolling out", object_state="stalled", names_object=True
)
WORKLOAD_CHECKS = WORKLOAD_FAILING, WORKLOAD_UNAVAILABLE, ROLLOUT_STALLED

_FLAP_WINDOW = 2 * MINUTE
_LONG_OUTAGE = 10 * MINUTE
_STALL_AFTER = 2 * MINUTE  # A rollout with no deadline of its own is stalled after this long without progress.


class Verdict(NamedTuple):
    check: FindingType
    summary: str  # follows the workload's name
    diagnosis: Diagnosis | None
    since: float | None


def judge_workload(health: Health, now: float) -> Verdict | None:
    """Returns the workload's verdict, or None if the workload is healthy."""
    diagnosis = main_diagnosis(health, now)
    ready = (
        [f"has {min(health.ready, health.wanted)} of {health.wanted} pods ready"]
        if health.wanted and not health.finished
        else []
    )
    own = health.trouble
    if cause := next((d for d in (own, diagnosis) if d and d.fatal), None):
        detail = diagnosis if diagnosis and diagnosis.fatal else cause
        since = cause.since or health.changed
        if health.short and health.short_since and now - health.short_since >= _LONG_OUTAGE:
            since = min(since or now, health.short_since)  # an old outage does not become new by getting worse
        return Verdict(WORKLOAD_FAILING, _sentence(ready, cause, detail), detail._replace(cause=cause.cause), since)
    stall = health.stall or _stall_without_deadline(health, now)
    if stall and not health.down:
        summary = _sentence(ready, stall, diagnosis)
        detail = (diagnosis or stall)._replace(cause=stall.cause)
        return Verdict(ROLLOUT_STALLED, summary, detail, stall.since or health.changed)
    shown = diagnosis or own
    # A Job or claim wants no replicas, and can be held up all the same.
    if health.short or (shown and not health.wanted):
        times = [health.progress] if health.rolling and not health.down else [health.short_since, health.changed]
        since = min(filter(None, times), default=None) if health.wanted else shown and shown.since
        return Verdict(WORKLOAD_UNAVAILABLE, _sentence(ready, shown or stall), shown or stall, since)
    return None


def describe(health: Health, now: float) -> str:
    """Returns a few words on the state of a workload, healthy or not."""
    if verdict := judge_workload(health, now):
        return verdict.summary
    ready = f"{min(health.ready, health.wanted)} of {health.wanted} pods ready" if health.wanted else ""
    idle = "scaled to zero" if health.selector else "" if health.unproven else "healthy"
    words = ", ".join(filter(None, [ready, health.note, health.rolling or health.unfinished])) or idle
    diagnosis = main_diagnosis(health, now)
    return f"{words}: {diagnosis.text}" if diagnosis else words


def _stall_without_deadline(health: Health, now: float) -> Diagnosis | None:
    if health.rolling and not health.deadline and health.progress and now - health.progress >= _STALL_AFTER:
        return Diagnosis("no-progress", f"its rollout has stopped, with {health.rolling}", since=health.progress)
    return None


def _sentence(ready: list[str], *diagnoses: Diagnosis | None) -> str:
    causes = "; ".join(dict.fromkeys(diagnosis.text for diagnosis in diagnoses if diagnosis))
    return ": ".join(filter(None, [*(ready or ["is unhealthy"]), causes]))


def looks_unhealthy(obj: ObjectId, health: Health, now: float, *, was_failing: bool = False) -> bool:
    """Whether a workload's own status gives a reason to read its pods and Events."""
    if not (health.selector or obj.type in (ids.POD, ids.CLAIM)) or (health.finished and not health.failed):
        return False
    # A crash looper is Ready for a moment after each restart.
    flapped = health.flapped is not None and now - health.flapped < _FLAP_WINDOW
    surging = bool(health.rolling or health.stall) and health.wanted > 0
    return health.short or health.suspect or health.failed or surging or flapped or was_failing
