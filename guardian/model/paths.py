"""Writes the path of a field. A key can be a value, such as a URL with a password, so only harmless keys are shown."""

import re

from guardian.model.fields import Json

Step = str | Json  # a map's key, or the key fields of a list's item

_HARMLESS_FIELD = re.compile(
    r"name|\w+Name|namespace|kind|group|type|protocol|port|ip|uid|mountPath|devicePath|topologyKey|whenUnsatisfiable"
)
_PLAIN = re.compile(r"[\w./:@*+,-]*")
_ADDRESS = re.compile(r"://|:[^:]*@|[=?]")  # what marks a URL, a login or a connection string
_HIDDEN_KEY = ".(hidden)"

# A stored path may have been cut short, and then its last bracket is missing.
_STORED_ITEM = re.compile(r"\[(.{0,300}?)(?:\](?=[.\[\s,;:)]|$)|\.\.\.(?=[\s,)]|$)|$)")
_STORED_PATH = re.compile(rf"(?<![^\s(])\.\w(?:{_STORED_ITEM.pattern}|\S)*+")


class Item(Json):
    """The key fields of a list's item, with the item's position in that list."""

    def __init__(self, key: Json, position: int) -> None:
        super().__init__(key)
        self.position = position


def format_path(steps: tuple[Step, ...]) -> str:
    return "".join(_format_key(step) if isinstance(step, str) else format_item(step) for step in steps)


def format_item(key: Json) -> str:
    """Returns an item's key if that is harmless, and else its position, or `*` if the position is not known."""
    if key and all(_is_harmless(field, value) for field, value in key.items()):
        return _with_key(key)
    return f"[{key.position if isinstance(key, Item) else '*'}]"


def path_with_keys(steps: tuple[Step, ...]) -> str:
    """Returns the path with all its keys, as a rule may name it. It must be neither shown nor stored."""
    return "".join(f".{step}" if isinstance(step, str) else _with_key(step) for step in steps)


def clean_paths(text: str) -> str:
    """Takes the harmful keys out of the paths in a stored text. Earlier versions wrote every key."""
    return _STORED_PATH.sub(lambda found: _clean_path(found[0]), text)


def _format_key(key: str) -> str:
    return _HIDDEN_KEY if _ADDRESS.search(key) else f".{key}"


def _with_key(key: Json) -> str:
    return f"[{','.join(map(str, key.values()))}]"


def _is_harmless(field: str, value: object) -> bool:
    return isinstance(value, int) or (bool(_HARMLESS_FIELD.fullmatch(field)) and _is_plain(str(value)))


def _is_plain(key: str) -> bool:
    return bool(_PLAIN.fullmatch(key)) and not _ADDRESS.search(key)


def _clean_path(path: str) -> str:
    path = _STORED_ITEM.sub(lambda item: item[0] if _is_plain(item[1]) else "[*]", path)
    if not (address := _ADDRESS.search(path)):
        return path
    # A map's key can have dots, so nothing shows where it ends.
    punctuation = path[len(path.rstrip(".,)")) :]
    return path[: address.start()].rpartition(".")[0] + _HIDDEN_KEY + punctuation
