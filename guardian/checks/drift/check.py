"""The check that a release's live objects still are what its manifest says."""

from collections.abc import Iterator
from functools import partial

from guardian.checks.evidence import Evidence
from guardian.checks.interface import Check, CheckContext, Question
from guardian.checks.objects import OBJECT_RECREATED
from guardian.core.drift import Change, Difference, DriftCause, main_cause, worth_reporting
from guardian.core.finding import Actor, Finding, FindingType, Subject
from guardian.core.ids import WORKLOADS, ObjectId
from guardian.core.memory import Memory
from guardian.core.repair import Action
from guardian.core.text import some
from guardian.core.times import format_time
from guardian.core.view import LiveObject, ReleaseView, Unseen

OBJECT_DRIFTED = FindingType(
    "ObjectDrifted",
    Subject.OBJECT,
    "has an object that differs from its manifest",
    causes=("by-hand", "removed", "other-release", "by-program"),
    repairs=(Action.REAPPLY,),
    object_state="drifted",
    keeps_actor="same-cause",
)

MOST_FIELDS = 50


def step(context: CheckContext) -> None:
    view = context.view
    if context.is_stale:
        return
    if view.status != "deployed":  # While Helm is at work or has failed, no manifest says what is right.
        context.carry(
            lambda f: f.check is OBJECT_DRIFTED and f.object is not None and view.lookup(f.object) is not Unseen.ABSENT
        )
        return
    for obj, differences in view.drift.items():
        if differences is None:
            if earlier := context.memory.finding(OBJECT_DRIFTED, obj):
                context.carried[earlier.key] = earlier
        elif found := worth_reporting(differences, partial(context.ignores_path, obj)):
            _report(context, obj, found)


def without_explained(findings: list[Finding], memory: Memory, view: ReleaseView) -> list[Finding]:
    """Drops the drift of an object that was just re-created, unless the drift is the more severe finding."""
    recreated = {each.object: each.severity.rank for each in findings if each.check is OBJECT_RECREATED}
    return [f for f in findings if f.check is not OBJECT_DRIFTED or f.severity.rank > recreated.get(f.object, -1)]


def _report(context: CheckContext, obj: ObjectId, found: list[Difference]) -> None:
    view, seen = context.view, context.view.lookup(obj)
    cause = main_cause(found)
    message = f"{obj} differs from the manifest of revision {view.revision}: {some(map(_describe, found), 5)}."
    if cause is DriftCause.OTHER_RELEASE:
        owner = seen.owner if isinstance(seen, LiveObject) else None
        message = f"{obj} is in this release's manifest, but its annotations name {owner or 'another release'}."
    health = seen.health if isinstance(seen, LiveObject) and obj.type in WORKLOADS else None
    scaled_to_zero = any(each.field.path == ".spec.replicas" and each.values[1:] == ("0",) for each in found)
    is_new = context.memory.finding(OBJECT_DRIFTED, obj) is None
    context.report(
        OBJECT_DRIFTED,
        message,
        context.hints.guardian("diff", view.release),
        obj=obj,
        since=min((each.time for each in found if each.time), default=None) if is_new else None,
        cause=cause.value,
        down=health is not None and (scaled_to_zero or (health.down and not health.rolling)),
        fields=tuple(each.field for each in found[:MOST_FIELDS]),
    )


def _describe(difference: Difference) -> str:
    field = difference.field
    words = [field.path, f"({' -> '.join(difference.values)})" if difference.values else "", f"was {field.change}"]
    if field.manager is not None:
        words.append(f"by {field.manager or 'a client with no name'}")
    if difference.time and field.change is not Change.REMOVED:
        words.append(f"at {format_time(difference.time)}")
    return " ".join(filter(None, words))


def _questions(view: ReleaseView, memory: Memory) -> Iterator[Question]:
    return (Question.about(obj, [OBJECT_DRIFTED]) for obj in view.declared if view.lookup(obj) is Unseen.SKIPPED)


def _blame(finding: Finding, memory: Memory, evidence: Evidence) -> Actor | None:
    if finding.object is None:
        return None
    differences = evidence.view.drift.get(finding.object) or ()
    return evidence.editor(finding.object, [each for each in differences if each.field in finding.fields])


CHECK = Check(
    reports=(OBJECT_DRIFTED,),
    step=step,
    questions=_questions,
    without_explained=without_explained,
    # A right can be granted while none of the release's objects changes.
    is_restless=lambda view, now: any(each.gap.is_forbidden for each in view.uncompared.values()),
    blame=_blame,
)
