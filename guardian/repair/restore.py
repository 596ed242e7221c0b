"""Creates the missing objects of the last deployed revision again.

The record is written last, so that Helm never shows a release as deployed too early, and so that an interrupted restore
can be planned again from what is still missing.
"""

from functools import partial
from typing import NamedTuple

from guardian.helm.codec import inflate
from guardian.helm.objects import ManifestObject, as_helm_sends, manifest_objects
from guardian.kube.api import NAMESPACES
from guardian.model import ids
from guardian.model.fields import Json, moment, text
from guardian.model.ids import ObjectId, namespace_id
from guardian.model.record import LEAVING, RESTORED, Record
from guardian.model.repair import Intent
from guardian.model.snapshot import LiveObject, ReleaseView, is_gone
from guardian.model.text import counted
from guardian.repair.create import Creator
from guardian.repair.plan import CannotRepair, Plan, Progress, RepairContext, Step
from guardian.repair.records import create_record, mark_record, open_record
from guardian.repair.withheld import why_withheld


class _Source(NamedTuple):
    revision: int
    release: Json
    record_steps: tuple[Step, ...]


def plan(context: RepairContext) -> Plan:
    source, view = _source(context), context.view
    target = text(source.release, "namespace") or view.release.namespace
    creator = Creator(context, server_side=text(source.release, "apply_method") == "ssa")
    missing, left, terminating = _missing(context, source, target)
    steps = []
    namespaces = _lost_namespaces(
        context, {view.release.namespace, *(obj.namespace for obj in missing)} - {""}, terminating
    )
    for namespace in (namespace for namespace in namespaces if namespace not in missing):
        labels = context.memory.observed.namespace_labels if namespace.name == view.release.namespace else None
        description = f"Create {namespace}, {'with the labels last seen' if labels else 'without labels'}"
        steps.append(Step(description, partial(creator.namespace, namespace, labels or {})))
    for obj, item in missing.items():
        body = as_helm_sends(item.body, obj.namespace, view.release.name, target)
        steps.append(Step(f"Create {obj}", partial(creator.create, obj, body)))
    back = [*([counted(len(missing), "object")] if missing else []), *(["its record"] if source.record_steps else [])]
    return Plan(
        (*steps, *source.record_steps),
        f"Revision {source.revision} is restored" + (f": {' and '.join(back)} came back." if back else "."),
        tuple(dict.fromkeys([*namespaces, *missing])),
        tuple(left),
        tuple(terminating),
        creator.verify,
    )


def progress(view: ReleaseView, intent: Intent, now: float) -> Progress:
    """A restore is never DONE: a new plan finds what is still missing, even if that is nothing."""
    same_record = (view.records[-1].uid if view.records else "") == intent.record_uid
    restored = view.status == "deployed" and view.body is not None and view.body.restored
    uninstalled_since = intent.request.only is not None and view.status in LEAVING
    return Progress.UNFINISHED if (same_record or restored) and not uninstalled_since else Progress.OVERTAKEN


def _missing(
    context: RepairContext, source: _Source, target: str
) -> tuple[dict[ObjectId, ManifestObject], list[str], list[ObjectId]]:
    """Returns the objects to create, the reasons for those left out, and the terminating objects to wait for."""
    view, only = context.view, context.request.only
    items = manifest_objects(text(source.release, "manifest"))
    located = {context.locate(item.declared, target): item for item in items if item.declared.name}
    defined = {(text(item.body, "spec", "group"), text(item.body, "spec", "names", "kind")) for item in items}
    accounts = {(obj.namespace, obj.name) for obj, _ in located if obj.type == ids.SERVICE_ACCOUNT}
    missing, left, terminating = {}, [], []
    for (obj, resource), item in located.items():
        declared = item.declared
        dropped = not source.record_steps and obj not in view.declared  # by the revision that failed or is stuck
        if dropped or (only is not None and obj not in only):
            continue
        live = context.find(resource, obj) if resource else None
        namespace_terminating = obj.namespace == view.release.namespace and is_gone(view.namespace)
        if live and not namespace_terminating and not text(live, "metadata", "deletionTimestamp"):
            continue
        why = why_withheld(context, obj, item.body)
        if obj.type not in defined and not context.discovery.serves(declared.api_version, declared.kind):
            why = f"the cluster does not serve it in {declared.api_version}"
        account = ObjectId(*ids.SERVICE_ACCOUNT, obj.namespace, declared.account)
        if declared.account and account[2:] not in accounts and not context.find(Creator.ACCOUNTS, account):
            why = "Kubernetes removes the token of an account that is not there"
        if not why:
            missing[obj] = item
            terminating += [obj] if live and not namespace_terminating else []
        elif not declared.transient:
            left.append(f"{obj}: {why}")
    return missing, left, terminating


def _lost_namespaces(context: RepairContext, names: set[str], terminating: list[ObjectId]) -> list[ObjectId]:
    lost = []
    for namespace in map(namespace_id, sorted(names)):
        if namespace.name == context.view.release.namespace:
            gone, there = is_gone(context.view.namespace), isinstance(context.view.namespace, LiveObject)
        elif context.request.outside_namespace:
            live = context.find(NAMESPACES, namespace)
            gone, there = live is None or bool(text(live, "metadata", "deletionTimestamp")), live is not None
        else:
            continue
        lost += [namespace] if gone else []
        terminating += [namespace] if gone and there and namespace not in terminating else []
    return lost


def _source(context: RepairContext) -> _Source:
    view = context.view
    if view.status == "superseded" and (
        context.memory.backup is None or context.memory.backup.revision <= view.records[-1].revision
    ):
        raise CannotRepair("the record of the revision that runs is gone, and there is no backup of it")
    if not view.records or is_gone(view.namespace) or view.status == "superseded":
        return _from_backup(context)
    if view.status in LEAVING:
        return _from_uninstall(context, view.records[-1])
    if view.last_deployed is None:
        raise CannotRepair(f"none of its records was ever deployed; the newest is {view.status}")
    return _Source(view.last_deployed.revision, open_record(context.api, view.last_deployed), ())


def _from_backup(context: RepairContext) -> _Source:
    backup, last = context.backup(), context.memory.observed.deployed_revision
    if backup is None:
        raise CannotRepair("its records are gone and there is no backup; only a release that the rules select has one")
    release = inflate(backup.packed)
    # A record that was restored from this backup has a new UID, and is still the same revision.
    same_installation = moment(release, "info", "first_deployed") == context.memory.lifecycle.installed_at
    outdated = backup.uid != context.memory.observed.deployed_uid and not (
        same_installation and backup.revision >= (last or 0)
    )
    if outdated and not context.request.force:
        raise CannotRepair(
            f"its backup is of revision {backup.revision}, older than what last ran; by hand, --force takes it"
        )
    create = partial(create_record, context.api, context.view.release, backup, RESTORED)
    step = Step(f"Create the record of revision {backup.revision} from its backup", create)
    return _Source(backup.revision, release, (step,))


def _from_uninstall(context: RepairContext, newest: Record) -> _Source:
    chosen = _last_to_run(context, newest)
    marks = [(chosen, "deployed", RESTORED)] if chosen.status != "deployed" else []
    marks += [(newest, "failed", "Its uninstall was undone by helm-guardian")] if chosen is not newest else []
    steps = tuple(
        Step(
            f"Mark revision {record.revision} {status}", partial(mark_record, context.api, record, status, description)
        )
        for record, status, description in marks
    )
    return _Source(chosen.revision, open_record(context.api, chosen), steps)


def _last_to_run(context: RepairContext, newest: Record) -> Record:
    """Returns the record of the revision that ran last before the uninstall.

    An uninstall overwrites the newest record's status, so other evidence must show whether that record was deployed.
    """
    view, memory = context.view, context.memory
    if view.last_deployed and _ran_until_uninstalled(context, view.last_deployed, newest):
        return view.last_deployed
    outcomes = [entry.event for entry in memory.trail if entry.revision == newest.revision and entry.event in _OUTCOMES]
    had_failed = (
        memory.observed.logged_revision is not None
        and memory.observed.logged_revision.uid == newest.uid
        and outcomes[-1:] == ["failed"]
    )
    if view.last_deployed and had_failed:
        return view.last_deployed
    # Only a revision that was deployed supersedes the one before it.
    succeeded = not had_failed and view.last_deployed is not None and view.last_deployed is not newest
    if memory.observed.deployed_uid == newest.uid or succeeded or not (memory.lifecycle.seen_deployed or had_failed):
        return newest  # With no memory, the person who reads the plan must decide.
    raise CannotRepair(f"revision {newest.revision}, which was being uninstalled, was never seen deployed")


def _ran_until_uninstalled(context: RepairContext, last_deployed: Record, newest: Record) -> bool:
    """Whether `last_deployed` was still the running revision when the uninstall began.

    Helm 3 leaves such a record deployed. Helm 4 supersedes it, as the last write of the uninstall.
    """
    if last_deployed.status == "deployed":
        return True
    deleted, versions = (
        context.view.body and context.view.body.deleted,
        (last_deployed.resource_version, newest.resource_version),
    )
    if not deleted or context.memory.observed.deployed_uid == newest.uid or not all(map(str.isdecimal, versions)):
        return False
    return (last_deployed.written or 0) >= int(deleted) and int(versions[0]) > int(versions[1])


_OUTCOMES = ("installed", "upgraded", "rolled-back", "failed")
