"""Reads whole objects for a plan, and keeps what it was not allowed to read."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

from guardian.commands.plan.model import Unknown
from guardian.core.fields import Json, text
from guardian.core.ids import CRD, Kind, ObjectId
from guardian.kube.api import RECORDS, Api, Resource
from guardian.kube.discovery import Discovery
from guardian.kube.errors import Forbidden, NotFound

_AT_ONCE = 8
_FEW = 5  # More objects of one kind and namespace are listed.


def every(kind: Kind, namespace: str) -> ObjectId:
    """Returns what stands for all the objects of a kind in a namespace, or with none in the cluster."""
    return ObjectId(*kind, namespace, "")


class LiveReader:
    def __init__(self, api: Api, discovery: Discovery) -> None:
        self.api, self.discovery = api, discovery
        self.unread: set[ObjectId] = set()
        self._lacking: set[str] = set()

    @property
    def unknowns(self) -> list[Unknown]:
        return [Unknown(f"This user lacks the right to {right}.") for right in sorted(self._lacking)]

    def lacks(self, right: str) -> None:
        self._lacking.add(right)

    def read(
        self, wanted: Iterable[ObjectId], versions: Mapping[Kind, str] | None = None, *, optional: bool = False
    ) -> dict[ObjectId, Json]:
        """Returns those of the objects that exist. An `optional` read that is forbidden leaves no doubt on the plan."""
        places: dict[tuple[Resource, str], set[ObjectId]] = defaultdict(set)
        for obj in wanted:
            if resource := self._resource(obj.type, (versions or {}).get(obj.type, "")):
                places[resource, obj.namespace].add(obj)
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            parts = pool.map(lambda place: self._read(place[0], place[1], places[place], optional), places)
            return {obj: body for part in parts for obj, body in part.items()}

    def _resource(self, kind: Kind, version: str) -> Resource | None:
        resource = self.discovery.resource(kind, version)
        is_served = version and self.discovery.serves(version, kind.kind)
        return resource._replace(api_version=version) if resource and is_served else resource

    def _read(self, resource: Resource, namespace: str, wanted: set[ObjectId], optional: bool) -> dict[ObjectId, Json]:
        def refused(verb: str, obj: ObjectId) -> None:
            self.unread.add(obj)
            if not optional:
                self.lacks(f"{verb} {resource}" + (f" in {namespace}" if namespace else ""))

        kind = next(iter(wanted)).type
        wants_all = every(kind, namespace) in wanted
        if wants_all or (len(wanted) > _FEW and kind != CRD):  # All of a cluster's CRDs are many megabytes.
            try:
                return {obj: body for obj, body in self._list(resource, kind, namespace) if wants_all or obj in wanted}
            except Forbidden:
                if wants_all:
                    refused("list", every(kind, namespace))
        found = {}
        for obj in (obj for obj in wanted if obj.name):
            try:
                found[obj] = self.api.get(resource.path(namespace, obj.name))
            except NotFound:
                continue
            except Forbidden:
                refused("get", obj)
        return found

    def _list(self, resource: Resource, kind: Kind, namespace: str) -> Iterable[tuple[ObjectId, Json]]:
        labels = "owner!=helm" if resource in RECORDS.values() else ""  # Records are large.
        for item in self.api.items(resource, namespace, labels=labels, whole=True):
            obj = ObjectId(*kind, text(item, "metadata", "namespace"), text(item, "metadata", "name"))
            yield obj, {"apiVersion": resource.api_version, "kind": kind.kind} | item
