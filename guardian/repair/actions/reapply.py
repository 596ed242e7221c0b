"""Undoes drift: sets each drifted field back to what the deployed manifest says, and gives the field back to Helm."""

from contextlib import suppress
from copy import deepcopy
from functools import partial

from guardian.checks.crds import FIELDS_DROPPED, NOT_REAPPLIED, absent_fields, dropped_paths
from guardian.checks.drift.check import field_id
from guardian.checks.drift.compare import Mismatch
from guardian.checks.drift.undo import describe_undoing, merged_field_sets, undone, with_values
from guardian.core.drift import DriftCause, FieldId, helm_managers
from guardian.core.fields import Json, mapping, mappings, text
from guardian.core.ids import CRD, ObjectId, annotated_release, defines
from guardian.core.repair import Action, Intent
from guardian.core.text import counted, some
from guardian.core.view import LiveObject, ReleaseView
from guardian.helm.effects import Manifest, Operation
from guardian.kube.errors import Conflict
from guardian.repair.plan import CannotRepair, Plan, Progress, RepairContext, RepairFailed, Step, TryAgain
from guardian.repair.records import WholeObjects, open_record, record_uids
from guardian.rules.decide import reported

# This field manager owns the undone fields for a moment, until they are handed over to Helm's server-side apply.
_INTERIM_MANAGER = "helm-guardian-reapply"
_TRIES = 8  # A controller's write of the status also changes the resourceVersion.


def plan(context: RepairContext) -> Plan:
    view = context.view
    if view.status != "deployed":
        raise context.wrong_status(Action.REAPPLY, "a deployed")
    record = open_record(context.api, view.records[-1])
    objects = WholeObjects(context.api, context.discovery, view.release, record)
    steps: dict[ObjectId, Step] = {}
    dropped: dict[ObjectId, Step] = {}
    before: dict[ObjectId, Json] = {}
    after: dict[ObjectId, Json] = {}
    left = []
    only = context.request.only
    for obj in objects.wanted:
        is_named = only is None or obj in only
        # A rule for CrdOutdated names the CRD, and asks for nothing but the fields that it has dropped.
        if not (is_named or any(crd.type == CRD and defines(crd, obj.type) for crd in only or ())):
            continue
        differences = reported(context.rules, context.memory, obj, view.drift.get(obj) or ()) if is_named else []
        if any(each.cause is DriftCause.OTHER_RELEASE for each in differences):
            left.append(f"{obj}, because another release has taken it")
            continue
        if differences:
            live, found = _read_again(objects, obj, {each.id for each in differences})
            steps[obj] = _step(context, objects, obj, text(live, "metadata", "uid"), found)
            before[obj], after[obj] = live, undone(found, objects.wanted[obj], live)
        elif _awaits_handover(view, obj):
            steps[obj] = Step(f"Give the fields of {obj} back to Helm", partial(_hand_over, context, objects, obj))
        if paths := dropped_paths(view, obj, NOT_REAPPLIED):
            live, whole = _with_dropped(objects, obj, paths)
            before.setdefault(obj, live)
            after.setdefault(obj, whole)
            send = partial(_send_dropped, context, objects, obj, paths)
            dropped[obj] = Step(f"Give {obj} the fields that its old CRD dropped", send, fields=tuple(paths))
        elif dropped_paths(view, obj, FIELDS_DROPPED):
            left.append(f"{obj}, until its CRD has been updated")
    ordered, steps = (*steps.values(), *dropped.values()), dropped | steps
    if not (steps or context.memory.repairs.intent):
        raise CannotRepair(f"it leaves alone {some(left)}" if left else "no object differs from the manifest")
    done = some((f"{obj} ({some(step.fields, 5)})" if step.fields else obj for obj, step in steps.items()), 5)
    summary = f"Revision {view.revision} is reapplied{' to ' + done if done else ''}."
    effects = context.effects(Operation.UPGRADE, Manifest(before), Manifest(after))
    return Plan(ordered, summary, tuple(steps), tuple(left), is_partial=bool(left), effects=effects, source=record)


def progress(view: ReleaseView, intent: Intent, now: float) -> Progress:
    untouched = view.status == "deployed" and view.records[-1].uid == intent.record_uid
    return Progress.UNFINISHED if untouched else Progress.OVERTAKEN


def _read_again(objects: WholeObjects, obj: ObjectId, fields: set[FieldId]) -> tuple[Json, list[Mismatch]]:
    live = objects.live(obj)
    found = with_values(fields, objects.wanted[obj], live) if live else []
    if live is None or set(map(field_id, found)) != fields:
        raise TryAgain(f"{obj} changed while it was read; try again")
    return live, found


def _step(context: RepairContext, objects: WholeObjects, obj: ObjectId, uid: str, found: list[Mismatch]) -> Step:
    return Step(
        f"Set {counted(len(found), 'field')} of {obj} back to the manifest",
        partial(_undo, context, objects, obj, uid, found),
        fields=tuple(map(describe_undoing, found)),
        basis=(uid, _values(found)),
    )


def _undo(context: RepairContext, objects: WholeObjects, obj: ObjectId, uid: str, planned: list[Mismatch]) -> None:
    """Undoes all of an object's fields in one write, since half of an edit can be invalid or start its own rollout."""
    view, wanted = context.view, objects.wanted[obj]
    for _ in range(_TRIES):
        live = objects.live(obj)
        if live is None or text(live, "metadata", "uid") != uid:
            raise CannotRepair(f"{obj} was deleted since the plan was made")
        found = with_values(set(map(field_id, planned)), wanted, live)
        if _values(found) != _values(planned) or annotated_release(live) not in (None, annotated_release(wanted)):
            raise CannotRepair(f"{obj} was edited again since the plan was made")
        _require_no_helm(context)
        server_side = view.body and view.body.server_side and _helms_entry(live, "Apply")
        manager = _INTERIM_MANAGER if server_side else text(_helms_entry(live, "Update"), "manager") or "helm"
        with suppress(Conflict):
            # The body has the UID and the resourceVersion, so the write neither creates an object nor hides an edit.
            path = objects.resources[obj].path(obj.namespace, obj.name)
            context.api.send("PUT", path, undone(found, wanted, live), query={"fieldManager": manager})
            break
    else:
        raise RepairFailed(f"{obj} kept changing")
    if server_side:
        _hand_over(context, objects, obj)


def _with_dropped(objects: WholeObjects, obj: ObjectId, paths: list[str]) -> tuple[Json, Json]:
    """Returns the live object, and a copy that has the manifest's values of these fields."""
    if (live := objects.live(obj)) is None:
        raise CannotRepair(f"{obj} was deleted meanwhile")
    whole = deepcopy(live)
    for absent in absent_fields(objects.wanted[obj], whole, paths):
        absent.parent[str(absent.steps[-1])] = absent.value
    return live, whole


def _send_dropped(context: RepairContext, objects: WholeObjects, obj: ObjectId, paths: list[str]) -> None:
    """Only a client-side apply has its fields dropped, so Helm needs no handover."""
    for _ in range(_TRIES):
        live, whole = _with_dropped(objects, obj, paths)
        _require_no_helm(context)
        query = {"fieldManager": text(_helms_entry(live, "Update"), "manager") or "helm"}
        with suppress(Conflict):
            context.api.send("PUT", objects.resources[obj].path(obj.namespace, obj.name), whole, query=query)
            return
    raise RepairFailed(f"{obj} kept changing")


def _require_no_helm(context: RepairContext) -> None:
    """Helm writes a record before it touches any object."""
    view = context.view
    if record_uids(context.api, view.release, view.records[-1].driver) != {each.uid for each in view.records}:
        raise CannotRepair("someone has run Helm on the release meanwhile")


def _hand_over(context: RepairContext, objects: WholeObjects, obj: ObjectId) -> None:
    """Moves the undone fields into Helm's entry of managedFields.

    A server-side apply conflicts with every plain update, even with one that was made under its own manager's name.
    """
    for _ in range(_TRIES):
        live = objects.live(obj) or {}
        entries = mappings(live, "metadata", "managedFields")
        interim = [entry for entry in entries if entry.get("manager") == _INTERIM_MANAGER]
        helms = _helms_entry(live, "Apply") or _helms_entry(live, "Update")
        if not (interim and helms):
            return
        for entry in interim:
            helms["fieldsV1"] = merged_field_sets(mapping(helms, "fieldsV1"), mapping(entry, "fieldsV1"))
        kept = [entry for entry in entries if entry not in interim]
        patch = {"metadata": {"resourceVersion": text(live, "metadata", "resourceVersion"), "managedFields": kept}}
        with suppress(Conflict):
            path = objects.resources[obj].path(obj.namespace, obj.name)
            context.api.send("PATCH", path, patch, content_type="application/merge-patch+json")
            return
    raise RepairFailed(f"{obj} kept changing, so Helm does not own its fields yet; reapply again")


def _helms_entry(live: Json, operation: str) -> Json | None:
    names = helm_managers(mapping(live, "metadata")) - {_INTERIM_MANAGER, "before-first-apply"}
    entries = (entry for entry in mappings(live, "metadata", "managedFields") if not entry.get("subresource"))
    return next((e for e in entries if e.get("manager") in names and e.get("operation") == operation), None)


def _awaits_handover(view: ReleaseView, obj: ObjectId) -> bool:
    """Whether an earlier reapply was interrupted between its two writes."""
    seen = view.lookup(obj)
    others = seen.edits.others if isinstance(seen, LiveObject) and seen.edits else ()
    return any(name == _INTERIM_MANAGER for name, _ in others)


def _values(found: list[Mismatch]) -> list[object]:
    return [(each.steps, each.live) for each in found]
