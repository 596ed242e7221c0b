"""Compares a release's manifest with the cluster, or one revision with another. It only reads."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from guardian.drift.classify import as_field, detail_of
from guardian.drift.compare import Mismatch
from guardian.drift.revisions import changes
from guardian.drift.secrecy import Secrecy
from guardian.drift.undo import with_values
from guardian.helm.limits import BadManifest, BadRecord
from guardian.helm.objects import manifest_objects
from guardian.kube.api import SECRETS, Api, named
from guardian.kube.discovery import Discovery
from guardian.model.checks import Check
from guardian.model.drift import Change, DriftedField
from guardian.model.errors import GuardianError
from guardian.model.fields import Json, mapping, mappings, text
from guardian.model.ids import JOB, POD, SERVICE_ACCOUNT, Kind, ObjectId, group_of
from guardian.model.memory import Memory
from guardian.model.observed import ARGO_CD
from guardian.model.snapshot import ReleaseView, Unseen, is_gone
from guardian.model.text import some
from guardian.repair.records import open_record
from guardian.repair.whole import WholeObjects
from guardian.rules.reported import is_reported, reported
from guardian.rules.schema import Rules

_SECRET = Kind("", "Secret")


class FieldDiff(NamedTuple):
    field: DriftedField
    values: tuple[object, object] | None = None  # the old and the new one, if they may be shown
    hidden: bool = False  # The user asked for the values, and they are secret.


class ObjectDiff(NamedTuple):
    object: ObjectId
    change: str  # added, removed, changed or missing
    fields: tuple[FieldDiff, ...] = ()


class Diff(NamedTuple):
    from_revision: int
    to_revision: int | None  # None for the cluster
    objects: tuple[ObjectDiff, ...]
    values: tuple[FieldDiff, ...] = ()
    charts: tuple[str, str] | None = None  # if the revisions have different charts or chart versions

    @property
    def same(self) -> bool:
        return not (self.objects or self.values or self.charts)


@dataclass
class Differ:
    """Makes the diffs of one release. A diff holds no value that must not be shown."""

    api: Api
    view: ReleaseView
    show_values: bool

    def against_cluster(self, rules: Rules, memory: Memory) -> Diff:
        """Returns what `check` reports as drifted or missing."""
        view, revision = self.view, self.view.records[-1].revision
        if view.status != "deployed":
            raise GuardianError(
                f"revision {revision} of {view.release} is {view.status}, so no manifest says what the cluster should"
                " hold; name a revision to compare revisions, or see the plan of 'guardian repair --dry-run'"
            )
        if view.manager == ARGO_CD:
            raise GuardianError(f"Argo CD manages {view.release}, so Helm's manifest is no longer what applies")
        record = self._open(revision)
        objects, secrecy = WholeObjects(self.api, self._discovery, view.release, record), self._secrecy(record)
        found = []
        for obj in view.declared:
            if self._is_missing(obj, rules, memory):
                found.append(ObjectDiff(obj, "missing"))
            elif fields := [each.field for each in reported(rules, memory, obj, view.drift.get(obj) or ())]:
                live = objects.live(obj)
                known = with_values(set(fields), objects.wanted[obj], live) if live else []
                shown = {as_field(each): self._field(each, obj, secrecy) for each in known}
                found.append(ObjectDiff(obj, Change.CHANGED, tuple(shown.get(f) or FieldDiff(f) for f in fields)))
        return Diff(revision, None, tuple(found))

    def between(self, first: int, second: int) -> Diff:
        """Returns how the second revision's objects, hooks, values and chart differ from the first one's."""
        old, new = self._open(first), self._open(second)
        before, after, secrecy = dict(self._objects(old)), dict(self._objects(new)), self._secrecy(old, new)
        found = []
        for obj in before | after:
            if obj not in before or obj not in after:
                found.append(ObjectDiff(obj, Change.ADDED if obj in after else Change.REMOVED))
            elif fields := tuple(self._field(each, obj, secrecy) for each in changes(before[obj], after[obj])):
                found.append(ObjectDiff(obj, Change.CHANGED, fields))
        keys = changes(mapping(old, "config"), mapping(new, "config"))
        charts = _chart(old), _chart(new)
        values = tuple(self._field(each, None, secrecy) for each in keys)
        return Diff(first, second, tuple(found), values, charts if charts[0] != charts[1] else None)

    @cached_property
    def _discovery(self) -> Discovery:
        return Discovery(self.api)

    def _open(self, revision: int) -> Json:
        records = {record.revision: record for record in self.view.records}
        if revision not in records:
            kept = some(sorted(records, reverse=True), 10)
            raise GuardianError(f"{self.view.release} has no revision {revision}; Helm has kept {kept}")
        try:
            return open_record(self.api, records[revision])
        except BadRecord as error:
            raise GuardianError(f"cannot read revision {revision} of {self.view.release}: {error}") from None

    def _objects(self, record: Json) -> Iterator[tuple[ObjectId, Json]]:
        """Yields the objects and the hooks, also those whose API the cluster no longer serves."""
        items = manifest_objects(text(record, "manifest"))
        for hook in mappings(record, "hooks"):
            try:
                items += manifest_objects(text(hook, "manifest"))
            except BadManifest:
                continue  # Helm parses a hook only when it runs the hook, so a sound release can hold a broken one.
        for declared, body in items:
            kind = Kind(group_of(declared.api_version), declared.kind)
            resource = self._discovery.resource(kind, declared.api_version)
            namespace = declared.namespace or text(record, "namespace") or self.view.release.namespace
            yield ObjectId(*kind, "" if resource and not resource.namespaced else namespace, declared.name), body

    def _secrecy(self, *records: Json) -> Secrecy | None:
        """Reads the release's Secrets, in these revisions and in the cluster. Without `show_values`, returns None."""
        if not self.show_values:
            return None
        declared = [pair for record in records for pair in self._objects(record) if pair[0].type == _SECRET]
        view = self.view
        needed: Iterable[ObjectId] = (*view.declared, *view.surroundings.dependencies, *dict(declared))
        secrets = [body for _, body in declared]
        for obj in {obj for obj in needed if obj.type == _SECRET and obj.name}:
            secrets += self.api.items(SECRETS, obj.namespace, fields=named(obj.name), whole=True)
        return Secrecy(secrets)

    def _field(self, mismatch: Mismatch, obj: ObjectId | None, secrecy: Secrecy | None) -> FieldDiff:
        field, detail = as_field(mismatch), detail_of(mismatch) if obj else ""
        is_public = bool(detail) and "?" not in detail  # an image or a replica count
        if not is_public:
            if secrecy is None:
                return FieldDiff(field)
            if secrecy.hides(mismatch, in_secret=obj is not None and obj.type == _SECRET):
                return FieldDiff(field, hidden=True)
        return FieldDiff(field, (mismatch.wanted, mismatch.live))

    def _is_missing(self, obj: ObjectId, rules: Rules, memory: Memory) -> bool:
        declared = self.view.declared[obj]
        account = ObjectId(*SERVICE_ACCOUNT, obj.namespace, declared.account)
        if self.view.lookup(obj) not in (Unseen.ABSENT, Unseen.NO_API) or declared.transient:
            return False
        if declared.account and is_gone(self.view.lookup(account)):
            return False  # Kubernetes removes the token of an account that is not there.
        if obj.type in (JOB, POD) and memory.observed.saw_complete(obj):
            return False
        return is_reported(rules, memory, Check.OBJECT_MISSING, obj, "job-removed" if obj.type == JOB else None)


def _chart(record: Json) -> str:
    return f"{text(record, 'chart', 'metadata', 'name')} {text(record, 'chart', 'metadata', 'version')}"
