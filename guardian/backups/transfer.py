"""Export and import, which carry backups and trails from one store to another.

The file has one JSON object on each line: a header, a line for each release, and a trailer with the checksum of the
lines before it. It is not compressed, so its size says how much memory it takes to read.
"""

import base64
import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import Enum
from functools import partial
from itertools import count
from typing import BinaryIO, NamedTuple

import msgspec

from guardian.backups.writer import usable_backup
from guardian.checks.registry import REMEMBERED
from guardian.core.errors import GuardianError
from guardian.core.fields import moment, number, text
from guardian.core.finding import Actor
from guardian.core.ids import ReleaseId
from guardian.core.lifecycle import IMPORTED, Lifecycle, Removal, State
from guardian.core.memory import Memory, as_new_verdict
from guardian.core.repair import Backup
from guardian.core.text import printable
from guardian.core.times import format_time
from guardian.core.trail import TRAIL_LENGTH, Entry, trimmed
from guardian.helm.codec import MAX_STORED, BadRecord, inflate, is_intact
from guardian.store.base import Damaged, StoreError
from guardian.store.cache import MemoryCache
from guardian.store.document import damaged, decode, decode_backup, describe_backup, encode

FORMAT = 1
KIND = "helm-guardian-export"
LARGEST = 512 << 20
_LONGEST_LINE, _LONGEST_HEADER = 16 << 20, 4096
_LAST_TIME = 1 << 33  # This is in the year 2242.
_DROP_AND_IMPORT = "run 'guardian forget --drop-backup' for it, and import again"


class ExportedRelease(NamedTuple):
    memory: Memory
    backup: Backup | None


class Export(NamedTuple):
    cluster: str
    time: float
    releases: list[ExportedRelease]


class _StoredBackup(msgspec.Struct):
    about: msgspec.Raw
    record: bytes


class _Line(msgspec.Struct):
    document: msgspec.Raw = msgspec.Raw()
    backup: _StoredBackup | None = None
    sha256: str = ""


class _Refused(Exception):
    """The text follows the file's name."""


def export_lines(export: Export) -> Iterator[bytes]:
    """Yields the file's lines. It raises an error instead of writing a file that no import would take."""
    header = {"kind": KIND, "format": FORMAT, "cluster": export.cluster, "time": format_time(export.time)}
    checksum, size = hashlib.sha256(), 0
    for line in (json.dumps(header).encode(), *map(_release_line, export.releases)):
        size += len(line) + 1
        if size > LARGEST - _LONGEST_HEADER or len(line) >= _LONGEST_LINE:
            raise GuardianError(f"the export would pass {_limits()}; export fewer namespaces at a time, with -n")
        checksum.update(line)
        yield line + b"\n"
    yield json.dumps({"sha256": checksum.hexdigest()}).encode() + b"\n"


def is_export(start: bytes) -> bool:
    """Whether a file that begins with these bytes is an export, of any format."""
    return text(_header(start.partition(b"\n")[0]), "kind") == KIND


def read_export(stream: BinaryIO, name: str, size: int = 0) -> Export:
    """Reads and checks the whole file, so that the caller imports all of it or nothing. `size` is 0 for a pipe."""
    try:
        if size > LARGEST:
            raise _Refused(f"is too large: an export has at most {_limits()}")
        return _read(stream)
    except _Refused as refusal:
        raise GuardianError(f"{name} {refusal}; nothing was imported") from None


def _limits() -> str:
    return f"{LARGEST >> 20} MiB, and {_LONGEST_LINE >> 20} MiB for one release"


def _release_line(release: ExportedRelease) -> bytes:
    line = b'{"document":' + encode(release.memory)
    if backup := release.backup:
        line += b',"backup":{"about":%b,"record":"%b"}' % (describe_backup(backup), base64.b64encode(backup.packed))
    return line + b"}"


def _header(line: bytes) -> object:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _read(stream: BinaryIO) -> Export:
    first = stream.readline(_LONGEST_HEADER).strip().removeprefix(b"\xef\xbb\xbf")
    header, version = _header(first), number(_header(first), "format")
    if not first:
        raise _Refused("is empty")
    if text(header, "kind") != KIND or not version:
        raise _Refused("is not an export of helm-guardian (if it is encrypted or compressed, undo that first)")
    if version > FORMAT:
        raise _Refused(f"has format {version}, and this guardian reads up to {FORMAT}; use a newer guardian")
    releases: dict[ReleaseId, ExportedRelease] = {}
    for line_number, line in list(_checked_lines(stream, first)):
        release = _release(line, f"line {line_number}")
        if releases.setdefault(release.memory.release, release) is not release:
            raise _Refused(f"has {release.memory.release} a second time on line {line_number}")
    return Export(printable(text(header, "cluster"), 100), moment(header, "time") or 0, list(releases.values()))


def _checked_lines(stream: BinaryIO, header: bytes) -> Iterator[tuple[int, _Line]]:
    """The checksum leaves out the line ends, which a transfer may have changed."""
    checksum, size = hashlib.sha256(header), len(header)
    for line_number in count(2):
        data = stream.readline(_LONGEST_LINE + 1)
        size += len(data)
        if size > LARGEST or len(data) > _LONGEST_LINE:
            raise _Refused(f"is too large at line {line_number}: an export has at most {_limits()}")
        try:
            line = msgspec.json.decode(data, type=_Line)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            problem = "damaged" if data.endswith(b"\n") else "cut short"
            raise _Refused(f"is {problem} at line {line_number}") from None
        if line.sha256:
            if line.sha256 != checksum.hexdigest() or stream.read(_LONGEST_HEADER).strip():
                raise _Refused("is damaged: it does not match its checksum")
            return
        if not line.document:
            raise _Refused(f"is damaged at line {line_number}")
        checksum.update(data.strip())
        yield line_number, line


def _release(line: _Line, where: str) -> ExportedRelease:
    try:
        memory = decode(bytes(line.document), where).memory
        backup = decode_backup(bytes(line.backup.about), line.backup.record, where) if line.backup else None
        is_sound = memory.release.valid and _are_times(_times_in(memory))
        if backup and is_sound and not _is_backup_of(backup, memory.release):
            raise _Refused(f"has a backup on {where} that is not of {memory.release}")
    except (Damaged, BadRecord):
        is_sound = False
    except StoreError as error:  # A part has a newer format.
        raise _Refused(f"cannot be read: {error}") from None
    if not is_sound:
        raise _Refused(f"is damaged at {where}")
    return ExportedRelease(memory, backup)


def _times_in(memory: Memory) -> Iterator[float | None]:
    for entry in memory.trail:
        yield from (entry.time, entry.first_time)
    for dropped in memory.dropped_entries:
        yield from (dropped.first_time, dropped.last_time)
    yield memory.lifecycle.accepted_at


def _are_times(times: Iterable[float | None]) -> bool:
    return all(time is None or 0 <= time < _LAST_TIME for time in times)


def _is_backup_of(backup: Backup, release: ReleaseId) -> bool:
    """A restore writes the record with these labels, so they must not make it another release's record."""
    if len(backup.packed) + len(describe_backup(backup)) > MAX_STORED:
        return False
    record, labels = inflate(backup.packed), backup.labels
    identity = labels.get("owner"), labels.get("name"), labels.get("version"), text(record, "name")
    return identity == ("helm", release.name, str(backup.revision), release.name) and all(
        isinstance(value, str) for value in labels.values()
    )


class Imported(Enum):
    """What an import did with a release. Its trail is merged in every case."""

    RESTORABLE = "imported"
    GONE_BEFORE = "imported, but already gone at the time of the export ('guardian forget' keeps a release gone)"
    OUTDATED = "imported with a backup that is older than what last ran"
    WITHOUT_BACKUP = "imported without a backup"
    REMOVED = "imported as removed on purpose"
    RUNNING = f"kept, as it is in this cluster (to use the export instead, uninstall it, {_DROP_AND_IMPORT})"
    REINSTALLED = f"kept, as this store has a later installation (to use the export instead, {_DROP_AND_IMPORT})"
    KNOWN = "kept, as this store has the same or newer"


def export_release(cache: MemoryCache, release: ReleaseId) -> ExportedRelease:
    backup = cache.store.read_backup(release)
    if backup and not is_intact(backup.packed):
        raise damaged(f"the backup of {release} in {cache.store.name}")
    return ExportedRelease(_portable(cache.get(release)), backup)


def import_release(
    cache: MemoryCache, exported: ExportedRelease, *, is_running: bool, origin: str, actor: Actor | None
) -> Imported:
    """Merges one release into the store. If it is interrupted, doing it again finishes it."""
    theirs, store, now = _portable(exported.memory), cache.store, cache.clock.now()
    release = theirs.release
    cache.refresh(release)
    own_backup = None if is_running else usable_backup(cache, release)
    new_backup = None if is_running or _deployed_at(exported.backup) <= _deployed_at(own_backup) else exported.backup
    has_newer_backup = _deployed_at(own_backup) > _deployed_at(exported.backup)
    takes_state = not (is_running or has_newer_backup) and _knows_more(theirs, cache.get(release))
    own = cache.get(release).lifecycle
    is_other = exported.backup is not None and own.installed_at not in (None, theirs.lifecycle.installed_at)
    # A person has given up this store's installation, with its backup. That says nothing about the export's.
    takes_state |= is_other and own.state is State.ACCEPTED and not (is_running or own_backup)
    # The mark that holds the rules' repairs is saved before the backup that they could use.
    cache.persist(release, partial(_merged, theirs, origin if takes_state else None, actor, now))
    if (backup := new_backup or own_backup) and (new_backup or cache.get(release).backup is None):
        note = backup.note("", store.save_backup(release, backup))
        cache.persist(release, lambda memory: _with_hold(replace(memory, backup=note), now))
    if is_running:
        return Imported.RUNNING
    if not (takes_state or new_backup):
        is_later = exported.backup and own_backup and not continues(own_backup, exported.backup)
        return Imported.REINSTALLED if is_later and has_newer_backup else Imported.KNOWN
    if cache.get(release).lifecycle.state is State.ACCEPTED:
        return Imported.REMOVED
    if backup is None:
        return Imported.WITHOUT_BACKUP
    if backup.uid != cache.get(release).observed.deployed_uid:
        return Imported.OUTDATED
    return Imported.GONE_BEFORE if _was_gone(theirs) else Imported.RESTORABLE


def _was_gone(memory: Memory) -> bool:
    """An export keeps no removal, but its trail shows whether the release came back after the last one."""
    deploys = ("installed", "upgraded", "rolled-back", "reinstalled", "repair-done", "repair-partial")
    events = [entry.event for entry in memory.trail if entry.event in (*deploys, "removed")]
    return events[-1:] == ["removed"]


def _portable(memory: Memory) -> Memory:
    """Returns what still means something in another cluster.

    An import applies this again, so that a forged file brings no silence, notice or repair under way.
    """
    observed, lifecycle = memory.observed, memory.lifecycle
    objects = tuple(replace(obj, uid=None, recreated=None) for obj in observed.objects)
    state = State.ACCEPTED if lifecycle.accepted_at else State.LIVE if lifecycle.seen_deployed else State.NEW
    portable = Memory(
        memory.release,
        observed=replace(observed, objects=objects, has_records=False),
        lifecycle=Lifecycle(state, lifecycle.seen_deployed, None, lifecycle.accepted_at, lifecycle.installed_at),
        trail=memory.trail,
        dropped_entries=memory.dropped_entries,
    )
    for each in REMEMBERED:
        if each.portable:
            portable = each.slot.put(portable, each.portable(each.slot.of(memory)))
    return portable


def continues(later: Backup, earlier: Backup) -> bool:
    """Whether `later` is of the same installation as `earlier`, and of the same revision or a higher one."""
    installed = _deployed_at(later, "first_deployed")
    was_reset = later.revision > earlier.revision and installed >= _deployed_at(later)  # as werf does at every write
    return was_reset or (later.revision >= earlier.revision and installed == _deployed_at(earlier, "first_deployed"))


def _deployed_at(backup: Backup | None, key: str = "last_deployed") -> float:
    """Revision numbers start again with each install, so only the time tells which backup is newer."""
    try:
        return (moment(inflate(backup.packed), "info", key) or 0) if backup else -1
    except BadRecord:
        return -1


def _knows_more(theirs: Memory, own: Memory) -> bool:
    """Whether the export has seen a later revision than this store, which has not accepted the removal either."""
    logged = [memory.observed.logged_revision for memory in (theirs, own)]
    their_last, own_last = ((each.created, each.revision) if each else (0, 0) for each in logged)
    if own.lifecycle.state is State.ACCEPTED or not theirs.lifecycle.seen_deployed:
        return False
    return not own.lifecycle.seen_deployed or their_last > own_last


def _merged(theirs: Memory, origin: str | None, actor: Actor | None, now: float, own: Memory) -> Memory:
    """With an `origin`, the export's facts replace this store's, and the trail says where they came from."""
    memory = _with_trail(own, theirs)
    if origin is None:
        return memory
    memory = replace(
        memory,
        observed=replace(theirs.observed, records_changed=now),
        lifecycle=theirs.lifecycle.removed(Removal(now, IMPORTED)),
        checks=theirs.checks,
    )
    return as_new_verdict(memory, now).with_entry(
        now, "imported", f"The release was imported from {origin}.", actor=actor
    )


def _with_hold(memory: Memory, now: float) -> Memory:
    """No rule may restore a backup from a file, even of a release that this store knew already."""
    lifecycle = memory.lifecycle
    if lifecycle.imported or not lifecycle.seen_deployed:
        return memory
    removal = replace(lifecycle.removal or Removal(now, IMPORTED), cause=IMPORTED)  # Its time and its actor stay.
    return as_new_verdict(replace(memory, lifecycle=lifecycle.removed(removal)), now)


def _with_trail(own: Memory, theirs: Memory) -> Memory:
    """Adds the entries that this store lacks. They count as logged, so that no daemon tells of them as news."""
    known = set(map(_identity, own.trail))
    if not (fresh := [entry for entry in theirs.trail if _identity(entry) not in known]):
        return own
    logged = [entry for entry in own.trail if entry.number <= own.delivery.logged]
    past = _renumbered(sorted([*fresh, *logged], key=lambda entry: int(entry.time)), after=0)
    trail = (*past, *_renumbered(own.trail[len(logged) :], after=past[-1].number))
    trail, dropped = trimmed(trail, own.dropped_entries or theirs.dropped_entries, TRAIL_LENGTH)
    return replace(own, trail=trail, dropped_entries=dropped, delivery=replace(own.delivery, logged=past[-1].number))


def _identity(entry: Entry) -> object:
    return int(entry.began), entry.event, entry.revision, entry.check, entry.object


def _renumbered(entries: Iterable[Entry], after: int) -> list[Entry]:
    renumbered = []
    for entry in entries:
        after += max(entry.count, 1)
        renumbered.append(replace(entry, number=after))
    return renumbered
