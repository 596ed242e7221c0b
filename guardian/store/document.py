"""A release's memory and its backup as bytes: the same in every store."""

import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache

from pydantic import TypeAdapter, ValidationError

from guardian.core.dependencies import COPIED_KINDS
from guardian.core.drift import clean_paths
from guardian.core.fields import Json, mapping, mappings, number, text
from guardian.core.ids import ObjectId
from guardian.core.memory import Memory
from guardian.core.repair import Backup, DependencyCopy
from guardian.store.base import FORMAT, Damaged, Settings, Stamp, StoreError
from guardian.store.format1 import to_format_1, to_format_2
from guardian.store.unknown import put_back, set_aside

_NOT_STORED = {"memory": {"unknown"}}
_HAS_A_PATH = re.compile(rb'[ ("]\.\w')


@dataclass(frozen=True, slots=True)
class Document:
    format: int
    memory: Memory
    stamp: Stamp = field(default_factory=Stamp)


@cache
def _adapter() -> TypeAdapter[Document]:
    return TypeAdapter(Document)


def encode(document: Document) -> bytes:
    if document.format == FORMAT and not document.memory.unknown:
        return _adapter().dump_json(document, exclude=_NOT_STORED)
    written = _adapter().dump_python(document, mode="json", exclude=_NOT_STORED)
    put_back(written, document.memory.unknown)
    if document.format == 1:
        written["memory"] = to_format_1(written["memory"])
    return json.dumps(written, separators=(",", ":")).encode()


def decode(data: bytes, where: str) -> Document:
    """Reads a document of any format up to this version's. Its `format` stays the one that it was written in."""
    if _HAS_A_PATH.search(data):
        with suppress(ValueError, RecursionError):  # Damage is reported below.
            data = json.dumps(json.loads(data, object_hook=_with_clean_paths)).encode()
    with suppress(ValidationError):
        document = _adapter().validate_json(data, extra="forbid")
        if document.format == FORMAT:
            return document
    try:
        written = json.loads(data)
        require_format(number(written, "format"), where)
        if written["format"] == 1:
            written["memory"] = to_format_2(written["memory"])
        return _keeping_the_unknown(written)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise damaged(where) from None


def _with_clean_paths(part: Json) -> Json:
    """Cleans a finding, a field, an entry or an outcome, wherever it is. A silence's reason is the user's own text."""
    keys = () if part.get("event") == "silenced" else ("path", "message")
    return part | {key: clean_paths(part[key]) for key in keys if isinstance(part.get(key), str)}


def _keeping_the_unknown(written: Json) -> Document:
    try:
        return _adapter().validate_python(written, extra="forbid")
    except ValidationError as error:
        unknown = set_aside(written, error.errors(include_url=False, include_input=False))
    document = _adapter().validate_python(written)
    return replace(document, memory=replace(document.memory, unknown=unknown))


def encode_settings(settings: Settings) -> str:
    return json.dumps(asdict(settings), sort_keys=True)


def decode_settings(text: str, where: str) -> Settings:
    try:
        return TypeAdapter(Settings).validate_json(text)
    except ValidationError:
        raise damaged(where) from None


def require_format(version: int | None, where: str, newest: int = FORMAT) -> int:
    if version is None or version < 1:
        raise damaged(where)
    if version > newest:
        raise StoreError(f"{where} has format {version}, and this guardian reads up to {newest}; use a newer guardian")
    return version


def damaged(where: str) -> StoreError:
    return Damaged(
        f"{where} is damaged, or is not the guardian's memory; it is left as it is. Move it away to start anew"
    )


BACKUP_FORMAT = 1
_LARGEST = 1 << 20  # A Secret holds this much. A file store keeps to the same limit.


def describe_backup(backup: Backup) -> bytes:
    about = {"revision": backup.revision, "uid": backup.uid, "driver": backup.driver, "labels": backup.labels}
    # A guardian that does not know this key ignores it, and can still restore the record.
    copies = {"dependencies": [copy.stored for copy in backup.dependencies]} if backup.dependencies else {}
    return json.dumps({"format": BACKUP_FORMAT, **about, **copies}).encode()


def room_for_dependencies(backup: Backup) -> int:
    """Returns how many bytes of dependencies fit beside the record."""
    about = describe_backup(replace(backup, dependencies=()))
    return _LARGEST - len(backup.packed) - len(about) - len(', "dependencies": []')


def decode_backup(described: bytes, packed: bytes, where: str) -> Backup:
    try:
        about = json.loads(described)
    except (ValueError, TypeError, RecursionError):
        raise damaged(where) from None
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
