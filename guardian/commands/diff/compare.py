"""Compares a release's manifest with the cluster, or one revision with another. It only reads."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

from guardian.checks.crds import FIELDS_DROPPED, NOT_REAPPLIED, absent_fields, dropped_paths
from guardian.checks.drift.check import (
    HIDDEN,
    as_differences,
    as_field,
    drifted,
    field_id,
    is_scaled_to_zero,
    shown_values,
)
from guardian.checks.drift.compare import Mismatch
from guardian.checks.drift.read import deploy_of
from guardian.checks.drift.undo import with_values
from guardian.checks.objects import OBJECT_MISSING, OBJECT_TERMINATING
from guardian.commands.diff.secrecy import Secrecy
from guardian.core.drift import Change, DriftedField, Item, Step, may_have_drifted
from guardian.core.errors import GuardianError
from guardian.core.fields import Json, mapping, mappings, text
from guardian.core.ids import JOB, POD, SERVICE_ACCOUNT, Kind, ObjectId, group_of
from guardian.core.lifecycle import ARGO_CD
from guardian.core.memory import Memory
from guardian.core.text import some
from guardian.core.view import LiveObject, ReleaseView, is_gone
from guardian.helm.document import BadManifest, BadRecord
from guardian.helm.objects import manifest_objects
from guardian.kube.api import SECRETS, Api
from guardian.kube.discovery import Discovery
from guardian.repair.records import WholeObjects, open_record
from guardian.rules.decide import is_reported, reported
from guardian.rules.schema import Rules

_ABSENT = object()  # In values, null is not the same as absent: it removes the chart's default.
_SECRET = Kind("", "Secret")


def changes(old: object, new: object, steps: tuple[Step, ...] = ()) -> Iterator[Mismatch]:
    """Yields each field that differs, with the old value as `wanted` and the new one as `live`."""
    if isinstance(old, dict) and new is _ABSENT and old and isinstance(steps[-1], str):
        new = {}
    if isinstance(new, dict) and old is _ABSENT and new and isinstance(steps[-1], str):
        old = {}
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys(), key=str):
            yield from changes(old.get(key, _ABSENT), new.get(key, _ABSENT), (*steps, str(key)))
    elif (before := _by_name(old)) and (after := _by_name(new)):
        if [name for name in before if name in after] != [name for name in after if name in before]:
            yield Mismatch(steps, Change.CHANGED, None, list(before), list(after))  # The order has changed.
        positions = {name: position for names in (before, after) for position, name in enumerate(names)}
        for name, position in positions.items():
            item = Item({"name": name}, position)
            yield from changes(before.get(name, _ABSENT), after.get(name, _ABSENT), (*steps, item))
    elif old is _ABSENT:
        yield Mismatch(steps, Change.ADDED, None, None, new)
    elif new is _ABSENT:
        yield Mismatch(steps, Change.REMOVED, None, old, None)
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield Mismatch(steps, Change.CHANGED, None, old, new)


def is_public(mismatch: Mismatch) -> bool:
    """Whether the field of an object is an image or a replica count, whose values are always shown."""
    values = shown_values(mismatch)
    return bool(values) and HIDDEN not in values


def _by_name(value: object) -> dict[str, Json]:
    """Returns a list's items by name, if each has a name of its own. Any other list is one value."""
    if not isinstance(value, list):
        return {}
    items = {text(item, "name"): item for item in value}
    return items if "" not in items and len(items) == len(value) else {}


class FieldDiff(NamedTuple):
    field: DriftedField
    values: tuple[object, object] | None = None  # the old and the new one, if they may be shown
    hidden: bool = False  # The user asked for the values, and they are secret.


class ObjectDiff(NamedTuple):
    object: ObjectId
    change: str  # added, removed, changed, missing or terminating
    fields: tuple[FieldDiff, ...] = ()


class Diff(NamedTuple):
    from_revision: int
    to_revision: int | None  # None for the cluster
    objects: tuple[ObjectDiff, ...]
    values: tuple[FieldDiff, ...] = ()
    charts: tuple[str, str] | None = None  # if the revisions have different charts or chart versions
    ignored: tuple[ObjectId, ...] = ()  # the objects that differ only in what the rules ignore
    note: str = ""  # says what the comparison leaves out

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
        """Returns what `check` reports as drifted, missing, or dropped by an outdated CRD."""
        view, revision = self.view, self.view.records[-1].revision
        if view.manager == ARGO_CD:
            raise GuardianError(f"Argo CD manages {view.release}, so Helm's manifest is no longer what applies")
        if view.status != "deployed":
            return self._edits_since_last_deploy(rules, memory)
        record = self._open(revision)
        self._require_compared()
        objects, secrecy = WholeObjects(self.api, self._discovery, view.release, record), self._secrecy(record)
        found, ignored = [], []
        for obj in view.declared:
            if self._is_missing(obj, memory):
                check, change = OBJECT_MISSING, "missing"
                if isinstance(view.lookup(obj), LiveObject):
                    check, change = OBJECT_TERMINATING, "terminating"
                if is_reported(rules, memory, check, obj, "job-removed" if obj.type == JOB else None):
                    found.append(ObjectDiff(obj, change))
                else:
                    ignored.append(obj)
                continue
            differences = reported(rules, memory, obj, view.drift.get(obj) or ())
            dropped = dropped_paths(view, obj, FIELDS_DROPPED, NOT_REAPPLIED)
            fields: tuple[FieldDiff, ...] = ()
            if differences or dropped:
                live = objects.live(obj)
                known = with_values({each.id for each in differences}, objects.wanted[obj], live) if live else []
                shown = {field_id(each): self._field(each, obj, secrecy) for each in known}
                fields = tuple(shown.get(each.id) or FieldDiff(each.field) for each in differences)
                absent = absent_fields(objects.wanted.get(obj), live, {*dropped} - {each.field.path for each in fields})
                lost = (Mismatch(each.steps, Change.REMOVED, None, each.value, None) for each in absent)
                fields += tuple(self._field(each, obj, secrecy) for each in lost)
            if fields:
                found.append(ObjectDiff(obj, Change.CHANGED, fields))
            elif view.drift.get(obj):
                ignored.append(obj)
        return Diff(revision, None, tuple(found), ignored=tuple(ignored))

    def _edits_since_last_deploy(self, rules: Rules, memory: Memory) -> Diff:
        """Returns what others than Helm have changed. Helm may have applied any part of the later revisions."""
        view, found = self.view, []
        # Nobody owns a removed field, so only an earlier finding tells it from one that Helm has removed since.
        known = {(each.object, field) for each in memory.findings for field in each.fields}
        if view.last_deployed and view.is_present:
            record = self._open(view.last_deployed.revision)
            objects, secrecy = WholeObjects(self.api, self._discovery, view.release, record), self._secrecy(record)
            for obj, wanted in objects.wanted.items():
                live = objects.live(obj) or {}
                edits = drifted(wanted, live, deploy_of(view), lambda steps: True) if live else []
                edits = [e for e in edits if e.manager or is_scaled_to_zero(e) or (obj, as_field(e)) in known]
                kept = {each.id for each in reported(rules, memory, obj, as_differences(edits, wanted, live))}
                if fields := tuple(self._field(each, obj, secrecy) for each in edits if field_id(each) in kept):
                    found.append(ObjectDiff(obj, Change.CHANGED, fields))
            if found:
                note = f"Revision {view.revision} is {view.status}, so this shows only what others than Helm changed."
                return Diff(view.last_deployed.revision, None, tuple(found), note=note)
        raise GuardianError(
            f"revision {view.revision} of {view.release} is {view.status}, so no manifest says what the cluster should"
            " hold; name a revision to compare revisions, or see the plan of 'guardian repair --dry-run'"
        )

    def between(self, first: int, second: int) -> Diff:
        """Returns how the second revision's objects, hooks, values and chart differ from the first one's."""
        old, new = self._open(first), self._open(second)
        before, after, secrecy = self._documents(old), self._documents(new), self._secrecy(old, new)
        found = []
        for obj in before | after:
            if obj not in before or obj not in after:
                found.append(ObjectDiff(obj, Change.ADDED if obj in after else Change.REMOVED))
                continue
            pairs = list(zip_longest(before[obj], after[obj]))
            readable = [pair for pair in pairs if all(isinstance(each, dict) for each in pair)]
            fields = tuple(self._field(each, obj, secrecy) for pair in readable for each in changes(*pair))
            if fields or before[obj] != after[obj]:
                found.append(ObjectDiff(obj, Change.CHANGED, fields))
        keys = changes(mapping(old, "config"), mapping(new, "config"))
        charts = _chart(old), _chart(new)
        values = tuple(self._field(each, None, secrecy) for each in keys)
        return Diff(first, second, tuple(found), values, charts if charts[0] != charts[1] else None)

    @cached_property
    def _discovery(self) -> Discovery:
        return Discovery(self.api)

    def _require_compared(self) -> None:
        """The search for drift passes over some objects, which proves nothing about them."""
        view = self.view
        if is_gone(view.namespace):
            raise GuardianError(f"the namespace of {view.release} is being deleted, so its objects are not compared")
        for obj, declared in view.declared.items():
            seen = view.lookup(obj)
            edits = seen.edits if isinstance(seen, LiveObject) and declared[:2] in view.unserved else None
            if edits and may_have_drifted(edits, declared, view.records[-1]):
                raise GuardianError(f"cannot compare {obj}: the cluster does not serve {declared.api_version}")

    def _open(self, revision: int) -> Json:
        records = {record.revision: record for record in self.view.records}
        if revision not in records:
            kept = some(sorted(records, reverse=True), 10)
            raise GuardianError(f"{self.view.release} has no revision {revision}; Helm has kept {kept}")
        try:
            return open_record(self.api, records[revision])
        except BadRecord as error:
            raise GuardianError(f"cannot read revision {revision} of {self.view.release}: {error}") from None

    def _documents(self, record: Json) -> dict[ObjectId, list[Json | str]]:
        """Returns the documents by object. A hook can have an object's name, or another hook's, or none."""
        documents: dict[ObjectId, list[Json | str]] = {}
        for obj, body in self._objects(record):
            documents.setdefault(obj, []).append(body)
        return documents

    def _objects(self, record: Json) -> Iterator[tuple[ObjectId, Json | str]]:
        """Yields the objects and the hooks, also those whose API the cluster no longer serves."""
        items = manifest_objects(text(record, "manifest"))
        for hook in mappings(record, "hooks"):
            try:
                items += manifest_objects(text(hook, "manifest"))
            except BadManifest:
                # Helm parses a hook only when it runs the hook, so a sound release can hold a broken one.
                obj = ObjectId("", text(hook, "kind"), self.view.release.namespace, text(hook, "name"))
                yield obj, text(hook, "manifest")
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
        secrets = [body for _, body in declared if isinstance(body, dict)]
        for obj in {obj for obj in needed if obj.type == _SECRET and obj.name}:
            secrets += filter(None, [self.api.find(SECRETS, obj.namespace, obj.name)])
        return Secrecy(secrets)

    def _field(self, mismatch: Mismatch, obj: ObjectId | None, secrecy: Secrecy | None) -> FieldDiff:
        field = as_field(mismatch)
        if not (obj and is_public(mismatch)):
            if secrecy is None:
                return FieldDiff(field)
            if secrecy.hides(mismatch, in_secret=obj is not None and obj.type == _SECRET):
                return FieldDiff(field, hidden=True)
        return FieldDiff(field, (mismatch.wanted, mismatch.live))

    def _is_missing(self, obj: ObjectId, memory: Memory) -> bool:
        declared = self.view.declared[obj]
        account = ObjectId(*SERVICE_ACCOUNT, obj.namespace, declared.account)
        if not is_gone(self.view.lookup(obj)) or declared.transient:
            return False
        if declared.account and is_gone(self.view.lookup(account)):
            return False  # Kubernetes removes the token of an account that is not there.
        return not (obj.type in (JOB, POD) and memory.observed.saw_complete(obj))


def _chart(record: Json) -> str:
    return f"{text(record, 'chart', 'metadata', 'name')} {text(record, 'chart', 'metadata', 'version')}"
