"""Works out from a release's records and memory which objects must be read, and who manages the release.

A manager such as Flux, Fleet, k3s, Argo CD or an operator would undo a repair.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from guardian.core import ids
from guardian.core.fields import Json, text
from guardian.core.ids import CRD, NAMESPACE, ObjectId, ReleaseId
from guardian.core.lifecycle import ARGO_CD
from guardian.core.memory import Act, Memory
from guardian.core.record import Body, DeclaredObject, Hook, Record
from guardian.core.view import NOTHING, LiveObject, Lookup, ReleaseView, Unseen
from guardian.kube.api import Resource
from guardian.kube.discovery import Discovery
from guardian.read.objects import Objects
from guardian.read.reader import Reader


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
    remembered = {obj.id: obj.id for obj in memory.observed.objects} if memory else {}

    def identify(obj: DeclaredObject, body: Body) -> ObjectId:
        namespace = obj.namespace or body.namespace or release.namespace
        identity = objects.identify(obj.api_version, obj.kind, namespace, obj.name)
        return remembered.get(identity, identity)  # The view and the memory then hold one copy, and not two.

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
    return Wanted(wanted, declared, deployed, hooks or NOTHING, unserved or NOTHING, manager, dropped or ())


def _dropped(
    view: ReleaseView, memory: Memory, followed: Collection[ObjectId], listed: Collection[ObjectId]
) -> set[ObjectId]:
    """Returns what has left the manifest. Only a read tells whether Helm deleted it, or a policy kept it."""
    remembered = list(followed)
    if view.last_deployed and view.last_deployed.uid != memory.observed.deployed_uid:
        remembered += (tracked.id for tracked in memory.observed.objects)
    return {obj for obj in remembered if obj not in listed}


_HELM_CHARTS = Resource("helm.cattle.io/v1", "HelmChart", "helmcharts")
_OFTEN_SHARED = (NAMESPACE, CRD)
_K3S = "k3s or RKE2"


def k3s_releases(reader: Reader, discovery: Discovery | None) -> set[ReleaseId] | None:
    """Returns the releases that have a k3s HelmChart, or None if the HelmCharts could not be read."""
    if discovery is None:
        return None
    if not discovery.has_group("helm.cattle.io"):
        return set()

    def release(chart: Json) -> ReleaseId:
        namespace = text(chart, "spec", "targetNamespace") or text(chart, "metadata", "namespace")
        return ReleaseId(namespace, text(chart, "metadata", "name"))

    found = reader.read(_HELM_CHARTS, None, release, whole=True, cached=True)
    return None if isinstance(found, Unseen) else set(found)


def manager_of(release: ReleaseId, newest: Record | None, body: Body | None, k3s: set[ReleaseId] | None) -> str | None:
    """Returns the manager's name, an empty string for plain Helm, or None if a read failed."""
    if body and any(obj.flux for obj in body.objects):
        return "Flux"
    if body and body.fleet:
        return "Fleet"
    if release in (k3s or ()) or (newest and "helmcharts.helm.cattle.io/configHash" in (newest.labels or ())):
        return _K3S
    if newest and newest.owner:
        return f"an operator ({newest.owner})"
    return None if k3s is None or body is None or body.problem else ""


def argo_or(
    otherwise: str | None, deployed: Record | None, objects: Mapping[ObjectId, Lookup], memory: Memory | None
) -> str | None:
    """Returns Argo CD if it has written the release's objects since Helm last did. It writes no record itself."""
    live = [seen for obj, seen in objects.items() if isinstance(seen, LiveObject) and obj.type not in _OFTEN_SHARED]
    since = deployed.created if deployed else 0
    if any(seen.argo_wrote is not None and seen.argo_wrote >= since for seen in live):
        return ARGO_CD
    # Argo CD may have pruned every object that showed its mark.
    was_argo = memory and memory.observed.stale and memory.observed.deployed_uid == (deployed.uid if deployed else "")
    return ARGO_CD if was_argo and any(isinstance(seen, Unseen) for seen in objects.values()) else otherwise


def may_have_another_manager(view: ReleaseView, k3s: set[ReleaseId] | None) -> bool:
    """Whether `manager_of` could answer otherwise now, although the release's records are the same."""
    return k3s is None or view.manager is None or (view.release in k3s) != (view.manager == _K3S)
