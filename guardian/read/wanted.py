"""Works out from a release's records and memory which objects must be read."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from guardian.core import ids
from guardian.core.attempt import Act
from guardian.core.ids import ObjectId, ReleaseId
from guardian.core.memory import Memory
from guardian.core.record import Body, DeclaredObject, Hook
from guardian.core.view import NOTHING, ReleaseView
from guardian.read.managers import manager_of
from guardian.read.objects import Objects


class Wanted(NamedTuple):
    """The objects to read for a release, and the parts of its view that its records give."""

    objects: set[ObjectId]
    declared: Mapping[ObjectId, DeclaredObject] = NOTHING
    last_deployed_declared: Mapping[ObjectId, DeclaredObject] = NOTHING
    hooks: Mapping[ObjectId, Hook] = NOTHING
    unserved: Mapping[tuple[str, str], bool | None] = NOTHING
    manager: str | None = None
    dropped: Collection[ObjectId] = ()


def what_to_read(
    view: ReleaseView,
    memory: Memory | None,
    objects: Objects,
    k3s: set[ReleaseId] | None,
    followed: Collection[ObjectId],
    *,
    asked_by_name: bool,
) -> Wanted:
    release, body = view.release, view.body

    def identify(obj: DeclaredObject, body: Body) -> ObjectId:
        return objects.identify(
            obj.api_version, obj.kind, obj.namespace or body.namespace or release.namespace, obj.name
        )

    def declared_in(body: Body | None) -> dict[ObjectId, DeclaredObject]:
        return {identify(obj, body): obj for obj in body.objects} if body else {}

    declared = declared_in(body)
    deployed = declared if view.last_deployed_body is body else declared_in(view.last_deployed_body)
    hooks = {identify(hook.object, body): hook for hook in body.hooks} if body else {}
    apis = {obj[:2] for obj in declared.values()}
    unserved = {api: answer for api in apis if (answer := objects.unserved(*api)) is not False}
    wanted = {*declared, *deployed}
    wanted.update(ObjectId(*ids.SERVICE_ACCOUNT, o.namespace, d.account) for o, d in declared.items() if d.account)
    if view.status != "deployed":
        wanted.update(obj for obj, hook in hooks.items() if (hook.started or hook.failed) and obj.name)
    for attempt in memory.admissions.attempts if memory else ():
        if attempt.act is Act.DELETE_NAMESPACE and attempt.object.name != release.namespace:
            objects.resource(ids.NAMESPACE)
            wanted.add(attempt.object)
    # The objects of a removed release are read only when someone asks for that release by name.
    if memory and view.last_deployed is None and (not memory.lifecycle.removal or asked_by_name):
        for tracked in memory.observed.objects:
            objects.resource(tracked.id.type, tracked.api_version)
            wanted.add(tracked.id)
    manager = manager_of(release, view.records[-1] if view.records else None, body, k3s)
    dropped = _dropped(view, memory, followed, wanted) if memory and view.last_deployed else ()
    return Wanted(wanted, declared, deployed, hooks or NOTHING, unserved or NOTHING, manager, dropped)


def _dropped(
    view: ReleaseView, memory: Memory, followed: Collection[ObjectId], listed: Collection[ObjectId]
) -> set[ObjectId]:
    """Returns what has left the manifest. Only a read tells whether Helm deleted it, or a policy kept it."""
    remembered = list(followed)
    if view.last_deployed and view.last_deployed.uid != memory.observed.deployed_uid:
        remembered += (tracked.id for tracked in memory.observed.objects)
    return {obj for obj in remembered if obj not in listed}
