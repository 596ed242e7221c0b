"""Plans a release's restore as if its namespace had been deleted, to learn what would not come back."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from guardian.checks.data.state import HELD_DATA
from guardian.core import ids
from guardian.core.ids import ObjectId
from guardian.core.lifecycle import State
from guardian.core.memory import Memory
from guardian.core.view import Unseen
from guardian.helm.codec import BadRecord
from guardian.helm.document import BadManifest
from guardian.repair.actions.inventory import Inventory
from guardian.repair.actions.restore import take_inventory
from guardian.repair.plan import CannotRepair, RepairContext
from guardian.store.base import Damaged


class Verdict(StrEnum):
    RESTORABLE = "restorable"
    NO_BACKUP = "no-backup"
    OUTDATED = "outdated"
    DAMAGED = "damaged"
    PODS_BLOCKED = "pods-blocked"


class Effect(StrEnum):
    """What it means that an object does not come back."""

    BLOCKS_PODS = "blocks-pods"
    DATA = "data"
    NOTE = "note"


class Left(NamedTuple):
    object: ObjectId
    effect: Effect
    reason: str


class Rehearsal(NamedTuple):
    verdict: Verdict
    revision: int | None = None  # of the backup
    left: tuple[Left, ...] = ()


def rehearse(context: RepairContext, neighbours: Iterable[Memory]) -> Rehearsal:
    """Only reads. `neighbours` are the releases of the namespace, which would be restored together."""
    view = replace(context.view, records=(), namespace=Unseen.ABSENT)
    try:
        if (backup := context.backup()) is None:
            return Rehearsal(Verdict.NO_BACKUP)
        as_if = replace(context, view=view, backup=lambda: backup)
        as_if.discovery = context.discovery
        as_if.retained = []  # Nothing is really gone, so no volume is worth a list.
        inventory = take_inventory(as_if)
    except CannotRepair:
        return Rehearsal(Verdict.OUTDATED, backup.revision if backup else None)
    except (Damaged, BadRecord, BadManifest):
        return Rehearsal(Verdict.DAMAGED)
    others = {obj for each in neighbours if each.release != view.release for obj in _brought_back_by(each)}
    left = {obj: _left(inventory, obj, others) for obj in inventory.left}
    for holder in HELD_DATA.of(context.memory).holders:
        if holder.used and holder.id.type == ids.CLAIM and holder.id.namespace == view.release.namespace:
            left[holder.id] = Left(holder.id, Effect.DATA, "no backup holds the data in its volume")
    is_blocked = any(each.effect is Effect.BLOCKS_PODS for each in left.values())
    verdict = Verdict.PODS_BLOCKED if is_blocked else Verdict.RESTORABLE
    return Rehearsal(verdict, backup.revision, tuple(sorted(left.values())))


def _brought_back_by(memory: Memory) -> list[ObjectId]:
    if memory.backup is None or memory.lifecycle.state is State.ACCEPTED:
        return []
    return [*(each.id for each in memory.observed.objects), *(each.id for each in memory.backup.dependencies)]


def _left(inventory: Inventory, obj: ObjectId, from_others: Collection[ObjectId]) -> Left:
    if obj.type == ids.CLAIM:
        return Left(obj, Effect.DATA, inventory.left[obj])
    if obj in from_others:
        return Left(obj, Effect.NOTE, "it comes back only with another release of the namespace")
    stops_pods = obj not in inventory.unneeded and obj.type in (*ids.COPIED_KINDS, *ids.WORKLOADS, ids.PRIORITY_CLASS)
    return Left(obj, Effect.BLOCKS_PODS if stops_pods else Effect.NOTE, inventory.left[obj])
