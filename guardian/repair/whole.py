"""Reads a record's objects and the live objects in full. Both hold values."""

from guardian.helm.objects import as_helm_sends, manifest_objects
from guardian.kube.api import Api, Resource, named
from guardian.kube.discovery import Discovery
from guardian.model.fields import Json, text
from guardian.model.ids import ObjectId, ReleaseId, group_of


class WholeObjects:
    """The objects of one revision as Helm sends them, and a way to read each from the cluster."""

    def __init__(self, api: Api, discovery: Discovery, release: ReleaseId, record: Json) -> None:
        self._api = api
        self.wanted: dict[ObjectId, Json] = {}
        self.resources: dict[ObjectId, Resource] = {}
        target = text(record, "namespace") or release.namespace
        for declared, body in manifest_objects(text(record, "manifest")):
            obj = ObjectId(group_of(declared.api_version), declared.kind, declared.namespace or target, declared.name)
            resource = discovery.resource(obj.type, declared.api_version)
            if resource and obj.name and discovery.serves(declared.api_version, declared.kind):
                obj = obj if resource.namespaced else obj._replace(namespace="")
                self.wanted[obj] = as_helm_sends(body, obj.namespace, release.name, target)
                # An object is read in its manifest's version, since fields differ between versions.
                self.resources[obj] = resource._replace(api_version=declared.api_version)

    def live(self, obj: ObjectId) -> Json | None:
        """Returns the object, or None if it is absent or terminating. A list request needs no `get` right."""
        resource = self.resources[obj]
        for item in list(self._api.items(resource, obj.namespace, fields=named(obj.name), whole=True)):
            if not text(item, "metadata", "deletionTimestamp"):
                return {"apiVersion": resource.api_version, "kind": resource.kind, **item}
        return None
