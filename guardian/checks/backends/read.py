"""Reads whether traffic can reach a release's pods, and what still calls the Services of a release that has gone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from guardian.checks.backends.check import WIRED
from guardian.checks.dependencies.needs import matches_a_template, selectors_of, webhooks_of
from guardian.checks.workloads.read import PODS
from guardian.core import ids
from guardian.core.fields import Json, dig, mapping, mappings, text
from guardian.core.ids import ObjectId, ReleaseId
from guardian.core.memory import Memory
from guardian.core.view import (
    ApiServiceSpec,
    Caller,
    LiveObject,
    PodTemplate,
    ReleaseView,
    ServiceSpec,
    Unseen,
    WebhooksSpec,
    is_gone,
)
from guardian.kube.api import Resource
from guardian.read.objects import Objects, digest_object
from guardian.read.reader import FEW, Reader

_SLICES = Resource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
_SERVICE_NAME = "kubernetes.io/service-name"
_CALLERS = (
    Resource("apiregistration.k8s.io/v1", ids.API_SERVICE.kind, "apiservices", namespaced=False),
    *(
        Resource("admissionregistration.k8s.io/v1", kind.kind, f"{kind.kind.lower()}s", namespaced=False)
        for kind in ids.WEBHOOK_CONFIGURATIONS
    ),
)


class Found(NamedTuple):
    """The fields of `Surroundings` with the same names."""

    selects_pods: dict[ObjectId, bool | None]
    has_endpoints: dict[ObjectId, bool | None]
    callers: tuple[Caller, ...] | None


class Backends:
    def __init__(self, reader: Reader, objects: Objects, *, cached: bool) -> None:
        self._reader, self._objects, self._cached = reader, objects, cached
        self._unmatched: dict[ReleaseId, dict[ObjectId, Mapping[str, str]]] = defaultdict(dict)
        self._called: dict[ReleaseId, set[ObjectId]] = defaultdict(set)
        self._left: dict[ReleaseId, set[ObjectId]] = {}
        self._selects: dict[ObjectId, bool | None] = {}
        self._ready: dict[ObjectId, bool | None] = {}
        self._callers: dict[ObjectId, list[Caller]] | None = {}

    def read(self, releases: Sequence[tuple[ReleaseView, Memory, Mapping[ObjectId, PodTemplate]]]) -> None:
        for view, memory, templates in releases:
            if not view.is_present:
                if services := {obj.id for obj in memory.observed.objects if obj.id.type == ids.SERVICE}:
                    self._left[view.release] = services
                continue
            for service, selector in selectors_of(view) if WIRED.of(memory) else ():
                if service in WIRED.of(memory) and not matches_a_template(service, selector, templates):
                    self._unmatched[view.release][service] = selector
            for _, spec in webhooks_of(view):
                self._called[view.release].update(hook.service for hook in spec.fail_closed if hook.service)
        self._read_pods({service: each for found in self._unmatched.values() for service, each in found.items()})
        self._read_endpoints(set().union(*self._called.values()))
        if self._left:
            self._read_callers(set().union(*self._left.values()))

    def __contains__(self, release: ReleaseId) -> bool:
        return release in self._unmatched or release in self._called or release in self._left

    def of(self, release: ReleaseId) -> Found:
        left, callers = sorted(self._left.get(release, ())), self._callers
        return Found(
            {service: self._selects[service] for service in self._unmatched.get(release, ())},
            {service: self._ready[service] for service in self._called.get(release, ())},
            None if left and callers is None else tuple(c for s in left for c in (callers or {}).get(s, ())),
        )

    def _read_pods(self, selectors: Mapping[ObjectId, Mapping[str, str]]) -> None:
        """A Service that matches none of the release's templates may have been pointed at other pods on purpose."""
        by_namespace: dict[str, list[ObjectId]] = defaultdict(list)
        for service in selectors:
            by_namespace[service.namespace].append(service)
            self._selects[service] = False

        def take(pod: Json) -> None:
            labels = mapping(pod, "metadata", "labels").items()
            for service in by_namespace.get(text(pod, "metadata", "namespace"), ()):
                self._selects[service] = self._selects[service] or selectors[service].items() <= labels

        for namespace in self._reader.namespaces_to_list(by_namespace):
            if isinstance(self._reader.read(PODS, namespace, take, cached=self._cached, optional=True), Unseen):
                self._selects.update({service: None for service in selectors if namespace in (None, service.namespace)})

    def _read_endpoints(self, services: set[ObjectId]) -> None:
        self._ready = dict.fromkeys(services, False)

        def take(item: Json) -> None:
            name = text(item, "metadata", "labels", _SERVICE_NAME)
            service = ObjectId(*ids.SERVICE, text(item, "metadata", "namespace"), name)
            if service in services and any(
                dig(e, "conditions", "ready") is not False for e in mappings(item, "endpoints")
            ):
                self._ready[service] = True

        valid = {service for service in services if ids.NAMESPACE_FORM.fullmatch(service.name)}
        labels = f"{_SERVICE_NAME} in ({','.join(sorted({service.name for service in valid}))})"
        namespaces = {service.namespace for service in valid}
        everywhere = len(namespaces) > FEW and not self._reader.scope.namespaces
        for namespace in self._reader.namespaces_to_list(None if everywhere else namespaces):
            found: object = self._reader.read(_SLICES, namespace, take, labels=labels, whole=True, optional=True)
            if isinstance(found, Unseen):
                self._ready.update({service: None for service in valid if namespace in (None, service.namespace)})
        self._objects.confirm([service for service, ready in self._ready.items() if ready is False])
        for service in services:
            seen = self._objects.lookup(service)
            if isinstance(seen, LiveObject) and isinstance(seen.spec, ServiceSpec) and seen.spec.external:
                self._ready[service] = True

    def _read_callers(self, services: set[ObjectId]) -> None:
        """A failed read is skipped, since it must not delay the news of a removal."""
        reader, pairs = self._reader.for_details(), []
        for resource in _CALLERS:
            kind = ids.Kind(ids.group_of(resource.api_version), resource.kind)
            found = reader.read(resource, None, partial(digest_object, kind), whole=True, cached=self._cached)
            if isinstance(found, Unseen):
                self._callers = None
                return
            pairs += [(service, obj) for obj, live in found for service in _called_by(live) if service in services]
        self._objects.confirm({service for service, _ in pairs})
        if any(self._objects.lookup(service) is Unseen.UNKNOWN for service, _ in pairs):
            self._callers = None
            return
        self._callers = defaultdict(list)
        for service, obj in dict.fromkeys(pairs):
            self._callers[service].append(Caller(obj, service, is_gone(self._objects.lookup(service))))


def _called_by(live: LiveObject) -> list[ObjectId]:
    if isinstance(live.spec, WebhooksSpec) and not live.deleting:
        return [hook.service for hook in live.spec.fail_closed if hook.service]
    return [live.spec.service] if isinstance(live.spec, ApiServiceSpec) and live.spec.service else []
