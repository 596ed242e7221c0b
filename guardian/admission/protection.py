"""Whether a request would remove a protected release, judged by records read at that moment.

Refusing only the record's update is worse than nothing: Helm ignores that error and deletes every object. So the whole
set is refused, and nothing that an upgrade, a rollback or pruning does is in it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from guardian.admission.request import Asked
from guardian.collect.objects import read_namespaces
from guardian.collect.reader import Reader
from guardian.collect.records import Bodies, list_records
from guardian.kube.api import Api
from guardian.model.attempt import Act
from guardian.model.ids import ObjectId, group_of, namespace_id
from guardian.model.memory import Memory
from guardian.model.record import LEAVING, PENDING, Body, Declared, Record
from guardian.model.snapshot import Scope, Unseen, is_gone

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
    """Kubernetes' own, which tidy up after someone else's act, and would try for ever if refused."""
    return any(user == name or (name.endswith(":") and user.startswith(name)) for name in _CONTROLLERS)


@dataclass(frozen=True, slots=True)
class _Standing:
    newest: Record
    body: Body
    good: Record
    good_body: Body


class Protection:
    def __init__(self, api: Api, scope: Scope) -> None:
        self._api, self._scope, self._bodies = api, scope, Bodies()

    def refuses(self, asked: Asked, memory: Memory) -> bool:
        """False on any doubt."""
        reader = Reader(self._api, self._scope, timeout=_READ_TIMEOUT)
        standing = self._read(reader, memory)
        if standing is None or not _removes(asked, standing):
            return False
        names = {memory.release.namespace, asked.object.namespace} - {""}
        sightings = [seen for seen, _ in read_namespaces(reader, names).values()]
        return not any(is_gone(seen) or seen is Unseen.UNKNOWN for seen in sightings)

    def _read(self, reader: Reader, memory: Memory) -> _Standing | None:
        release = memory.release
        records = list_records(reader, [release], cached=False).of(release)
        if not records or records[-1].status in (*LEAVING, "pending-install"):
            return None
        deployed = [record for record in records if record.status == "deployed"]
        # For a moment in each upgrade, and after a failed rollback, no record says deployed.
        good = deployed or [record for record in records if record.uid == memory.deployed_uid and memory.seen_deployed]
        if not good or (memory.removal and good[-1].uid == memory.deployed_uid):  # Helm 3 can leave one from before
            return None
        self._bodies.fetch(reader, [records[-1], good[-1]], cached=False)
        body, good_body = self._bodies.of(records[-1]), self._bodies.of(good[-1])
        if not (body and good_body) or body.problem or good_body.problem:
            return None
        return _Standing(records[-1], body, good[-1], good_body)


def _removes(asked: Asked, standing: _Standing) -> bool:
    obj, pending = asked.object, standing.newest.status in PENDING
    match asked.act:
        case Act.UNINSTALL:
            return True
        case Act.DELETE_RECORD:
            return asked.uid == standing.good.uid
        case Act.PRE_DELETE:
            hooks = [hook for hook in standing.body.hooks if obj in _readings(hook.object, standing.body)]
            # A hook that serves an upgrade or a test too may be running for that.
            serves = {event for hook in hooks for event in hook.events}
            others = serves - {"pre-delete", "post-delete"}
            return "pre-delete" in serves and not (others and pending) and not any("test" in event for event in others)
        case Act.DELETE_NAMESPACE:
            lasting = _lasting(standing)
            inside = any(other.namespace == obj.name for other in lasting)
            return obj.name == standing.newest.release.namespace or inside or namespace_id(obj.name) in lasting
        case Act.DELETE_OBJECT:
            # An upgrade's hook may delete what Helm cannot change in place.
            own_account = asked.actor.user.startswith(f"system:serviceaccount:{standing.body.namespace}:")
            by_hook = pending and own_account and any(hook.started for hook in standing.body.hooks)
            return obj in _lasting(standing) and not (asked.owned or by_hook)
    return False


def _lasting(standing: _Standing) -> set[ObjectId]:
    """What neither the deployed revision nor the newest would delete."""

    def of(body: Body) -> set[ObjectId]:
        staying = (declared for declared in body.objects if not (declared.transient or declared.account))
        return {obj for declared in staying for obj in _readings(declared, body)}

    return of(standing.body) & of(standing.good_body)


def _readings(declared: Declared, body: Body) -> Iterator[ObjectId]:
    """As a namespaced and as a cluster-scoped object. A request can be for only one, so discovery is not needed."""
    for namespace in (declared.namespace or body.namespace, ""):
        yield ObjectId(group_of(declared.api_version), declared.kind, namespace, declared.name)
