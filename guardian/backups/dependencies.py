"""Works out which of a release's dependencies its backup should hold, and reads them."""

from collections.abc import Iterable
from typing import NamedTuple

from guardian.core.dependencies import COPIED_KINDS, Need
from guardian.core.fields import Json, mapping, text
from guardian.core.ids import TOKEN_TYPE, ObjectId
from guardian.core.memory import Memory
from guardian.core.repair import DependencyCopy
from guardian.core.view import LiveObject, ReleaseView, is_gone
from guardian.kube.api import Api, named
from guardian.repair.actions.needs import RESOURCES
from guardian.rules.repairs import trusts_outside_namespace
from guardian.rules.schema import Rules
from guardian.store.cluster import ROLE

# These labels and annotations describe the old object, and would be wrong on a new one.
_STALE_KEYS = (
    "kubectl.kubernetes.io/last-applied-configuration",
    "kubernetes.io/service-account.uid",
    "kubernetes.io/legacy-token-last-used",
    "kubernetes.io/legacy-token-invalid-since",
)


class Changes(NamedTuple):
    """How a backup's dependencies differ from what the release needs."""

    to_copy: list[ObjectId]
    to_drop: set[ObjectId]
    out_of_reach: bool  # The backup lacks a dependency that is gone, unreadable, or in another namespace.


def needed_changes(memory: Memory, view: ReleaseView, rules: Rules) -> Changes:
    """A dependency that is gone keeps its copy. Only one that the pods no longer need loses it."""
    held = {each.id: each.version for each in memory.backup.dependencies} if memory.backup else {}
    seen = {each.id for each in memory.dependencies.seen if each.need is Need.REFERENCED}
    needed = seen | {obj for obj, each in view.surroundings.dependencies.items() if each.need is Need.REFERENCED}
    to_copy, out_of_reach = [], False
    for obj in sorted(obj for obj in needed if obj.type in COPIED_KINDS):
        live = view.lookup(obj)
        # A forged record can list a workload of any namespace, and must not get that workload's Secrets copied.
        allowed = obj.namespace == view.release.namespace or trusts_outside_namespace(rules, memory)
        if isinstance(live, LiveObject) and allowed:
            to_copy += [obj] if held.get(obj) != live.version else []
        elif isinstance(live, LiveObject) or (obj not in held and (obj in seen or not is_gone(live))):
            out_of_reach = True
    # During an upgrade, or after a failed one, the live pod templates are not those of the revision in the backup.
    is_settled = view.looks_intact and view.complete and not memory.repairs.intent
    return Changes(to_copy, held.keys() - needed if is_settled else set(), out_of_reach)


def read_copy(api: Api, obj: ObjectId) -> DependencyCopy | None:
    """Returns None if the object has gone, or is a Helm record or part of the guardian's store."""
    found = list(api.items(RESOURCES[obj.kind], obj.namespace, fields=named(obj.name), whole=True))
    labels = mapping(found[0], "metadata", "labels") if found else {}
    if not found or labels.get("owner") == "helm" or ROLE in labels:
        return None
    return DependencyCopy(obj, text(found[0], "metadata", "resourceVersion"), _as_new(obj, found[0]))


def fitting(held: Iterable[DependencyCopy], fresh: Iterable[DependencyCopy], room: int) -> tuple[DependencyCopy, ...]:
    """Returns the copies that fit the room. An older copy stays if its fresh one does not fit."""
    kept = {copy.id: copy for copy in held}
    room -= sum(copy.size for copy in kept.values())
    for copy in sorted(fresh, key=lambda copy: copy.size):
        growth = copy.size - (kept[copy.id].size if copy.id in kept else 0)
        if growth <= max(room, 0):
            kept[copy.id], room = copy, room - growth
    return tuple(kept[obj] for obj in sorted(kept))


def _as_new(obj: ObjectId, live: Json) -> Json:
    metadata: Json = {"name": obj.name, "namespace": obj.namespace}
    for part in ("labels", "annotations"):
        metadata[part] = {k: value for k, value in mapping(live, "metadata", part).items() if k not in _STALE_KEYS}
    # A token is valid only for the old ServiceAccount, whose `secrets` name such tokens. Kubernetes issues a new one.
    stale = "data" if text(live, "type") == TOKEN_TYPE else "secrets"
    content = {key: value for key, value in live.items() if key != stale}
    return content | {"apiVersion": "v1", "kind": obj.kind, "metadata": metadata}
