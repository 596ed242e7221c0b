"""Knows what to watch, and which releases an event touches."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable

from guardian.collect.objects import HELMS_OBJECTS
from guardian.daemon.watches import Watches
from guardian.daemon.workqueue import WorkQueue
from guardian.detect.tombstones import Tombstone
from guardian.engine.reconciler import Reconciler
from guardian.health.workloads import has_health
from guardian.helm.codec import read_header
from guardian.kube.api import NAMESPACES, RECORDS, named
from guardian.kube.watch import WatchTarget
from guardian.model.fields import Json, text
from guardian.model.ids import Kind, ObjectId, ReleaseId, annotated_release, group_of
from guardian.model.record import DRIVERS
from guardian.model.snapshot import ReleaseView

_RECORDS = "owner=helm"
_SOON = 0.25  # lets an uninstall, or the deletion of several objects, end before it is judged
_AT_LEISURE = 1.5  # for a workload's status, which changes all the time


class Triggers:
    def __init__(self, reconciler: Reconciler, queue: WorkQueue, on_gap: Callable[[], object]) -> None:
        self._reconciler, self._queue = reconciler, queue
        self.watches = Watches(reconciler.collector.api, self._on_event, on_gap)
        self._owners: dict[ObjectId, tuple[ReleaseId, ...]] = {}
        self._deployed: set[str] = set()  # the UIDs of records that a watch saw deployed
        self._lock = threading.Lock()
        places = reconciler.scope.namespaces or (None,)
        self._basics = {
            WatchTarget(RECORDS[driver], place, _RECORDS, role="records") for driver in DRIVERS for place in places
        }
        self._basics |= {
            WatchTarget(NAMESPACES, fields=named(place) if place else "", role=place or "all") for place in places
        }

    def start(self) -> None:
        self.watches.add(self._basics)

    def stop(self) -> None:
        self.watches.keep_only(())

    def follow(self, views: Iterable[ReleaseView], *, only: bool) -> None:
        """Watches these releases' objects. With `only`, these are all the releases that there are."""
        places: dict[Kind, set[str]] = defaultdict(set)
        with self._lock:
            owners = {} if only else self._owners
            for view in views:
                for obj in view.objects:
                    if view.release not in (known := owners.get(obj, ())):
                        owners[obj] = (*known, view.release)
                    places[obj.type].add(obj.namespace)
            self._owners = owners
        subjects = set(self._basics)
        for kind, namespaces in places.items():
            if resource := self._reconciler.collector.resources.get(kind):
                everywhere = not (resource.namespaced and self._reconciler.scope.namespaces)
                subjects.update(WatchTarget(resource, p, HELMS_OBJECTS) for p in ([None] if everywhere else namespaces))
        self.watches.add(subjects)
        if only:
            self.watches.keep_only(subjects)

    def _on_event(self, subject: WatchTarget, event: str, obj: Json) -> None:
        going = event == "DELETED" or bool(text(obj, "metadata", "deletionTimestamp"))
        name = text(obj, "metadata", "name")
        if subject.labels == _RECORDS:
            self._on_record(subject, event, obj)
        elif not subject.labels:
            self._queue.add([release for release in self._reconciler.views if release.namespace == name], _SOON)
        else:
            kind = Kind(group_of(subject.resource.api_version), subject.resource.kind)
            owners = self._owners.get(ObjectId(*kind, text(obj, "metadata", "namespace"), name), ())
            if going and not owners and (marked := annotated_release(obj)) in self._reconciler.views:
                owners = (marked,)  # the look that will tell us of it is still under way
            if going or event == "ADDED":
                self._queue.add(owners, _SOON)
            elif has_health(kind):
                self._queue.add(owners, _AT_LEISURE)

    def _on_record(self, subject: WatchTarget, event: str, obj: Json) -> None:
        record = read_header(obj, "secret" if subject.resource == RECORDS["secret"] else "configmap")
        if record is None or not record.release.valid:
            return
        if event == "DELETED":
            self._reconciler.tombstone(Tombstone(record, record.status == "deployed" or record.uid in self._deployed))
        if event == "DELETED" or record.status == "superseded":
            self._deployed.discard(record.uid)
        elif record.status == "deployed":
            self._deployed.add(record.uid)
        self._queue.add([record.release], _SOON)
