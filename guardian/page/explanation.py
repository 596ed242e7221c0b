"""What `guardian explain` and the page show about one release, built from its latest view and its memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from guardian.checks.cutoff.check import stranded_claims
from guardian.checks.dependencies.needs import SEEN_DEPENDENCIES
from guardian.checks.drift.check import OBJECT_DRIFTED
from guardian.checks.workloads.check import describe, judge_workload
from guardian.checks.workloads.rollout import wait_hint
from guardian.core.fields import Json
from guardian.core.finding import Finding
from guardian.core.hints import Hints
from guardian.core.ids import CLAIM, JOB, POD, ObjectId
from guardian.core.memory import Memory
from guardian.core.record import Body
from guardian.core.report import Report, entry_json, object_json, report_json
from guardian.core.text import printable, some
from guardian.core.times import format_time
from guardian.core.view import Dependency, Need, ReleaseView, Unseen

FAULTLESS = ("healthy", "present", "expired")  # the states of an object that call for nothing


class Revision(NamedTuple):
    revision: int
    status: str
    created: float
    chart: str  # empty if its record was not opened
    chart_version: str


class ObjectState(NamedTuple):
    object: ObjectId
    state: str
    detail: str


class DependencyState(NamedTuple):
    object: ObjectId
    state: str
    detail: str
    need: Need
    users: tuple[ObjectId, ...]

    @property
    def reason(self) -> str:
        """Why the release needs the object, in words."""
        if self.need is Need.CRD:
            return "from the chart's crds/"
        return f"{'made for' if self.need is Need.OPERATOR_MADE else 'needed by'} {some(self.users)}"


@dataclass(frozen=True, slots=True)
class Explanation:
    report: Report  # on this release alone
    memory: Memory
    status: str  # its newest record's, or else vanished, orphaned, removed or unknown
    revisions: tuple[Revision, ...]
    objects: tuple[ObjectState, ...]
    steps: tuple[str, ...]
    dependencies: tuple[DependencyState, ...] = ()


def explanation_json(explanation: Explanation) -> Json:
    memory, report = explanation.memory, report_json(explanation.report)
    del report["releases"]
    return report | {
        "namespace": memory.release.namespace,
        "release": memory.release.name,
        "status": explanation.status,
        "revision": memory.observed.revision,
        "chart": memory.observed.chart,
        "chartVersion": memory.observed.chart_version,
        "targetNamespace": memory.observed.target_namespace or memory.release.namespace,
        "manager": memory.observed.manager or None,
        "revisions": [
            {
                "revision": revision.revision,
                "status": revision.status,
                "created": format_time(revision.created),
                "chart": revision.chart or None,
                "chartVersion": revision.chart_version or None,
            }
            for revision in explanation.revisions
        ],
        "objects": [
            {**(object_json(o.object) or {}), "state": o.state, "detail": o.detail} for o in explanation.objects
        ],
        "dependencies": [
            {
                **(object_json(each.object) or {}),
                "state": each.state,
                "detail": each.detail,
                "need": each.need.value,
                "users": [object_json(user) for user in each.users],
            }
            for each in explanation.dependencies
        ],
        "timeline": [entry_json(memory.release, entry) for entry in memory.trail_with_gaps],
        "next": list(explanation.steps),
    }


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
    opened = {view.last_deployed.revision: view.last_deployed_body} if view.last_deployed else {}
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
        seen.id: Dependency(seen.need, (seen.user,) if seen.user else ()) for seen in SEEN_DEPENDENCIES.of(memory)
    }
    states = []
    for obj, dependency in sorted({**remembered, **view.surroundings.dependencies}.items()):
        was_read = obj in view.objects or obj in view.surroundings.objects
        state = _state(obj, memory, view, now) if was_read else ObjectState(obj, "remembered", "")
        if state.state == "missing" and obj not in remembered and obj.type != CLAIM:
            state = ObjectState(obj, "absent", "")
        states.append(DependencyState(*state, dependency.need, dependency.users))
    for claim, user in stranded_claims(memory).items():
        states.append(DependencyState(claim, "stranded", "no pod uses it", Need.REFERENCED, (user,)))
    return tuple(states)


def _steps(finding: Finding, hints: Hints) -> list[str]:
    steps = [] if finding.hint == hints.guardian("explain", finding.release) else [finding.hint]
    if finding.check.next_command and finding.confirmed:
        steps.append(hints.guardian(finding.check.next_command, finding.release))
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
    if verdict is None and (drift := memory.finding(OBJECT_DRIFTED, obj)):
        return ObjectState(obj, "drifted", some(field.path for field in drift.fields))
    if seen.health is None:
        return ObjectState(obj, "present", "")
    faultless = "progressing" if not seen.health.is_current else "present" if seen.health.unproven else "healthy"
    state = verdict.check.object_state if verdict else "unknown" if seen.health.diagnoses is None else faultless
    return ObjectState(obj, state, printable(describe(seen.health, now)))


def _goes_with_release(obj: ObjectId, memory: Memory) -> bool:
    removal = memory.lifecycle.removal
    known_cause = removal is not None and removal.cause in ("uninstalled", "namespace-deleted", "imported")
    return known_cause and any(tracked.lasting and tracked.id == obj for tracked in memory.observed.objects)
