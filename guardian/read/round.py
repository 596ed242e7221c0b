"""One round of reading: cheap lists first, then a consistent read of anything that would cause a finding."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from guardian.core import ids
from guardian.core.ids import Kind, ObjectId, ReleaseId
from guardian.core.lifecycle import namespaces_of
from guardian.core.memory import Memory
from guardian.core.record import Record
from guardian.core.view import NOTHING, LiveObject, ReleaseView, Unseen
from guardian.kube.api import Resource
from guardian.kube.discovery import Discovery
from guardian.read.objects import NamespaceLookup, Objects, read_namespaces
from guardian.read.reader import FEW, Reader
from guardian.read.records import Bodies, RecordIndex, find_last_deployed, list_records
from guardian.read.wanted import Wanted, argo_or, k3s_releases, may_have_another_manager, what_to_read

_ORPHAN_KINDS = (ids.DEPLOYMENT, ids.STATEFUL_SET, ids.DAEMON_SET, ids.CRON_JOB, ids.SERVICE)


class Stage:
    """A check's own reading, for all the releases of a round at once. It lives as long as its collector."""

    def followed(self, memory: Memory) -> Iterable[ObjectId]:
        """Returns objects of the manifest that must still be read, for `view.dropped`, after they have left it."""
        return ()

    def refine(self, batch: "Round") -> None:
        """Adds to `batch.objects`. The records of a suspect release are read again after this."""

    def extend(self, batch: "Round") -> None:
        """Adds to `batch.views`, which now have their objects."""

    def keep_only(self, releases: Iterable[ReleaseId]) -> None:
        """Drops what it has cached of all other releases."""


class Round:
    """Reads `only` these releases consistently, or surveys the whole scope from the API server's cache."""

    def __init__(
        self,
        reader: Reader,
        bodies: Bodies,
        stages: Sequence[Stage],
        memories: Mapping[ReleaseId, Memory],
        only: Collection[ReleaseId] | None,
    ) -> None:
        self.reader, self._bodies, self.memories, self._only = reader, bodies, memories, only
        self._stages, self.is_scan = stages, only is None
        self.objects = Objects(reader, None)
        self.other_resources: dict[Kind, Resource] = {}
        self.wanted: dict[ReleaseId, Wanted] = {}
        self.discovery: Discovery | None = None
        self.index = RecordIndex()
        self.views: dict[ReleaseId, ReleaseView] = {}
        self.unchanged: dict[ReleaseId, ReleaseView] = {}  # quiet releases that are as they were; not in `views`
        self.changing: set[ReleaseId] = set()  # their records changed during the round

    def run(
        self,
        expected: Collection[ReleaseId],
        discover: Callable[[], Discovery | None],
        quiet: Mapping[ReleaseId, ReleaseView],
    ) -> None:
        """`quiet` has the earlier views that need no new verdict if nothing in them has changed."""
        self.index = list_records(self.reader, self._only, cached=self.is_scan)
        found = self.index.found
        if self.is_scan:
            self.reader.release_count = len(found)
            self.reader.namespace_count = len({release.namespace for release in found})
        self.unchanged = {release: view for release, view in quiet.items() if found.get(release) == view.records}
        releases = {*found, *self.memories, *expected} - self.unchanged.keys() if self._only is None else self._only
        self._read_bodies([release for release in releases if self.reader.scope.covers(release)])
        if not self.index.listed_anything:
            return
        # Discovery comes after the records, so that it knows a CRD which Helm installed before writing a record.
        discovery = self.discovery = discover()
        self.objects = Objects(self.reader, discovery)
        k3s = k3s_releases(self.reader, discovery)
        for view in self.known():
            self._declare(view, k3s)
        self._survey()
        for release in self._quiet_but_changed(k3s):
            self._declare(self.unchanged.pop(release), k3s)
        self._find_orphans()
        self._confirm()
        for stage in self._stages:
            stage.extend(self)
        for release in self.changing:
            self.views[release] = replace(self.views[release], known=False)

    @property
    def resources(self) -> dict[Kind, Resource]:
        return self.other_resources | self.objects.resources

    def known(self) -> list[ReleaseView]:
        return [view for view in self.views.values() if view.known and view.release not in self.changing]

    def _recordless(self) -> list[ReleaseView]:
        return [view for view in self.known() if not view.records]

    def _read_bodies(self, releases: list[ReleaseId]) -> None:
        current: dict[ReleaseId, tuple[Record, Record | None]] = {}
        aborted: dict[ReleaseId, list[Record]] = {}
        for release in releases:
            memory = self.memories.get(release)
            records = self.index.of(release, memory.observed.driver if memory else None)
            if records:
                aborted[release] = self._bodies.aborted(records)
                current[release] = records[-1], find_last_deployed(records, memory, aborted[release])
            else:
                self.views[release] = ReleaseView(release, known=records is not None and self.index.listed_anything)
        wanted = [record for release, pair in current.items() for record in (*pair, *aborted[release]) if record]
        failed = self._bodies.fetch(self.reader, wanted, cached=self.is_scan)
        for release, (newest, deployed) in current.items():
            body, deployed_body = self._bodies.of(newest), self._bodies.of(deployed)
            known = body is not None and (deployed is None or deployed_body is not None)
            if release not in failed and (not known or newest.labels is None):
                self.changing.add(release)
            self.views[release] = ReleaseView(release, known, self.index.found[release], body, deployed, deployed_body)
        # Only its body shows that a superseded revision had failed. Then the one before it is tried.
        if again := [each for each in current if self._bodies.aborted(self.index.found[each]) != aborted[each]]:
            self._read_bodies(again)

    def _declare(self, view: ReleaseView, k3s: set[ReleaseId] | None) -> None:
        self.views[view.release] = view
        memory, by_name = self.memories.get(view.release), bool(self.reader.scope.name)
        followed = [obj for stage in self._stages for obj in stage.followed(memory)] if memory else []
        self.wanted[view.release] = what_to_read(view, memory, self.objects, k3s, followed, asked_by_name=by_name)

    def _survey(self) -> None:
        scope, objects = self.reader.scope, self.objects
        wanted = {obj for each in self.wanted.values() for obj in each.objects}
        # Orphans can be anywhere in a full scan, and otherwise only beside a release that has no records.
        searched = set(scope.namespaces) if self.is_scan else {self._target(v).namespace for v in self._recordless()}
        if not (self.is_scan or searched) and len(self.wanted) <= FEW:
            wanted -= objects.read_rare_kinds(wanted)
        places = {obj[:3] for obj in wanted} | {obj[:3] for view in self.unchanged.values() for obj in view.objects}
        namespaces: dict[Kind, set[str]] = defaultdict(set)
        for group, kind_name, namespace in places:
            namespaces[Kind(group, kind_name)].add(namespace)
        if self.is_scan or searched:
            for kind in {*_ORPHAN_KINDS, *namespaces}:
                namespaces[kind] |= searched
        for kind, names in namespaces.items():
            everywhere = self.is_scan and not scope.namespaces
            objects.survey(
                kind, self.reader.namespaces_to_list(None if everywhere else names - {""}), cached=self.is_scan
            )

    def _quiet_but_changed(self, k3s: set[ReleaseId] | None) -> list[ReleaseId]:
        """Returns the quiet releases whose records are the same, but whose objects, APIs or manager may not be."""
        apis = {declared[:2] for view in self.unchanged.values() for declared in view.declared.values()}
        if any(self.objects.unserved(*api) is not False for api in apis):
            return list(self.unchanged)
        live = self.objects.live.items()
        return [
            release
            for release, view in self.unchanged.items()
            if not view.objects.items() <= live or may_have_another_manager(view, k3s)
        ]

    def _target(self, view: ReleaseView) -> ReleaseId:
        """Returns the release as its objects' annotations name it."""
        namespace = view.body and view.body.namespace
        if not namespace and (memory := self.memories.get(view.release)):
            namespace = memory.observed.target_namespace
        return ReleaseId(namespace or view.release.namespace, view.release.name)

    def _find_orphans(self) -> None:
        if not (self.is_scan or self._recordless()):
            return
        scope, recorded = self.reader.scope, [v for v in (*self.views.values(), *self.unchanged.values()) if v.records]
        claimed = {None, *map(self._target, recorded)}
        # A record that was not read could be for any namespace.
        unread = {view.release.name for view in recorded if not view.body or view.body.problem}
        homes = {
            ReleaseId(target, release.name): release
            for release, memory in self.memories.items()
            if (target := memory.observed.target_namespace) not in ("", release.namespace)
        }
        for obj, live in self.objects.live.items():
            owner = live.owner
            if owner in claimed or owner is None or owner.name in unread or not obj.namespace or live.deleting:
                continue
            release = homes.get(owner, owner)
            if release not in self.views:
                out_of_sight = not self.is_scan or (scope.namespaces and live.flux)
                if out_of_sight or not (release.valid and scope.covers(release)) or self.index.of(release) != ():
                    continue
                self.views[release] = ReleaseView(release, known=True)
                self.wanted[release] = Wanted(set())
            if self.views[release].known and not self.views[release].records:
                self.wanted[release].objects.add(obj)

    def _confirm(self) -> None:
        objects, suspects = self.objects, set()
        to_confirm: set[ObjectId] = set()
        for view in self.known():
            memory = self.memories.get(view.release)
            suspect_objects = self._suspect_objects(view, memory)
            to_confirm.update(suspect_objects, self.wanted[view.release].dropped)
            if suspect_objects or self.wanted[view.release].unserved or _records_need_confirming(view, memory):
                suspects.add(view.release)
        objects.confirm(to_confirm)
        for stage in self._stages:
            stage.refine(self)
        names = {view.release: self._namespaces_of(view.release) for view in self.known()}
        quiet = (view.namespaces for view in self.unchanged.values())
        namespaces = read_namespaces(self.reader, {name for each in (*names.values(), *quiet) for name in each})
        if suspects:
            self._read_records_again(suspects)
        # An object is an orphan only if it existed while its records did not, so it is read after the records.
        objects.confirm([o for v in self._recordless() for o in self.wanted[v.release].objects if o in objects.live])
        self._complete_views(names, namespaces)

    def _namespaces_of(self, release: ReleaseId) -> tuple[str, ...]:
        memory = self.memories.get(release)
        remembered = [obj.id for obj in memory.observed.objects] if memory else []
        return tuple(namespaces_of(release, self.wanted[release].last_deployed_declared or remembered))

    def _suspect_objects(self, view: ReleaseView, memory: Memory | None) -> list[ObjectId]:
        """Returns the objects that the survey shows as missing, terminating or replaced."""
        uids = {obj.id: obj.uid for obj in memory.observed.objects} if memory else {}
        missed = {f.object for f in memory.findings if f.check.rereads} if memory else set()
        return [
            obj
            for obj in self.wanted[view.release].objects
            if (seen := self.objects.lookup(obj)) is Unseen.ABSENT
            or obj in missed  # A stale cache could still list the deleted object.
            or (isinstance(seen, LiveObject) and (seen.deleting or (uids.get(obj) or seen.uid) != seen.uid))
        ]

    def _read_records_again(self, suspects: set[ReleaseId]) -> None:
        again = list_records(self.reader, suspects, cached=False)
        for release in suspects:
            view, memory = self.views[release], self.memories.get(release)
            remembered = memory.observed.driver if memory else None
            now = again.of(release, view.records[-1].driver if view.records else remembered)
            if now is None:
                self.views[release] = replace(view, known=False)
            elif {r.version for r in now} != {r.version for r in view.records}:
                self.changing.add(release)

    def _complete_views(
        self, names: Mapping[ReleaseId, tuple[str, ...]], namespaces: Mapping[str, NamespaceLookup]
    ) -> None:
        lookup, searched = self.objects.lookup, self.objects.searched
        # The releases of one namespace share a mapping.
        marks = {each: {name: namespaces[name][1] for name in each} for each in set(names.values())}
        for view in self.known():
            wanted = self.wanted[view.release]
            objects = {obj: lookup(obj) for obj in wanted.objects}
            namespace, own = namespaces[view.release.namespace]
            self.views[view.release] = ReleaseView(
                view.release,
                known=True,
                records=view.records,
                body=view.body,
                last_deployed=view.last_deployed,
                last_deployed_body=view.last_deployed_body,
                declared=wanted.declared,
                last_deployed_declared=wanted.last_deployed_declared,
                hooks=wanted.hooks,
                objects=objects,
                dropped={obj: lookup(obj) for obj in wanted.dropped} or NOTHING,
                searched=searched,
                unserved=wanted.unserved,
                namespace=namespace,
                namespace_labels=own.labels if own else None,
                namespaces=marks[names[view.release]],
                manager=wanted.manager
                or argo_or(wanted.manager, view.last_deployed, objects, self.memories.get(view.release)),
            )
        for release, view in list(self.unchanged.items()):
            if (current := _with_namespaces(view, namespaces)) is not view:
                self.views[release] = current
                del self.unchanged[release]


def _with_namespaces(view: ReleaseView, found: Mapping[str, NamespaceLookup]) -> ReleaseView:
    """Returns the view with what was found of its namespaces, or the same view if that is no news."""
    namespace, own = found[view.release.namespace]
    marks = {name: found[name][1] for name in view.namespaces}
    if (namespace, marks) == (view.namespace, view.namespaces):
        return view
    return replace(view, namespace=namespace, namespace_labels=own.labels if own else None, namespaces=marks)


def _records_need_confirming(view: ReleaseView, memory: Memory | None) -> bool:
    """Whether the records show a change that a stale cache, or a Helm that is still running, could explain."""
    if not view.records:
        return not (memory and memory.lifecycle.removal)
    if view.status != "deployed" or memory is None:
        return view.status != "deployed"
    same_record = (memory.observed.record_uid, memory.observed.status) == (view.records[-1].uid, view.status)
    return not same_record or memory.lifecycle.removal is not None
