"""Brings a release's memory up to date: what it is, whether it has gone, and whether it has come back."""

from dataclasses import replace

from guardian.detect.revisions import note_revisions
from guardian.model.checks import Check
from guardian.model.ids import WORKLOADS, ObjectId, ReleaseId
from guardian.model.memory import EXPIRES_AFTER, HELD_FOR, Memory, Removal, TrackedObject
from guardian.model.record import LEAVING
from guardian.model.snapshot import LiveObject, ReleaseView, Unseen, is_gone

HOW_IT_WENT = {
    "uninstalled": "The release was uninstalled",
    "namespace-deleted": "The release's namespace was deleted",
    "never-seen": "The rules expect this release, and it is not there",
    "unknown": "The release is gone, as after an uninstall",
}


def observe(memory: Memory, view: ReleaseView, now: float, *, expected: bool) -> Memory:
    if not view.known:
        return memory
    before, memory = memory, replace(memory, has_records=bool(view.records))
    if view.namespace_labels is not None:
        memory = replace(memory, namespace_labels=dict(view.namespace_labels))
    if view.records:
        memory = note_revisions(memory, view, now)
        if memory.finding(Check.RELEASE_ORPHANED):  # an install that adopts them removes nothing, however long it takes
            memory = replace(memory, installed_at=None)
        if _stands(view) and not _may_be_doomed(memory, view):
            memory = _standing(memory, view, now)
        memory = _describe(memory, view)
        if (
            view.last_deployed
            and view.last_deployed_body
            and not view.last_deployed_body.problem
            and view.status not in LEAVING
        ):
            objects = _remember_objects(before, view, now)
            memory = replace(
                memory,
                deployed_revision=view.last_deployed.revision,
                deployed_uid=view.last_deployed.uid,
                objects=objects,
            )
    if _records(memory) != _records(before):
        memory = replace(memory, records_changed=now)
    if not (memory.seen_deployed or expected):
        return replace(memory, removal=None) if memory.removal else memory
    if not memory.removal and (cause := _cause_of_removal(memory, view, before.status)):
        memory = replace(memory, removal=Removal(_time_of_removal(view, now), cause))
        if cause != "never-seen":
            memory = memory.with_entry(now, "removed", f"{HOW_IT_WENT[cause]}.")
    return memory


def orphans(memory: Memory, view: ReleaseView) -> list[ObjectId]:
    """What still runs of a release that has no records."""
    target = ReleaseId(memory.target_namespace or view.release.namespace, view.release.name)
    lasting = {obj.id for obj in memory.objects if obj.lasting}
    found = (
        obj
        for obj, seen in view.objects.items()
        if isinstance(seen, LiveObject) and not seen.deleting and (obj in lasting or seen.owner == target)
    )
    return sorted(found, key=lambda obj: (obj.type not in WORKLOADS, obj))


def has_expired(memory: Memory, view: ReleaseView, now: float) -> bool:
    """Whether nothing is left to remember. An accepted removal must outlast its orphans, or they would alarm anew."""
    if not view.known or view.records or memory.findings or memory.announced or memory.outbox:
        return False
    if memory.silence or memory.backup or memory.repair or memory.attempts:
        return False
    if memory.accepted and (orphans(memory, view) or not view.searched):
        return False
    last = memory.accepted or (memory.removal and memory.removal.time) or (memory.trail and memory.trail[-1].time)
    return not last or now - last >= EXPIRES_AFTER


def _records(memory: Memory) -> object:
    return memory.has_records, memory.record_uid, memory.status


def _stands(view: ReleaseView) -> bool:
    if is_gone(view.namespace) or view.status in (*LEAVING, "pending-install"):
        return False
    return view.status == "deployed" or any(record.status == "deployed" for record in view.records[:-1])


def _may_be_doomed(memory: Memory, view: ReleaseView) -> bool:
    """A terminating namespace keeps its records for a while, so they prove no return when it could not be read."""
    went_with_it = memory.removal is not None and memory.removal.cause == "namespace-deleted"
    same_record = view.last_deployed is not None and view.last_deployed.uid == memory.deployed_uid
    return went_with_it and same_record and not isinstance(view.namespace, LiveObject)


def _standing(memory: Memory, view: ReleaseView, now: float) -> Memory:
    installed_at = (view.last_deployed_body and view.last_deployed_body.first_deployed) or memory.installed_at
    again = memory.removal or memory.installed_at not in (None, installed_at)
    # The record tells a restore even when a fault has kept its outcome from being seen.
    restored = memory.restoring or (view.last_deployed_body and view.last_deployed_body.restored)
    if again and memory.seen_deployed and not (memory.accepted or restored):
        recent = memory.reinstalled_at is not None and now - memory.reinstalled_at < HELD_FOR
        memory = replace(memory, reinstalls=memory.reinstalls + 1 if recent else 1, reinstalled_at=now)
        memory = memory.with_entry(now, "reinstalled", "It was removed and installed again.", revision=view.revision)
    if memory.removal or memory.accepted or installed_at != memory.installed_at:
        memory = replace(memory, removal=None, accepted=None, installed_at=installed_at)
    return memory


def _describe(memory: Memory, view: ReleaseView) -> Memory:
    newest, body = view.records[-1], view.body if view.body and not view.body.problem else None
    deployed = "deployed" in (view.status, *(record.status for record in view.records[:-1]))
    return replace(
        memory,
        driver=newest.driver,
        revision=newest.revision,
        status=view.status,
        record_uid=newest.uid,
        labels=dict(newest.labels or {}),
        manager=memory.manager if view.manager is None else view.manager,
        pre_delete=tuple(obj for obj, hook in view.hooks.items() if "pre-delete" in hook.events),
        chart=body.chart if body else memory.chart,
        chart_version=body.chart_version if body else memory.chart_version,
        target_namespace=body.namespace if body else memory.target_namespace,
        seen_deployed=memory.seen_deployed or (deployed and view.status != "uninstalled"),
    )


def _remember_objects(before: Memory, view: ReleaseView, now: float) -> tuple[TrackedObject, ...]:
    # Helm itself may replace an object, so a new UID means something only while the records have held still.
    still = (before.record_uid, before.status) == (view.records[-1].uid, view.status)
    still = still and view.status in ("deployed", "failed") and not before.repair
    known = {obj.id: obj for obj in before.objects}
    objects = []
    for obj, declared in view.last_deployed_declared.items():
        old, seen = known.get(obj), view.lookup(obj)
        uid = old.uid if old and still else None
        recreated = old.recreated if old and old.recreated and now - old.recreated < HELD_FOR else None
        if isinstance(seen, LiveObject):
            uid, recreated = seen.uid, now if uid not in (None, seen.uid) else recreated
        lasting = not (declared.kept or declared.transient)
        objects.append(TrackedObject(obj, declared.api_version, lasting, uid, recreated))
    return tuple(objects)


def _cause_of_removal(memory: Memory, view: ReleaseView, last_status: str) -> str | None:
    """None while it is there, or while a failed read leaves that open."""
    history_lost = not view.records or _began_anew(memory, view)
    if not (view.status == "uninstalled" or is_gone(view.namespace) or (history_lost and _emptied(memory, view))):
        return None
    if memory.status in LEAVING or (last_status in LEAVING and history_lost):
        return "uninstalled"
    if not (memory.seen_deployed or view.records):
        return "never-seen"
    return "namespace-deleted" if is_gone(view.namespace) else "unknown"


def _began_anew(memory: Memory, view: ReleaseView) -> bool:
    """The records are those of another installation, which has yet to succeed."""
    began = view.body.first_deployed if view.body else None
    return view.last_deployed is None and None not in (began, memory.installed_at) and began != memory.installed_at


def _emptied(memory: Memory, view: ReleaseView) -> bool:
    if not memory.objects:
        return view.searched and not orphans(memory, view)
    lasting = {obj.id: view.lookup(obj.id) for obj in memory.objects if obj.lasting}
    if any(obj.type in WORKLOADS and is_gone(seen) for obj, seen in lasting.items()):
        return True
    telling = [seen for obj, seen in lasting.items() if obj.namespace] or list(lasting.values())
    read = [seen for seen in telling if seen is not Unseen.SKIPPED]
    return all(map(is_gone, read)) and bool(read or not telling or memory.status in LEAVING)


def _time_of_removal(view: ReleaseView, now: float) -> float:
    if view.status == "uninstalled" and view.body and view.body.deleted:
        return min(view.body.deleted, now)
    return (view.namespace.deleting if isinstance(view.namespace, LiveObject) else None) or now
