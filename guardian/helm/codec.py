"""Helm's records: JSON, gzip, base64, and in a Secret base64 again."""

import base64
import gzip
import json
from sys import intern

# Decoding is most of a first scan, and these two are several times faster than the standard library.
import pybase64
from isal import isal_zlib

from guardian.helm.document import BadManifest
from guardian.helm.manifest import declared_objects
from guardian.model.fields import Json, controller, last_written, mapping, mappings, moment, number, text, texts
from guardian.model.ids import NAMESPACE_FORM, ReleaseId
from guardian.model.record import RESTORED, STATUSES, Body, Driver, Hook, Record
from guardian.model.text import printable

MAX_INFLATED = 64 << 20
MAX_STORED = 1 << 20
_HELMS_LABELS = frozenset({"owner", "name", "status", "version", "createdAt", "modifiedAt"})
_FLEET_MARKS = {"fleet.cattle.io/bundle-id", "fleet.cattle.io/agent-namespace"}


class BadRecord(ValueError):
    """Its text never quotes the record."""


def read_header(obj: Json, driver: Driver, *, brief: bool = False) -> Record | None:
    """None if it is no Helm record. Helm's own time labels lie, so times come from the API server's fields."""
    metadata = obj["metadata"]
    labels = metadata.get("labels") or {}
    revision = number(labels, "version")
    if revision is None or not labels.get("name") or labels.get("owner") != "helm":
        return None
    header = Record(
        ReleaseId(intern(metadata["namespace"]), intern(labels["name"])),
        revision,
        _status(labels.get("status", "")),
        driver,
        metadata["name"],
        metadata.get("uid", ""),
        metadata.get("resourceVersion", ""),
        moment(metadata, "creationTimestamp") or 0.0,
    )
    if brief and header.status == "superseded":
        return header
    return header._replace(
        written=last_written(obj),
        labels={key: value for key, value in labels.items() if key not in _HELMS_LABELS},
        owner=text(controller(obj), "kind"),
    )


def read_body(obj: Json, driver: Driver) -> Body:
    stored = text(obj, "data", "release")
    size = len(stored) * 3 // 4 if driver == "secret" else len(stored)
    try:
        return digest(inflate(unwrap(obj, driver)), size)
    except (BadRecord, BadManifest) as error:
        return Body(size, problem=str(error))


def unwrap(obj: Json, driver: Driver) -> bytes:
    """The compressed bytes."""
    stored = text(obj, "data", "release")
    if not stored:
        raise BadRecord("it has no 'release' key")
    try:
        return _decoded(_decoded(stored) if driver == "secret" else stored)
    except ValueError:
        raise BadRecord("it is not valid base64") from None


def _decoded(data: str | bytes) -> bytes:
    try:
        return pybase64.b64decode(data, validate=True)  # only the strict form is fast
    except ValueError:
        return base64.b64decode(data)  # Helm lets line breaks pass


def wrap(packed: bytes, driver: Driver) -> str:
    stored = base64.b64encode(packed)
    return (base64.b64encode(stored) if driver == "secret" else stored).decode()


def pack(release: Json) -> bytes:
    return gzip.compress(json.dumps(release, separators=(",", ":")).encode(), mtime=0)


def _without_repeats(pairs: list[tuple[str, object]]) -> Json:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("Helm would merge what is repeated, where we would take the last")
    return found


def inflate(packed: bytes, *, strict: bool = False) -> Json:
    """The whole release, values and all."""
    if packed.startswith(b"\x1f\x8b"):  # Helm still reads the uncompressed records of its early versions
        stream = isal_zlib.decompressobj(wbits=31)
        try:
            packed = stream.decompress(packed, MAX_INFLATED + 1)
        except isal_zlib.error:  # type: ignore[misc]  # its stub calls the class an instance
            raise BadRecord("its compressed data is damaged") from None
        if len(packed) > MAX_INFLATED:
            raise BadRecord(f"it inflates past {MAX_INFLATED >> 20} MiB")
        if not stream.eof:
            raise BadRecord("it is cut short")
    try:
        release = json.loads(packed.decode(errors="replace"), object_pairs_hook=_without_repeats if strict else None)
    except (ValueError, RecursionError):
        raise BadRecord("it is not valid JSON") from None
    if not isinstance(release, dict):
        raise BadRecord("it is not a JSON object")
    return release


def digest(release: Json, size: int = 0) -> Body:
    info, chart = mapping(release, "info"), mapping(release, "chart", "metadata")
    namespace = text(release, "namespace")
    return Body(
        size,
        status=_status(status) if (status := text(info, "status")) else "",
        namespace=namespace if NAMESPACE_FORM.fullmatch(namespace) else "",
        chart=printable(text(chart, "name"), 250),
        chart_version=printable(text(chart, "version"), 250),
        first_deployed=moment(info, "first_deployed"),
        deleted=moment(info, "deleted"),
        rollback=text(info, "description").startswith("Rollback "),
        restored=text(info, "description") == RESTORED,
        server_side=text(release, "apply_method") == "ssa",
        fleet=mapping(chart, "annotations").keys() >= _FLEET_MARKS,
        objects=tuple(obj for obj in declared_objects(text(release, "manifest")) if obj.name),
        hooks=tuple(hook for entry in mappings(release, "hooks") for hook in _hooks(entry)),
    )


def _hooks(entry: Json) -> list[Hook]:
    try:
        objects = declared_objects(text(entry, "manifest"))
    except BadManifest:
        return []  # Helm parses a hook only when it runs it, so a broken test hook can sit in a sound release
    started = text(entry, "last_run", "phase") == "Running"
    return [Hook(obj, texts(entry, "events"), started) for obj in objects]


def _status(status: str) -> str:
    return intern(status) if status in STATUSES else "unknown"
