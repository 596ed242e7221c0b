"""Reads and writes Helm's records. A record is JSON, gzipped and base64-encoded. A Secret adds base64 again."""

import base64
import gzip
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from sys import getsizeof, intern
from typing import TypeVar

# Decoding is most of a first scan, and these libraries are several times faster than the standard library.
import msgspec
import pybase64
from isal import isal_zlib

from guardian.core.fields import Json, controller, last_written, mapping, mappings, moment, number, text
from guardian.core.ids import NAMESPACE_FORM, ReleaseId
from guardian.core.record import (
    ADDED,
    HELMS_LABELS,
    REPAIR_NOTE,
    RESTORED,
    STATUSES,
    UNLOCKED,
    Body,
    DeclaredObject,
    Driver,
    Hook,
    Record,
    RepairNote,
)
from guardian.core.text import printable
from guardian.helm import skim
from guardian.helm.document import (
    MAX_INFLATED,
    MAX_NODES,
    MAX_REPAIR_RECORD,
    SMALL,
    BadManifest,
    ManifestTooLarge,
    memory_size,
    run_in_turn,
)
from guardian.helm.document import BadRecord as BadRecord
from guardian.helm.failure import read_failure
from guardian.helm.manifest import ManifestReader
from guardian.helm.objects import crd_names

T = TypeVar("T")

MAX_STORED = 1 << 20
_CLAIM_NAME = re.compile(r"""claimName["']?:\s*["']?([a-z0-9.-]{1,253})""")
_ROLLBACK_TO = re.compile(r"Rollback to ([0-9]{1,9})")
_ABORTED = re.compile(r'\w+ "[^"]*" failed: |Preparing upgrade|Initial install underway')
_FLEET_MARKS = {"fleet.cattle.io/bundle-id", "fleet.cattle.io/agent-namespace"}
_TOO_LARGE_TO_REPAIR = f"the record takes more than {MAX_REPAIR_RECORD >> 20} MiB, too much for a repair"

_pick_values = skim.fields({"config": skim.as_it_is})
# A scan decodes only these fields, so `digest` sees no others.
_pick_digested_fields = skim.fields(
    {
        "namespace": skim.short_text,
        "apply_method": skim.short_text,
        "info": skim.fields(
            dict.fromkeys(["status", "first_deployed", "last_deployed", "deleted"], skim.short_text)
            | {"description": skim.long_text}
        ),
        "chart": skim.fields(
            {
                "metadata": skim.fields(
                    {
                        "name": skim.short_text,
                        "version": skim.short_text,
                        "appVersion": skim.short_text,
                        "annotations": skim.fields(dict.fromkeys(_FLEET_MARKS, skim.short_text)),
                    }
                ),
                "files": skim.items(skim.fields({"name": skim.short_text, "data": skim.as_it_is})),
            }
        ),
        "manifest": skim.manifest_pieces,
        "hooks": skim.items(
            skim.fields(
                {
                    "manifest": skim.manifest_pieces,
                    "events": skim.items(skim.short_text),
                    "last_run": skim.fields({"phase": skim.short_text}),
                }
            )
        ),
    }
)


def read_header(obj: Json, driver: Driver, *, brief: bool = False) -> Record | None:
    """Returns what a record's metadata says, or None if the object is not a Helm record.

    Helm's own time labels are unreliable, so the times come from the API server's fields.
    """
    metadata = obj["metadata"]
    labels = metadata.get("labels") or {}
    revision = number(labels, "version")
    if revision is None or not labels.get("name") or labels.get("owner") != "helm":
        return None
    status = _status(labels.get("status", ""))
    basics = (
        ReleaseId(intern(metadata["namespace"]), intern(labels["name"])),
        revision,
        status,
        driver,
        metadata["name"],
        metadata.get("uid", ""),
        metadata.get("resourceVersion", ""),
        moment(metadata, "creationTimestamp") or 0.0,
    )
    if brief and status == "superseded":
        return Record(*basics)
    own_labels = {key: value for key, value in labels.items() if key not in HELMS_LABELS}
    if note := _repair_note(text(metadata, "annotations", REPAIR_NOTE)):
        helms = [entry for entry in mappings(metadata, "managedFields") if entry.get("manager") != REPAIR_NOTE]
        obj = {"metadata": metadata | {"managedFields": helms}}
    return Record(*basics, last_written(obj), own_labels, text(controller(obj), "kind"), note)


def _repair_note(written: str) -> RepairNote | None:
    if not 0 < len(written) < 1000:
        return None
    try:
        return msgspec.json.decode(written, type=RepairNote)
    except (msgspec.DecodeError, UnicodeError):
        return None


def read_body(obj: Json, driver: Driver) -> Body:
    """Returns the digest of a record. If the record cannot be read, the digest says why."""
    stored = text(obj, "data", "release")
    size = len(stored) * 3 // 4 if driver == "secret" else len(stored)
    try:
        return _decode(unwrap(obj, driver), MAX_INFLATED, lambda data: digest(_skim(data), size))
    except (BadRecord, BadManifest) as error:
        return Body(size, problem=str(error))


def read_documents(obj: Json, driver: Driver, wanted: Collection[DeclaredObject]) -> dict[DeclaredObject, str]:
    """Returns the text of the manifest's document for each of these objects. It holds values."""

    def pick(data: bytearray) -> dict[DeclaredObject, str]:
        documents = ManifestReader().documents(_manifest(_skim(data)))
        return {each: source for source, objects in documents for each in objects if each in wanted}

    return _decode(unwrap(obj, driver), MAX_INFLATED, pick)


def read_values(obj: Json, driver: Driver) -> Json:
    """Returns the values that the user supplied."""

    def pick(data: bytearray) -> Json:
        try:
            raw = (_pick_values(msgspec.Raw(data)) or {}).get("config", b"null")
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise BadRecord("the data is not valid JSON") from None
        if len(raw) > MAX_STORED:
            raise BadRecord("the values are too large to compare")
        return {} if bytes(raw) == b"null" else _parse_whole(bytearray(raw), strict=False)

    return _decode(unwrap(obj, driver), MAX_INFLATED, pick)


def unwrap(obj: Json, driver: Driver) -> bytes:
    """Returns the compressed bytes that a Secret or ConfigMap stores."""
    stored = text(obj, "data", "release")
    if not stored:
        raise BadRecord("the record has no 'release' key")
    try:
        return _decoded(_decoded(stored) if driver == "secret" else stored)
    except ValueError:
        raise BadRecord("the data is not valid base64") from None


def _decoded(data: str | bytes) -> bytes:
    try:
        return pybase64.b64decode(data, validate=True)  # Only the strict form is fast.
    except ValueError:
        return base64.b64decode(data)  # Helm accepts line breaks.


def wrap(packed: bytes, driver: Driver) -> str:
    """Returns compressed bytes as the value of a Secret's or ConfigMap's `release` key."""
    stored = base64.b64encode(packed)
    return (base64.b64encode(stored) if driver == "secret" else stored).decode()


def pack(release: Json) -> bytes:
    """Returns a release as compressed JSON."""
    return gzip.compress(json.dumps(release, separators=(",", ":")).encode(), mtime=0)


def is_intact(packed: bytes) -> bool:
    """Whether the bytes still hold a release, by the checksum of their compression and their JSON."""
    try:
        return bool(_decode(packed, MAX_INFLATED, _skim))
    except BadRecord:
        return False


def _without_repeats(pairs: list[tuple[str, object]]) -> Json:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("Helm merges the values of a repeated key, but the guardian would take the last value")
    return found


def inflate(packed: bytes, *, strict: bool = False) -> Json:
    """Returns the whole release with its values, for a repair. With `strict`, a repeated key is an error."""
    return _decode(packed, MAX_REPAIR_RECORD, lambda data: _parse_whole(data, strict=strict))


def _decode(packed: bytes, limit: int, parse: Callable[[bytearray], T]) -> T:
    """Returns what `parse` makes of the record's JSON. Only the start is inflated before the record's turn."""
    chunks = _inflated_chunks(packed)
    start = _join(b"", chunks, SMALL)

    def finish() -> T:
        data = _join(start, chunks, limit)
        if len(data) > limit:
            raise BadRecord(f"the data inflates past {limit >> 20} MiB")
        return parse(data)

    return run_in_turn(len(start), finish)


def _join(start: bytes | bytearray, chunks: Iterator[bytes], limit: int) -> bytearray:
    """Returns `start` followed by the chunks, and stops as soon as the result is past the limit."""
    data = bytearray(start)
    while len(data) <= limit and (chunk := next(chunks, b"")):
        data += chunk
    return data


def _inflated_chunks(packed: bytes) -> Iterator[bytes]:
    if not packed.startswith(b"\x1f\x8b"):  # Helm still reads the uncompressed records of its early versions.
        yield packed
        return
    stream = isal_zlib.decompressobj(wbits=31)
    while not stream.eof:
        try:
            chunk = stream.decompress(packed, SMALL // 4)
        except isal_zlib.error:  # type: ignore[misc]  # The stub calls the class an instance.
            raise BadRecord("the compressed data is damaged") from None
        if not chunk and not stream.eof:
            raise BadRecord("the compressed data is cut short")
        packed = stream.unconsumed_tail
        yield chunk


def _skim(data: bytearray) -> Json:
    try:
        release: Json | None = _pick_digested_fields(msgspec.Raw(data))
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        release = None
    if release is not None:
        return release
    if len(data) > SMALL:
        raise BadRecord("the data is not valid JSON")
    # The standard parser accepts a little more, such as half a surrogate pair, and tells what is wrong with the rest.
    return _parse_whole(data, strict=False)


def _parse_whole(data: bytearray, *, strict: bool) -> Json:
    if skim.has_too_many_nodes(data):
        raise BadRecord(f"the record has more than {MAX_NODES:,} JSON nodes, too many to parse")
    try:
        release = json.loads(data.decode(errors="replace"), object_pairs_hook=_without_repeats if strict else None)
    except (ValueError, RecursionError):
        raise BadRecord("the data is not valid JSON") from None
    if not isinstance(release, dict):
        raise BadRecord("the data is not a JSON object")
    if memory_size(release) > MAX_REPAIR_RECORD:
        raise BadRecord(_TOO_LARGE_TO_REPAIR)
    return release


def digest(release: Json, size: int = 0) -> Body:
    """Returns what the guardian keeps of a release. A field read here must be in `_pick_digested_fields`."""
    reader = ManifestReader()
    info, chart = mapping(release, "info"), mapping(release, "chart", "metadata")
    namespace, description = text(release, "namespace"), text(info, "description")
    status = text(info, "status")
    objects = tuple(obj for obj in reader.read(_manifest(release)) if obj.name)
    hooks = tuple(hook for entry in _items(release, "hooks", dict) for hook in _hooks(entry, reader))
    first_deployed, last_deployed = moment(info, "first_deployed"), moment(info, "last_deployed")
    # A rollback that times out is described like an install that does, but only an install sets both times alike.
    timed_out = description.startswith('Release "') and 0 < (first_deployed or 0) < (last_deployed or 0)
    return Body(
        size,
        status=_status(status) if status else "",
        namespace=namespace if NAMESPACE_FORM.fullmatch(namespace) else "",
        chart=intern(printable(text(chart, "name"), 250)),
        chart_version=intern(printable(text(chart, "version"), 250)),
        app_version=intern(printable(text(chart, "appVersion"), 250)),
        first_deployed=first_deployed,
        last_deployed=last_deployed,
        install=description.startswith(("Install complete", "Initial install")),
        deleted=moment(info, "deleted"),
        rollback=description.startswith(("Rollback ", f"{UNLOCKED}; it was pending-rollback")) or timed_out,
        rollback_to=int(target[1]) if (target := _ROLLBACK_TO.match(description)) else None,
        aborted=description.startswith((UNLOCKED, ADDED)) or bool(_ABORTED.match(description)),
        restored=description == RESTORED,
        failed_by_guardian=description.startswith((UNLOCKED, ADDED)),
        server_side=text(release, "apply_method") == "ssa",
        fleet=mapping(chart, "annotations").keys() >= _FLEET_MARKS,
        objects=objects,
        hooks=hooks,
        crds=crd_names(_items(mapping(release, "chart"), "files", dict), reader),
        failure=read_failure(description, objects, hooks) if status == "failed" else None,
    )


def _manifest(part: Json) -> Iterable[str]:
    """Returns the pieces of a manifest. A skimmed record has an iterator of pieces where a whole one has a string."""
    manifest = part.get("manifest")
    return manifest if isinstance(manifest, Iterator) else [text(part, "manifest")]


def _items(part: Json, key: str, kind: type[T]) -> Iterator[T]:
    """Yields a list's items of one type. A skimmed record has an iterator where a whole one has a list."""
    value = part.get(key)
    if isinstance(value, list | Iterator):
        yield from (item for item in value if isinstance(item, kind))


def _hooks(entry: Json, reader: ManifestReader) -> list[Hook]:
    try:
        documents = [(objects, _claim_names(source, reader)) for source, objects in reader.documents(_manifest(entry))]
    except ManifestTooLarge:
        raise
    except BadManifest:
        return []  # Helm parses a hook only when it runs the hook, so a sound release can hold a broken test hook.
    events = []
    for event in _items(entry, "events", str):
        reader.count_names((event,), overhead=getsizeof(""))
        events.append(event)
    shared_events, phase = tuple(events), text(entry, "last_run", "phase")
    started, failed = phase == "Running", phase == "Failed"
    return [Hook(obj, shared_events, started, failed, claims) for objects, claims in documents for obj in objects]


def _claim_names(source: str, reader: ManifestReader) -> tuple[str, ...]:
    """A search is enough, and spares each scan the parser."""
    names = []
    for found in _CLAIM_NAME.finditer(source):
        reader.count_names((found[1],), overhead=getsizeof(""))
        names.append(found[1])
    return tuple(names)


def _status(status: str) -> str:
    return intern(status) if status in STATUSES else "unknown"
