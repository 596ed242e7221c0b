"""Chooses the revision that a restore brings back, and the steps that make its record the deployed one."""

from functools import partial
from typing import NamedTuple

from guardian.core.fields import Json, moment
from guardian.core.record import LEAVING, RESTORED, Record
from guardian.core.repair import Permit
from guardian.core.view import is_gone
from guardian.helm.codec import inflate
from guardian.repair.plan import CannotRepair, RepairContext, Step
from guardian.repair.records import create_record, mark_record, open_record


class Source(NamedTuple):
    revision: int
    release: Json
    record_steps: tuple[Step, ...]


def choose_source(context: RepairContext) -> Source:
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
    return Source(view.last_deployed.revision, open_record(context.api, view.last_deployed), ())


def _from_backup(context: RepairContext) -> Source:
    backup, last = context.backup(), context.memory.observed.deployed_revision
    if backup is None:
        raise CannotRepair("its records are gone and there is no backup; only a release that the rules select has one")
    release = inflate(backup.packed)
    # A record that was restored from this backup has a new UID, and is still the same revision.
    same_installation = moment(release, "info", "first_deployed") == context.memory.lifecycle.installed_at
    outdated = backup.uid != context.memory.observed.deployed_uid and not (
        same_installation and backup.revision >= (last or 0)
    )
    kept_on_purpose = context.memory.upgrades.not_backed_up == context.memory.observed.deployed_uid != ""
    if outdated and not kept_on_purpose and not context.request.force:
        raise CannotRepair(
            f"its backup is of revision {backup.revision}, older than what last ran;"
            " to restore that backup anyway, repair with --force",
            Permit.FORCE,
        )
    create = partial(create_record, context.api, context.view.release, backup, RESTORED)
    step = Step(f"Create the record of revision {backup.revision} from its backup", create)
    return Source(backup.revision, release, (step,))


def _from_uninstall(context: RepairContext, newest: Record) -> Source:
    chosen = _last_to_run(context, newest)
    marks = [(chosen, "deployed", RESTORED)] if chosen.status != "deployed" else []
    marks += [(newest, "failed", "Its uninstall was undone by helm-guardian")] if chosen is not newest else []
    steps = tuple(
        Step(
            f"Mark revision {record.revision} {status}", partial(mark_record, context.api, record, status, description)
        )
        for record, status, description in marks
    )
    return Source(chosen.revision, open_record(context.api, chosen), steps)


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
