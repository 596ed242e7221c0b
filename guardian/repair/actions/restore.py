"""Creates the missing objects of the last deployed revision again, with what they need.

The record is written last, so that Helm never shows a release as deployed too early, and so that an interrupted restore
can be planned again from what is still missing.
"""

from functools import partial

from guardian.core import ids
from guardian.core.fields import text
from guardian.core.ids import ObjectId
from guardian.core.record import LEAVING
from guardian.core.repair import Intent
from guardian.core.text import counted
from guardian.core.view import ReleaseView
from guardian.helm.effects import Manifest, Operation
from guardian.helm.objects import as_helm_sends, install_rank
from guardian.repair.actions.create import Creator, create_declared, create_undeclared, lost_namespaces
from guardian.repair.actions.inventory import Inventory, Origin, choose_source
from guardian.repair.actions.needs import add_chart_crds, add_dependencies, withhold_broken_callers
from guardian.repair.plan import Plan, Progress, RepairContext, Step


def take_inventory(context: RepairContext) -> Inventory:
    """Returns what a restore would create, and what it would leave out."""
    inventory = Inventory(context, choose_source(context))
    add_chart_crds(inventory)
    add_dependencies(inventory)
    withhold_broken_callers(inventory)
    inventory.withhold_unusable()
    return inventory


def plan(context: RepairContext) -> Plan:
    inventory = take_inventory(context)
    source, view = inventory.source, context.view
    creator = Creator(context, server_side=text(source.release, "apply_method") == "ssa")
    missing = sorted(inventory.missing, key=_order)
    terminating = [obj for obj in missing if obj in inventory.terminating]
    namespaces = lost_namespaces(
        context, {view.release.namespace, *(obj.namespace for obj in missing)} - {""}, terminating
    )
    steps = [create_undeclared(context, creator, each) for each in namespaces if each not in inventory.missing]
    for obj in missing:
        body, origin = inventory.missing[obj]
        if origin is Origin.MANIFEST:
            body = as_helm_sends(body, obj.namespace, view.release.name, inventory.target)
        if obj.type == ids.NAMESPACE:
            steps.append(create_declared(context, creator, obj, body))
        else:
            create = partial(creator.create, obj, body, as_helm=origin is not Origin.BACKUP)
            steps.append(Step(f"Create {obj}{origin.value}", create))
    back = [*([counted(len(missing), "object")] if missing else []), *(["its record"] if source.record_steps else [])]
    lost_instances = [
        f"the instances of {obj} that the manifest does not list: they were deleted with it, and are lost"
        for obj in missing
        if obj.type == ids.CRD
    ]
    # A StatefulSet adopts the pods that are left of it, and may scale them down.
    stateful_sets = {obj: inventory.missing[obj].body for obj in missing if obj.type == ids.STATEFUL_SET}
    is_partial = bool(inventory.left.keys() - inventory.unneeded)
    summary = f"Revision {source.revision} is restored{' in part' if is_partial else ''}"
    return Plan(
        (*steps, *source.record_steps),
        summary + (f": {' and '.join(back)} came back." if back else "."),
        touches=tuple(dict.fromkeys([*namespaces, *missing])),
        left=(*(f"{obj}: {why}" for obj, why in inventory.left.items()), *lost_instances),
        waits_for=tuple(terminating),
        verify=creator.verify,
        remedies=tuple(inventory.remedies.passages()),
        needs_permits=tuple(inventory.needs_permits),
        links=inventory.links(),
        is_partial=is_partial,
        needs_volumes=tuple(inventory.needs_volumes),
        effects=context.effects(Operation.UPGRADE, Manifest(), Manifest(stateful_sets)),
        source=source.release,
    )


def progress(view: ReleaseView, intent: Intent, now: float) -> Progress:
    """A restore is never DONE: a new plan finds what is still missing, even if that is nothing."""
    same_record = (view.records[-1].uid if view.records else "") == intent.record_uid
    restored = view.status == "deployed" and view.body is not None and view.body.restored
    uninstalled_since = intent.request.only is not None and view.status in LEAVING
    return Progress.UNFINISHED if (same_record or restored) and not uninstalled_since else Progress.OVERTAKEN


def _order(obj: ObjectId) -> tuple[bool, int]:
    """This is Helm's order, but webhooks come last: until their pods are ready, they could refuse the other objects."""
    return obj.type in ids.WEBHOOK_CONFIGURATIONS, install_rank(obj.kind)
