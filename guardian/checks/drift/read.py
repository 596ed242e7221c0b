"""Compares the objects that someone may have edited with their manifests. No value outlives the comparison."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from guardian.checks.dependencies.read import NOT_RECORDS
from guardian.checks.drift.check import OBJECT_DRIFTED, Deploy, as_differences, as_field, drifted, is_scaled_to_zero
from guardian.checks.drift.compare import Mismatch
from guardian.checks.drift.values import is_empty
from guardian.core.drift import Difference, Edits, may_have_drifted
from guardian.core.fields import Json, mapping, mappings, number, text
from guardian.core.ids import JOB, POD, Kind, ObjectId, ReleaseId
from guardian.core.lifecycle import ARGO_CD
from guardian.core.record import DeclaredObject, Record
from guardian.core.text import printable
from guardian.core.view import Gap, LiveObject, Read, ReleaseView, Uncompared, Unseen
from guardian.helm.codec import read_documents
from guardian.helm.document import BadManifest, BadRecord
from guardian.helm.objects import as_helm_sends, object_in
from guardian.kube.api import Resource, named
from guardian.kube.discovery import Schemas
from guardian.kube.errors import NoSuchApi, NotFound
from guardian.read.reader import FEW, Reader, is_cheaper_by_name
from guardian.read.records import list_records, read_whole
from guardian.read.round import Round, Stage

AUTOSCALERS = Resource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")


class Autoscalers:
    """The autoscalers of one read. A namespace's are listed when they are first needed."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._targets: dict[str | None, list[tuple[str, str, str]] | Unseen] = {}

    def may_scale_to_zero(self, workload: ObjectId) -> bool | Unseen:
        everywhere = len(self._targets) >= FEW and not self._reader.scope.namespaces
        namespace = None if everywhere else workload.namespace
        if namespace not in self._targets:
            self._targets[namespace] = self._reader.read(AUTOSCALERS, namespace, _target, whole=True, optional=True)
        found = self._targets[namespace]
        return found if isinstance(found, Unseen) else workload[1:] in found


def _target(autoscaler: Json) -> tuple[str, str, str] | None:
    """KEDA leaves the range from one upwards to an autoscaler that it owns, and scales to zero itself."""
    by_keda = any(owner.get("kind") == "ScaledObject" for owner in mappings(autoscaler, "metadata", "ownerReferences"))
    if not (by_keda or number(autoscaler, "spec", "minReplicas") == 0):
        return None
    target = mapping(autoscaler, "spec", "scaleTargetRef")
    return text(target, "kind"), text(autoscaler, "metadata", "namespace"), text(target, "name")


Drift = Mapping[ObjectId, tuple[Difference, ...] | None]  # None if the object could not be compared
_Due = dict[ReleaseId, tuple[ReleaseView, list[ObjectId]]]  # the objects to compare, by release
_Sources = dict[ObjectId, list[tuple[ReleaseView, str]]]  # each release that declares an object, with its document
_READ_SCHEMA = Read("get", "/openapi/v3/*")
_MOST_TEXT = 32 << 20  # of manifests at once; the other objects wait for the next pass


class _Result(NamedTuple):
    uid: str
    edits: Edits
    differences: tuple[Difference, ...]
    problem: str = ""  # why the object can never be compared with this record

    def holds_for(self, seen: LiveObject) -> bool:
        return seen.edits is not None and (self.uid, self.edits.of_spec) == (seen.uid, seen.edits.of_spec)


class _BatchFull(Exception):
    """Ends a list of records early, because no more documents fit in memory."""


class DriftCache:
    """The last comparison of each edited object. It holds until the object or the release's record changes."""

    def __init__(self) -> None:
        self._known: dict[ReleaseId, tuple[str, dict[ObjectId, _Result]]] = {}

    def of(self, record: Record) -> dict[ObjectId, _Result]:
        version, results = self._known.get(record.release, ("", {}))
        if version != record.resource_version:
            results = {}
            self._known[record.release] = record.resource_version, results
        return results

    def keep_only(self, releases: Iterable[ReleaseId]) -> None:
        self._known = {release: self._known[release] for release in releases if release in self._known}


class DriftStage(Stage):
    def __init__(self) -> None:
        self._cache = DriftCache()

    def extend(self, batch: Round) -> None:
        reader, views = DriftReader(batch.reader, self._cache, batch.objects.resources), batch.views
        for release, drift in reader.read(view for view in batch.known() if view.records).items():
            views[release] = replace(views[release], drift=drift)
        for release, found in reader.uncompared.items():
            gaps = {obj: each._replace(gap=each.gap._replace(checks=(OBJECT_DRIFTED,))) for obj, each in found.items()}
            views[release] = replace(views[release], uncompared=gaps)
        batch.changing |= reader.changing

    def keep_only(self, releases: Iterable[ReleaseId]) -> None:
        self._cache.keep_only(releases)


def deploy_of(view: ReleaseView) -> Deploy:
    record, body = view.last_deployed, view.last_deployed_body
    assert record and body
    running = (hook for hook in body.hooks if hook.object.kind in (JOB.kind, POD.kind))
    events = {event for hook in running for event in hook.events if "test" not in event and "delete" not in event}
    runs_post_hooks = any(event.startswith("post-") for event in events)
    version = int(record.helms_version) if record.helms_version.isdecimal() else 0
    return Deploy(
        installed=body.first_deployed or 0,
        started=record.created,
        finished=record.written or record.created,
        version=version,
        runs_hooks=bool(events),
        runs_post_hooks=runs_post_hooks,
        is_client_side_update=record.revision > 1 and not body.server_side,
    )


class DriftReader:
    """Reads for the releases of one round: the records that hold an edited object, and then one list for each kind."""

    def __init__(self, reader: Reader, cache: DriftCache, resources: Mapping[Kind, Resource]) -> None:
        self._reader, self._cache, self._resources = reader, cache, resources
        self._schemas, self._autoscalers = Schemas(reader.api), Autoscalers(reader)
        self._found: dict[ReleaseId, dict[ObjectId, tuple[Difference, ...] | None]] = defaultdict(dict)
        self.uncompared: dict[ReleaseId, dict[ObjectId, Uncompared]] = defaultdict(dict)
        self.changing: set[ReleaseId] = set()  # Helm began to work on them while they were compared

    def read(self, views: Iterable[ReleaseView]) -> dict[ReleaseId, Drift]:
        """Returns the releases that have an object which has drifted, or which could not be compared."""
        due = {view.release: (view, objects) for view in views if (objects := self._due(view))}
        waiting = dict(due)
        while waiting:
            waiting = self._compare_batch(waiting)
        if drifting := [view for view, objects in due.values() if any(map(self._found[view.release].get, objects))]:
            self._confirm(drifting)
        found = {r: {obj: each for obj, each in drift.items() if each != ()} for r, drift in self._found.items()}
        return {release: drift for release, drift in found.items() if drift}

    def _due(self, view: ReleaseView) -> list[ObjectId]:
        """Returns the objects that must be compared, and takes the others' results from the cache."""
        record, due = view.last_deployed, []
        if view.status != "deployed" or record is not view.records[-1]:
            return []
        if not view.is_present or view.manager == ARGO_CD:
            return []
        for obj, declared in view.declared.items():
            seen = view.objects.get(obj)
            if not isinstance(seen, LiveObject) or seen.deleting or seen.edits is None:
                continue
            restored = not obj.type.custom or deploy_of(view).restores(obj.type)
            if not may_have_drifted(seen.edits, declared, record, restored=restored) or declared[:2] in view.unserved:
                continue
            known = self._cache.of(record).get(obj)
            if known and known.holds_for(seen):
                self._remember(view, obj, known.differences, known.problem)
            else:
                self._found[view.release][obj] = None
                due.append(obj)
        return due

    def _compare_batch(self, due: _Due) -> _Due:
        """Compares as many releases as fit in memory, and returns the rest."""
        documents: dict[Resource, _Sources] = defaultdict(lambda: defaultdict(list))
        rest, size = dict(due), 0

        def take(record: Record, item: Json) -> None:
            nonlocal size
            if size > _MOST_TEXT:
                raise _BatchFull
            view, objects = rest.pop(record.release)
            try:
                sources = read_documents(item, record.driver, {view.declared[obj] for obj in objects})
            except (BadRecord, BadManifest) as error:
                for obj in objects:
                    self._remember(view, obj, (), problem=str(error))
                return
            size += sum(map(len, set(sources.values())))
            for obj in (obj for obj in objects if view.declared[obj] in sources):
                # An object is read in its manifest's version, since fields differ between versions.
                resource = self._resources[obj.type]._replace(api_version=view.declared[obj].api_version)
                documents[resource][obj].append((view, sources[view.declared[obj]]))

        try:
            failed = read_whole(self._reader, [view.records[-1] for view, _ in due.values()], take, cached=False)
        except _BatchFull:
            pass
        else:  # A record that did not come, although no read failed, has changed since it was listed.
            self.changing |= rest.keys() - failed
            rest = {}
        for resource, wanted in documents.items():
            self._read_live(resource, wanted)
        return rest

    def _read_live(self, resource: Resource, wanted: _Sources) -> None:
        unseen = set(wanted)

        def take(live: Json) -> None:
            obj = next(iter(wanted))._replace(
                namespace=text(live, "metadata", "namespace"), name=text(live, "metadata", "name")
            )
            unseen.discard(obj)
            for view, source in wanted.get(obj, ()):
                self._compare(view, obj, source, live)

        read = partial(self._reader.read, resource, digest=take, whole=True)
        if not is_cheaper_by_name(resource, len(wanted)):
            labels = NOT_RECORDS if resource.kind in ("Secret", "ConfigMap") else ""
            results: list[object] = [
                read(ns, labels=labels) for ns in self._reader.namespaces_to_list({o.namespace for o in wanted})
            ]
            if not labels or any(isinstance(result, Unseen) for result in results):
                return
        for obj in sorted(unseen):  # There are few, or the selector has left them out.
            read(obj.namespace, fields=named(obj.name))

    def _compare(self, view: ReleaseView, obj: ObjectId, source: str, live: Json) -> None:
        declared, unread = view.declared[obj], False
        hidden: Uncompared | None = None
        undecided: list[str] = []
        assert view.body

        def schema_confirms(mismatch: Mismatch) -> bool:
            nonlocal unread, hidden
            ask = partial(self._schema_confirms, obj.type, declared, mismatch)
            answer = self._reader.attempt(f"the schema of {declared.api_version}", ask, _READ_SCHEMA, optional=True)
            unread |= answer is Unseen.UNKNOWN
            if answer is Unseen.SKIPPED:
                hidden = Uncompared(self._reader.why_skipped(_READ_SCHEMA.resource))
                undecided.append(as_field(mismatch).path)
            return answer is True

        try:
            target = view.body.namespace or view.release.namespace
            wanted = as_helm_sends(object_in(source, declared), obj.namespace, view.release.name, target)
            found = drifted(wanted, live, deploy_of(view), schema_confirms)
            if any(map(is_scaled_to_zero, found)):
                idle = self._autoscalers.may_scale_to_zero(obj)
                found = [each for each in found if idle is False or not is_scaled_to_zero(each)]
                unread |= idle is Unseen.UNKNOWN
                if idle is Unseen.SKIPPED:
                    gap = self._reader.why_skipped(str(AUTOSCALERS), obj.namespace)
                    hidden = hidden or Uncompared(gap, ".spec.replicas")
                    undecided.append(".spec.replicas")
            if hidden and not unread:  # This is not cached, since the right may be granted at any time.
                self._found[view.release][obj] = as_differences(found, wanted, live)
                self.uncompared[view.release][obj] = hidden._replace(undecided=tuple(undecided))
            elif not unread:
                self._remember(view, obj, as_differences(found, wanted, live))
        except BadManifest as error:
            self._remember(view, obj, (), problem=str(error))
        except RecursionError:
            self._remember(view, obj, (), problem="the object is nested too deeply to compare")

    def _remember(
        self, view: ReleaseView, obj: ObjectId, differences: tuple[Difference, ...], problem: str = ""
    ) -> None:
        """A `problem` leaves the view complete, since another try would not help and no repair must wait for one."""
        seen = view.objects[obj]
        assert isinstance(seen, LiveObject) and seen.edits
        self._found[view.release][obj] = differences
        self._cache.of(view.records[-1])[obj] = _Result(seen.uid, seen.edits, differences, problem)
        if problem:
            what = printable(f"the drift check of {obj} in the release {view.release}", 300)
            self.uncompared[view.release][obj] = Uncompared(Gap(what, problem))

    def _schema_confirms(self, kind: Kind, declared: DeclaredObject, mismatch: Mismatch) -> bool:
        api_version, steps = declared.api_version, mismatch.steps
        try:
            if mismatch.may_be_default:
                return not self._schemas.is_default(api_version, kind.kind, steps, mismatch.live)
            if kind.custom and is_empty(mismatch.wanted) and not self._schemas.is_from_crd(api_version, kind.kind):
                return False  # An aggregated API drops empty values, as a built-in one does.
            return self._schemas.has_field(api_version, kind.kind, steps)
        except (NoSuchApi, NotFound):
            return False  # An aggregated API need not publish a schema, and then trying again would not help.

    def _confirm(self, views: Collection[ReleaseView]) -> None:
        """Helm writes a record before it touches any object, so unchanged records show that Helm made no edit."""
        again = list_records(self._reader, [view.release for view in views], cached=False)
        for view in views:
            now = again.of(view.release, view.records[-1].driver)
            if not now or now[-1].version != view.records[-1].version:
                self._cache.of(view.records[-1]).clear()
                self._found[view.release] = dict.fromkeys(self._found[view.release])
                self.changing.update([view.release] if now is not None else [])
