"""Detects whether Flux, Fleet, k3s, Argo CD or an operator manages a release. Such a manager would undo a repair."""

from collections.abc import Mapping

from guardian.core.fields import Json, text
from guardian.core.ids import CRD, NAMESPACE, ObjectId, ReleaseId
from guardian.core.memory import Memory
from guardian.core.observed import ARGO_CD
from guardian.core.record import Body, Record
from guardian.core.view import LiveObject, Lookup, ReleaseView, Unseen
from guardian.kube.api import Resource
from guardian.kube.discovery import Discovery
from guardian.read.reader import Reader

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
