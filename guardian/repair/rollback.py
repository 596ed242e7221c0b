"""Unlocks a pending release, and runs `helm rollback` to the last revision that was deployed."""

from functools import partial

from guardian.detect.records import running_hooks
from guardian.helm.effects import Cause, Manifest, Operation
from guardian.helm.objects import manifest_objects
from guardian.kube.api import RECORDS
from guardian.model.fields import text
from guardian.model.ids import ObjectId
from guardian.model.record import ADDED, LEAVING, PENDING, Record
from guardian.model.repair import ABANDONED, Intent
from guardian.model.snapshot import LiveObject, ReleaseView, is_gone
from guardian.model.text import some
from guardian.repair import unlock
from guardian.repair.helm import HOOK_TIMEOUT, HelmRunner, affected_objects
from guardian.repair.leftovers import Leftovers, find_leftovers
from guardian.repair.old_hooks import how_to_delete, old_hooks
from guardian.repair.overwritten import overwritten_fields
from guardian.repair.plan import CannotRepair, Plan, Progress, RepairContext, RepairFailed, Step
from guardian.repair.records import append_failed, open_record, read_record, record_uids
from guardian.repair.relay import relayed, version_of
from guardian.repair.replacement import before_replacement
from guardian.repair.withheld import why_withheld

# Helm can outlive a guardian that was killed or paused. After this many seconds without a write, it is taken for dead.
_HELM_IDLE_TIMEOUT = 15
_HELM_STARTS_WITHIN = 60  # seconds after the intent was saved


def plan(context: RepairContext) -> Plan:
    context = before_replacement(context)
    view = context.view
    if view.status in (*LEAVING, "") or (view.status == "deployed" and not context.memory.upgrades.replacement):
        raise CannotRepair(
            f"rollback is for a pending or failed release, and this one is {view.status or 'without records'}"
        )
    newest = open_record(context.api, view.records[-1])
    touches = affected_objects(context, newest)  # first, as a missing API is the deeper cause
    if view.last_deployed is None:
        raise CannotRepair("no revision that was deployed is left to go back to")
    if view.status == "superseded" and not (context.request.force and context.request.rule is None):
        raise CannotRepair(
            "the record of the revision that runs is gone, so this would go back to an older one;"
            " to allow that, repair with --force"
        )
    target = open_record(context.api, view.last_deployed)
    touches += affected_objects(context, target, "pre-rollback", "post-rollback")
    if text(target, "apply_method") != "ssa" and (old := old_hooks(context, target, "pre-rollback", "post-rollback")):
        raise CannotRepair(
            f"Helm would stop at the hook {some(old)}, which already exists; {how_to_delete(context, old)}"
        )
    for item in manifest_objects(text(target, "manifest")):
        obj = context.discovery.locate(item.declared, view.release.namespace)[0]
        if is_gone(view.lookup(obj)) and (why := why_withheld(context, obj, item.body)):
            raise CannotRepair(f"Helm would create {obj} again, and {why}")
    if left := find_leftovers(context, newest, target, view.last_deployed.revision):
        touches += affected_objects(context, left.release)
    current = context.manifest(left.release if left else newest)
    effects = context.effects(Operation.ROLLBACK, current, context.manifest(target))
    dropped = [each.object for each in effects.deleted if each.cause is Cause.DROPPED]
    deleting = f", which deletes {some(dropped, 10)}" if dropped else ""
    description = f"Run helm rollback {view.release.name} {view.last_deployed.revision}{deleting}"
    summary = f"The release is rolled back to revision {view.last_deployed.revision}"
    if left:
        added = view.records[-1].revision + 1
        description += f"; first add a failed revision {added} that lists {some(left.objects, 10)}"
        summary += f", from a failed revision {added} that the guardian added first"
    fields = overwritten_fields(context, left.release if left else newest, target)
    run = _Rollback(context, view.last_deployed, left)
    unlocking = [Step(unlock.plan(context).steps[0].description, run.unlock)] if view.status in PENDING else []
    steps = (*unlocking, Step(description, run.roll_back, fields))
    summary += f". The rollback overwrote {some(fields, 5)}." if fields else "."
    if old := old_hooks(context, newest, "pre-upgrade", "post-upgrade"):
        summary += (
            f" The next upgrade can still fail, because the hook {some(old)} is left; {how_to_delete(context, old)}"
        )
    return Plan(
        steps,
        summary,
        tuple(dict.fromkeys(touches)),
        verify=partial(_require_deleted, context, current, dropped),
        effects=effects,
        source=target,
    )


def progress(view: ReleaseView, intent: Intent, now: float) -> Progress:
    if view.body is None or view.status in LEAVING:
        return Progress.OVERTAKEN
    newest = view.records[-1]
    planned_on = newest.uid == intent.record_uid
    # A person may have rolled back too. Only the target and the time tell their record from the guardian's.
    same_target = intent.revision is None or view.body.rollback_to in (None, intent.revision)
    ours = view.body.rollback and same_target and newest.created <= intent.began + _HELM_STARTS_WITHIN
    if view.status == "deployed":
        return Progress.DONE if ours and not planned_on else Progress.OVERTAKEN
    if not (planned_on or view.body.failed_by_guardian or ours):
        return Progress.OVERTAKEN
    hooks = (seen.health for obj in view.hooks if isinstance(seen := view.lookup(obj), LiveObject))
    last_sign = max(intent.began, newest.written or 0, *(health.changed or 0 for health in hooks if health))
    alive = running_hooks(view) or now - last_sign < _HELM_IDLE_TIMEOUT
    return Progress.RUNNING if alive and now - intent.began < ABANDONED else Progress.UNFINISHED


def _require_deleted(context: RepairContext, current: Manifest, dropped: list[ObjectId]) -> None:
    """Helm only logs a deletion that is refused, and calls the rollback a success."""
    for obj in dropped:
        resource = context.discovery.resource(obj.type, text(current.objects[obj], "apiVersion"))
        live = context.find(resource, obj) if resource else None
        if live and not text(live, "metadata", "deletionTimestamp"):
            raise RepairFailed(f"the release is rolled back, but Helm could not delete {obj}; delete it yourself")


class _Rollback:
    """Takes the steps of one rollback, on the records as they were when it was planned."""

    def __init__(self, context: RepairContext, target: Record, left: Leftovers | None) -> None:
        self._context, self._target, self._left, self._helm = context, target, left, HelmRunner(context)
        self._versions = {record.uid: record.resource_version for record in context.view.records}

    def unlock(self) -> None:
        self._versions.update([version_of(unlock.mark_failed(self._context))])

    def roll_back(self) -> None:
        api, view = self._context.api, self._context.view
        newest = view.records[-1]
        arguments = [view.release.name, str(self._target.revision), "--history-max=0", f"--timeout={HOOK_TIMEOUT}s"]
        if view.last_deployed_body and view.last_deployed_body.server_side and not self._helm.is_version_3():
            # Without the flag, Helm stops halfway at a field that an autoscaler owns.
            arguments.append("--force-conflicts")
        for record in (self._target, newest):
            read_record(api, record._replace(resource_version=self._versions[record.uid]))
        if record_uids(api, view.release, newest.driver) - self._versions.keys():
            raise CannotRepair("someone has begun another upgrade or rollback meanwhile")
        if self._left:
            added = append_failed(api, newest, self._left.release, f"{ADDED}, to roll back from")
            self._versions.update([version_of(added)])
        if self._context.request.rule is None:
            self._helm.run("rollback", *arguments)
            return
        with relayed(api, RECORDS[newest.driver].path(view.release.namespace), self._versions.items()) as variables:
            self._helm.run("rollback", *arguments, variables=variables)
