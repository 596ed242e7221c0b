"""Reads the live objects that an operation's effects depend on, with one list for each kind and namespace."""

from guardian.core import ids
from guardian.core.fields import Json, mappings, text
from guardian.core.ids import Kind, ObjectId, defined_kind, group_of
from guardian.helm.effects import Effects, Manifest, Operation, effects, leaving, retention
from guardian.kube.api import Api
from guardian.kube.discovery import Discovery
from guardian.kube.errors import Forbidden

_READ_WHOLE = (ids.STATEFUL_SET, ids.CLAIM, ids.VOLUME)  # and custom resources; of the others, the metadata is enough


def forecast(api: Api, discovery: Discovery, operation: Operation, current: Manifest, target: Manifest) -> Effects:
    """Returns the operation's effects on the cluster as it is now. A forbidden list is named, and any other raises."""
    reader = _LiveReader(api, discovery)
    live, candidates = reader.live, leaving(operation, current, target)
    for obj in (*candidates, *(obj for obj in target.objects if obj.type in (ids.STATEFUL_SET, ids.VOLUME))):
        reader.add(obj.type, obj.namespace)
    for obj in (obj for obj in target.objects if obj.type.custom):
        reader.add(ids.STATEFUL_SET, obj.namespace)
    for obj, body in (*target.objects.items(), *live.items()):
        if obj.type == ids.STATEFUL_SET and retention(body, "whenScaled") == "Delete":
            reader.add(ids.CLAIM, obj.namespace)
            reader.add(ids.POD, obj.namespace)
    for obj in [obj for obj in candidates if obj in live]:
        # A cluster-scoped object can own anything, and a namespaced one only what is beside it.
        for kind in (ids.CLAIM, ids.STATEFUL_SET) if obj.namespace else (*ids.HOLD_DATA, ids.STATEFUL_SET):
            reader.add(kind, obj.namespace)
        if obj.type == ids.CRD:
            reader.add_instances(obj)
    if any(obj in live for obj in candidates):
        reader.add_owners([obj for obj in live if obj.type in (*ids.HOLD_DATA, ids.STATEFUL_SET)])
    elif any(obj.type.custom for obj in target.objects):
        reader.add_owners([obj for obj, body in live.items() if retention(body, "whenScaled") == "Delete"])
    return effects(operation, current, target, live)._replace(unread=tuple(sorted(reader.forbidden)))


class _LiveReader:
    def __init__(self, api: Api, discovery: Discovery) -> None:
        self._api, self._discovery = api, discovery
        self._listed: set[tuple[Kind, str]] = set()
        self.live: dict[ObjectId, Json] = {}
        self.forbidden: set[str] = set()

    def add(self, kind: Kind, namespace: str) -> None:
        """Adds the kind's objects in this namespace, or with none in the whole cluster."""
        if (kind, namespace) in self._listed or (resource := self._discovery.resource(kind)) is None:
            return
        self._listed.add((kind, namespace))
        try:
            for item in self._api.items(resource, namespace, whole=kind in _READ_WHOLE or kind.custom):
                self.live[ObjectId(*kind, text(item, "metadata", "namespace"), text(item, "metadata", "name"))] = item
        except Forbidden:
            self.forbidden.add(f"{resource} in {namespace}" if namespace and resource.namespaced else str(resource))

    def add_instances(self, crd: ObjectId) -> None:
        if (resource := self._discovery.resource(ids.CRD)) and (body := self._api.find(resource, "", crd.name)):
            self.live[crd] = body
            self.add(defined_kind(body), "")

    def add_owners(self, objects: list[ObjectId]) -> None:
        """Adds the objects' owners, and their owners in turn."""
        seen = set(objects)
        for obj in objects:
            for reference in mappings(self.live[obj], "metadata", "ownerReferences"):
                kind = Kind(group_of(text(reference, "apiVersion")), text(reference, "kind"))
                self.add(kind, obj.namespace)
                for owner in (ObjectId(*kind, namespace, text(reference, "name")) for namespace in (obj.namespace, "")):
                    if owner in self.live and owner not in seen:
                        seen.add(owner)
                        objects.append(owner)
