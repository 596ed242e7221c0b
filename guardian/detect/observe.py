"""Updates what is remembered of a release's records and objects."""

from dataclasses import replace

from guardian.detect.changes import chart_of, deployed_images
from guardian.model.lifecycle import HELD_FOR
from guardian.model.memory import Memory
from guardian.model.namespaces import NamespaceMarks
from guardian.model.observed import LoggedRevision, Observed, TrackedObject
from guardian.model.record import LEAVING
from guardian.model.snapshot import LiveObject, ReleaseView


def observe(memory: Memory, view: ReleaseView, logged: LoggedRevision | None, now: float) -> Observed:
    """Returns the facts that the view shows. Where the view shows nothing, the earlier facts stay."""
    before = memory.observed
    namespace_labels = before.namespace_labels if view.namespace_labels is None else dict(view.namespace_labels)
    if not view.records:
        changed = now if before.has_records else before.records_changed
        manager = view.manager or before.manager
        return replace(
            before,
            manager=manager,
            has_records=False,
            records_changed=changed,
            namespace_labels=namespace_labels,
            namespaces=_namespaces(memory, view),
        )
    newest, status = view.records[-1], view.status
    body = view.body if view.body and not view.body.problem else None
    readable = view.last_deployed_body and not view.last_deployed_body.problem and status not in LEAVING
    deployed = view.last_deployed if readable else None
    deployed_body = view.last_deployed_body
    same_record = (before.record_uid, before.status) == (newest.uid, status)
    # Helm or a repair may replace an object, so a new UID means something only while neither is at work.
    idle = same_record and status in ("deployed", "failed") and not memory.repairs.intent
    return Observed(
        has_records=True,
        records_changed=before.records_changed if same_record and before.has_records else now,
        driver=newest.driver,
        revision=newest.revision,
        status=status,
        record_uid=newest.uid,
        chart=body.chart if body else before.chart,
        chart_version=body.chart_version if body else before.chart_version,
        app_version=body.app_version if body else before.app_version,
        target_namespace=body.namespace if body else before.target_namespace,
        labels=dict(newest.labels or {}),
        manager=before.manager if view.manager is None else view.manager,
        pre_delete=tuple(obj for obj, hook in view.hooks.items() if "pre-delete" in hook.events),
        deployed_revision=deployed.revision if deployed else before.deployed_revision,
        deployed_uid=deployed.uid if deployed else before.deployed_uid,
        deployed_chart=chart_of(deployed_body) if deployed and deployed_body else before.deployed_chart,
        objects=_track_objects(before, view, now, compare_uids=idle) if deployed else before.objects,
        namespace_labels=namespace_labels,
        namespaces=_namespaces(memory, view),
        logged_revision=logged,
    )


def without_uids(memory: Memory) -> Memory:
    """Forgets the objects' UIDs, so that the next reconcile finds no object re-created."""
    objects = tuple(replace(obj, uid=None) for obj in memory.observed.objects)
    return replace(memory, observed=replace(memory.observed, objects=objects))


def _namespaces(memory: Memory, view: ReleaseView) -> dict[str, NamespaceMarks]:
    """A namespace that the release has left is forgotten, unless the backup is of an earlier revision."""
    known = memory.observed.namespaces | {name: marks for name, marks in view.namespaces.items() if marks}
    deployed, backup = view.last_deployed, memory.backup
    if not (deployed and view.last_deployed_declared) or (backup and backup.uid != deployed.uid):
        return known
    return {name: marks for name, marks in known.items() if name in view.namespaces}


def _track_objects(before: Observed, view: ReleaseView, now: float, *, compare_uids: bool) -> tuple[TrackedObject, ...]:
    known = {obj.id: obj for obj in before.objects}
    same_revision = view.last_deployed is not None and view.last_deployed.uid == before.deployed_uid
    is_remembered = same_revision and before.deployed_chart is not None
    objects = []
    for obj, declared in view.last_deployed_declared.items():
        old, seen = known.get(obj), view.lookup(obj)
        uid = old.uid if old and compare_uids else None
        recreated = old.recreated if old and old.recreated and now - old.recreated < HELD_FOR else None
        completed = bool(old and old.completed)
        if isinstance(seen, LiveObject):
            if uid not in (None, seen.uid):
                recreated = now
            uid, completed = seen.uid, bool(seen.health and seen.health.finished and not seen.health.failed)
        lasting = not (declared.kept or declared.transient or completed)
        images = (old.images if old and is_remembered else None) or deployed_images(view, obj)
        objects.append(TrackedObject(obj, declared.api_version, lasting, uid, recreated, completed, images))
    return tuple(objects)
