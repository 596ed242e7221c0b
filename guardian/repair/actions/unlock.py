"""Marks a pending revision failed, so that Helm runs again. A Helm that is still alive just writes over it."""

from functools import partial

from guardian.core.fields import Json
from guardian.core.record import PENDING, UNLOCKED
from guardian.core.repair import Action, Intent
from guardian.core.view import ReleaseView
from guardian.repair.plan import CannotRepair, Plan, Progress, RepairContext, Step
from guardian.repair.records import mark_record


def plan(context: RepairContext) -> Plan:
    view = context.view
    if view.status not in PENDING:
        raise context.wrong_status(Action.UNLOCK, "a pending")
    if view.body is None or view.body.problem:
        raise CannotRepair("its newest record cannot be read")
    newest = view.records[-1]
    step = Step(f"Mark revision {newest.revision} failed; it is {view.status}", partial(mark_failed, context))
    return Plan((step,), f"Revision {newest.revision} is marked failed, so Helm accepts upgrades again.")


def mark_failed(context: RepairContext) -> Json:
    view = context.view
    return mark_record(context.api, view.records[-1], "failed", f"{UNLOCKED}; it was {view.status}")


def progress(view: ReleaseView, intent: Intent, now: float) -> Progress:
    if view.status == "failed" and view.body and view.body.failed_by_guardian:
        return Progress.DONE
    untouched = view.status in PENDING and view.records[-1].uid == intent.record_uid
    return Progress.UNFINISHED if untouched else Progress.OVERTAKEN
