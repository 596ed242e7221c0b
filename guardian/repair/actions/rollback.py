"""Unlocks a pending release, and runs `helm rollback`: to the last deployed revision, or to finish a rollback."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile

from guardian.checks.drift.compare import Mismatch, mismatches
from guardian.checks.drift.undo import describe_undoing
from guardian.checks.records import running_hooks
from guardian.checks.upgrades import UPGRADES
from guardian.core.drift import Change, may_have_drifted
from guardian.core.fields import Json, dig, mappings, text, texts
from guardian.core.hints import Hints
from guardian.core.ids import HELM_LABEL, HOLD_DATA, JOB, POD, RELEASE_NAME, RELEASE_NAMESPACE, ObjectId
from guardian.core.record import ADDED, LEAVING, PENDING, Record, version_of
from guardian.core.repair import ABANDONED, Action, Intent, Permit
from guardian.core.text import some
from guardian.core.view import LiveObject, ReleaseView, Unseen, is_gone
from guardian.helm.codec import digest
from guardian.helm.effects import Cause, Manifest, Operation
from guardian.helm.objects import manifest_objects
from guardian.kube.api import RECORDS, Resource
from guardian.kube.discovery import Schemas
from guardian.kube.errors import ApiError
from guardian.repair.actions import unlock
from guardian.repair.actions.inventory import runs_once, why_withheld
from guardian.repair.actions.leftovers import Leftovers, find_leftovers, require_still_owned
from guardian.repair.choose import earlier_target
from guardian.repair.helm import HOOK_TIMEOUT, HelmRunner, affected_objects, relayed
from guardian.repair.plan import CannotRepair, Plan, Progress, RepairContext, RepairFailed, Step
from guardian.repair.records import WholeObjects, append_record, open_record, read_record, record_uids

# Helm can outlive a guardian that was killed or paused. After this many seconds without a write, it is taken for dead.
_HELM_IDLE_TIMEOUT = 15
_HELM_STARTS_WITHIN = 60  # seconds after the intent was saved


def old_hooks(context: RepairContext, release: Json, *events: str) -> list[ObjectId]:
    """Returns the hooks for these events that are in Helm's way. One that cannot be read counts if it failed."""
    found = []
    for hook in mappings(release, "hooks"):
        policies = texts(hook, "delete_policies")  # With none, Helm assumes before-hook-creation.
        if not policies or "before-hook-creation" in policies or set(events).isdisjoint(texts(hook, "events")):
            continue
        for item in manifest_objects(text(hook, "manifest")):
            obj, resource = context.discovery.locate(item.declared, context.view.release.namespace)
            # A server-side apply updates a hook that exists, which fails only for those that cannot change.
            if not (resource and obj.name) or (text(release, "apply_method") == "ssa" and obj.type not in (JOB, POD)):
                continue
            try:
                exists = context.find(resource, obj) is not None
            except ApiError:
                exists = text(hook, "last_run", "phase") == "Failed"
            if exists:
                found.append(obj)
    return found


def how_to_delete(context: RepairContext, hooks: list[ObjectId]) -> str:
    login = context.api.login
    kubeconfig = login.kubeconfig or ""
    hints = Hints(login.context, kubeconfig if os.path.exists(kubeconfig) else "") if kubeconfig else Hints()
    if any(obj.type in HOLD_DATA for obj in hooks):
        return "it can hold data, so make it an ordinary object of the chart instead of deleting it"
    return "delete it with: " + "; ".join(hints.kubectl("delete", obj) for obj in hooks)


def overwritten_fields(context: RepairContext, newest: Json, target: Json) -> tuple[str, ...]:
    """Returns one line for each field. Helm spares neither autoscalers nor the paths that the rules ignore."""
    release, schemas, lines = context.view.release, Schemas(context.api), []
    before, after = (WholeObjects(context.api, context.discovery, release, record) for record in (newest, target))
    server_side = text(target, "apply_method") == "ssa"
    for obj, wanted in after.wanted.items():
        if _may_be_edited(context, obj) and (live := after.live(obj)):
            old = before.wanted.get(obj, wanted)
            lines += [
                f"{obj}: {describe_undoing(each)}"
                for each in overwritten(old, wanted, live, server_side=server_side)
                if server_side or not obj.type.custom or is_in_merge_patch(old, wanted, each)
                if each.manager or _may_have_field(schemas, after.resources[obj], each)
            ]
    return tuple(sorted(lines))


def overwritten(newest: Json, target: Json, live: Json, *, server_side: bool) -> Iterator[Mismatch]:
    """Yields the fields of one object that a rollback from `newest` to `target` takes from someone other than Helm."""
    from_newest = {repr(each.steps): each for each in mismatches(newest, live)}
    for each in mismatches(target, live):
        in_newest = from_newest.get(repr(each.steps))
        if each.change is not Change.ADDED:
            if each.manager or in_newest:  # Otherwise the newest revision removed the field.
                yield each
        elif server_side:
            if each.steps[-2:-1] in (("selector",), ("nodeSelector",)):  # A server-side apply replaces these whole.
                yield each
        elif in_newest and in_newest.change is Change.CHANGED:  # A patch deletes what only the newest revision has.
            yield each


def is_in_merge_patch(old: Json, new: Json, mismatch: Mismatch) -> bool:
    """Helm patches a custom resource with only what differs between the manifests, and replaces a list whole."""
    keys = [str(key) for key in takewhile(lambda step: isinstance(step, str), mismatch.steps)]
    is_helms_mark = keys[-1] in (HELM_LABEL, RELEASE_NAME, RELEASE_NAMESPACE)  # Helm adds these only to the new one.
    return is_helms_mark or dig(old, *keys) != dig(new, *keys)


def _may_have_field(schemas: Schemas, resource: Resource, mismatch: Mismatch) -> bool:
    """The API server drops a field that it does not have, so nobody removed such a field."""
    try:
        return schemas.has_field(resource.api_version, resource.kind, mismatch.steps)
    except ApiError:
        return True  # Listing one field too many is better than holding the rollback.


def _may_be_edited(context: RepairContext, obj: ObjectId) -> bool:
    view, seen = context.view, context.view.lookup(obj)
    declared = view.last_deployed_declared.get(obj)
    if not (isinstance(seen, LiveObject) and seen.edits and declared and view.last_deployed):
        return True
    return may_have_drifted(seen.edits, declared, view.last_deployed)


def _aimed(context: RepairContext) -> RepairContext:
    """Returns the context, with the rollback's target as its view's last deployed revision."""
    view = context.view
    earlier = earlier_target(context.memory, view, context.request)
    if earlier is None or (view.last_deployed and earlier.uid == view.last_deployed.uid):
        return context
    record = next((record for record in view.records if record.uid == earlier.uid), None)
    if record is None:
        raise CannotRepair(
            f"the record of revision {earlier.revision} is gone; upgrade the release to the chart {earlier} again"
        )
    body, objects, declared = digest(open_record(context.api, record)), dict(view.objects), {}
    for each in body.objects:
        obj, resource = context.discovery.locate(each, view.release.namespace)
        declared[obj] = each
        if resource and obj not in objects:
            live = context.find(resource, obj)
            objects[obj] = LiveObject(text(live, "metadata", "uid")) if live else Unseen.ABSENT
    view = replace(
        view, last_deployed=record, last_deployed_body=body, last_deployed_declared=declared, objects=objects
    )
    return replace(context, view=view)


def plan(context: RepairContext) -> Plan:
    context = _aimed(context)
    view = context.view
    if view.status in (*LEAVING, "") or (view.status == "deployed" and not UPGRADES.of(context.memory).replacement):
        raise context.wrong_status(Action.ROLLBACK, "a pending or failed")
    newest = open_record(context.api, view.records[-1])
    touches = affected_objects(context, newest)  # first, as a missing API is the deeper cause
    if view.last_deployed is None:
        raise CannotRepair("no revision that was deployed is left to go back to")
    if view.status == "superseded" and not (context.request.force and context.request.rule is None):
        raise CannotRepair(
            "the record of the revision that runs is gone, so this would go back to an older one;"
            " to allow that, repair with --force",
            Permit.FORCE,
        )
    body = view.last_deployed_body
    if view.going_back_to and body and body.aborted and not body.rollback and not context.request.force:
        raise CannotRepair(
            f"the unfinished rollback was going to revision {view.last_deployed.revision}, which had failed;"
            " choose another with helm rollback, or to go there anyway, repair with --force",
            Permit.FORCE,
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
            raise CannotRepair(
                f"Helm would create {obj} again, and {why}", *([] if runs_once(obj, item.body) else [Permit.VOLUMES])
            )
    leaving = view.rollback.left if view.rollback and view.going_back_to else None
    if leaving:
        require_still_owned(context, open_record(context.api, leaving), target)
    if left := find_leftovers(
        context, newest, target, leaving.revision - 1 if leaving else view.last_deployed.revision
    ):
        touches += affected_objects(context, left.release)
    current = context.manifest(left.release if left else newest)
    effects = context.effects(Operation.ROLLBACK, current, context.manifest(target))
    dropped = [each.object for each in effects.deleted if each.cause is Cause.DROPPED]
    deleting = f", which deletes {some(dropped, 10)}" if dropped else ""
    finishing = f" to finish the rollback from revision {leaving.revision}" if leaving else ""
    description = f"Run helm rollback {view.release.name} {view.last_deployed.revision}{finishing}{deleting}"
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
    hooks = map(view.health, view.hooks)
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
        self._versions = dict(record.version for record in context.view.records)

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
            added = append_record(
                api, newest, newest.revision + 1, self._left.release, "failed", f"{ADDED}, to roll back from"
            )
            self._versions.update([version_of(added)])
        if self._context.request.rule is None:
            self._helm.run("rollback", *arguments)
            return
        records_path = RECORDS[newest.driver].path(view.release.namespace)
        with relayed(self._context, records_path, self._versions.items()) as variables:
            self._helm.run("rollback", *arguments, variables=variables)
