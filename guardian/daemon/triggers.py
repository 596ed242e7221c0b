"""Decides what to watch, and turns each event into work for the releases that it touches."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping

from guardian.backups.keeper import Backups
from guardian.checks.dependencies.needs import OPERATED_KINDS
from guardian.checks.dependencies.read import NOT_RECORDS, surroundings_to_watch
from guardian.checks.workloads.check import judge_workload, looks_unhealthy
from guardian.core.drift import read_edits
from guardian.core.fields import Json, mapping, mappings, text
from guardian.core.ids import COPIED_KINDS, CRD, Kind, ObjectId, ReleaseId, annotated_release, group_of
from guardian.core.record import DRIVERS, Driver, Record
from guardian.core.view import LiveObject, ReleaseView, Scope, Spec
from guardian.daemon.watches import OnEvent, Watches
from guardian.health.specs import is_read_whole, read_spec
from guardian.health.workloads import assess, has_health
from guardian.helm.codec import read_header
from guardian.kube.api import NAMESPACES, RECORDS, SECRETS, Api, Resource, named
from guardian.kube.watch import WatchTarget
from guardian.read.objects import HELMS_OBJECTS
from guardian.reconcile.lifecycle import Tombstone
from guardian.reconcile.reconciler import Reconciler
from guardian.reconcile.report import Views
from guardian.rules.decide import backup_matchers
from guardian.rules.schema import Rules
from guardian.runtime import Priority, WorkQueue
from guardian.store.cluster import ROLE, release_of

_RECORDS = "owner=helm"
_DRIVER_OF = {RECORDS[driver]: driver for driver in DRIVERS}
SOON = 0.25  # this lets an uninstall, or the deletion of several objects, end before it is judged
_AT_LEISURE = 1.5  # for a workload's status, which changes all the time
_HEARTBEAT_KINDS = ("Lease", "Endpoints")
_LEADER = "control-plane.alpha.kubernetes.io/leader"
_Place = tuple[Kind, str | None, str]  # a watch's kind, namespace and label selector


class Triggers:
    def __init__(
        self,
        api: Api,
        watches: Watches,
        queue: WorkQueue,
        reconciler: Reconciler,
        views: Views,
        backups: Backups,
        *,
        scope: Scope,
        resources: Mapping[Kind, Resource],
        rules: Callable[[], Rules],
        home: str,
    ) -> None:
        """`resources` is the collector's own mapping, which grows as it meets new kinds.

        `home` is the namespace of a cluster store, and is empty for any other store.
        """
        self._watches, self._queue, self._reconciler, self._views = watches, queue, reconciler, views
        self._api, self._scope, self._resources, self._rules = api, scope, resources, rules
        self._backups, self._home = backups, home
        self._deployed: set[str] = set()  # the UIDs of the records that a watch saw deployed
        self._lock = threading.Lock()
        self._followed: dict[ReleaseId, ReleaseView] = {}
        self._owners: dict[ObjectId, tuple[ReleaseId, ...]] = {}
        self._by_namespace: dict[str, set[ReleaseId]] = {}
        self._users: Counter[_Place] = Counter()  # how many objects need each watch

    def start(self) -> None:
        for target, on_event in self._basics().items():
            self._watches.add(target, on_event)

    def stop(self) -> None:
        with self._lock:
            self._followed, self._owners, self._by_namespace, self._users = {}, {}, {}, Counter()
            self._watches.keep_only(())

    def follow(self, release: ReleaseId) -> None:
        """Watches the objects of the release's latest view."""
        view = self._views.get(release)
        with self._lock:
            old, new = _to_watch(self._followed.pop(release, None)), _to_watch(view)
            if view:
                self._followed[release] = view
                self._by_namespace.setdefault(release.namespace, set()).add(release)
            elif release in (neighbours := self._by_namespace.get(release.namespace, set())):
                neighbours.remove(release)
                if not neighbours:
                    del self._by_namespace[release.namespace]
            for obj, labels in old - new:
                self._users[self._place_of(obj, labels)] -= 1
                if others := tuple(owner for owner in self._owners.pop(obj, ()) if owner != release):
                    self._owners[obj] = others
            alone = (release,)  # Nearly every object has one owner, so they share this tuple.
            for obj, labels in new - old:
                if obj.name:
                    self._owners[obj] = self._owners.get(obj, ()) + alone
                place = self._place_of(obj, labels)
                self._users[place] += 1
                if self._users[place] == 1 and (target := self._target(*place)):
                    self._watches.add(target, self._on_object)

    def tidy(self) -> None:
        """Closes the watches that no release needs any more, and opens those on kinds that have come back."""
        with self._lock:
            self._users = +self._users
            targets = {target for place in self._users if (target := self._target(*place))}
            for target in targets:
                self._watches.add(target, self._on_object)
            self.start()
            self._watches.keep_only({*targets, *self._basics()})

    def read_before_it_goes(self, record: Record) -> None:
        """Reads a record whose end the webhook is about to allow. The request's own copy could be forged."""
        if obj := self._api.find(RECORDS[record.driver], record.release.namespace, record.name, timeout=2):
            self._offer(obj, record.driver)

    def _basics(self) -> dict[WatchTarget, OnEvent]:
        """Returns the watches that the scope and today's rules need, whatever the releases hold."""
        wanted: dict[WatchTarget, OnEvent] = {}
        backs_up = bool(backup_matchers(self._rules()))
        for namespace in self._scope.namespaces or (None,):
            for records in _DRIVER_OF:
                wanted[WatchTarget(records, namespace, _RECORDS, role="records")] = self._on_record
                if backs_up:  # These events carry the whole record, so they have it when the cluster no longer does.
                    target = WatchTarget(records, namespace, f"{_RECORDS},status=deployed", role="deployed", whole=True)
                    wanted[target] = self._on_deployed_record
            fields = named(namespace) if namespace else ""
            wanted[WatchTarget(NAMESPACES, fields=fields, role=namespace or "all")] = self._on_namespace
        if backs_up and self._home:
            wanted[WatchTarget(SECRETS, self._home, f"{ROLE}=backup", role="backups")] = self._on_backup
        return wanted

    def _place_of(self, obj: ObjectId, labels: str) -> _Place:
        return obj.type, obj.namespace if self._scope.namespaces else None, labels

    def _target(self, kind: Kind, namespace: str | None, labels: str) -> WatchTarget | None:
        if resource := self._resources.get(kind):
            role = "" if labels == HELMS_OBJECTS else "dependencies"
            namespace = namespace if resource.namespaced else None
            return WatchTarget(resource, namespace, labels, role=role, whole=is_read_whole(kind))
        return None

    def _on_namespace(self, target: WatchTarget, event: str, obj: Json) -> None:
        with self._lock:
            releases = sorted(self._by_namespace.get(text(obj, "metadata", "name"), ()))
        self._queue.add(releases, SOON)

    def _on_object(self, target: WatchTarget, event: str, obj: Json) -> None:
        kind = Kind(group_of(target.resource.api_version), target.resource.kind)
        identity = ObjectId(*kind, text(obj, "metadata", "namespace"), text(obj, "metadata", "name"))
        owners = self._owners.get(identity) or self._operated_for(identity, obj)
        going = event == "DELETED" or bool(text(obj, "metadata", "deletionTimestamp"))
        if going and not owners and (marked := annotated_release(obj)) and self._is_known(marked):
            owners = (marked,)  # the reconcile that will tell us of this object is still under way
        if going or event == "ADDED":
            self._queue.add(owners, SOON)
        elif edited := [release for release in owners if self._was_edited(release, identity, obj)]:
            self._queue.add(edited, _AT_LEISURE, Priority.ROUTINE)
        elif kind in COPIED_KINDS and target.labels == NOT_RECORDS:
            copying = [release for release in owners if self._copies_dependency(release, identity)]
            self._queue.add(copying, _AT_LEISURE, Priority.ROUTINE)
        elif target.whole and owners:
            if self._is_healthy(identity, obj):  # that changes the verdict only on a release that had a problem
                spec = read_spec(kind, obj, identity.namespace)
                owners = tuple(r for r in owners if self._queue.is_held(r) or not self._is_quiet(r, identity, spec))
            self._queue.add(owners, _AT_LEISURE, Priority.ROUTINE)

    def _copies_dependency(self, release: ReleaseId, obj: ObjectId) -> bool:
        view = self._views.get(release)
        is_dependency = view is not None and obj in view.surroundings.dependencies
        return is_dependency and self._backups.copies_dependencies(release)

    def _operated_for(self, workload: ObjectId, obj: Json) -> tuple[ReleaseId, ...]:
        """Returns the releases of the custom resource that owns a workload which no reconcile has seen yet."""
        for owner in mappings(obj, "metadata", "ownerReferences") if workload.type in OPERATED_KINDS else ():
            kind = Kind(group_of(text(owner, "apiVersion")), text(owner, "kind"))
            for namespace in (workload.namespace, ""):
                if releases := self._owners.get(ObjectId(*kind, namespace, text(owner, "name"))):
                    return releases
        return ()

    def _was_edited(self, release: ReleaseId, identity: ObjectId, obj: Json) -> bool:
        """Whether someone has written more than the status of a manifest's object or a CRD since the last verdict."""
        view, metadata = self._views.get(release), obj["metadata"]
        seen = view.lookup(identity) if view and (identity in view.objects or identity.type == CRD) else None
        if identity.kind in _HEARTBEAT_KINDS or _LEADER in mapping(metadata, "annotations"):
            return False  # The full scan is soon enough for what is written every few seconds.
        return (
            isinstance(seen, LiveObject)
            and seen.edits is not None
            and seen.edits.of_spec != read_edits(metadata).of_spec
        )

    def _is_quiet(self, release: ReleaseId, obj: ObjectId, spec: Spec | None) -> bool:
        """Whether the release's last verdict found nothing, and was given with this spec of the object."""
        view = self._views.get(release)
        seen = view.lookup(obj) if view else None
        return isinstance(seen, LiveObject) and seen.spec == spec and self._reconciler.is_quiet(release)

    def _is_known(self, release: ReleaseId) -> bool:
        return self._views.get(release) is not None or self._queue.is_held(release)

    def _is_healthy(self, identity: ObjectId, obj: Json) -> bool:
        health, now = assess(identity.type, obj) if has_health(identity.type) else None, self._api.clock.now()
        return health is None or not (
            health.rolling or health.unfinished or judge_workload(health, now) or looks_unhealthy(identity, health, now)
        )

    def _on_record(self, target: WatchTarget, event: str, obj: Json) -> None:
        record = read_header(obj, _DRIVER_OF[target.resource])
        if record is None or not record.release.valid:
            return
        if event == "DELETED":
            was_deployed = record.status == "deployed" or record.uid in self._deployed
            self._reconciler.add_tombstone(Tombstone(record, was_deployed))
        if event == "DELETED" or record.status == "superseded":
            self._deployed.discard(record.uid)
        elif record.status == "deployed":
            self._deployed.add(record.uid)
        self._queue.add([record.release], SOON)

    def _on_deployed_record(self, target: WatchTarget, event: str, obj: Json) -> None:
        if event != "DELETED":
            self._offer(obj, _DRIVER_OF[target.resource])

    def _offer(self, record: Json, driver: Driver) -> None:
        if (release := self._backups.offer(record, driver)) and self._scope.covers(release):
            self._queue.add([release], SOON)

    def _on_backup(self, target: WatchTarget, event: str, obj: Json) -> None:
        version = "" if event == "DELETED" else text(obj, "metadata", "resourceVersion")
        if self._backups.writer.saw_in_store(release := release_of(obj), version):
            self._queue.add([release], SOON)


def _to_watch(view: ReleaseView | None) -> set[tuple[ObjectId, str]]:
    """Returns each object to follow, with the label selector of its watch. An empty name stands for any workload."""
    if view is None:
        return set()
    return {*((obj, HELMS_OBJECTS) for obj in view.objects), *surroundings_to_watch(view)}
