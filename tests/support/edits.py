"""Makes every small edit of an object: each field changed, each removed, and each that its schema allows added."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sandbox.client import Client, Json

_VALID = {"operator": "Exists", "cidr": "192.0.2.0/24"}  # The schemas say only that these are texts.


class Edit(NamedTuple):
    kind: str
    verb: str
    pointer: str
    patches: list[list[Json]]  # JSON patches, sent one after the other

    def __str__(self) -> str:
        return f"{self.kind} {self.verb} {self.pointer}"


class Editor:
    """The edits of one manifest. `stored` is what the API server made of it."""

    def __init__(self, client: Client, manifest: Json, stored: Json) -> None:
        version, self._kind = manifest["apiVersion"], manifest["kind"]
        document = client.get(f"/openapi/v3/{'apis' if '/' in version else 'api'}/{version}")
        self._schemas, self._manifest, self._stored = document["components"]["schemas"], manifest, stored

    def edits(self) -> Iterator[Edit]:
        (schema,) = (each for name, each in self._schemas.items() if name.endswith(f".{self._kind}"))
        body = {key: value for key, value in self._manifest.items() if key not in ("apiVersion", "kind", "metadata")}
        fields = {k: v for k, v in schema["properties"].items() if k not in ("apiVersion", "kind", "status")}
        yield from self._inside("", body, self._stored, {"properties": fields})
        for key in ("labels", "annotations"):
            marks, texts = self._manifest["metadata"].get(key, {}), {"additionalProperties": {"type": "string"}}
            yield from self._inside(f"/metadata/{key}", marks, self._stored["metadata"][key], texts)

    def _at(self, pointer: str, value: Any, stored: Any, schema: Json) -> Iterator[Edit]:
        schema = self._resolved(schema)
        yield self._edit("remove", pointer, op="remove")
        if value and isinstance(value, dict | list):
            yield self._edit("empty", pointer, op="replace", value=type(value)())
        if isinstance(value, dict):
            yield from self._inside(pointer, value, stored or {}, schema)
        elif isinstance(value, list):
            yield from self._in_list(pointer, value, stored or [], schema)
        else:
            yield self._edit("change", pointer, op="replace", value=self._other(value, schema))

    def _inside(self, pointer: str, value: Json, stored: Json, schema: Json) -> Iterator[Edit]:
        fields = schema.get("properties") or {"extra": schema.get("additionalProperties") or {}}
        for key, each in value.items():
            below = fields.get(key, fields.get("extra", {}))
            yield from self._at(f"{pointer}/{key}", each, stored.get(key), below)
        if pointer.endswith("metadata") or ("/template" in pointer and self._kind != "Deployment"):
            return  # Pod templates are all alike.
        for key in sorted(fields.keys() - value.keys() - {"metadata"}):
            yield self._edit("add", f"{pointer}/{key}", op="add", value=self._other(stored.get(key), fields[key]))

    def _in_list(self, pointer: str, items: list[Any], stored: list[Any], schema: Json) -> Iterator[Edit]:
        for index, (item, kept) in enumerate(zip(items, stored, strict=True)):
            yield from self._at(f"{pointer}/{index}", item, kept, schema.get("items", {}))
        new = self._other(None, schema.get("items", {}))
        if items and isinstance(items[0], dict):
            new = items[0] | {key: self._other(items[0][key], {}) for key in ("name", "port") if key in items[0]}
        yield self._edit("append", pointer, op="add", value=[*stored, new])
        is_atomic = schema.get("x-kubernetes-list-type", "atomic") == "atomic"
        if len(items) > 1 and (is_atomic or pointer.endswith(("/initContainers", "/env"))):
            yield self._edit("reorder", pointer, op="replace", value=stored[::-1])
        if items and is_atomic:  # Afterwards the editor owns the list, and the defaults in it.
            there_and_back = [[{"op": "replace", "path": pointer, "value": each}] for each in (stored * 2, stored)]
            yield Edit(self._kind, "revert", pointer, there_and_back)

    def _edit(self, verb: str, pointer: str, **operation: Any) -> Edit:
        return Edit(self._kind, verb, pointer, [[{"path": pointer, **operation}]])

    def _other(self, value: Any, schema: Json) -> Any:
        """Returns a value that fits the schema, and is not this one."""
        schema = self._resolved(schema)
        if choices := [each for each in schema.get("enum", ()) if each != value]:
            return choices[-1]
        if isinstance(value, bool) or schema.get("type") == "boolean":
            return not value
        if isinstance(value, int) or schema.get("type") == "integer":
            return (value or 0) + 1
        if "oneOf" in schema:  # a quantity, or a number or a name
            return 2
        if schema.get("type") == "array":
            return [self._other(None, schema["items"])]
        if fields := schema.get("properties"):
            keys = schema.get("required") or ["name" if "name" in fields else next(iter(fields))]
            return {key: _VALID.get(key) or self._other(None, fields[key]) for key in keys}
        if "additionalProperties" in schema:
            return {"cpu": self._other(None, schema["additionalProperties"])}
        return f"x{value or ''}"

    def _resolved(self, schema: Json) -> Json:
        reference = schema.get("$ref") or schema.get("allOf", [{}])[0].get("$ref")
        return self._schemas[reference.rpartition("/")[2]] | schema if reference else schema
