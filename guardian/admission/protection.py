"""Decides whether a request would remove a protected release or what it depends on.

Denying only the record's update is worse than denying nothing: Helm ignores that error and deletes every object. So
every request of an uninstall is denied. No deletion by an upgrade, a rollback or history pruning is denied.
"""

import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from guardian.admission.request import AdmissionRequest
from guardian.checks.data.state import HELD_DATA
from guardian.checks.dependencies.needs import SEEN_DEPENDENCIES
from guardian.checks.objects import OBJECT_MISSING
from guardian.checks.upgrades import UPGRADES, DeployedChart
from guardian.core.ids import JOB, POD, ObjectId, ReleaseId, defines, group_of, namespace_id
from guardian.core.lifecycle import TrackedObject
from guardian.core.memory import Act, Memory
from guardian.core.record import LEAVING, PENDING, Body, DeclaredObject, Record
from guardian.core.view import Scope, Unseen, is_gone
from guardian.kube.api import Api
from guardian.read.objects import read_namespaces
from guardian.read.reader import Reader
from guardian.read.records import Bodies, list_records
from guardian.store.base import Store

_Key = ObjectId | tuple[str, bool]  # a dependency; or a custom API group, and whether the release is protected
_READ_TIMEOUT = 2
_KEEP_READS_FOR = 60  # seconds; far longer than any request waits
_CONTROLLERS = (
    "system:kube-controller-manager",
    "system:kube-scheduler",
    "system:node:",
    "system:serviceaccount:kube-system:generic-garbage-collector",
    "system:serviceaccount:kube-system:pod-garbage-collector",
    "system:serviceaccount:kube-system:node-controller",
    "system:serviceaccount:kube-system:namespace-controller",
)


class DependencyIndex:
    """The releases by what they need, and by the API groups of their custom resources. It follows the memory cache."""

    def __init__(self, memories: Iterable[Memory]) -> None:
        self._lock = threading.Lock()
        self._keys: dict[ReleaseId, set[_Key]] = {}
        self._releases: dict[_Key, set[ReleaseId]] = {}
        for memory in memories:
            self.track(memory)

    def track(self, memory: Memory) -> None:
        release = memory.release
        keys: set[_Key] = {seen.id for seen in SEEN_DEPENDENCIES.of(memory)}
        keys.update(holder.id for holder in HELD_DATA.of(memory).holders)
        custom = (obj.id for obj in memory.observed.objects if "." in obj.id.group and obj.id.type.custom)
        keys.update((obj.group, bool(memory.coverage and memory.coverage.protected)) for obj in custom)
        with self._lock:
            before = self._keys.pop(release, set())
            if keys:
                self._keys[release] = keys
            for key in keys - before:
                self._releases.setdefault(key, set()).add(release)
            for key in before - keys:
                self._releases[key].remove(release)
                if not self._releases[key]:
                    del self._releases[key]

    def needing(self, obj: ObjectId) -> list[ReleaseId]:
        return self._find(obj)

    def using_group(self, group: str, *, only_protected: bool = False) -> list[ReleaseId]:
        return self._find((group, True)) + ([] if only_protected else self._find((group, False)))

    def _find(self, key: _Key) -> list[ReleaseId]:
        with self._lock:
            return sorted(self._releases.get(key, ()))


def is_controller(user: str) -> bool:
    """Whether the user is a Kubernetes controller. These only clean up, and would retry for ever if denied."""
    return any(user == name or (name.endswith(":") and user.startswith(name)) for name in _CONTROLLERS)


@dataclass(frozen=True, slots=True)
class DeployedRelease:
    """A protected release, as its records and its stored memory were just read."""

    memory: Memory
    newest: Record
    body: Body
    last_deployed: Record
    last_deployed_body: Body
    lasting: set[ObjectId]  # what neither the deployed revision nor the newest would delete

    def as_remembered(self) -> Memory:
        """Returns the memory with the deployed revision's chart and objects, even if no verdict has them yet."""
        memory, record, body = self.memory, self.last_deployed, self.last_deployed_body
        upgrades = UPGRADES.of(memory)
        if upgrades.last and upgrades.last.uid == record.uid:
            return memory
        objects = tuple(
            TrackedObject(next(_ids_of(each, body)), each.api_version, not (each.kept or each.transient), None)
            for each in body.objects
        )
        last = DeployedChart(record.revision, record.uid, body.chart, body.chart_version)
        memory = replace(memory, observed=replace(memory.observed, objects=objects))
        return UPGRADES.put(memory, replace(upgrades, last=last))


class Stake(NamedTuple):
    """A protected release that a request may harm."""

    protected: Memory
    subject: Memory  # the release that remembers the refusal: the protected one, or the owner of its CRD
    crd: ObjectId | None = None  # if the harm is that this CRD would take the release's objects with it
    reason: str = ""  # why an upgrade or a rollback is denied


@dataclass(slots=True)
class _SharedRead:
    """The last read of one release, which a burst of requests shares. The times are of the monotonic clock."""

    used: float
    began: float = 0
    result: DeployedRelease | None = None
    bodies: Bodies = field(default_factory=Bodies)
    lock: threading.Lock = field(default_factory=threading.Lock)


def instances(memory: Memory, crd: ObjectId, request: AdmissionRequest) -> list[ObjectId]:
    """Returns the release's objects of the CRD's kind, except those that are known to be gone."""
    return [
        obj
        for obj in (tracked.id for tracked in memory.observed.objects)
        if (obj.type == request.defines if crd == request.object else defines(crd, obj.type))
        and not memory.finding(OBJECT_MISSING, obj)
    ]


class Protection:
    def __init__(self, api: Api, scope: Scope, store: Store) -> None:
        self._api, self._scope, self._store = api, scope, store
        self._reads: dict[ReleaseId, _SharedRead] = {}
        self._reads_lock = threading.Lock()

    def reader(self) -> Reader:
        return Reader(self._api, self._scope, timeout=_READ_TIMEOUT)

    def read_deployed(self, memory: Memory, reader: Reader, arrived: float) -> DeployedRelease | None:
        """Returns the release, or None if it is not deployed, cannot be read, or has a silence that allows removal."""
        release, shared = memory.release, self._shared_read(memory.release)
        # Requests come in bursts. One read serves all that arrived before it began, and none that came later.
        with shared.lock:
            if shared.began < arrived:
                began = time.monotonic()
                stored = self._store.read(release)  # a silence counts as soon as its command has returned
                memory = stored.memory if stored else memory
                guarded = not memory.removal_allowed(self._api.clock.now()) and _is_active(reader, release.namespace)
                shared.result = self._read(reader, memory, shared.bodies) if guarded else None
                shared.began = began
            return shared.result

    def refuses(self, request: AdmissionRequest, stake: Stake, arrived: float) -> bool:
        """Whether to deny the request. Any doubt allows it. `arrived` is a time of the monotonic clock."""
        reader = self.reader()
        if (deployed := self.read_deployed(stake.protected, reader, arrived)) is None:
            return False
        memory, release = deployed.memory, stake.protected.release
        if stake.crd:
            is_pruned = stake.crd in deployed.lasting and _is_argos(request, memory, deployed)
            return not (is_pruned or deployed.lasting.isdisjoint(instances(memory, stake.crd, request)))
        if not _removes(request, deployed) or _is_argos(request, memory, deployed):
            return False
        return request.object.namespace in ("", release.namespace) or _is_active(reader, request.object.namespace)

    def _shared_read(self, release: ReleaseId) -> _SharedRead:
        """Returns the release's shared read, and forgets those that no request has used lately."""
        with self._reads_lock:
            now = time.monotonic()
            self._reads = {key: read for key, read in self._reads.items() if now - read.used < _KEEP_READS_FOR}
            shared = self._reads.setdefault(release, _SharedRead(now))
            shared.used = now
            return shared

    def _read(self, reader: Reader, memory: Memory, bodies: Bodies) -> DeployedRelease | None:
        release = memory.release
        records = list_records(reader, [release], cached=False).of(release)
        if not records or records[-1].status in (*LEAVING, "pending-install"):
            return None
        deployed = [record for record in records if record.status == "deployed"]
        # For a moment in each upgrade, and after a failed rollback, no record says deployed.
        last_deployed = deployed or [
            record
            for record in records
            if record.uid == memory.observed.deployed_uid and memory.lifecycle.seen_deployed
        ]
        if not last_deployed or (
            memory.lifecycle.removal and last_deployed[-1].uid == memory.observed.deployed_uid
        ):  # Helm 3 can leave a deployed record behind when it uninstalls.
            return None
        bodies.fetch(reader, [records[-1], last_deployed[-1]], cached=False)
        body, last_deployed_body = bodies.of(records[-1]), bodies.of(last_deployed[-1])
        if not (body and last_deployed_body) or body.problem or last_deployed_body.problem:
            return None
        lasting = _lasting(body) & _lasting(last_deployed_body)
        return DeployedRelease(memory, records[-1], body, last_deployed[-1], last_deployed_body, lasting)


def _is_active(reader: Reader, namespace: str) -> bool:
    seen, _ = read_namespaces(reader, [namespace])[namespace]
    return not is_gone(seen) and seen is not Unseen.UNKNOWN


def _is_argos(request: AdmissionRequest, memory: Memory, deployed: DeployedRelease) -> bool:
    """Whether the request deletes an object that is Argo CD's to prune, so that the manifest no longer counts."""
    if request.act is Act.DELETE_NAMESPACE:
        is_declared = request.object in deployed.lasting
        return memory.observed.stale and is_declared and request.object.name != memory.release.namespace
    # Argo CD can take over and prune before the next scan has noticed, so the object's own marks count too.
    wrote = request.live.argo_wrote if request.live else None
    is_marked = wrote is not None and wrote >= deployed.last_deployed.created
    return request.act is Act.DELETE_OBJECT and (memory.observed.stale or is_marked)


def _removes(request: AdmissionRequest, deployed: DeployedRelease) -> bool:
    obj, pending = request.object, deployed.newest.status in PENDING
    match request.act:
        case Act.UNINSTALL:
            return True
        case Act.DELETE_RECORD:
            return request.uid == deployed.last_deployed.uid
        case Act.PRE_DELETE:
            hooks = [hook for hook in deployed.body.hooks if obj in _ids_of(hook.object, deployed.body)]
            # A hook that also has an upgrade or test event may be running for that event.
            serves = {event for hook in hooks for event in hook.events}
            others = serves - {"pre-delete", "post-delete"}
            return "pre-delete" in serves and not (others and pending) and not any("test" in event for event in others)
        case Act.DELETE_NAMESPACE:
            lasting = deployed.lasting
            inside = any(other.namespace == obj.name for other in lasting)
            return obj.name == deployed.newest.release.namespace or inside or namespace_id(obj.name) in lasting
        case Act.DELETE_OBJECT:
            health = request.live.health if request.live and obj.type in (JOB, POD) else None
            if health and health.finished and not health.failed:
                return False  # Tidying away what has done its work is no loss.
            # An upgrade's hook may delete what Helm cannot change in place.
            own_account = request.actor.user.startswith(f"system:serviceaccount:{deployed.body.namespace}:")
            by_hook = own_account and request.actor.pod and any(hook.started for hook in deployed.body.hooks)
            is_hook = any(obj in _ids_of(hook.object, deployed.body) for hook in deployed.body.hooks)
            return obj in deployed.lasting and not (request.owned or (pending and (by_hook or is_hook)))
    return False


def _lasting(body: Body) -> set[ObjectId]:
    staying = (declared for declared in body.objects if not (declared.transient or declared.account))
    return {obj for declared in staying for obj in _ids_of(declared, body)}


def _ids_of(declared: DeclaredObject, body: Body) -> Iterator[ObjectId]:
    """Yields the object's ID as namespaced and as cluster-scoped.

    A request can match only one, so no discovery is needed.
    """
    for namespace in (declared.namespace or body.namespace, ""):
        yield ObjectId(group_of(declared.api_version), declared.kind, namespace, declared.name)
