"""Reads Helm's records: the metadata of all, and the bodies of each release's newest and last deployed ones."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

from guardian.core.fields import Json
from guardian.core.ids import ReleaseId
from guardian.core.memory import Memory
from guardian.core.record import DRIVERS, PENDING, Body, Driver, Record, Version, version_of
from guardian.core.view import Unseen
from guardian.helm.codec import read_body, read_header
from guardian.kube.api import RECORDS, named
from guardian.read.reader import FEW, Reader

_MOST_NAMES = 50  # in one label selector


@dataclass
class RecordIndex:
    """The metadata of the records that were listed, by release, and the lists that failed."""

    found: dict[ReleaseId, tuple[Record, ...]] = field(default_factory=dict)
    failed: set[tuple[Driver, str | None]] = field(default_factory=set)
    listed: bool = False

    @property
    def listed_anything(self) -> bool:
        return self.listed or bool(self.found)

    def of(self, release: ReleaseId, driver: Driver | None = None) -> tuple[Record, ...] | None:
        """Returns the release's records, or None if a list that could hold them failed.

        `driver` is where the records were last seen.
        """
        if release in self.found:
            return self.found[release]
        drivers = [driver] if driver else DRIVERS
        has_failed = any((d, namespace) in self.failed for d in drivers for namespace in (None, release.namespace))
        return None if has_failed else ()


def list_records(reader: Reader, only: Collection[ReleaseId] | None, *, cached: bool) -> RecordIndex:
    index = RecordIndex()
    for driver in DRIVERS:
        grouped: dict[ReleaseId, list[Record]] = defaultdict(list)
        for namespace, labels in _lists(reader, only):
            headers = reader.read(
                RECORDS[driver],
                namespace,
                partial(read_header, driver=driver, brief=cached),
                what=f"Helm's records ({RECORDS[driver]})",
                labels=labels,
                cached=cached,
                reusable=cached,
            )
            if isinstance(headers, Unseen):
                index.failed.add((driver, namespace))
                continue
            index.listed |= driver == "secret"
            for header in headers:
                grouped[header.release].append(header)
        for release, records in grouped.items():
            records.sort(key=lambda record: (record.revision, record.created))
            other = index.found.get(release)
            if other is None or other[-1].created < records[-1].created:  # after a move between drivers
                index.found[release] = tuple(records)
    return index


def find_last_deployed(records: tuple[Record, ...], memory: Memory | None, aborted: list[Record]) -> Record | None:
    """Returns the record of the last revision that was deployed.

    During an upgrade and after a failed rollback no record says `deployed`. Then the remembered record is used, or else
    the newest that says `superseded` and is not `aborted`.
    """
    remembered = memory.observed.deployed_uid if memory else ""
    for fits in (
        lambda record: record.status == "deployed",
        lambda record: record.uid == remembered,
        lambda record: record.status == "superseded" and record not in aborted,
    ):
        if found := next(filter(fits, reversed(records)), None):
            return found
    return None


class Bodies:
    """A cache of the digests of record bodies. An entry is valid until its record changes."""

    def __init__(self) -> None:
        self._known: dict[ReleaseId, dict[Version, Body]] = {}

    def of(self, record: Record | None) -> Body | None:
        return record and self._known.get(record.release, {}).get(record.version)

    def aborted(self, records: tuple[Record, ...]) -> list[Record]:
        """Returns the records, of those read so far, that are superseded only because a rollback failed after them."""
        if records[-1].status not in (*PENDING, "failed"):
            return []
        return [each for each in records if each.status == "superseded" and (body := self.of(each)) and body.aborted]

    def keep_only(self, releases: Iterable[ReleaseId]) -> None:
        self._known = {release: self._known[release] for release in releases if release in self._known}

    def fetch(self, reader: Reader, records: Collection[Record], *, cached: bool) -> set[ReleaseId]:
        """Returns the releases whose read failed. A record that has changed since is just left without a body."""
        known: dict[ReleaseId, dict[Version, Body]] = {record.release: {} for record in records}
        wanted = []
        for record in records:
            if body := self.of(record):
                known[record.release][record.version] = body
            else:
                wanted.append(record)
        self._known.update(known)

        def take(record: Record, item: Json) -> None:
            known[record.release][record.version] = read_body(item, record.driver)

        return read_whole(reader, wanted, take, cached=cached)


def read_whole(
    reader: Reader, records: Iterable[Record], take: Callable[[Record, Json], None], *, cached: bool
) -> set[ReleaseId]:
    """Hands each record that has not changed to `take`, one at a time. Returns the releases whose read failed."""
    wanted = {record.version: record for record in records}

    def offer(item: Json) -> None:
        if record := wanted.pop(version_of(item), None):
            take(record, item)

    failed: set[ReleaseId] = set()
    for driver in DRIVERS:
        read = partial(reader.read, RECORDS[driver], digest=offer, whole=True, what="the bodies of Helm's records")
        bulk = {r.release for r in wanted.values() if r.driver == driver and r.status != "superseded"}
        if len(bulk) > FEW:
            for namespace, labels in _lists(reader, bulk):
                if isinstance(read(namespace, labels=f"{labels},status!=superseded", cached=cached), Unseen):
                    failed.update(r.release for r in wanted.values() if namespace in (None, r.release.namespace))
        for record in [r for r in wanted.values() if r.driver == driver and r.release not in failed]:
            if isinstance(read(record.release.namespace, fields=named(record.name)), Unseen):
                failed.add(record.release)
    return failed


def _lists(reader: Reader, only: Collection[ReleaseId] | None) -> Iterator[tuple[str | None, str]]:
    """Yields the namespace and the label selector of each list that it takes to cover these releases, or all."""
    if only is None:
        name = reader.scope.name
        for namespace in reader.namespaces_to_list():
            yield namespace, f"owner=helm,name in ({name})" if name else "owner=helm"
        return
    by_namespace: dict[str | None, set[str]] = defaultdict(set)
    for release in only:
        by_namespace[release.namespace].add(release.name)
        by_namespace[None].add(release.name)
    for namespace in reader.namespaces_to_list({release.namespace for release in only}):
        names = sorted(by_namespace[namespace])
        if len(names) > _MOST_NAMES and len(only) > reader.release_count / 2:
            yield namespace, "owner=helm"
            continue
        for start in range(0, len(names), _MOST_NAMES):
            yield namespace, f"owner=helm,name in ({','.join(names[start : start + _MOST_NAMES])})"
