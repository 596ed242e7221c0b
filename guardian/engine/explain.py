"""Builds a release's explanation from its latest view and its memory."""

from collections.abc import Mapping

from guardian.detect.hints import Hints
from guardian.detect.rollout import wait_hint
from guardian.health.verdict import describe, judge_workload
from guardian.model.checks import Check
from guardian.model.dependencies import Dependency
from guardian.model.explanation import DependencyState, Explanation, ObjectState, Revision
from guardian.model.finding import Finding
from guardian.model.ids import CLAIM, JOB, POD, ObjectId
from guardian.model.memory import Memory
from guardian.model.record import Body
from guardian.model.report import Report
from guardian.model.snapshot import ReleaseView, Unseen
from guardian.model.text import printable, some

_UNSEEN = {
    Unseen.ABSENT: ("missing", ""),
    Unseen.NO_API: ("missing", "the cluster does not serve its kind"),
    Unseen.UNKNOWN: ("unknown", "it could not be read"),
    Unseen.SKIPPED: ("unknown", "this user may not read it"),
}


def explain(
    report: Report, memory: Memory, view: ReleaseView, hints: Hints, bodies: Mapping[int, Body] | None = None
) -> Explanation:
    """Returns the release's explanation. `bodies` has the record bodies that were read besides those in the view."""
    opened = {
        record.revision: body for record, body in ((view.last_deployed, view.last_deployed_body),) if record and body
    }
    opened |= {view.revision: view.body} if view.revision and view.body else {}
    opened |= bodies or {}
    revisions = []
    for record in view.records:
        body = opened.get(record.revision) or Body(0)
        revisions.append(Revision(record.revision, record.status, record.created, body.chart, body.chart_version))
    objects = view.declared or dict.fromkeys([*(obj.id for obj in memory.observed.objects), *view.objects])
    states = tuple(_state(obj, memory, view, report.time) for obj in objects)
    steps = [step for finding in report.findings for step in _steps(finding, hints)]
    steps += [wait_hint(hints, view)] if any(each.state == "progressing" for each in states) else []
    return Explanation(
        report,
        memory,
        view.status or (memory.display_status if view.known else "unknown"),
        tuple(revisions),
        states,
        tuple(dict.fromkeys(steps)),
        dependency_states(memory, view, report.time),
    )


def dependency_states(memory: Memory, view: ReleaseView, now: float) -> tuple[DependencyState, ...]:
    """Returns today's dependencies, and the remembered ones whose workload or release is gone."""
    remembered = {
        seen.id: Dependency(seen.need, (seen.user,) if seen.user else ()) for seen in memory.dependencies.seen
    }
    states = []
    for obj, dependency in sorted({**remembered, **view.surroundings.dependencies}.items()):
        was_read = obj in view.objects or obj in view.surroundings.objects
        state = _state(obj, memory, view, now) if was_read else ObjectState(obj, "remembered", "")
        if state.state == "missing" and obj not in remembered and obj.type != CLAIM:
            state = ObjectState(obj, "absent", "")
        states.append(DependencyState(*state, dependency.need, dependency.users))
    return tuple(states)


def _steps(finding: Finding, hints: Hints) -> list[str]:
    steps = [] if finding.hint == hints.guardian("explain", finding.release) else [finding.hint]
    if finding.check.spec.next_command and finding.confirmed:
        steps.append(hints.guardian(finding.check.spec.next_command, finding.release))
    return steps


def _state(obj: ObjectId, memory: Memory, view: ReleaseView, now: float) -> ObjectState:
    seen = view.lookup(obj)
    if seen is Unseen.ABSENT and obj in view.declared and view.declared[obj].transient:
        return ObjectState(obj, "expired", "it is deleted when it has finished")
    if seen is Unseen.ABSENT and obj.type in (JOB, POD) and memory.observed.saw_complete(obj):
        return ObjectState(obj, "expired", "it was deleted after it had finished")
    if memory.lifecycle.removal and obj not in view.objects and obj.namespace and _goes_with_release(obj, memory):
        return ObjectState(obj, "missing", "it went with the release")  # A daemon stops reading a removed release.
    if isinstance(seen, Unseen):
        return ObjectState(obj, *_UNSEEN[seen])
    if seen.deleting:
        return ObjectState(obj, "terminating", printable(some(seen.finalizers)))
    verdict = judge_workload(seen.health, now) if seen.health else None
    if verdict is None and (drift := memory.finding(Check.OBJECT_DRIFTED, obj)):
        return ObjectState(obj, "drifted", some(field.path for field in drift.fields))
    if seen.health is None:
        return ObjectState(obj, "present", "")
    faultless = "progressing" if not seen.health.is_current else "present" if seen.health.unproven else "healthy"
    state = verdict.check.spec.object_state if verdict else "unknown" if seen.health.diagnoses is None else faultless
    return ObjectState(obj, state, printable(describe(seen.health, now)))


def _goes_with_release(obj: ObjectId, memory: Memory) -> bool:
    removal = memory.lifecycle.removal
    known_cause = removal is not None and removal.cause in ("uninstalled", "namespace-deleted", "imported")
    return known_cause and any(tracked.lasting and tracked.id == obj for tracked in memory.observed.objects)
