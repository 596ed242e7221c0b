"""A release's memory and its backup as bytes: the same in every store."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache

from pydantic import TypeAdapter, ValidationError

import guardian.checks.registry  # noqa: F401  (it declares the types of the stored findings and states)
from guardian.core.fields import Json, mapping, mappings, number, text
from guardian.core.ids import COPIED_KINDS, ObjectId
from guardian.core.memory import Memory
from guardian.core.notice import OwnState
from guardian.core.repair import Backup, DependencyCopy
from guardian.store.base import FORMAT, Damaged, Settings, Stamp, StoreError
from guardian.store.migrations import migrate, migrate_own_alerts
from guardian.store.sharing import with_shared_parts


@dataclass(frozen=True, slots=True)
class Document:
    format: int
    memory: Memory
    stamp: Stamp = field(default_factory=Stamp)


@cache
def _adapter() -> TypeAdapter[Document]:
    return TypeAdapter(Document)


def encode(memory: Memory, stamp: Stamp | None = None) -> bytes:
    return _adapter().dump_json(Document(FORMAT, memory, stamp or Stamp()))


def decode(data: bytes, where: str) -> Document:
    """Reads a document of any format up to this version's. Its `format` stays the one that it was written in."""
    with suppress(ValidationError):
        document = _adapter().validate_json(data)
        if document.format == FORMAT:
            return Document(FORMAT, with_shared_parts(document.memory), document.stamp)
    with _decoding(where):
        written = json.loads(data)
        written_in = require_format(number(written, "format"), where)
        return _adapter().validate_python(written | {"memory": migrate(written["memory"], written_in)})


def encode_settings(settings: Settings) -> str:
    return json.dumps(asdict(settings), sort_keys=True)


def decode_settings(text: str, where: str) -> Settings:
    with _decoding(where):
        return TypeAdapter(Settings).validate_json(text)


def encode_own_alerts(state: OwnState) -> str:
    """Returns the text for `Settings.own_alerts`, which is empty while no alert is open."""
    if not (state.findings or state.delivery.outbox):
        return ""
    return json.dumps({"format": FORMAT, **TypeAdapter(OwnState).dump_python(state, mode="json")})


def decode_own_alerts(text: str, where: str) -> OwnState:
    if not text:
        return OwnState()
    with _decoding(where):
        written = json.loads(text)
        written_in = require_format(number(written, "format"), where)
        return TypeAdapter(OwnState).validate_python(migrate_own_alerts(written, written_in))


def require_format(version: int | None, where: str, newest: int = FORMAT) -> int:
    if version is None or version < 1:
        raise damaged(where)
    if version > newest:
        raise StoreError(f"{where} has format {version}, and this guardian reads up to {newest}; use a newer guardian")
    return version


def damaged(where: str) -> StoreError:
    return Damaged(
        f"{where} is damaged, or is not the guardian's store; it is left as it is. Move it away to start anew"
    )


@contextmanager
def _decoding(where: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise damaged(where) from None


BACKUP_FORMAT = 1
_LARGEST = 1 << 20  # A Secret holds this much. A file store keeps to the same limit.


def describe_backup(backup: Backup) -> bytes:
    about = {"revision": backup.revision, "uid": backup.uid, "driver": backup.driver, "labels": backup.labels}
    copies = {"dependencies": [copy.stored for copy in backup.dependencies]} if backup.dependencies else {}
    return json.dumps({"format": BACKUP_FORMAT, **about, **copies}).encode()


def room_for_dependencies(backup: Backup) -> int:
    """Returns how many bytes of dependencies fit beside the record."""
    about = describe_backup(replace(backup, dependencies=()))
    return _LARGEST - len(backup.packed) - len(about) - len(', "dependencies": []')


def decode_backup(described: bytes, packed: bytes, where: str) -> Backup:
    with _decoding(where):
        about = json.loads(described)
    require_format(number(about, "format"), where, BACKUP_FORMAT)
    revision, driver = number(about, "revision"), text(about, "driver")
    if revision is None or driver not in ("secret", "configmap") or not isinstance(packed, bytes):
        raise damaged(where)
    labels, copies = mapping(about, "labels"), tuple(_copy(each, where) for each in mappings(about, "dependencies"))
    return Backup(revision, text(about, "uid"), "secret" if driver == "secret" else "configmap", labels, packed, copies)


def _copy(stored: Json, where: str) -> DependencyCopy:
    body = mapping(stored, "object")
    obj = ObjectId("", text(body, "kind"), text(body, "metadata", "namespace"), text(body, "metadata", "name"))
    if obj.type not in COPIED_KINDS or text(body, "apiVersion") != "v1" or not (obj.namespace and obj.name):
        raise damaged(where)
    return DependencyCopy(obj, text(stored, "version"), body)
