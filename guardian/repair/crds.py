"""Adds to a restore the CRDs of the chart's crds/ folder that the release has lost."""

from contextlib import suppress

from guardian.helm.crds import crd_files
from guardian.helm.limits import BadManifest
from guardian.helm.manifest import declared_objects
from guardian.helm.objects import manifest_objects
from guardian.kube.api import Resource
from guardian.kube.errors import Forbidden
from guardian.model import ids
from guardian.model.dependencies import Need
from guardian.model.fields import mappings
from guardian.model.ids import ObjectId, defined_kind, group_of
from guardian.repair.inventory import Inventory, Origin

_CRDS = Resource("apiextensions.k8s.io/v1", ids.CRD.kind, "customresourcedefinitions", namespaced=False)


def add_chart_crds(inventory: Inventory) -> None:
    """A record has no mark of --skip-crds. So a CRD comes back only if it was seen, or if a missing object needs it."""
    dependencies = inventory.context.memory.dependencies.seen
    seen = {each.id for each in dependencies if each.need is Need.CRD and inventory.is_asked_for(each.id)}
    needed = {obj.type for obj in inventory.missing if obj.type.custom}
    groups = {kind.group for kind in needed}
    for obj, body in inventory.manifest.items():  # A rule for ApiRemoved names only an instance of such a CRD.
        asked = inventory.is_asked_for(obj)
        if obj.type == ids.CRD and not asked and defined_kind(body) in needed and inventory.lacks(_CRDS, obj):
            inventory.add(obj, body, Origin.MANIFEST)
    for file in crd_files(mappings(inventory.source.release, "chart", "files")) if seen or needed else ():
        with suppress(BadManifest, Forbidden):  # A CRD that may not be read is not known to be gone.
            listed = [ObjectId(*ids.CRD, "", each.name) for each in declared_objects(file) if each.kind == _CRDS.kind]
            wanted = [crd for crd in listed if crd in seen or crd.name.partition(".")[2] in groups]
            gone = {crd for crd in wanted if crd not in inventory.manifest and inventory.lacks(_CRDS, crd)}
            for declared, body in manifest_objects(file) if gone else ():  # Parsing a whole CRD is slow.
                crd = ObjectId(group_of(declared.api_version), declared.kind, "", declared.name)
                if crd in gone and (crd in seen or defined_kind(body) in needed):
                    inventory.add(crd, body, Origin.CRDS)
