"""The export file, which carries backups and trails from one store to another.

It has one JSON object on each line: a header, a line for each release, and a trailer with the checksum of the lines
before it. It is not compressed, so its size says how much memory it takes to read.
"""

import base64
import hashlib
import json
from collections.abc import Iterable, Iterator
from itertools import count
from typing import BinaryIO, NamedTuple

import msgspec

from guardian.core.errors import GuardianError
from guardian.core.fields import moment, number, text
from guardian.core.ids import ReleaseId
from guardian.core.memory import Memory
from guardian.core.repair import Backup
from guardian.core.text import printable
from guardian.core.times import format_time
from guardian.helm.codec import MAX_STORED, BadRecord, inflate
from guardian.store.base import Damaged, StoreError
from guardian.store.document import decode, decode_backup, describe_backup, encode

FORMAT = 1
KIND = "helm-guardian-export"
LARGEST = 512 << 20
_LONGEST_LINE, _LONGEST_HEADER = 16 << 20, 4096
_LAST_TIME = 1 << 33  # This is in the year 2242.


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
