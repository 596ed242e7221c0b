"""Checks on the objects of a release's manifest: missing, re-created, held in deletion, or of a removed API."""

from collections.abc import Iterator

from guardian.checks.data.state import DATA_LOST, HELD_DATA, describe_retained, last_uid
from guardian.checks.dependencies.needs import DEPENDENCY_MISSING
from guardian.checks.evidence import Evidence
from guardian.checks.interface import Check, CheckContext, Question
from guardian.core.finding import STALE, Actor, Finding, FindingType, Subject
from guardian.core.ids import (
    CLAIM,
    CRD,
    JOB,
    POD,
    SERVICE_ACCOUNT,
    STATEFUL_SET,
    VOLUME,
    WORKLOADS,
    ObjectId,
    defines,
    namespace_id,
)
from guardian.core.memory import Memory
from guardian.core.record import PENDING, DeclaredObject
from guardian.core.repair import Action
from guardian.core.text import some
from guardian.core.times import MINUTE
from guardian.core.view import LiveObject, NamespaceSpec, ReleaseView, Unseen, is_gone

OBJECT_MISSING = FindingType(
    "ObjectMissing",
    Subject.OBJECT,
    "is missing",
    causes=(STALE, "job-removed"),
    repairs=(Action.RESTORE,),
    names_object=True,
    deletion=True,
    rereads=True,
)
OBJECT_RECREATED = FindingType(
    "ObjectRecreated", Subject.OBJECT, "was deleted and made again", names_object=True, deletion=True
)
OBJECT_TERMINATING = FindingType(
    "ObjectTerminating", Subject.OBJECT, "is stuck terminating", names_object=True, deletion=True
)
API_REMOVED = FindingType(
    "ApiRemoved",
    Subject.OBJECT,
    "uses an API that is no longer served",
    causes=(STALE, "crd-deleted"),
    repairs=(Action.RESTORE, Action.MAP_APIS),
)

_HELMS_TIMEOUT = 5 * MINUTE  # This is Helm's default timeout.


def step(context: CheckContext) -> None:
    view = context.view
    recreated = {obj.id: obj.recreated for obj in context.memory.observed.objects if obj.recreated}
    for obj, declared in view.declared.items():
        seen = view.lookup(obj)
        if isinstance(seen, LiveObject) and not (seen.deleting or recreated):
            continue
        if seen in (Unseen.UNKNOWN, Unseen.SKIPPED):
            context.carry_object(obj, _need_the_object())
        elif seen is Unseen.ABSENT:
            _missing(context, obj, declared)
        elif isinstance(seen, LiveObject) and seen.deleting:
            _terminating(context, obj, seen)
        elif isinstance(seen, LiveObject) and obj in recreated:
            context.report(
                OBJECT_RECREATED,
                f"{obj} was deleted and created again, outside of any revision.",
                context.hints.kubectl("describe", obj),
                obj=obj,
                since=recreated[obj],
            )
    for api, unserved in view.unserved.items():
        users = [obj for obj, declared in view.declared.items() if (declared.api_version, declared.kind) == api]
        if unserved:
            _api_removed(context, api[0], users)
        else:
            context.carry_object(users[0], [API_REMOVED])


def _missing(context: CheckContext, obj: ObjectId, declared: DeclaredObject) -> None:
    view = context.view
    if view.last_deployed is None or obj not in view.last_deployed_declared:
        return
    if declared.transient or _helm_may_yet_create(context, obj):
        return
    if declared.account and is_gone(view.lookup(ObjectId(*SERVICE_ACCOUNT, obj.namespace, declared.account))):
        return  # Kubernetes removes the token of an account that is not there
    if is_gone(view.objects.get(namespace_id(obj.namespace), Unseen.UNKNOWN)) and obj.type not in WORKLOADS:
        return  # The object was deleted with a namespace that the release owns, and that namespace has the finding.
    if obj.type in (JOB, POD) and context.memory.observed.saw_complete(obj):
        return  # Tidying away what has done its work is no loss.
    manager = context.memory.observed.manager
    advice = f" The release is managed by {manager}: fix it there." if manager else ""
    if is_empty := _would_come_back_empty(context.memory, obj):
        retained = "" if obj.type == VOLUME else f", but {describe_retained(_retained_volumes(context, obj))}"
        advice += f" The guardian has no backup of its data{retained}."
        advice += " Restore the claims yourself, or let a repair start empty."
    context.report(
        OBJECT_MISSING,
        f"{obj} is in the manifest of revision {view.last_deployed.revision}, and not in the cluster.{advice}",
        context.restoring(context.hints.helm(context.memory, "history"), *["--volumes"] * is_empty),
        obj=obj,
        cause=STALE if context.is_stale else "job-removed" if obj.type == JOB else None,
        down=obj.type in WORKLOADS and not context.is_stale,
    )
    before = context.memory.finding(OBJECT_MISSING, obj)
    # Hooks delete what Helm cannot change in place, for Helm to create anew.
    hooked = _helm_may_be_at_work(context) and any(hook.started for hook in view.hooks.values())
    if hooked and (before is None or before.state == "waiting"):
        context.defer((OBJECT_MISSING, obj))


def _would_come_back_empty(memory: Memory, obj: ObjectId) -> bool:
    lost_claims = obj.type == STATEFUL_SET and any(loss.holder.user == obj for loss in HELD_DATA.of(memory).losses)
    return obj.type in (CLAIM, VOLUME) or lost_claims or obj in memory.repairs.needs_volumes


def _retained_volumes(context: CheckContext, obj: ObjectId) -> set[str]:
    held, volumes = HELD_DATA.of(context.memory), context.view.surroundings.retained_volumes
    holders = (*held.holders, *(loss.holder for loss in held.losses))
    return {volumes[each.uid] for each in holders if obj in (each.id, each.user) and each.uid in volumes}


def _helm_may_be_at_work(context: CheckContext) -> bool:
    return context.view.status in PENDING and context.now - context.view.records[-1].created <= _HELMS_TIMEOUT


def _helm_may_yet_create(context: CheckContext, obj: ObjectId) -> bool:
    """Whether a running Helm may be about to create the object.

    A failed revision may have dropped the object, and the pending revision may put it back.
    """
    view, newest = context.view, context.view.records[-1]
    if view.status not in PENDING or context.memory.finding(OBJECT_MISSING, obj):
        return False
    follows_good = view.last_deployed is not None and newest.revision == view.last_deployed.revision + 1
    return view.status == "pending-install" or (_helm_may_be_at_work(context) and not follows_good)


def _terminating(context: CheckContext, obj: ObjectId, seen: LiveObject) -> None:
    if context.view.declared[obj].transient and seen.finalizers == ("foregroundDeletion",):
        return  # a Job whose time to live is up
    if obj.type == CLAIM and any(each.id == obj and each.used for each in HELD_DATA.of(context.memory).holders):
        return  # The check on data says how to save it.
    blocker = seen.spec.blocker if isinstance(seen.spec, NamespaceSpec) else ""
    held = f"these finalizers hold it: {some(seen.finalizers, 5)}" if seen.finalizers else "it has not gone yet"
    context.report(
        OBJECT_TERMINATING,
        f"{obj} is being deleted, and {held}. {blocker}".strip(),
        context.hints.kubectl("describe", obj),
        obj=obj,
        since=seen.deleting,
        down=obj.type in WORKLOADS,
    )


def needs_mapping(view: ReleaseView) -> bool:
    """Whether the manifest has an API that is not served, and no CRD has gone that should come back instead."""
    unserved = [obj for obj, declared in view.declared.items() if view.unserved.get(declared[:2])]
    return bool(unserved) and not any(obj.type.custom and view.lookup(obj) is Unseen.NO_API for obj in unserved)


def _api_removed(context: CheckContext, api_version: str, users: list[ObjectId]) -> None:
    first, view, cause = users[0], context.view, None
    message = f"The cluster no longer serves {first.kind} in {api_version}, so the next upgrade will fail."
    if first.type.custom and view.lookup(first) is Unseen.NO_API:
        message += f" Its CRD is gone, and with it {some(users)}; install the CRD again."
        hint = context.hints.helm(context.memory, "history")
        crds = (obj for obj in (*view.declared, *view.surroundings.dependencies) if obj.type == CRD)
        if any(defines(crd, first.type) for crd in crds):
            hint = context.restoring(hint, "--outside-namespace")
        if lost := [obj for obj in users if obj in view.last_deployed_declared]:
            cause = "crd-deleted"
            message = f"The CRD of {first.kind} was deleted, and took {some(lost)} with it. Install the CRD again."
    else:
        message += f" The manifest has {some(users)}. A repair corrects Helm's record, and changes no object."
        hint = context.hints.repair(view.release, "--action=map-apis")
        if context.memory.observed.manager:
            hint = context.hints.helm(context.memory, "history")
    context.report(API_REMOVED, message, hint, obj=first, cause=STALE if context.is_stale else cause)


def _need_the_object() -> list[FindingType]:
    """Returns the findings that no check can judge on an object of the manifest without reading it."""
    return [each for each in FindingType.declared() if each.has_object and each not in (DEPENDENCY_MISSING, DATA_LOST)]


def _questions(view: ReleaseView, memory: Memory) -> Iterator[Question]:
    for obj in view.declared:
        if view.lookup(obj) is Unseen.SKIPPED:
            yield Question.about(obj, (OBJECT_MISSING, OBJECT_TERMINATING, OBJECT_RECREATED))


def _blame(finding: Finding, memory: Memory, evidence: Evidence) -> Actor | None:
    if (obj := finding.object) is None:
        return None
    if finding.check is API_REMOVED:
        return evidence.crd_deleter(obj)
    return evidence.deleter(obj, None if finding.check is OBJECT_RECREATED else last_uid(memory, obj))


CHECK = Check(
    reports=(OBJECT_MISSING, OBJECT_RECREATED, OBJECT_TERMINATING, API_REMOVED),
    step=step,
    questions=_questions,
    blame=_blame,
)
