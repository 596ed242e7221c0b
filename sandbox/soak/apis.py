"""The cluster's APIs and a release disagree: a version is no longer served, or a CRD is older than the chart's."""

import json

from sandbox.client import Json, path
from sandbox.helm import kubectl
from sandbox.soak.charts import gateway_with
from sandbox.soak.lane import Lane
from sandbox.waiting import wait_until

_OLD_VERSION = "v1beta1"


def remove_api(lane: Lane) -> None:
    """The object stays readable in a newer version. Helm can upgrade only once the old version is served again."""
    name, group = lane.new_name(), f"{lane.namespace}.example.com"
    _serve_old_version(lane, group, served=True)
    with lane.extra_objects({"apiVersion": f"{group}/{_OLD_VERSION}", "kind": "Widget", "metadata": {"name": name}}):
        _serve_old_version(lane, group, served=False)
        lane.expect_incident("ApiRemoved", f"Widget/{name}", needs_scan=True)
        _serve_old_version(lane, group, served=True)


def outgrow_crd(lane: Lane) -> None:
    """The chart's crds/ has a field that the cluster's CRD lacks. All lanes share that CRD, since it never changes."""

    def crd(*fields: str) -> Json:
        schema = {"type": "object", "properties": {field: {"type": "string"} for field in fields}}
        version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
        names = {"kind": "Gadget", "plural": "gadgets"}
        spec = {"group": "example.com", "scope": "Namespaced", "names": names, "versions": [version]}
        kind = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        return kind | {"metadata": {"name": "gadgets.example.com"}, "spec": spec}

    lane.create(path("customresourcedefinitions"), crd("size"))
    chart = gateway_with(lane, "crds/gadgets.json", json.dumps(crd("size", "colour")))
    lane.run("upgrade", values=lane.new_values(), chart=chart)
    lane.expect_incident("CrdOutdated", "CustomResourceDefinition/gadgets.example.com")
    lane.deploy(lane.new_values(), "upgrade")


def _serve_old_version(lane: Lane, group: str, *, served: bool) -> None:
    """Writes the lane's own CRD, and waits until discovery, as Helm reads it, shows the change."""
    crds, crd = path("customresourcedefinitions"), _crd(group, serves_old_version=served)
    own = f"{crds}/{crd['metadata']['name']}"
    lane.cluster.read(lambda: lane.client.patch(own, crd) if lane.client.find(own) else lane.client.create(crds, crd))

    def is_discovered() -> bool:
        versions = lane.cluster.read(lambda: kubectl(lane.cluster.plane, "api-versions", check=False)).split()
        return f"{group}/v1" in versions and (f"{group}/{_OLD_VERSION}" in versions) == served

    wait_until(is_discovered, 120, f"the discovery of {group}")


def _crd(group: str, *, serves_old_version: bool) -> Json:
    schema = {"openAPIV3Schema": {"type": "object"}}
    versions = [
        {"name": "v1", "served": True, "storage": True, "schema": schema},
        {"name": _OLD_VERSION, "served": serves_old_version, "storage": False, "schema": schema},
    ]
    names = {"kind": "Widget", "plural": "widgets"}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": versions}
    return {"metadata": {"name": f"widgets.{group}"}, "spec": spec}


WEIGHTS = {remove_api: 3, outgrow_crd: 3}
