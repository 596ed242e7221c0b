"""Detects whether Flux, Fleet, k3s or an operator manages a release. Such a manager would undo a repair."""

from guardian.collect.reader import Reader
from guardian.kube.api import Resource
from guardian.kube.discovery import Discovery
from guardian.model.fields import Json, text
from guardian.model.ids import ReleaseId
from guardian.model.record import Body, Record
from guardian.model.snapshot import ReleaseView, Unseen

_HELM_CHARTS = Resource("helm.cattle.io/v1", "HelmChart", "helmcharts")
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


def may_have_another_manager(view: ReleaseView, k3s: set[ReleaseId] | None) -> bool:
    """Whether `manager_of` could answer otherwise now, although the release's records are the same."""
    return k3s is None or view.manager is None or (view.release in k3s) != (view.manager == _K3S)
