"""Unlocks, and has Helm roll back to the last revision that was deployed."""

from functools import partial

from guardian.helm.objects import whole_objects
from guardian.model.fields import text
from guardian.model.ids import HOLD_DATA, ObjectId, survives_rollback
from guardian.model.record import LEAVING, PENDING, Record
from guardian.model.snapshot import is_gone
from guardian.model.text import some
from guardian.repair import unlock
from guardian.repair.helm import HOOK_TIMEOUT, Helm, reach
from guardian.repair.leftovers import Leftovers, find_leftovers
from guardian.repair.plan import Cannot, Job, Plan, Step
from guardian.repair.records import append_failed, open_record, read_record
from guardian.repair.withheld import why_withheld


def plan(job: Job) -> Plan:
    view = job.view
    if view.status in (*LEAVING, "deployed", ""):
        raise Cannot(f"rollback is for a pending or failed release, and this one is {view.status or 'without records'}")
    newest = open_record(job.api, view.records[-1])
    touches = reach(job, newest)  # first, as a missing API is the deeper cause
    if view.good is None:
        raise Cannot("no revision that was deployed is left to go back to")
    if view.status == "superseded" and not (job.request.force and job.request.rule is None):
        raise Cannot(
            "the record of the revision that runs is gone, so this would go back to an older one; by hand, --force does"
        )
    target = open_record(job.api, view.good)
    touches += reach(job, target, "pre-rollback", "post-rollback")
    for whole in whole_objects(text(target, "manifest")):
        obj = job.locate(whole.declared, view.release.namespace)[0]
        if is_gone(view.sighting(obj)) and (why := why_withheld(job, obj, whole.body)):
            raise Cannot(f"Helm would create {obj} again, and {why}")
    dropped = [obj for obj in view.declared if obj not in view.good_declared and _would_be_deleted(job, obj)]
    if left := find_leftovers(job, newest, target, view.good.revision):
        touches += reach(job, left.release)
        dropped += left.doomed
    if (precious := [obj for obj in dropped if obj.type in HOLD_DATA]) and not job.request.volumes:
        raise Cannot(
            f"Helm would delete {some(precious)}, and the data there (allow it with --volumes, or 'volumes: true')"
        )
    deleting = f", which deletes {some(dropped, 10)}" if dropped else ""
    description = f"Run helm rollback {view.release.name} {view.good.revision}{deleting}"
    summary = f"It is rolled back to revision {view.good.revision}"
    if left:
        added = view.records[-1].revision + 1
        description += f"; first add a failed revision {added} that lists {some(left.objects, 10)}"
        summary += f", from a failed revision {added} that was added for that"
    roll_back = Step(description, partial(_run, job, Helm(job), view.good, left))
    steps = (*(unlock.plan(job).steps if view.status in PENDING else ()), roll_back)
    return Plan(steps, f"{summary}.", tuple(dict.fromkeys(touches)))


def _would_be_deleted(job: Job, obj: ObjectId) -> bool:
    """Whether Helm deletes this object, which the target revision does not have."""
    resource = job.locate(job.view.declared[obj], job.view.release.namespace)[1]
    live = job.find(resource, obj) if resource and not is_gone(job.view.sighting(obj)) else None
    return live is not None and not survives_rollback(live)


def _run(job: Job, helm: Helm, good: Record, left: Leftovers | None) -> None:
    view = job.view
    arguments = [view.release.name, str(good.revision), "--history-max=0", f"--timeout={HOOK_TIMEOUT}s"]
    if view.good_body and view.good_body.server_side and not helm.is_version_3():
        arguments.append("--force-conflicts")  # or it stops halfway at a field that an autoscaler owns
    # Helm reads the records for itself, so see that they are still those of the plan.
    for record in {good.uid: good, **({} if view.status in PENDING else {"": view.records[-1]})}.values():
        read_record(job.api, record)
    if left:
        append_failed(job.api, view.records[-1], left.release, "Added by helm-guardian, to roll back from")
    helm.run("rollback", *arguments)
