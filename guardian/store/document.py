"""A release's memory as bytes: the same in every store."""

import json
from dataclasses import asdict, dataclass
from functools import cache

from pydantic import TypeAdapter, ValidationError

from guardian.model.fields import number
from guardian.model.memory import Memory
from guardian.store.base import Settings, StoreError

FORMAT = 1


@dataclass(frozen=True, slots=True)
class _Document:
    format: int
    memory: Memory


@cache
def _adapter() -> TypeAdapter[_Document]:
    return TypeAdapter(_Document)


def encode(memory: Memory) -> bytes:
    return _adapter().dump_json(_Document(FORMAT, memory))


def decode(data: bytes, where: str) -> Memory:
    try:
        document = _adapter().validate_json(data)
    except ValidationError:
        try:
            require_format(number(json.loads(data), "format"), where)
        except (ValueError, TypeError, RecursionError):
            raise damaged(where) from None
        raise damaged(where) from None
    require_format(document.format, where)
    return document.memory


def encode_settings(settings: Settings) -> str:
    return json.dumps(asdict(settings), sort_keys=True)


def decode_settings(text: str, where: str) -> Settings:
    try:
        return TypeAdapter(Settings).validate_json(text)
    except ValidationError:
        raise damaged(where) from None


def require_format(version: int | None, where: str) -> None:
    if version is None or version < 1:
        raise damaged(where)
    if version > FORMAT:
        raise StoreError(f"{where} has format {version}, and this guardian reads up to {FORMAT}; use a newer guardian")


def damaged(where: str) -> StoreError:
    return StoreError(
        f"{where} is damaged, or is not the guardian's memory; it is left as it is. Move it away to start anew"
    )
