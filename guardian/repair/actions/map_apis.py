"""Stores a copy of the release's record whose manifest and hooks have only served APIs. It writes no object."""

from functools import partial

from guardian.core.fields import Json, text
from guardian.core.record import MAPPED, Record, RepairNote
from guardian.core.repair import Action, Intent, Permit
from guardian.core.text import some
from guardian.core.view import ReleaseView
from guardian.helm.apis import KindVersion, map_record, mappable_objects, successor
from guardian.helm.objects import require_one_reading
from guardian.repair.plan import CannotRepair, Plan, Progress, RepairContext, Step
from guardian.repair.records import append_record, mark_record, open_record, read_record


def plan(context: RepairContext) -> Plan:
    """An upgrade reads the deployed revision, and a rollback the newest. So after a failure both may need a copy."""
    view = context.view
    if view.status not in ("deployed", "failed"):
        raise context.wrong_status(Action.MAP_APIS, "a deployed or failed")
    newest, deployed = view.records[-1], [each for each in view.records if each.status == "deployed"]
    copies: list[Step] = []
    outdated = deployed[:-1]  # An interrupted run leaves these.
    for record in [*deployed[-1:], newest] if view.status == "failed" else [newest]:
        release = _open(context, record)
        versions = _new_versions(context, release)
        if versions or copies:  # The failed revision must stay the newest.
            copies.append(_copying(context, record, release, versions, newest.revision + len(copies) + 1))
            outdated += [record] if record in deployed else []
    marks = [
        Step(f"Mark revision {each.revision} superseded", partial(mark_record, context.api, each, "superseded"))
        for each in outdated
    ]
    if not (copies or marks):
        raise CannotRepair("the cluster serves every API of its manifest and hooks")
    summary = (
        f"Revision {newest.revision + len(copies)} has only APIs that the cluster serves, and no object was changed."
        " Next, upgrade to a chart that uses those APIs."
    )
    return Plan((*copies, *marks), summary)


def progress(view: ReleaseView, intent: Intent, now: float) -> Progress:
    if view.status not in ("deployed", "failed"):
        return Progress.OVERTAKEN
    is_done = view.records[-1].uid != intent.record_uid and not view.unserved
    return Progress.DONE if is_done and sum(r.status == "deployed" for r in view.records) < 2 else Progress.UNFINISHED


def _open(context: RepairContext, record: Record) -> Json:
    release = open_record(context.api, record)
    require_one_reading(release)
    if text(release, "name") != record.release.name:
        raise CannotRepair("its record names another release")
    return release


def _new_versions(context: RepairContext, release: Json) -> dict[KindVersion, str | None]:
    """Returns the version that takes the place of each unserved one, or None if the kind has gone altogether."""
    versions: dict[KindVersion, str | None] = {}
    for api in sorted({declared[:2] for declared in mappable_objects(release)}):
        if context.discovery.serves(*api):
            continue
        kind = successor(*api)
        resource = context.discovery.resource(kind)
        if resource is None and kind.custom and not context.request.force:
            raise CannotRepair(
                f"the CRD of {kind.kind} ({kind.group}) is gone, and no restore brings back an object that has left the"
                " manifest; install the CRD again, or to drop its objects, repair with --force",
                Permit.FORCE,
            )
        versions[api] = resource.api_version if resource else None
    return versions


def _copying(
    context: RepairContext, record: Record, release: Json, versions: dict[KindVersion, str | None], revision: int
) -> Step:
    view, objects = context.view, list(mappable_objects(release))
    newest = view.records[-1]
    changes = []
    for (old, kind), new in versions.items():
        names = some(dict.fromkeys(each.name for each in objects if each[:2] == (old, kind)))
        changes.append(f"{kind} {names} goes from {old} to {new}" if new else f"{kind} {names} ({old}) is left out")
    status = view.status if record is newest else "deployed"
    # A failed revision's description holds its cause.
    description = text(release, "info", "description") if status == "failed" else MAPPED
    copy = map_record(release, versions)
    # An edit counts as drift if it came after Helm's last write, and this copy is no such write.
    note = RepairNote(0, Action.MAP_APIS, "", "", record.helms_version)

    def store() -> None:
        read_record(context.api, newest)
        append_record(context.api, record, revision, copy, status, description, note)

    where = f", in which {'; '.join(changes)}" if changes else ""
    return Step(f"Store a copy of revision {record.revision} as the {status} revision {revision}{where}", store)
