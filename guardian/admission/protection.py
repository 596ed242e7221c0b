"""Decides whether a request would remove a protected release, from records that are read at that moment.

Denying only the record's update is worse than denying nothing: Helm ignores that error and deletes every object. So
every request of an uninstall is denied. No request of an upgrade, a rollback or history pruning is denied.
"""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from guardian.admission.request import AdmissionRequest
from guardian.collect.objects import read_namespaces
from guardian.collect.reader import Reader
from guardian.collect.records import Bodies, list_records
from guardian.kube.api import Api
from guardian.model.attempt import Act
from guardian.model.ids import ObjectId, ReleaseId, group_of, namespace_id
from guardian.model.memory import Memory
from guardian.model.record import LEAVING, PENDING, Body, DeclaredObject, Record
from guardian.model.snapshot import Scope, Unseen, is_gone
from guardian.store.base import Store

_READ_TIMEOUT = 2
_CONTROLLERS = (
    "system:kube-controller-manager",
    "system:kube-scheduler",
    "system:node:",
    "system:serviceaccount:kube-system:generic-garbage-collector",
    "system:serviceaccount:kube-system:pod-garbage-collector",
    "system:serviceaccount:kube-system:node-controller",
    "system:serviceaccount:kube-system:namespace-controller",
)


def is_controller(user: str) -> bool:
    """Whether the user is a Kubernetes controller. These only clean up, and would retry for ever if denied."""
    return any(user == name or (name.endswith(":") and user.startswith(name)) for name in _CONTROLLERS)


@dataclass(frozen=True, slots=True)
class _DeployedRelease:
    newest: Record
    body: Body
    last_deployed: Record
    lasting: set[ObjectId]  # what neither the deployed revision nor the newest would delete


class Protection:
    def __init__(self, api: Api, scope: Scope, store: Store) -> None:
        self._api, self._scope, self._store, self._bodies = api, scope, store, Bodies()
        self._locks: dict[ReleaseId, threading.Lock] = {}
        self._last: dict[ReleaseId, tuple[float, _DeployedRelease | None]] = {}

    def refuses(self, request: AdmissionRequest, memory: Memory, arrived: float) -> bool:
        """Whether to deny the request. Any doubt allows it. `arrived` is a time of the monotonic clock."""
        release, reader = memory.release, Reader(self._api, self._scope, timeout=_READ_TIMEOUT)
        # Requests come in bursts. One read serves all that arrived before it began, and none that came later.
        with self._locks.setdefault(release, threading.Lock()):
            began, deployed_release = self._last.get(release, (0, None))
            if began < arrived:
                began = time.monotonic()
                stored = self._store.read(release)  # a silence counts as soon as its command has returned
                memory = stored.memory if stored else memory
                guarded = not memory.removal_allowed(self._api.clock.now()) and _is_active(reader, release.namespace)
                deployed_release = self._read(reader, memory) if guarded else None
                self._last[release] = began, deployed_release
        if deployed_release is None or not _removes(request, deployed_release):
            return False
        return request.object.namespace in ("", release.namespace) or _is_active(reader, request.object.namespace)

    def _read(self, reader: Reader, memory: Memory) -> _DeployedRelease | None:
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
        self._bodies.fetch(reader, [records[-1], last_deployed[-1]], cached=False)
        body, last_deployed_body = self._bodies.of(records[-1]), self._bodies.of(last_deployed[-1])
        if not (body and last_deployed_body) or body.problem or last_deployed_body.problem:
            return None
        return _DeployedRelease(records[-1], body, last_deployed[-1], _lasting(body) & _lasting(last_deployed_body))


def _is_active(reader: Reader, namespace: str) -> bool:
    seen, _ = read_namespaces(reader, [namespace])[namespace]
    return not is_gone(seen) and seen is not Unseen.UNKNOWN


def _removes(request: AdmissionRequest, deployed_release: _DeployedRelease) -> bool:
    obj, pending = request.object, deployed_release.newest.status in PENDING
    match request.act:
        case Act.UNINSTALL:
            return True
        case Act.DELETE_RECORD:
            return request.uid == deployed_release.last_deployed.uid
        case Act.PRE_DELETE:
            hooks = [hook for hook in deployed_release.body.hooks if obj in _ids_of(hook.object, deployed_release.body)]
            # A hook that also has an upgrade or test event may be running for that event.
            serves = {event for hook in hooks for event in hook.events}
            others = serves - {"pre-delete", "post-delete"}
            return "pre-delete" in serves and not (others and pending) and not any("test" in event for event in others)
        case Act.DELETE_NAMESPACE:
            lasting = deployed_release.lasting
            inside = any(other.namespace == obj.name for other in lasting)
            return obj.name == deployed_release.newest.release.namespace or inside or namespace_id(obj.name) in lasting
        case Act.DELETE_OBJECT:
            # An upgrade's hook may delete what Helm cannot change in place.
            own_account = request.actor.user.startswith(f"system:serviceaccount:{deployed_release.body.namespace}:")
            by_hook = own_account and request.actor.pod and any(hook.started for hook in deployed_release.body.hooks)
            is_hook = any(obj in _ids_of(hook.object, deployed_release.body) for hook in deployed_release.body.hooks)
            return obj in deployed_release.lasting and not (request.owned or (pending and (by_hook or is_hook)))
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
