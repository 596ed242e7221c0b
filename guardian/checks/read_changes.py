"""Opens the records of the releases that a deploy may have harmed, and has the checks compare them.

No value outlives a comparison.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from guardian.checks.comparison import Comparison
from guardian.core.fields import Json, moment, text
from guardian.core.harm import Harm
from guardian.core.ids import Kind, ObjectId, ReleaseId
from guardian.core.record import DeclaredObject, Record, version_of
from guardian.core.text import printable
from guardian.core.view import NOTHING, Gap, LiveObject, ReleaseView, Uncompared, Unseen
from guardian.helm.change import Change, Revision
from guardian.helm.codec import inflate, unwrap
from guardian.helm.document import BadManifest, BadRecord
from guardian.kube.api import RECORDS, named
from guardian.read.reader import is_cheaper_by_name
from guardian.read.records import read_whole
from guardian.read.round import Round, Stage

_AT_ONCE = 50  # releases whose newest records are in memory, still compressed
_MOST_REVISIONS = 10  # as many as Helm keeps by default
_MOST_TEXT = 8 << 20  # of one release's earlier manifests

_Outcome = tuple[Harm, ...] | Unseen


class _Result(NamedTuple):
    harms: tuple[Harm, ...]
    read: Collection[ObjectId]
    basis: object  # The result holds while this stays the same.


class _Past(NamedTuple):
    deployed: list[Revision]
    failed_values: dict[int, Json]


class _Unread(Exception):
    def __init__(self, gap: Gap | None = None) -> None:
        self.gap = gap  # if the read is forbidden, so that trying again would not help


class ChangeStage(Stage):
    """It compares again only when the records, or a live object that the last comparison read, have changed."""

    def __init__(self, comparisons: Sequence[Comparison]) -> None:
        self._comparisons = comparisons
        self._results: dict[ReleaseId, dict[str, _Result]] = {}

    def keep_only(self, releases: Iterable[ReleaseId]) -> None:
        self._results = {release: self._results[release] for release in releases if release in self._results}

    def extend(self, batch: Round) -> None:
        due = [(view, wanted) for view in batch.known() if view.is_present and (wanted := self._due(batch, view))]
        for start in range(0, len(due), _AT_ONCE):
            part = due[start : start + _AT_ONCE]
            reader = _ChangeReader(batch, [view.records[-1] for view, _ in part])
            for view, comparisons in part:
                found = {each.slot.key: self._compare(batch, reader, view, each) for each in comparisons}
                whole = batch.views[view.release]
                batch.views[view.release] = replace(whole, harms={**whole.harms, **found})

    def _due(self, batch: Round, view: ReleaseView) -> list[Comparison]:
        """Returns the comparisons that must open records, and puts the others' results into the view."""
        due: list[Comparison] = []
        found: dict[str, _Outcome] = {}
        for each in self._comparisons:
            known = each.remembered(batch.memories.get(view.release), view)
            if not (known.open or each.is_possible(view)):
                continue
            last = self._results.get(view.release, NOTHING).get(each.slot.key)
            if view.status not in ("deployed", "failed"):
                found[each.slot.key] = Unseen.SKIPPED
            elif last and last.basis == _basis(view, known.accepted_through, last.read):
                found[each.slot.key] = last.harms
            else:
                due.append(each)
        if found or view.harms:
            batch.views[view.release] = replace(view, harms=found)
        return due

    def _compare(self, batch: Round, reader: "_ChangeReader", view: ReleaseView, comparison: Comparison) -> _Outcome:
        known = comparison.remembered(batch.memories.get(view.release), view)
        try:
            failures = [(one.created, then.created) for one, then in pairwise(view.records) if one.status == "failed"]
            change = Change(reader.newest(view), failures=failures)
            if comparison.looks_back(change.after):
                past = reader.past(view)
                history = [each for each in past.deployed if each.number >= known.accepted_through]
                change = replace(change, history=history, failed_values=past.failed_values)
            read = {*comparison.reads(change), *(obj for harm in known.open for obj in (harm.object, *harm.related))}
            harms = comparison.harms(replace(change, live=reader.live(read)), known)
        except _Unread as unread:
            return self._give_up(batch, view.release, comparison, unread.gap) if unread.gap else Unseen.UNKNOWN
        except (BadRecord, BadManifest, RecursionError) as error:
            what = printable(f"the comparison of the revisions of {view.release}", 300)
            return self._give_up(batch, view.release, comparison, Gap(what, printable(str(error))))
        result = _Result(harms, read, _basis(view, known.accepted_through, read))
        self._results.setdefault(view.release, {})[comparison.slot.key] = result
        return harms

    def _give_up(self, batch: Round, release: ReleaseId, comparison: Comparison, gap: Gap) -> Unseen:
        """Makes the report incomplete. The key is no real object, so that no repair waits for it."""
        view, key = batch.views[release], ObjectId("", comparison.slot.key, release.namespace, "")
        uncompared = Uncompared(gap._replace(checks=comparison.reports))
        batch.views[release] = replace(view, uncompared={**view.uncompared, key: uncompared})
        return Unseen.SKIPPED


def _basis(view: ReleaseView, accepted_through: int, read: Collection[ObjectId]) -> object:
    """Returns what a comparison depends on. Most writes of a status are no part of it."""
    lookups = [
        (obj.uid, obj.deleting, obj.spec, obj.edits and obj.edits.of_spec) if isinstance(obj, LiveObject) else obj
        for obj in map(view.lookup, read)
    ]
    return view.records[-1].version, accepted_through, lookups


class _ChangeReader:
    """Reads for a few releases, and keeps only the last one's records open. A read that fails raises _Unread."""

    def __init__(self, batch: Round, newest: Collection[Record]) -> None:
        self._batch = batch
        self._items: dict[ReleaseId, Json] = {}
        self._failed = read_whole(
            batch.reader, newest, lambda record, item: self._items.update({record.release: item}), cached=False
        )
        self._newest: dict[ReleaseId, Revision] = {}
        self._past: dict[ReleaseId, _Past] = {}

    def newest(self, view: ReleaseView) -> Revision:
        release = view.release
        if release not in self._items:
            if release not in self._failed:  # Helm has written the record since it was listed.
                self._batch.changing.add(release)
            raise _Unread
        if release not in self._newest:
            self._newest = {release: self._open(view, self._items[release])}
        return self._newest[release]

    def past(self, view: ReleaseView) -> _Past:
        if view.release not in self._past:
            self._past = {view.release: self._read_past(view)}
        return self._past[view.release]

    def _read_past(self, view: ReleaseView) -> _Past:
        past, earlier = _Past([], {}), view.records[:-1]
        records = [each for each in earlier if each.status in ("deployed", "superseded")][-_MOST_REVISIONS:]
        if not records:
            return past
        records = [each for each in earlier if each.status == "failed"][-_MOST_REVISIONS:] + records
        labels = f"owner=helm,name={view.release.name},version in ({','.join(str(r.revision) for r in records)})"
        resource, what = RECORDS[records[0].driver], "the bodies of Helm's records"
        items = self._batch.reader.read(resource, view.release.namespace, dict, what=what, labels=labels, whole=True)
        if isinstance(items, Unseen):
            raise _Unread
        by_uid = {version_of(item)[0]: item for item in items}
        size = 0
        for record in reversed(records):
            if record.uid in by_uid and size < _MOST_TEXT:
                with suppress(BadRecord):  # A damaged record is as good as a pruned one.
                    revision = self._open(view, by_uid[record.uid])
                    if record.status == "failed":
                        past.failed_values[record.revision] = revision.values
                    else:
                        past.deployed.insert(0, replace(revision, record=revision.record | {"chart": {}}))
                        size += len(text(revision.record, "manifest"))
        return past

    def _open(self, view: ReleaseView, item: Json) -> Revision:
        target = (view.body and view.body.namespace) or view.release.namespace

        def locate(obj: DeclaredObject) -> ObjectId:
            return self._batch.objects.identify(obj.api_version, obj.kind, obj.namespace or target, obj.name)

        record = inflate(unwrap(item, view.records[-1].driver))
        return Revision(record, locate, moment(item, "metadata", "creationTimestamp") or 0)

    def live(self, wanted: Collection[ObjectId]) -> dict[ObjectId, Json]:
        """An empty name stands for all the objects of a kind in a namespace."""
        places: dict[tuple[Kind, str], set[str]] = defaultdict(set)
        for obj in wanted:
            places[obj.type, obj.namespace].add(obj.name)
        return {
            ObjectId(*kind, namespace, text(item, "metadata", "name")): item
            for (kind, namespace), names in places.items()
            for item in self._list(kind, namespace, names)
        }

    def _list(self, kind: Kind, namespace: str, names: Collection[str]) -> Iterable[Json]:
        def if_wanted(item: Json) -> Json | None:
            return item if "" in names or text(item, "metadata", "name") in names else None

        resource = self._batch.objects.resource(kind)
        if resource is Unseen.NO_API:
            return
        if isinstance(resource, Unseen):
            raise _Unread
        by_name = "" not in names and is_cheaper_by_name(resource, len(names))
        for fields in map(named, names) if by_name else [""]:
            found = self._batch.reader.read(resource, namespace, if_wanted, fields=fields, whole=True, optional=True)
            if found is Unseen.SKIPPED:
                raise _Unread(self._batch.reader.why_skipped(str(resource), namespace))
            if isinstance(found, Unseen):
                raise _Unread
            yield from found
