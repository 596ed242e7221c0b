"""Checks on the health of a release's workloads."""

from guardian.detect.context import CheckContext
from guardian.health.verdict import Verdict, describe, judge_workload, main_diagnosis
from guardian.model.checks import WORKLOAD_CHECKS, Check
from guardian.model.finding import Finding
from guardian.model.health import Health
from guardian.model.ids import POD, ObjectId
from guardian.model.snapshot import LiveObject
from guardian.model.times import MINUTE


def check(context: CheckContext) -> None:
    for obj, health in _workloads(context):
        _judge(context, obj, health)


def describe_workloads(context: CheckContext) -> str:
    """Returns sentences on the workloads of a stuck or failed release, because they are usually the cause."""
    workloads, unhealthy = _workloads(context), []
    for obj, health in workloads:
        if verdict := judge_workload(health, context.now):
            unhealthy.append(f"{obj} {verdict.summary}.")
        elif health.rolling or main_diagnosis(health, context.now):
            unhealthy.append(f"{obj} has {describe(health, context.now)}.")
    if len(unhealthy) > 2:
        unhealthy[2:] = [f"{len(unhealthy) - 2} more are not well."]
    ready = context.view.complete and any(health.wanted for _, health in workloads)
    return " ".join(unhealthy) or ("Its workloads are ready." if ready else "")


def _workloads(context: CheckContext) -> list[tuple[ObjectId, Health]]:
    lookups = (
        (obj, context.view.lookup(obj)) for obj in {**context.view.last_deployed_declared, **context.view.declared}
    )
    return [
        (obj, seen.health)
        for obj, seen in lookups
        if isinstance(seen, LiveObject) and seen.health and not seen.deleting
    ]


def _judge(context: CheckContext, obj: ObjectId, health: Health) -> None:
    before = next((f for f in context.memory.findings if f.object == obj and f.check in WORKLOAD_CHECKS), None)
    already = before is not None and (before.check, before.state) == (Check.WORKLOAD_UNAVAILABLE, "firing")
    verdict = judge_workload(health, context.now, unavailable_already=already)
    diagnosis = verdict.diagnosis if verdict else None
    up_for_now = diagnosis is not None and diagnosis.running is not None
    was_failing = before is not None and before.check is Check.WORKLOAD_FAILING
    # A crash-looping container that is up for now proves neither failure nor recovery.
    if before and (
        health.diagnoses is None or (was_failing and (up_for_now or _starting_again(context, health, verdict)))
    ):
        context.carry(lambda finding: finding is before)
        return
    if verdict is None:
        return
    since = verdict.since
    if diagnosis and diagnosis.running and since:
        since += max(context.now - diagnosis.running, 0)  # the time that it has been up does not count against it
    if before and _is_same_incident(before, verdict, health):
        since = min(since or before.since, before.since)
    advice = "Its pods or Events could not be read." if health.diagnoses is None else diagnosis and diagnosis.advice
    context.report(
        verdict.check,
        f"{obj} {verdict.summary}. {advice or ''}".strip(),
        _hint(context, obj, verdict, health),
        obj=obj,
        since=since,
        cause=diagnosis.cause if diagnosis else None,
        down=health.down,
        stage=health.stage,
    )


def _is_same_incident(before: Finding, verdict: Verdict, health: Health) -> bool:
    failing, was_failing = (check is Check.WORKLOAD_FAILING for check in (verdict.check, before.check))
    if failing or was_failing:
        return failing == was_failing or before.state != "waiting"
    if before.down and health.down:  # The incident is new if the workload was available between two reads.
        return before.state != "waiting" or (health.flapped or 0) <= before.first_seen
    return before.stage == health.stage


def _starting_again(context: CheckContext, health: Health, verdict: Verdict | None) -> bool:
    """Whether a failing pod may be between two tries.

    A pod shows no reason while its image is being pulled, or just after it was replaced.
    """
    silent = verdict is not None and verdict.diagnosis is None and health.short
    return silent and context.now - (health.changed or 0) < MINUTE


def _hint(context: CheckContext, obj: ObjectId, verdict: Verdict, health: Health) -> str:
    diagnosis = verdict.diagnosis
    if not (diagnosis and diagnosis.pod):
        return context.hints.kubectl("describe", obj)
    pod = ObjectId(*POD, obj.namespace, diagnosis.pod)
    if not diagnosis.container:
        return context.hints.kubectl("describe", pod)
    earlier = ["--previous"] if diagnosis.fatal and not health.finished else []
    return context.hints.kubectl("logs", pod, "-c", diagnosis.container, *earlier)
