"""One round of a look: survey cheaply, then confirm whatever would accuse someone."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from guardian.collect.managers import k3s_releases, manager_of
from guardian.collect.objects import Objects, read_namespaces
from guardian.collect.pods import examine, looks_unhealthy
from guardian.collect.reader import Reader
from guardian.collect.records import Bodies, RecordIndex, find_last_deployed, list_records
from guardian.kube.api import Resource
from guardian.kube.discovery import Discovery
from guardian.model import ids
from guardian.model.attempt import Act
from guardian.model.checks import Check
from guardian.model.ids import Kind, ObjectId, ReleaseId
from guardian.model.memory import Memory
from guardian.model.record import LEAVING, Body, DeclaredObject, Record
from guardian.model.snapshot import LiveObject, ReleaseView, Unseen

_ORPHAN_KINDS = (ids.DEPLOYMENT, ids.STATEFUL_SET, ids.DAEMON_SET, ids.CRON_JOB, ids.SERVICE)


class Round:
    def __init__(
        self, reader: Reader, bodies: Bodies, memories: Mapping[ReleaseId, Memory], only: Collection[ReleaseId] | None
    ) -> None:
        self._reader, self._bodies, self._memories, self._only = reader, bodies, memories, only
        self._cached = only is None
        self._objects = Objects(reader, None)
        self._wanted: dict[ReleaseId, set[ObjectId]] = defaultdict(set)
        self.index = RecordIndex()
        self.views: dict[ReleaseId, ReleaseView] = {}
        self.moving: set[ReleaseId] = set()

    def run(self, expected: Collection[ReleaseId], discover: Callable[[], Discovery | None]) -> None:
        self.index = list_records(self._reader, self._only, cached=self._cached)
        releases = {*self.index.found, *self._memories, *expected} if self._only is None else self._only
        self.views = {release: ReleaseView(release) for release in releases if self._reader.scope.covers(release)}
        if not (self.index.listed or self.index.found):
            return
        self._read_bodies()
        # After the records, so that a CRD which Helm installed before writing a record is known.
        discovery = discover()
        self._objects = Objects(self._reader, discovery)
        k3s = k3s_releases(self._reader, discovery)
        for view in self._known():
            self._declare(view, k3s)
        self._survey()
        self._find_orphans()
        self._confirm()
        for release in self.moving:
            self.views[release] = replace(self.views[release], known=False)

    @property
    def resources(self) -> dict[Kind, Resource]:
        return self._objects.resources

    def _known(self) -> list[ReleaseView]:
        return [view for view in self.views.values() if view.known and view.release not in self.moving]

    def _memory(self, release: ReleaseId) -> Memory:
        return self._memories.get(release) or Memory(release)

    def _read_bodies(self) -> None:
        speaking: dict[ReleaseId, tuple[Record, Record | None]] = {}
        for release in self.views:
            memory = self._memories.get(release)
            records = self.index.of(release, memory.driver if memory else None)
            if records:
                speaking[release] = records[-1], find_last_deployed(records, memory)
            elif records is not None:
                self.views[release] = ReleaseView(release, known=True)
        wanted = [record for pair in speaking.values() for record in pair if record]
        failed = self._bodies.fetch(self._reader, wanted, cached=self._cached)
        for release, (newest, last_deployed) in speaking.items():
            body, last_deployed_body = self._bodies.of(newest), self._bodies.of(last_deployed)
            known = body is not None and (last_deployed is None or last_deployed_body is not None)
            if release not in failed and (not known or newest.labels is None):
                self.moving.add(release)
            self.views[release] = ReleaseView(
                release, known, self.index.found[release], body, last_deployed, last_deployed_body
            )

    def _declare(self, view: ReleaseView, k3s: set[ReleaseId] | None) -> None:
        release, objects = view.release, self._objects

        def identify(obj: DeclaredObject, body: Body) -> ObjectId:
            namespace = obj.namespace or body.namespace or release.namespace
            return objects.identify(obj.api_version, obj.kind, namespace, obj.name)

        def declared(body: Body | None) -> dict[ObjectId, DeclaredObject]:
            return {identify(obj, body): obj for obj in body.objects} if body else {}

        newest = declared(view.body)
        last_deployed = newest if view.last_deployed_body is view.body else declared(view.last_deployed_body)
        hooks = {identify(hook.object, view.body): hook for hook in view.body.hooks} if view.body else {}
        apis = {api: objects.unserved(*api) for api in {(obj.api_version, obj.kind) for obj in newest.values()}}
        wanted = self._wanted[release]
        wanted.update(newest, last_deployed)
        wanted.update(ObjectId(*ids.SERVICE_ACCOUNT, o.namespace, d.account) for o, d in newest.items() if d.account)
        if view.status != "deployed":
            wanted.update(obj for obj, hook in hooks.items() if hook.started and obj.name)
        memory = self._memory(release)
        namespaces = (attempt.object for attempt in memory.attempts if attempt.act is Act.DELETE_NAMESPACE)
        for namespace in (namespace for namespace in namespaces if namespace.name != release.namespace):
            objects.resource(ids.NAMESPACE)
            wanted.add(namespace)
        # Looking for what is known to be gone is worth its requests only when someone asks about this release.
        if view.last_deployed is None and (not memory.removal or self._reader.scope.name):
            for remembered in memory.objects:
                objects.resource(remembered.id.type, remembered.api_version)
                wanted.add(remembered.id)
        self.views[release] = replace(
            view,
            declared=newest,
            last_deployed_declared=last_deployed,
            hooks=hooks,
            unserved={api: unserved for api, unserved in apis.items() if unserved is not False},
            manager=manager_of(release, view.records[-1] if view.records else None, view.body, k3s),
        )

    def _survey(self) -> None:
        namespaces: dict[Kind, set[str]] = defaultdict(set)
        for wanted in self._wanted.values():
            for obj in wanted:
                namespaces[obj.type].add(obj.namespace)
        scope = self._reader.scope
        # Where orphans could be: everywhere in a full scan, else beside the releases that have no records.
        searched = set(scope.namespaces) if self._cached else {self._target(v).namespace for v in self._recordless()}
        if self._cached or searched:
            for kind in {*_ORPHAN_KINDS, *namespaces}:
                namespaces[kind] |= searched
        for kind, names in namespaces.items():
            to_list = self._reader.namespaces_to_list(None if self._cached and not scope.namespaces else names - {""})
            self._objects.survey(kind, to_list, cached=self._cached)

    def _recordless(self) -> list[ReleaseView]:
        return [view for view in self._known() if not view.records]

    def _target(self, view: ReleaseView) -> ReleaseId:
        """The release as its objects' annotations name it."""
        namespace = (view.body and view.body.namespace) or self._memory(view.release).target_namespace
        return ReleaseId(namespace or view.release.namespace, view.release.name)

    def _find_orphans(self) -> None:
        scope = self._reader.scope
        claimed = {self._target(view) for view in self.views.values() if view.records}
        # A record that was not read could be for any namespace.
        unread = {v.release.name for v in self.views.values() if v.records and (not v.body or v.body.problem)}
        homes = {ReleaseId(m.target_namespace, r.name): r for r, m in self._memories.items() if m.target_namespace}
        for obj, live in self._objects.live.items():
            owner = live.owner
            if owner is None or owner in claimed or owner.name in unread or not obj.namespace or live.deleting:
                continue
            release = homes.get(owner, owner)
            if release not in self.views:
                unseen = not self._cached or (scope.namespaces and live.flux)
                if unseen or not (release.valid and scope.covers(release)) or self.index.of(release) != ():
                    continue
                self.views[release] = ReleaseView(release, known=True)
            if not self.views[release].records:
                self._wanted[release].add(obj)

    def _confirm(self) -> None:
        objects, doubted, suspects = self._objects, set(), set()
        for view in self._known():
            memory = self._memories.get(view.release)
            uids = {obj.id: obj.uid for obj in memory.objects} if memory else {}
            missed = {f.object for f in memory.findings if f.check is Check.OBJECT_MISSING} if memory else set()
            odd = [
                obj
                for obj in self._wanted[view.release]
                if (seen := objects.lookup(obj)) is Unseen.ABSENT
                or obj in missed  # a stale cache would bring it back
                or (isinstance(seen, LiveObject) and (seen.deleting or (uids.get(obj) or seen.uid) != seen.uid))
            ]
            doubted.update(odd)
            if odd or view.unserved or self._surprises(view, memory):
                suspects.add(view.release)
        objects.confirm(doubted)
        objects.live.update(examine(self._reader, self._unhealthy()))
        namespaces = read_namespaces(self._reader, {v.release.namespace for v in self._known()}) if self.views else {}
        if suspects:
            self._read_records_again(suspects)
        # An orphan must have been there at a moment when its records were not: so once more, after the records.
        objects.confirm([o for v in self._recordless() for o in self._wanted[v.release] if o in objects.live])
        for view in self._known():
            namespace, labels = namespaces[view.release.namespace]
            lookups = {obj: objects.lookup(obj) for obj in self._wanted[view.release]}
            self.views[view.release] = replace(
                view, objects=lookups, namespace=namespace, namespace_labels=labels, searched=objects.searched
            )

    def _unhealthy(self) -> dict[ObjectId, LiveObject]:
        unhealthy = {}
        for view in self._known():
            memory = self._memories.get(view.release)
            for obj in (
                *view.hooks,
                *(() if view.status in LEAVING else {**view.last_deployed_declared, **view.declared}),
            ):
                seen = self._objects.live.get(obj) if obj in self._wanted[view.release] else None
                if seen and seen.health and not seen.deleting:
                    was_failing = bool(memory and memory.finding(Check.WORKLOAD_FAILING, obj))
                    if looks_unhealthy(obj, seen.health, was_failing=was_failing):
                        unhealthy[obj] = seen
        return unhealthy

    def _surprises(self, view: ReleaseView, memory: Memory | None) -> bool:
        """Whether the records say something that a stale cache, or a passing moment of Helm's work, could explain."""
        if not view.records:
            return not (memory and memory.removal)
        changed = memory and (
            memory.record_uid != view.records[-1].uid or memory.status != view.status or memory.removal
        )
        return bool(changed) or view.status != "deployed"

    def _read_records_again(self, suspects: set[ReleaseId]) -> None:
        again = list_records(self._reader, suspects, cached=False)
        for release in suspects:
            view = self.views[release]
            now = again.of(release, view.records[-1].driver if view.records else self._memory(release).driver)
            if now is None:
                self.views[release] = replace(view, known=False)
            elif {(r.uid, r.resource_version) for r in now} != {(r.uid, r.resource_version) for r in view.records}:
                self.moving.add(release)
