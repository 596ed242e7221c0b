"""Checks on the health of a release's workloads."""

from guardian.detect.case import Case
from guardian.health.verdict import Verdict, describe, judge_workload, main_diagnosis
from guardian.model.finding import WORKLOAD_CHECKS, Check, Finding
from guardian.model.health import Health
from guardian.model.ids import POD, ObjectId
from guardian.model.snapshot import Live
from guardian.model.times import MINUTE


def check(case: Case) -> None:
    for obj, health in _workloads(case):
        _judge(case, obj, health)


def what_they_do(case: Case) -> str:
    """For the finding on a stuck or failed release, since its workloads are usually why."""
    workloads, unwell = _workloads(case), []
    for obj, health in workloads:
        if verdict := judge_workload(health, case.now):
            unwell.append(f"{obj} {verdict.summary}.")
        elif health.rolling or main_diagnosis(health, case.now):
            unwell.append(f"{obj} has {describe(health, case.now)}.")
    if len(unwell) > 2:
        unwell[2:] = [f"{len(unwell) - 2} more are not well."]
    ready = case.view.complete and any(health.wanted for _, health in workloads)
    return " ".join(unwell) or ("Its workloads are ready." if ready else "")


def _workloads(case: Case) -> list[tuple[ObjectId, Health]]:
    sightings = ((obj, case.view.sighting(obj)) for obj in {**case.view.good_declared, **case.view.declared})
    return [
        (obj, seen.health) for obj, seen in sightings if isinstance(seen, Live) and seen.health and not seen.deleting
    ]


def _judge(case: Case, obj: ObjectId, health: Health) -> None:
    before = next((f for f in case.memory.findings if f.object == obj and f.check in WORKLOAD_CHECKS), None)
    already = before is not None and (before.check, before.state) == (Check.WORKLOAD_UNAVAILABLE, "firing")
    verdict = judge_workload(health, case.now, unavailable_already=already)
    diagnosis = verdict.diagnosis if verdict else None
    up_for_now = diagnosis is not None and diagnosis.running is not None
    was_failing = before is not None and before.check is Check.WORKLOAD_FAILING
    # While a crash looper is up, nothing is proved either way.
    if before and (
        health.diagnoses is None or (was_failing and (up_for_now or _starting_again(case, health, verdict)))
    ):
        case.carry(lambda finding: finding is before)
        return
    if verdict is None:
        return
    since = verdict.since
    if diagnosis and diagnosis.running and since:
        since += max(case.now - diagnosis.running, 0)  # the time that it has been up does not count against it
    if before and _is_the_same_trouble(before, verdict, health):
        since = min(since or before.since, before.since)
    advice = "Its pods or Events could not be read." if health.diagnoses is None else diagnosis and diagnosis.advice
    case.report(
        verdict.check,
        f"{obj} {verdict.summary}. {advice or ''}".strip(),
        _hint(case, obj, verdict, health),
        obj=obj,
        since=since,
        cause=diagnosis.cause if diagnosis else None,
        down=health.down,
        stage=health.stage,
    )


def _is_the_same_trouble(before: Finding, verdict: Verdict, health: Health) -> bool:
    failing, was_failing = (check is Check.WORKLOAD_FAILING for check in (verdict.check, before.check))
    if failing or was_failing:
        return failing == was_failing or before.state != "waiting"
    if before.down and health.down:  # unless it was available for a while between two looks
        return before.state != "waiting" or (health.flapped or 0) <= before.first_seen
    return before.stage == health.stage


def _starting_again(case: Case, health: Health, verdict: Verdict | None) -> bool:
    """Between two tries a pod shows no reason at all: its image is being pulled, or it has just been replaced."""
    silent = verdict is not None and verdict.diagnosis is None and health.short
    return silent and case.now - (health.changed or 0) < MINUTE


def _hint(case: Case, obj: ObjectId, verdict: Verdict, health: Health) -> str:
    diagnosis = verdict.diagnosis
    if not (diagnosis and diagnosis.pod):
        return case.hints.kubectl("describe", obj)
    pod = ObjectId(*POD, obj.namespace, diagnosis.pod)
    if not diagnosis.container:
        return case.hints.kubectl("describe", pod)
    earlier = ["--previous"] if diagnosis.fatal and not health.finished else []
    return case.hints.kubectl("logs", pod, "-c", diagnosis.container, *earlier)
