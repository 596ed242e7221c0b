"""Records that are small when stored and would be huge when parsed. Each function returns the record's JSON."""

import json
from collections.abc import Callable

from isal import igzip

MAP = "---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {}\n"
WIDE = "\U0001f600"


def compress(data: bytes) -> bytes:
    return igzip.compress(data, 1)


def release(**fields: object) -> bytes:
    valid = {"name": "web", "info": {"status": "deployed"}, "manifest": MAP.format("web")}
    return json.dumps(valid | fields, ensure_ascii=False).encode()


def junk_at(path: str, size: int) -> bytes:
    """Returns a sound release that has `size` bytes of empty objects at a dotted path."""
    first, *rest = path.split(".")
    value: object = "JUNK"
    for key in reversed(rest):
        value = [value] if key == "0" else {key: value}
    return release(**{first: value}).replace(b'"JUNK"', b"[" + b"{}," * (size // 3) + b"{}]")


def config_maps(count: int, rest: str = "", name: Callable[[int], str] = "map-{}".format) -> str:
    return "".join(MAP.format(name(number)) + rest for number in range(count))
