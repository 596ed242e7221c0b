"""Unlocks, and has Helm roll back to the last revision that was deployed."""

from functools import partial

from guardian.helm.objects import manifest_objects
from guardian.model.fields import text
from guardian.model.ids import HOLD_DATA, ObjectId, survives_rollback
from guardian.model.record import LEAVING, PENDING, Record
from guardian.model.snapshot import is_gone
from guardian.model.text import some
from guardian.repair import unlock
from guardian.repair.helm import HOOK_TIMEOUT, HelmRunner, reach
from guardian.repair.leftovers import Leftovers, find_leftovers
from guardian.repair.plan import CannotRepair, Plan, RepairContext, Step
from guardian.repair.records import append_failed, open_record, read_record
from guardian.repair.withheld import why_withheld


def plan(context: RepairContext) -> Plan:
    view = context.view
    if view.status in (*LEAVING, "deployed", ""):
        raise CannotRepair(
            f"rollback is for a pending or failed release, and this one is {view.status or 'without records'}"
        )
    newest = open_record(context.api, view.records[-1])
    touches = reach(context, newest)  # first, as a missing API is the deeper cause
    if view.last_deployed is None:
        raise CannotRepair("no revision that was deployed is left to go back to")
    if view.status == "superseded" and not (context.request.force and context.request.rule is None):
        raise CannotRepair(
            "the record of the revision that runs is gone, so this would go back to an older one; by hand, --force does"
        )
    target = open_record(context.api, view.last_deployed)
    touches += reach(context, target, "pre-rollback", "post-rollback")
    for item in manifest_objects(text(target, "manifest")):
        obj = context.locate(item.declared, view.release.namespace)[0]
        if is_gone(view.lookup(obj)) and (why := why_withheld(context, obj, item.body)):
            raise CannotRepair(f"Helm would create {obj} again, and {why}")
    dropped = [
        obj for obj in view.declared if obj not in view.last_deployed_declared and _would_be_deleted(context, obj)
    ]
    if left := find_leftovers(context, newest, target, view.last_deployed.revision):
        touches += reach(context, left.release)
        dropped += left.doomed
    if (precious := [obj for obj in dropped if obj.type in HOLD_DATA]) and not context.request.volumes:
        raise CannotRepair(
            f"Helm would delete {some(precious)}, and the data there (allow it with --volumes, or 'volumes: true')"
        )
    deleting = f", which deletes {some(dropped, 10)}" if dropped else ""
    description = f"Run helm rollback {view.release.name} {view.last_deployed.revision}{deleting}"
    summary = f"It is rolled back to revision {view.last_deployed.revision}"
    if left:
        added = view.records[-1].revision + 1
        description += f"; first add a failed revision {added} that lists {some(left.objects, 10)}"
        summary += f", from a failed revision {added} that was added for that"
    roll_back = Step(description, partial(_run, context, HelmRunner(context), view.last_deployed, left))
    steps = (*(unlock.plan(context).steps if view.status in PENDING else ()), roll_back)
    return Plan(steps, f"{summary}.", tuple(dict.fromkeys(touches)))


def _would_be_deleted(context: RepairContext, obj: ObjectId) -> bool:
    """Whether Helm deletes this object, which the target revision does not have."""
    resource = context.locate(context.view.declared[obj], context.view.release.namespace)[1]
    live = context.find(resource, obj) if resource and not is_gone(context.view.lookup(obj)) else None
    return live is not None and not survives_rollback(live)


def _run(context: RepairContext, helm: HelmRunner, last_deployed: Record, left: Leftovers | None) -> None:
    view = context.view
    arguments = [view.release.name, str(last_deployed.revision), "--history-max=0", f"--timeout={HOOK_TIMEOUT}s"]
    if view.last_deployed_body and view.last_deployed_body.server_side and not helm.is_version_3():
        arguments.append("--force-conflicts")  # or it stops halfway at a field that an autoscaler owns
    # Helm reads the records for itself, so see that they are still those of the plan.
    for record in {
        last_deployed.uid: last_deployed,
        **({} if view.status in PENDING else {"": view.records[-1]}),
    }.values():
        read_record(context.api, record)
    if left:
        append_failed(context.api, view.records[-1], left.release, "Added by helm-guardian, to roll back from")
    helm.run("rollback", *arguments)
