"""A release's memory as bytes: the same in every store."""

import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache

from pydantic import TypeAdapter, ValidationError

from guardian.model.fields import Json, number
from guardian.model.memory import Memory
from guardian.model.paths import clean_paths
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
