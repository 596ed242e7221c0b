"""What an operation on a release will delete, directly or through Kubernetes' controllers. Pure."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

from guardian.core import ids
from guardian.core.drift import helm_managers
from guardian.core.fields import Json, mapping, mappings, number, text, texts
from guardian.core.ids import ObjectId, defined_kind
from guardian.core.record import DeclaredObject
from guardian.helm.document import BadManifest
from guardian.helm.manifest import declared_objects
from guardian.helm.objects import manifest_objects

Live = Mapping[ObjectId, Json]


class Operation(Enum):
    """What is done to the release. The value is the word in the names of its hooks' events."""

    INSTALL = "install"
    UPGRADE = "upgrade"
    ROLLBACK = "rollback"
    UNINSTALL = "delete"


class Manifest(NamedTuple):
    """One revision's objects and hooks. The bodies hold values."""

    objects: Mapping[ObjectId, Json] = {}
    kept: frozenset[ObjectId] = frozenset()  # An uninstall leaves these.
    replaced_hooks: Mapping[ObjectId, tuple[str, ...]] = {}  # with the events at which Helm deletes each

    def __repr__(self) -> str:
        return f"Manifest({list(self.objects)})"


class Cause(Enum):
    """Why an object is deleted."""

    DROPPED = auto()  # The target manifest does not list it.
    HOOK = auto()  # Helm deletes it to run the hook of its name.
    TAKEN_ALONG = auto()  # It goes with its owner, its namespace or its CRD.
    SCALED_DOWN = auto()  # Its StatefulSet deletes the claims of the pods that it removes.
    RECLAIMED = auto()  # It is a released volume whose reclaim policy becomes Delete.


class Deletion(NamedTuple):
    object: ObjectId
    cause: Cause
    through: ObjectId | None = None  # the release's object that takes this one with it
    unbound: bool = False  # A claim that is not bound holds no data yet.


class Effects(NamedTuple):
    """The forecast for one operation."""

    deleted: tuple[Deletion, ...] = ()
    spared: tuple[ObjectId, ...] = ()  # They leave the manifest, and stay in the cluster.
    up_to_operator: tuple[ObjectId, ...] = ()  # custom resources whose operators may answer by deleting data
    unread: tuple[str, ...] = ()  # the resources that could not be listed, so that the forecast may be incomplete

    @property
    def data_deleted(self) -> list[Deletion]:
        return [each for each in self.deleted if each.object.type in ids.HOLD_DATA]


def read_manifest(record: Json, locate: Callable[[DeclaredObject], ObjectId]) -> Manifest:
    items = [(locate(item.declared), item) for item in manifest_objects(text(record, "manifest")) if item.declared.name]
    hooks: dict[ObjectId, tuple[str, ...]] = defaultdict(tuple)
    for hook in mappings(record, "hooks"):
        policies = texts(hook, "delete_policies") or ("before-hook-creation",)
        if "before-hook-creation" in policies or "hook-succeeded" in policies:
            with suppress(BadManifest):  # Helm parses a hook only to run it, and then stops before it deletes anything.
                for declared in declared_objects(text(hook, "manifest")):
                    if declared.name and declared.kind != ids.CRD.kind:  # Helm never deletes a CRD that is a hook.
                        hooks[locate(declared)] += texts(hook, "events")
    objects = {obj: item.body for obj, item in items}
    # An object can be listed twice, and Helm deletes it if either document lacks the policy.
    kept = frozenset(objects) - {obj for obj, item in items if not item.declared.kept}
    return Manifest(objects, kept, dict(hooks))


def effects(operation: Operation, current: Manifest, target: Manifest, live: Live) -> Effects:
    """Returns what going from the current manifest to the target will do. For an uninstall, the target is empty.

    An object that `live` lacks does not exist. `kube.forecast` reads all that can matter.
    """
    direct = {obj: cause for obj, cause in leaving(operation, current, target).items() if obj in live}
    spared = [
        obj
        for obj, cause in direct.items()
        if cause is Cause.DROPPED and (obj in current.kept if operation is Operation.UNINSTALL else is_kept(live[obj]))
    ]
    deleted = {obj: Deletion(obj, cause) for obj, cause in direct.items() if obj not in spared}
    owners = _owners(live)
    for obj, root in taken_along(deleted, owners, _containers(live)).items():
        deleted[obj] = Deletion(obj, Cause.TAKEN_ALONG, root)
    for obj, body in target.objects.items():
        for each in _deleted_by_writing(obj, current.objects.get(obj, {}), body, live):
            deleted.setdefault(each.object, each)

    # An operator cleans up behind its finalizer, and scales its StatefulSets as their owner's spec says.
    doubts = [obj for obj in deleted if obj.type.custom and texts(live[obj], "metadata", "finalizers")]
    changed = [obj for obj in target.objects.keys() & live.keys() if _is_reconfigured(obj, current, target, live)]
    operated = taken_along(sorted(changed), owners)
    doubts += (owner for obj, owner in operated.items() if retention(live[obj], "whenScaled") == "Delete")
    return Effects(
        tuple(each._replace(unbound=_is_unbound(each.object, live)) for _, each in sorted(deleted.items())),
        tuple(obj for obj in spared if obj not in deleted),
        tuple(dict.fromkeys(doubts)),
    )


def leaving(operation: Operation, current: Manifest, target: Manifest) -> dict[ObjectId, Cause]:
    """Returns the objects that Helm itself deletes, if they exist and no policy keeps them."""
    hooks = (current if operation is Operation.UNINSTALL else target).replaced_hooks
    events = {f"pre-{operation.value}", f"post-{operation.value}"}
    found = {obj: Cause.DROPPED for obj in current.objects if obj not in target.objects}
    return found | {obj: Cause.HOOK for obj, own in hooks.items() if not events.isdisjoint(own)}


def is_kept(live: Json) -> bool:
    """Whether an upgrade or a rollback spares this object when the manifest drops it. Only the exact word counts."""
    return text(live, "metadata", "annotations", ids.RESOURCE_POLICY) == "keep"


def retention(stateful_set: Json, when: str) -> str:
    return text(stateful_set, "spec", "persistentVolumeClaimRetentionPolicy", when)


def taken_along(
    deleted: Collection[ObjectId],
    owners: Mapping[ObjectId, Collection[ObjectId]],
    containers: Mapping[ObjectId, Collection[ObjectId]] | None = None,
) -> dict[ObjectId, ObjectId]:
    """Returns each object that goes with the deleted ones, and the deleted one that it goes with.

    An object goes once all its owners have gone, or any of its containers: its namespace and its CRD.
    """
    dependents, contents = _inverted(owners), _inverted(containers or {})
    roots, queue = {obj: obj for obj in deleted}, list(deleted)
    for gone in queue:
        ownerless = [obj for obj in dependents[gone] if all(owner in roots for owner in owners[obj])]
        for obj in (obj for obj in (*ownerless, *contents[gone]) if obj not in roots):
            roots[obj] = roots[gone]
            queue.append(obj)
    return {obj: root for obj, root in roots.items() if obj != root}


def _inverted(parents: Mapping[ObjectId, Iterable[ObjectId]]) -> dict[ObjectId, list[ObjectId]]:
    children = defaultdict(list)
    for obj, own in parents.items():
        for parent in own:
            children[parent].append(obj)
    return children


def _owners(live: Live) -> dict[ObjectId, set[ObjectId]]:
    by_uid = {text(body, "metadata", "uid"): obj for obj, body in live.items()}
    owners: dict[ObjectId, set[ObjectId]] = defaultdict(set)
    for obj, body in live.items():
        uids = (text(reference, "uid") for reference in mappings(body, "metadata", "ownerReferences"))
        owners[obj].update(by_uid[uid] for uid in uids if uid in by_uid)
        if obj.type == ids.STATEFUL_SET and retention(body, "whenDeleted") == "Delete":
            # Its controller may not have written the claims' owner references yet.
            for claim, ordinal in _claims_of(obj, body, live):
                owners[claim].update([obj] if ordinal in ordinals_of(body) else ())
    return owners


def _containers(live: Live) -> dict[ObjectId, list[ObjectId]]:
    crds = {defined_kind(body): obj for obj, body in live.items() if obj.type == ids.CRD}
    return {obj: [ids.namespace_id(obj.namespace), *filter(None, [crds.get(obj.type)])] for obj in live}


def _deleted_by_writing(obj: ObjectId, old: Json, new: Json, live: Live) -> Iterator[Deletion]:
    now = live.get(obj, {})
    if obj.type == ids.VOLUME and text(now, "status", "phase") == "Released":
        if text(new, "spec", "persistentVolumeReclaimPolicy") in ("Delete", "Recycle"):
            yield Deletion(obj, Cause.RECLAIMED)
    elif obj.type == ids.STATEFUL_SET and _deletes_when_scaled(old, new, now):
        staying = ordinals_of({"spec": _range_after(old, new, now)})
        for claim, ordinal in _claims_of(obj, now or new, live):
            has_pod = ObjectId(*ids.POD, obj.namespace, f"{obj.name}-{ordinal}") in live
            if ordinal not in staying and (has_pod or (now and ordinal in ordinals_of(now))):
                yield Deletion(claim, Cause.SCALED_DOWN, obj)


def _deletes_when_scaled(old: Json, new: Json, live: Json) -> bool:
    """A policy that the manifest stops setting goes back to Retain. One that someone else has set stays."""
    is_helms = retention(old, "whenScaled") or retention(new, "whenScaled")
    return retention(new if is_helms else live, "whenScaled") == "Delete"


def _range_after(old: Json, new: Json, live: Json) -> Json:
    """Returns the fields that number a StatefulSet's pods. One that Helm stops setting goes back to its default."""
    entries = mappings(live, "metadata", "managedFields")
    names = helm_managers(mapping(live, "metadata"))
    helms = [mapping(entry, "fieldsV1", "f:spec") for entry in entries if text(entry, "manager") in names]

    def value(field: str) -> object:
        was_helms = field in mapping(old, "spec") or any(f"f:{field}" in fields for fields in helms)
        return mapping(new if was_helms or field in mapping(new, "spec") else live, "spec").get(field)

    return {field: value(field) for field in ("replicas", "ordinals")}


def ordinals_of(stateful_set: Json) -> range:
    first, replicas = number(stateful_set, "spec", "ordinals", "start") or 0, number(stateful_set, "spec", "replicas")
    return range(first, first + (1 if replicas is None else replicas))


def _claims_of(obj: ObjectId, stateful_set: Json, live: Live) -> Iterator[tuple[ObjectId, int]]:
    """Yields each live claim that has a name from the StatefulSet's templates, with its pod's ordinal."""
    templates = mappings(stateful_set, "spec", "volumeClaimTemplates")
    stems = {f"{text(template, 'metadata', 'name')}-{obj.name}" for template in templates}
    for claim in (each for each in live if each.type == ids.CLAIM and each.namespace == obj.namespace):
        stem, _, ordinal = claim.name.rpartition("-")
        if stem in stems and ordinal.isdecimal():
            yield claim, int(ordinal)


def _is_reconfigured(obj: ObjectId, current: Manifest, target: Manifest, live: Live) -> bool:
    """Whether the object is a custom resource whose spec will change."""
    old, new, now = (mapping(body, "spec") for body in (current.objects.get(obj), target.objects[obj], live[obj]))
    return obj.type.custom and (new != old or not _is_within(new, now))


def _is_within(part: object, whole: object) -> bool:
    """Whether `whole` is `part` with further fields, such as defaults."""
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(_is_within(value, whole.get(key)) for key, value in part.items())
    if isinstance(part, list) and isinstance(whole, list):
        return len(part) == len(whole) and all(map(_is_within, part, whole))
    return part is None or part == whole


def _is_unbound(obj: ObjectId, live: Live) -> bool:
    return obj.type == ids.CLAIM and not text(live[obj], "spec", "volumeName")
