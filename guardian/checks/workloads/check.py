"""Checks on the health of a release's workloads. A workload's health leads to one verdict."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from guardian.checks.dependencies.needs import SEEN_DEPENDENCIES, forbidden_objects, operated_places
from guardian.checks.interface import Check, CheckContext, Question
from guardian.core import ids
from guardian.core.finding import Finding, FindingType, Subject
from guardian.core.health import Diagnosis, Health, main_diagnosis
from guardian.core.hints import Hints
from guardian.core.ids import POD, WORKLOADS, Kind, ObjectId
from guardian.core.memory import Memory
from guardian.core.times import MINUTE
from guardian.core.view import LiveObject, Need, ReleaseView, is_gone
from guardian.health.workloads import has_health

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

    own = health.trouble
    if cause := next((d for d in (own, diagnosis) if d and d.fatal), None):
        detail = diagnosis if diagnosis and diagnosis.fatal else cause
        since = cause.since or health.changed
        if health.short and health.short_since and now - health.short_since >= _LONG_OUTAGE:
            since = min(since or now, health.short_since)  # an old outage does not become new by getting worse
        return Verdict(WORKLOAD_FAILING, _sentence(health, cause, detail), detail._replace(cause=cause.cause), since)
    stall = health.stall or _stall_without_deadline(health, now)
    if stall and not health.down:
        summary = _sentence(health, stall, diagnosis)
        detail = (diagnosis or stall)._replace(cause=stall.cause)
        return Verdict(ROLLOUT_STALLED, summary, detail, stall.since or health.changed)
    shown = diagnosis or own
    # A Job or claim wants no replicas, and can be held up all the same.
    if health.short or (shown and not health.wanted):
        times = [health.progress] if health.rolling and not health.down else [health.short_since, health.changed]
        since = min(filter(None, times), default=None) if health.wanted else shown and shown.since
        return Verdict(WORKLOAD_UNAVAILABLE, _sentence(health, shown or stall), shown or stall, since)
    return None


def describe(health: Health, now: float) -> str:
    """Returns a few words on the state of a workload, healthy or not."""
    if verdict := judge_workload(health, now):
        return verdict.summary
    ready = _pods_ready(health) if health.wanted else ""
    idle = "scaled to zero" if health.selector else "" if health.unproven else "healthy"
    words = ", ".join(filter(None, [ready, health.note, health.rolling or health.unfinished])) or idle
    diagnosis = main_diagnosis(health, now)
    return f"{words}: {diagnosis.text}" if diagnosis else words


def _stall_without_deadline(health: Health, now: float) -> Diagnosis | None:
    if health.rolling and not health.deadline and health.progress and now - health.progress >= _STALL_AFTER:
        return Diagnosis("no-progress", f"its rollout has stopped, with {health.rolling}", since=health.progress)
    return None


def _pods_ready(health: Health) -> str:
    return f"{min(health.ready, health.wanted)} of {health.wanted} pods ready"


def _sentence(health: Health, *diagnoses: Diagnosis | None) -> str:
    state = f"has {_pods_ready(health)}" if health.wanted and not health.finished else "is unhealthy"
    causes = "; ".join(dict.fromkeys(diagnosis.text for diagnosis in diagnoses if diagnosis))
    return f"{state}: {causes}" if causes else state


def looks_unhealthy(obj: ObjectId, health: Health, now: float, *, was_failing: bool = False) -> bool:
    """Whether a workload's own status gives a reason to read its pods and Events."""
    if not (health.selector or obj.type in (ids.POD, ids.CLAIM)) or (health.finished and not health.failed):
        return False
    # A crash looper is Ready for a moment after each restart.
    flapped = health.flapped is not None and now - health.flapped < _FLAP_WINDOW
    surging = bool(health.rolling or health.stall) and health.wanted > 0
    return health.short or health.suspect or health.failed or surging or flapped or was_failing


_MILDEST_FIRST = (ROLLOUT_STALLED, WORKLOAD_UNAVAILABLE, WORKLOAD_FAILING)
JOB_HAS_FAILED = "failed"  # the stage of a finding on a Job that has ended
_CRASHES = ("crash-loop", "out-of-memory", "liveness-probe")
_REFUSAL_MESSAGE = 'jsonpath={.status.conditions[?(@.type=="ReplicaFailure")].message}{"\\n"}'
_FIRST_RUN = 30  # A crash looper's replacement is Ready until its first crash, so it must last this many seconds.


def step(context: CheckContext) -> None:
    for obj, health in _workloads(context.view):
        _judge(context, obj, health)
    for finding in context.memory.findings:
        if finding.stage == JOB_HAS_FAILED and finding.object and _has_expired(context, finding.object, finding):
            context.report(
                finding.check,
                f"{finding.object} failed, and its time to live has since removed it. Deploy again to run it again.",
                context.hints.guardian("history", finding.release),
                forget_if="If that is not needed",
                obj=finding.object,
                cause=finding.cause,
                stage=JOB_HAS_FAILED,
            )
    view = context.view
    for each in SEEN_DEPENDENCIES.of(context.memory):
        if each.need is Need.OPERATOR_MADE and not isinstance(view.operated.get(each.id), LiveObject):
            is_hidden = view.is_unread(each.id) or (each.user and view.is_unread(each.user))
            if is_hidden or not view.surroundings.owners_searched:
                context.carry_object(each.id, WORKLOAD_CHECKS)


def _has_expired(context: CheckContext, job: ObjectId, finding: Finding) -> bool:
    view = context.view
    is_same = finding.revision == view.revision and job in view.declared and view.declared[job].transient
    return is_same and is_gone(view.lookup(job))


def without_outranked(findings: list[Finding], memory: Memory, view: ReleaseView) -> list[Finding]:
    """Drops a workload's finding once a worse one on the same workload has stopped waiting."""
    worst: dict[ObjectId | None, int] = {}
    for finding in findings:
        if finding.check in WORKLOAD_CHECKS and finding.state != "waiting":
            worst[finding.object] = max(worst.get(finding.object, 0), _rank(finding.check))
    return [f for f in findings if f.check not in WORKLOAD_CHECKS or _rank(f.check) >= worst.get(f.object, 0)]


def ends_of_first_runs(memory: Memory, view: ReleaseView) -> Iterator[float]:
    """Yields the times at which a crash looper's new pods will have lasted long enough to count as healthy."""
    for finding in memory.findings:
        if (health := view.health(finding.object)) and (end := _end_of_first_run(finding, health)):
            yield end


def describe_workloads(context: CheckContext) -> str:
    """Returns sentences on the workloads of a stuck or failed release, because they are usually the cause."""
    workloads, unhealthy = _workloads(context.view), []
    for obj, health in workloads:
        if verdict := judge_workload(health, context.now):
            unhealthy.append(f"{obj} {verdict.summary}.")
        elif health.rolling or main_diagnosis(health, context.now):
            unhealthy.append(f"{obj} has {describe(health, context.now)}.")
    if len(unhealthy) > 2:
        unhealthy[2:] = [f"{len(unhealthy) - 2} more are unhealthy."]
    ready = context.view.complete and any(health.wanted for _, health in workloads)
    return " ".join(unhealthy) or ("Its workloads are ready." if ready else "")


def _workloads(view: ReleaseView) -> list[tuple[ObjectId, Health]]:
    return [(obj, health) for obj in _judged(view) if (health := view.health(obj)) and not is_gone(view.lookup(obj))]


def _judged(view: ReleaseView) -> Iterable[ObjectId]:
    return {**view.last_deployed_declared, **view.declared, **view.operated}


def _judge(context: CheckContext, obj: ObjectId, health: Health) -> None:
    earlier = [finding for check in _MILDEST_FIRST if (finding := context.memory.finding(check, obj))]
    verdict = judge_workload(health, context.now)
    diagnosis = verdict.diagnosis if verdict else None
    up_for_now = diagnosis is not None and diagnosis.running is not None
    was_failing = any(finding.check is WORKLOAD_FAILING for finding in earlier)
    # A crash-looping container that is up for now proves neither failure nor recovery.
    if earlier and (
        health.diagnoses is None or (was_failing and (up_for_now or _starting_again(context, health, verdict)))
    ):
        context.carried.update({finding.key: finding for finding in earlier})
        return
    # An incident that has fired stays open until the workload is healthy, or until a worse finding fires.
    incident = next((finding for finding in earlier if finding.state != "waiting"), None)
    if incident and (verdict.check is not incident.check if verdict else _is_unsettled(context, incident, health)):
        _keep_open(context, incident, health, workload_hint(context.hints, obj, diagnosis, health))
        if verdict and _rank(verdict.check) < _rank(incident.check):
            return
    if verdict is None:
        return
    before = context.memory.finding(verdict.check, obj) or next(iter(earlier), None)
    since = verdict.since
    if diagnosis and diagnosis.running and since:
        since += max(context.now - diagnosis.running, 0)  # the time that it has been up does not count against it
    if before and _is_same_incident(before, verdict, health):
        since = min(since or before.since, before.since)
    advice = "Its pods or Events could not be read." if health.diagnoses is None else diagnosis and diagnosis.advice
    context.report(
        verdict.check,
        f"{obj} {verdict.summary}. {advice or ''}".strip(),
        workload_hint(context.hints, obj, diagnosis, health),
        obj=obj,
        since=since,
        cause=diagnosis.cause if diagnosis else None,
        down=health.down,
        stage=JOB_HAS_FAILED if health.failed else health.stage,
        generation=health.generation,
        lacks=lacking(health, context.now),
    )


def _rank(check: FindingType) -> int:
    return _MILDEST_FIRST.index(check)


def _is_unsettled(context: CheckContext, incident: Finding, health: Health) -> bool:
    """Whether a workload that shows no fault has yet to prove that it is healthy."""
    starting_job = health.suspect and health.selector
    return bool(health.rolling or health.outdated or starting_job) or context.now < _end_of_first_run(incident, health)


def _end_of_first_run(finding: Finding, health: Health) -> float:
    """Returns 0 unless the finding's crashing pods were replaced by pods with the same spec."""
    same_spec = finding.generation == health.generation and finding.stage != JOB_HAS_FAILED
    replaced = (health.newest_pod or 0) > finding.first_seen
    return (health.changed or 0) + _FIRST_RUN if finding.cause in _CRASHES and same_spec and replaced else 0


def _keep_open(context: CheckContext, incident: Finding, health: Health, hint: str) -> None:
    """Reports the incident with today's state. It keeps its cause, because a rule may route it by that."""
    verdict, cause = judge_workload(health, context.now), f" ({incident.cause})" if incident.cause else ""
    state = verdict.summary if verdict else f"has {describe(health, context.now)}"
    if health.outdated and not verdict:
        state = "has changed, and its controller has not reported on the change yet"
    context.report(
        incident.check,
        f"{incident.object} {state}. It has not recovered from being {incident.check.object_state}{cause}.",
        hint,
        obj=incident.object,
        since=incident.since,
        cause=incident.cause,
        down=health.down,
        stage=incident.stage,
        generation=incident.generation,
        lacks=lacking(health, context.now),
    )


def _is_same_incident(before: Finding, verdict: Verdict, health: Health) -> bool:
    failing, was_failing = (check is WORKLOAD_FAILING for check in (verdict.check, before.check))
    if before.state != "waiting":  # A stalled rollout that loses its pods is a new outage, with a clock of its own.
        return failing or verdict.check is before.check
    if failing or was_failing:
        return failing == was_failing
    if before.down and health.down:  # The incident is new if the workload was available between two reads.
        return (health.flapped or 0) <= before.first_seen
    return before.stage == health.stage


def _starting_again(context: CheckContext, health: Health, verdict: Verdict | None) -> bool:
    """Whether a failing pod may be between two tries.

    A pod shows no reason while its image is being pulled, or just after it was replaced.
    """
    silent = verdict is not None and verdict.diagnosis is None and health.short
    return silent and context.now - (health.changed or 0) < MINUTE


def workload_hint(hints: Hints, obj: ObjectId, diagnosis: Diagnosis | None, health: Health) -> str:
    """Returns the kubectl command that shows most about what is wrong with a workload."""
    if not (diagnosis and diagnosis.pod):
        if health.trouble and health.trouble.cause == "pods-refused":
            # `describe` leaves out a condition's message, and a Deployment's refusals are Events of its ReplicaSet.
            return hints.kubectl("get", obj, "-o", _REFUSAL_MESSAGE)
        return hints.kubectl("describe", obj)
    pod = ObjectId(*POD, obj.namespace, diagnosis.pod)
    if not diagnosis.container:
        return hints.kubectl("describe", pod)
    earlier = ["--previous"] if diagnosis.fatal and not health.finished else []
    return hints.kubectl("logs", pod, "-c", diagnosis.container, *earlier)


def lacking(health: Health, now: float) -> tuple[tuple[str, str], ...]:
    """Returns the kind and name of each object that the workload's finding names as absent."""
    return tuple(dict.fromkeys(d.lacks for d in (health.trouble, main_diagnosis(health, now)) if d and d.lacks))


def _questions(view: ReleaseView, memory: Memory) -> Iterator[Question]:
    for obj in _judged(view):
        if (health := view.health(obj)) and health.diagnoses is None:
            yield Question(WORKLOAD_CHECKS, obj, (POD, Kind("", "Event")), obj.namespace)
    for obj, need in forbidden_objects(view, memory).items():
        if has_health(obj.type) and (need is None or obj.type in WORKLOADS):
            yield Question.about(obj, WORKLOAD_CHECKS)
    for place in () if view.surroundings.owners_searched else operated_places(view):
        yield Question.about(place, WORKLOAD_CHECKS)


def _is_restless(view: ReleaseView, now: float) -> bool:
    lookups = (*view.objects.items(), *view.surroundings.objects.items())
    healths = ((obj, seen.health) for obj, seen in lookups if isinstance(seen, LiveObject) and seen.health)
    return any(
        health.rolling or health.unfinished or health.diagnoses or looks_unhealthy(obj, health, now)
        for obj, health in healths
    )


CHECK = Check(
    reports=WORKLOAD_CHECKS,
    step=step,
    questions=_questions,
    without_explained=without_outranked,
    timers=ends_of_first_runs,
    is_restless=_is_restless,
    can_accept=lambda finding: finding.stage == JOB_HAS_FAILED,
)
