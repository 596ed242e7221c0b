"""Has Helm run a stuck uninstall again."""

from functools import partial

from guardian.repair.helm import HOOK_TIMEOUT, Helm, reach
from guardian.repair.plan import Cannot, Job, Plan, Step
from guardian.repair.records import open_record, read_record


def plan(job: Job) -> Plan:
    view, no_hooks = job.view, job.request.no_hooks
    if view.status != "uninstalling":
        raise Cannot(
            f"finish-uninstall is for an uninstalling release, and this one is {view.status or 'without records'}"
        )
    touches = reach(job, open_record(job.api, view.records[-1]), *(() if no_hooks else ("pre-delete", "post-delete")))
    arguments = [view.release.name, *(["--no-hooks"] if no_hooks else [])]
    description = f"Run helm uninstall {' '.join(arguments)}, which deletes its objects, claims too, and its history"
    return Plan((Step(description, partial(_run, job, Helm(job), arguments)),), "It is uninstalled.", tuple(touches))


def _run(job: Job, helm: Helm, arguments: list[str]) -> None:
    read_record(job.api, job.view.records[-1])
    helm.run("uninstall", *arguments, f"--timeout={HOOK_TIMEOUT}s")
