"""Creates the missing objects of the last deployed revision again, with what they need.

The record is written last, so that Helm never shows a release as deployed too early, and so that an interrupted restore
can be planned again from what is still missing.
"""

from functools import partial

from guardian.helm.effects import Manifest, Operation
from guardian.helm.objects import as_helm_sends, install_rank
from guardian.kube.api import NAMESPACES
from guardian.model import ids
from guardian.model.fields import text
from guardian.model.ids import ObjectId, namespace_id
from guardian.model.record import LEAVING
from guardian.model.repair import Intent
from guardian.model.snapshot import LiveObject, ReleaseView, is_gone
from guardian.model.text import counted, some
from guardian.repair.callers import withhold_broken_callers
from guardian.repair.crds import add_chart_crds
from guardian.repair.create import Creator
from guardian.repair.dependencies import add_dependencies
from guardian.repair.inventory import Inventory, Origin
from guardian.repair.plan import Plan, Progress, RepairContext, Step
from guardian.repair.source import choose_source

_NAME_LABEL = "kubernetes.io/metadata.name"  # Every namespace has it.


def plan(context: RepairContext) -> Plan:
    source, view = choose_source(context), context.view
    creator = Creator(context, server_side=text(source.release, "apply_method") == "ssa")
    inventory = Inventory(context, source)
    add_chart_crds(inventory)
    add_dependencies(inventory)
    withhold_broken_callers(inventory)
    inventory.withhold_unusable()
    missing, steps = sorted(inventory.missing, key=_order), []
    terminating = [obj for obj in missing if obj in inventory.terminating]
    namespaces = _lost_namespaces(
        context, {view.release.namespace, *(obj.namespace for obj in missing)} - {""}, terminating
    )
    for namespace in (namespace for namespace in namespaces if namespace not in inventory.missing):
        own = context.memory.observed.namespace_labels if namespace.name == view.release.namespace else None
        labels = own or context.labels_of_namespace(namespace.name)
        shown = some((f"{key}={value}" for key, value in labels.items() if key != _NAME_LABEL), 20)
        how = "without labels" if not labels else f"with the labels last seen{shown and f': {shown}'}"
        steps.append(Step(f"Create {namespace}, {how}", partial(creator.namespace, namespace, labels)))
    for obj in missing:
        body, origin = inventory.missing[obj]
        if origin is Origin.MANIFEST:
            body = as_helm_sends(body, obj.namespace, view.release.name, inventory.target)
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
        remedies=tuple(inventory.remedies.sentences()),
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


def _lost_namespaces(context: RepairContext, names: set[str], terminating: list[ObjectId]) -> list[ObjectId]:
    lost = []
    for namespace in map(namespace_id, sorted(names)):
        if namespace.name == context.view.release.namespace:
            gone, there = is_gone(context.view.namespace), isinstance(context.view.namespace, LiveObject)
        elif context.request.outside_namespace:
            live = context.find(NAMESPACES, namespace)
            gone, there = live is None or bool(text(live, "metadata", "deletionTimestamp")), live is not None
        else:
            continue
        lost += [namespace] if gone else []
        terminating += [namespace] if gone and there and namespace not in terminating else []
    return lost
