"""Checks on the objects of a release's manifest: missing, re-created, held in deletion, or of a removed API."""

from guardian.detect.case import Case
from guardian.model.finding import Check
from guardian.model.ids import SERVICE_ACCOUNT, WORKLOADS, ObjectId, namespace_id
from guardian.model.record import PENDING, Declared
from guardian.model.snapshot import Live, Unseen, is_gone
from guardian.model.text import some
from guardian.model.times import MINUTE

_HELMS_PATIENCE = 5 * MINUTE  # its default timeout


def check(case: Case) -> None:
    view = case.view
    recreated = {obj.id: obj.recreated for obj in case.memory.objects if obj.recreated}
    for obj, declared in view.declared.items():
        seen = view.sighting(obj)
        if seen in (Unseen.UNKNOWN, Unseen.SKIPPED):
            _undecided(case, obj)
        elif seen is Unseen.ABSENT:
            _missing(case, obj, declared)
        elif isinstance(seen, Live) and seen.deleting:
            _terminating(case, obj, seen)
        elif isinstance(seen, Live) and obj in recreated:
            case.report(
                Check.OBJECT_RECREATED,
                f"{obj} was deleted and created again, outside of any revision.",
                case.hints.kubectl("describe", obj),
                obj=obj,
                since=recreated[obj],
            )
    for api, unserved in view.unserved.items():
        users = [obj for obj, declared in view.declared.items() if (declared.api_version, declared.kind) == api]
        if unserved:
            _api_removed(case, api[0], users)
        else:
            _undecided(case, users[0])


def _undecided(case: Case, obj: ObjectId) -> None:
    # With discovery down, a cluster-scoped object cannot be told from a namespaced one.
    case.carry(lambda finding: finding.object in (obj, obj._replace(namespace="")))


def _missing(case: Case, obj: ObjectId, declared: Declared) -> None:
    view = case.view
    if view.good is None or obj not in view.good_declared or declared.transient or _helm_may_yet_create(case, obj):
        return
    if declared.account and is_gone(view.sighting(ObjectId(*SERVICE_ACCOUNT, obj.namespace, declared.account))):
        return  # Kubernetes removes the token of an account that is not there
    if is_gone(view.objects.get(namespace_id(obj.namespace), Unseen.UNKNOWN)) and obj.type not in WORKLOADS:
        return  # it went with a namespace of the release's own, which has the finding
    advice = f" The release is managed by {case.memory.manager}: mend it there." if case.memory.manager else ""
    case.report(
        Check.OBJECT_MISSING,
        f"{obj} is in the manifest of revision {view.good.revision}, and not in the cluster.{advice}",
        case.restoring(case.hints.helm(case.memory, "history")),
        obj=obj,
        down=obj.type in WORKLOADS,
    )
    before = case.memory.finding(Check.OBJECT_MISSING, obj)
    # Hooks delete what Helm cannot change in place, for Helm to create anew.
    hooked = _helm_may_be_at_work(case) and any(hook.started for hook in view.hooks.values())
    if hooked and (before is None or before.state == "waiting"):
        case.defer((Check.OBJECT_MISSING, obj))


def _helm_may_be_at_work(case: Case) -> bool:
    return case.view.status in PENDING and case.now - case.view.records[-1].created <= _HELMS_PATIENCE


def _helm_may_yet_create(case: Case, obj: ObjectId) -> bool:
    """A failed revision may have dropped the object, and the one under way be about to put it back."""
    view, newest = case.view, case.view.records[-1]
    if view.status not in PENDING or case.memory.finding(Check.OBJECT_MISSING, obj):
        return False
    follows_good = view.good is not None and newest.revision == view.good.revision + 1
    return view.status == "pending-install" or (_helm_may_be_at_work(case) and not follows_good)


def _terminating(case: Case, obj: ObjectId, seen: Live) -> None:
    if case.view.declared[obj].transient and seen.finalizers == ("foregroundDeletion",):
        return  # a Job whose time to live is up
    held = f"these finalizers hold it: {some(seen.finalizers, 5)}" if seen.finalizers else "it has not gone yet"
    case.report(
        Check.OBJECT_TERMINATING,
        f"{obj} is being deleted, and {held}.",
        case.hints.kubectl("describe", obj),
        obj=obj,
        since=seen.deleting,
        down=obj.type in WORKLOADS,
    )


def _api_removed(case: Case, api_version: str, users: list[ObjectId]) -> None:
    first = users[0]
    message = f"The cluster no longer serves {first.kind} in {api_version}, so the next upgrade will fail."
    if first.type.custom and case.view.sighting(first) is Unseen.NO_API:
        message += f" Its CRD is gone, and with it {some(users)}; install the CRD again."
        hint = case.hints.helm(case.memory, "history")
    else:
        message += f" The manifest has {some(users)}; the mapkubeapis plugin rewrites it."
        hint = case.hints.helm(case.memory, "mapkubeapis", "--dry-run")
    case.report(Check.API_REMOVED, message, hint, obj=first)
