"""Finishes a stuck uninstall by running `helm uninstall` again."""

from functools import partial

from guardian.core.repair import Action, Intent
from guardian.core.view import ReleaseView
from guardian.helm.effects import Manifest, Operation
from guardian.repair.helm import HOOK_TIMEOUT, HelmRunner, affected_objects
from guardian.repair.plan import Plan, Progress, RepairContext, Step
from guardian.repair.records import open_record, read_record


def plan(context: RepairContext) -> Plan:
    view, no_hooks = context.view, context.request.no_hooks
    if view.status != "uninstalling":
        raise context.wrong_status(Action.FINISH_UNINSTALL, "an uninstalling")
    record = open_record(context.api, view.records[-1])
    touches = affected_objects(context, record, *(() if no_hooks else ("pre-delete", "post-delete")))
    manifest = context.manifest(record | {"hooks": []} if no_hooks else record)
    arguments = [view.release.name, *(["--no-hooks"] if no_hooks else [])]
    description = f"Run helm uninstall {' '.join(arguments)}, which deletes its objects and its history"
    return Plan(
        (Step(description, partial(_run, context, HelmRunner(context), arguments)),),
        "The release is uninstalled.",
        tuple(touches),
        effects=context.effects(Operation.UNINSTALL, manifest, Manifest()),
    )


def progress(view: ReleaseView, intent: Intent, now: float) -> Progress:
    return Progress.UNFINISHED if view.records else Progress.DONE


def _run(context: RepairContext, helm: HelmRunner, arguments: list[str]) -> None:
    read_record(context.api, context.view.records[-1])
    helm.run("uninstall", *arguments, f"--timeout={HOOK_TIMEOUT}s")
