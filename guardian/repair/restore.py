"""Puts back what is missing of the last deployed revision.

The record comes last, so that Helm never calls a release deployed before it is, and a restore that was cut off is
planned again from what is still missing.
"""

from functools import partial
from typing import NamedTuple

from guardian.helm.codec import inflate
from guardian.helm.objects import Whole, as_helm_sends, whole_objects
from guardian.kube.api import NAMESPACES
from guardian.model import ids
from guardian.model.fields import Json, moment, text
from guardian.model.ids import ObjectId, namespace_id
from guardian.model.record import LEAVING, RESTORED, Record
from guardian.model.snapshot import Live, is_gone
from guardian.model.text import counted
from guardian.repair.create import Creator
from guardian.repair.plan import Cannot, Job, Plan, Step
from guardian.repair.records import create_record, mark_record, open_record
from guardian.repair.withheld import why_withheld


class _Source(NamedTuple):
    revision: int
    release: Json
    record_steps: tuple[Step, ...]


def plan(job: Job) -> Plan:
    source, view = _source(job), job.view
    target = text(source.release, "namespace") or view.release.namespace
    creator = Creator(job, server_side=text(source.release, "apply_method") == "ssa")
    missing, left, going = _missing(job, source, target)
    steps = []
    namespaces = _lost_namespaces(job, {view.release.namespace, *(obj.namespace for obj in missing)} - {""}, going)
    for namespace in (namespace for namespace in namespaces if namespace not in missing):
        labels = job.memory.namespace_labels if namespace.name == view.release.namespace else None
        description = f"Create {namespace}, {'with the labels last seen' if labels else 'without labels'}"
        steps.append(Step(description, partial(creator.namespace, namespace, labels or {})))
    for obj, whole in missing.items():
        body = as_helm_sends(whole.body, obj.namespace, view.release.name, target)
        steps.append(Step(f"Create {obj}", partial(creator.create, obj, body)))
    back = [*([counted(len(missing), "object")] if missing else []), *(["its record"] if source.record_steps else [])]
    return Plan(
        (*steps, *source.record_steps),
        f"Revision {source.revision} is restored" + (f": {' and '.join(back)} came back." if back else "."),
        tuple(dict.fromkeys([*namespaces, *missing])),
        tuple(left),
        tuple(going),
        creator.verify,
    )


def _missing(job: Job, source: _Source, target: str) -> tuple[dict[ObjectId, Whole], list[str], list[ObjectId]]:
    """What to create, what stays away and why, and what must finish going first."""
    view, only = job.view, job.request.only
    wholes = whole_objects(text(source.release, "manifest"))
    located = {job.locate(whole.declared, target): whole for whole in wholes if whole.declared.name}
    defined = {(text(whole.body, "spec", "group"), text(whole.body, "spec", "names", "kind")) for whole in wholes}
    accounts = {(obj.namespace, obj.name) for obj, _ in located if obj.type == ids.SERVICE_ACCOUNT}
    missing, left, going = {}, [], []
    for (obj, resource), whole in located.items():
        declared = whole.declared
        dropped = not source.record_steps and obj not in view.declared  # by the revision that failed or is stuck
        if dropped or (only is not None and obj not in only):
            continue
        live = job.find(resource, obj) if resource else None
        doomed = obj.namespace == view.release.namespace and is_gone(view.namespace)
        if live and not doomed and not text(live, "metadata", "deletionTimestamp"):
            continue
        why = why_withheld(job, obj, whole.body)
        if obj.type not in defined and not job.discovery.serves(declared.api_version, declared.kind):
            why = f"the cluster does not serve it in {declared.api_version}"
        account = ObjectId(*ids.SERVICE_ACCOUNT, obj.namespace, declared.account)
        if declared.account and account[2:] not in accounts and not job.find(Creator.ACCOUNTS, account):
            why = "Kubernetes removes the token of an account that is not there"
        if not why:
            missing[obj] = whole
            going += [obj] if live and not doomed else []
        elif not declared.transient:
            left.append(f"{obj}: {why}")
    return missing, left, going


def _lost_namespaces(job: Job, names: set[str], going: list[ObjectId]) -> list[ObjectId]:
    lost = []
    for namespace in map(namespace_id, sorted(names)):
        if namespace.name == job.view.release.namespace:
            gone, there = is_gone(job.view.namespace), isinstance(job.view.namespace, Live)
        elif job.request.outside_namespace:
            live = job.find(NAMESPACES, namespace)
            gone, there = live is None or bool(text(live, "metadata", "deletionTimestamp")), live is not None
        else:
            continue
        lost += [namespace] if gone else []
        going += [namespace] if gone and there and namespace not in going else []
    return lost


def _source(job: Job) -> _Source:
    view = job.view
    if view.status == "superseded" and (
        job.memory.backup is None or job.memory.backup.revision <= view.records[-1].revision
    ):
        raise Cannot("the record of the revision that runs is gone, and there is no backup of it")
    if not view.records or is_gone(view.namespace) or view.status == "superseded":
        return _from_backup(job)
    if view.status in LEAVING:
        return _from_uninstall(job, view.records[-1])
    if view.good is None:
        raise Cannot(f"none of its records was ever deployed; the newest is {view.status}")
    return _Source(view.good.revision, open_record(job.api, view.good), ())


def _from_backup(job: Job) -> _Source:
    backup, last = job.backup(), job.memory.deployed_revision
    if backup is None:
        raise Cannot("its records are gone and there is no backup; only a release that the rules select has one")
    release = inflate(backup.packed)
    # A record that was restored from this backup has a new UID, and is still the same revision.
    same_installation = moment(release, "info", "first_deployed") == job.memory.installed_at
    outdated = backup.uid != job.memory.deployed_uid and not (same_installation and backup.revision >= (last or 0))
    if outdated and not job.request.force:
        raise Cannot(
            f"its backup is of revision {backup.revision}, older than what last ran; by hand, --force takes it"
        )
    create = partial(create_record, job.api, job.view.release, backup, RESTORED)
    step = Step(f"Create the record of revision {backup.revision} from its backup", create)
    return _Source(backup.revision, release, (step,))


def _from_uninstall(job: Job, newest: Record) -> _Source:
    chosen = _last_to_run(job, newest)
    marks = [(chosen, "deployed", RESTORED)] if chosen.status != "deployed" else []
    marks += [(newest, "failed", "Its uninstall was undone by helm-guardian")] if chosen is not newest else []
    steps = tuple(
        Step(f"Mark revision {record.revision} {status}", partial(mark_record, job.api, record, status, description))
        for record, status, description in marks
    )
    return _Source(chosen.revision, open_record(job.api, chosen), steps)


def _last_to_run(job: Job, newest: Record) -> Record:
    """An uninstall overwrites the newest record's status, so whether that one was ever deployed takes other proof."""
    view, memory = job.view, job.memory
    if view.good and _ran_until_uninstalled(job, view.good, newest):
        return view.good
    outcomes = [entry.event for entry in memory.trail if entry.revision == newest.revision and entry.event in _OUTCOMES]
    had_failed = memory.told is not None and memory.told.uid == newest.uid and outcomes[-1:] == ["failed"]
    if view.good and had_failed:
        return view.good
    # Only a revision that was deployed supersedes the one before it.
    succeeded = not had_failed and view.good is not None and view.good is not newest
    if memory.deployed_uid == newest.uid or succeeded or not (memory.seen_deployed or had_failed):
        return newest  # with no memory, it is for the person who reads the plan to know
    raise Cannot(f"revision {newest.revision}, which was being uninstalled, was never seen deployed")


def _ran_until_uninstalled(job: Job, good: Record, newest: Record) -> bool:
    """Helm 3 leaves such a record deployed. Helm 4 supersedes it, as the last write of the uninstall."""
    if good.status == "deployed":
        return True
    deleted, versions = job.view.body and job.view.body.deleted, (good.resource_version, newest.resource_version)
    if not deleted or job.memory.deployed_uid == newest.uid or not all(map(str.isdecimal, versions)):
        return False
    return (good.written or 0) >= int(deleted) and int(versions[0]) > int(versions[1])


_OUTCOMES = ("installed", "upgraded", "rolled-back", "failed")
