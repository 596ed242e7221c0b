"""Points a rollback at the revision before a replacement, although a later revision was deployed."""

from dataclasses import replace

from guardian.checks.upgrades.state import RELEASE_REPLACED, UPGRADES, DeployedChart
from guardian.core.fields import text
from guardian.core.memory import Memory
from guardian.core.record import LEAVING
from guardian.core.repair import RepairRequest
from guardian.core.view import LiveObject, ReleaseView, Unseen
from guardian.helm.codec import digest
from guardian.repair.plan import CannotRepair, RepairContext
from guardian.repair.records import open_record


def has_old_replacement(memory: Memory) -> bool:
    return any(finding.check is RELEASE_REPLACED and finding.old for finding in memory.findings)


def replaced_revision(memory: Memory, view: ReleaseView, request: RepairRequest) -> DeployedChart | None:
    """Returns the revision before the replacement, if a rollback goes back to that one.

    A rule for a failed or stuck upgrade undoes only that upgrade, and not a replacement before it. So does a
    person, once the replacement is old.
    """
    replacement = UPGRADES.of(memory).replacement
    if replacement is None or view.body is None or view.status in LEAVING:
        return None
    goes_on = memory.repairs.intent and memory.repairs.intent.revision == replacement.earlier.revision
    is_meant = (view.body.rollback or request.rule is None) and not has_old_replacement(memory)
    return replacement.earlier if view.status == "deployed" or goes_on or is_meant else None


def before_replacement(context: RepairContext) -> RepairContext:
    """Returns the context, with the revision before a replacement as its view's last deployed one."""
    view = context.view
    if (earlier := replaced_revision(context.memory, view, context.request)) is None:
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
