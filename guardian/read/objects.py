"""Reads live objects, with one list request for each kind."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import partial
from sys import intern

from guardian.core import ids
from guardian.core.drift import read_edits
from guardian.core.fields import Json, mapping, moment, text, texts
from guardian.core.ids import Kind, ObjectId, group_of, release_in
from guardian.core.lifecycle import NamespaceMarks, marks_of
from guardian.core.view import LiveObject, Lookup, Read, Unseen
from guardian.health.links import read_links, refers_by_name
from guardian.health.specs import is_read_whole, read_spec
from guardian.health.workloads import assess, has_health
from guardian.kube.api import NAMESPACES, Resource, named
from guardian.kube.discovery import Discovery
from guardian.kube.errors import Forbidden, NotFound
from guardian.read.reader import FEW, Reader

HELMS_OBJECTS = f"{ids.HELM_LABEL}=Helm"
_ARGO_TRACKING = "argocd.argoproj.io/tracking-id"


def digest_object(kind: Kind, obj: Json) -> tuple[ObjectId, LiveObject]:
    """Reduces an object to its identity and the few facts that checks need. It runs for every object of a scan."""
    metadata = obj["metadata"]
    annotations = metadata.get("annotations") or {}
    # ReplicaSets copy their Deployment's annotations; hooks and kept objects outlive a release by design.
    free = not (metadata.get("ownerReferences") or ids.RESOURCE_POLICY in annotations or ids.HOOK in annotations)
    deleting = moment(metadata, "deletionTimestamp") if "deletionTimestamp" in metadata else None
    identity = ObjectId(kind.group, kind.kind, intern(metadata.get("namespace", "")), intern(metadata.get("name", "")))
    edits = read_edits(metadata)
    return identity, LiveObject(
        metadata.get("uid", ""),
        deleting,
        texts(metadata, "finalizers") if "finalizers" in metadata else (),
        release_in(annotations) if free else None,
        ids.FLUX_LABEL in (metadata.get("labels") or ()),
        assess(kind, obj) if has_health(kind) else None,
        read_spec(kind, obj, identity.namespace),
        tuple(text(owner, "uid") for owner in metadata["ownerReferences"]) if "ownerReferences" in metadata else (),
        _argo_wrote(metadata, annotations) if edits.others or _ARGO_TRACKING in annotations else None,
        edits,
        read_links(identity, obj),
    )


def _argo_wrote(metadata: Json, annotations: Json) -> float | None:
    entries, tracked = metadata.get("managedFields") or (), _ARGO_TRACKING in annotations
    times = [
        moment(entry, "time") or 0
        for entry in entries
        if entry.get("manager") == "argocd-controller"
        or (tracked and f"f:{_ARGO_TRACKING}" in mapping(entry, "fieldsV1", "f:metadata", "f:annotations"))
    ]
    return max(times) if times else None


class Objects:
    """The live objects that one round has read, and the reason why any other object was not seen."""

    def __init__(self, reader: Reader, discovery: Discovery | None, *, optional: bool = False) -> None:
        self._reader, self._discovery, self._optional = reader, discovery, optional
        self._resources: dict[Kind, Resource | Unseen] = {}
        self._served: dict[tuple[str, str], bool | Unseen] = {}
        # This says, for each list, what it means that an object is not in `live`.
        self._listed: dict[tuple[Kind, str | None], Unseen] = {}
        # By apiVersion and kind: the group, and whether the kind is namespaced.
        self._scopes: dict[tuple[str, str], tuple[str, bool]] = {}
        self._confirmed_unseen: dict[ObjectId, Unseen] = {}
        self.live: dict[ObjectId, LiveObject] = {}

    @property
    def searched(self) -> bool:
        """Whether every list of the survey succeeded. Only then does finding no orphan prove that there is none."""
        return self._discovery is not None and Unseen.UNKNOWN not in self._listed.values()

    @property
    def resources(self) -> dict[Kind, Resource]:
        return {kind: found for kind, found in self._resources.items() if not isinstance(found, Unseen)}

    def resource(self, kind: Kind, api_version: str = "") -> Resource | Unseen:
        if kind not in self._resources:
            if self._discovery is None:
                return Unseen.UNKNOWN
            find = partial(self._discovery.resource, kind, api_version)
            found = self._reader.attempt(f"the API {api_version or kind.kind}", find)
            self._resources[kind] = found or Unseen.NO_API
        return self._resources[kind]

    def unserved(self, api_version: str, kind: str) -> bool | None:
        """Whether the cluster does not serve this kind in this version. None means that discovery failed."""
        if (api_version, kind) not in self._served and self._discovery:
            serves = partial(self._discovery.serves, api_version, kind)
            self._served[api_version, kind] = self._reader.attempt(f"the API {api_version}", serves)
        served = self._served.get((api_version, kind), Unseen.UNKNOWN)
        return None if isinstance(served, Unseen) else not served

    def identify(self, api_version: str, kind: str, namespace: str, name: str) -> ObjectId:
        if (known := self._scopes.get((api_version, kind))) is None:
            group = group_of(api_version)
            resource = self.resource(Kind(group, kind), api_version)
            known = self._scopes[api_version, kind] = group, isinstance(resource, Unseen) or resource.namespaced
        return ObjectId(known[0], kind, namespace if known[1] else "", name)

    def lookup(self, obj: ObjectId) -> Lookup:
        if found := self.live.get(obj) or self._confirmed_unseen.get(obj):
            return found
        kind = obj.type
        if isinstance(resource := self._resources.get(kind, Unseen.UNKNOWN), Unseen):
            return resource
        return self._listed.get((kind, obj.namespace)) or self._listed.get((kind, None), Unseen.UNKNOWN)

    def survey(
        self, kind: Kind, namespaces: Iterable[str | None], *, cached: bool, labels: str = HELMS_OBJECTS
    ) -> None:
        """Lists the objects with these labels. This proves no absence: a label may be gone, or the cache stale."""
        resource = self.resource(kind)
        if isinstance(resource, Unseen):
            return
        for namespace in namespaces if resource.namespaced else [None]:
            found = self._list(resource, kind, namespace, labels=labels, cached=cached)
            self._listed[kind, namespace] = found if isinstance(found, Unseen) else Unseen.ABSENT
            self.live.update(() if isinstance(found, Unseen) else found)

    def read_rare_kinds(self, wanted: Collection[ObjectId]) -> set[ObjectId]:
        """Reads by name the objects that have few others of their kind beside them, and returns those objects.

        A list would bring the objects of every other release in the namespace too.
        """
        counts = Counter(obj.type for obj in wanted)
        few = {obj for obj in wanted if counts[obj.type] <= FEW}
        self.confirm(few)
        return few

    def confirm(self, suspects: Collection[ObjectId]) -> None:
        """Reads these objects again with a consistent read, whatever their labels are."""
        by_kind: dict[Kind, set[ObjectId]] = defaultdict(set)
        for obj in suspects:
            by_kind[obj.type].add(obj)
        for kind, objects in by_kind.items():
            resource = self.resource(kind)
            if isinstance(resource, Unseen):
                continue
            if len(objects) <= FEW:
                for obj in objects:
                    self._store_results([obj], self._list(resource, kind, obj.namespace, fields=named(obj.name)))
                continue
            for namespace in self._reader.namespaces_to_list({obj.namespace for obj in objects}):
                self._store_results(
                    [o for o in objects if namespace in (None, o.namespace)], self._list(resource, kind, namespace)
                )

    def _store_results(self, objects: Iterable[ObjectId], found: dict[ObjectId, LiveObject] | Unseen) -> None:
        for obj in objects:
            if not isinstance(found, Unseen) and obj in found:
                self.live[obj] = found[obj]
            else:
                self.live.pop(obj, None)
                self._confirmed_unseen[obj] = found if isinstance(found, Unseen) else Unseen.ABSENT

    def _list(
        self,
        resource: Resource,
        kind: Kind,
        namespace: str | None,
        labels: str = "",
        fields: str = "",
        cached: bool = False,
    ) -> dict[ObjectId, LiveObject] | Unseen:
        found = self._reader.read(
            resource,
            namespace,
            partial(digest_object, kind),
            labels=labels,
            fields=fields,
            whole=is_read_whole(kind) or refers_by_name(kind),
            optional=self._optional,
            cached=cached,
            reusable=cached,
        )
        return found if isinstance(found, Unseen) else dict(found)


NamespaceLookup = tuple[Lookup, NamespaceMarks | None]


def read_namespaces(reader: Reader, names: Collection[str]) -> dict[str, NamespaceLookup]:
    def digest(obj: Json) -> tuple[str, NamespaceLookup]:
        return obj["metadata"]["name"], (digest_object(ids.NAMESPACE, obj)[1], marks_of(obj))

    def one(name: str) -> list[tuple[str, NamespaceLookup]]:
        try:
            return [digest(obj) for obj in reader.api.items(NAMESPACES, fields=named(name), whole=True)]
        except Forbidden:
            try:  # a Role can grant `get` on its own namespace, but never `list`
                return [digest(reader.api.get(NAMESPACES.path(name=name)))]
            except NotFound:
                return []

    result: dict[str, NamespaceLookup] = {}
    for namespace in reader.namespaces_to_list(names):
        if namespace is None:
            found = reader.read(NAMESPACES, None, digest, whole=True)
        else:
            what, read = f"the namespace {namespace}", Read("get", str(NAMESPACES), namespace, ids.NAMESPACE)
            found = reader.attempt(what, partial(one, namespace), read, optional=bool(reader.scope.namespaces))
        seen, otherwise = ({}, found) if isinstance(found, Unseen) else (dict(found), Unseen.ABSENT)
        result.update({name: seen.get(name, (otherwise, None)) for name in ([namespace] if namespace else names)})
    return result
