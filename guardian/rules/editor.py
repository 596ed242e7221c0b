"""The schema as JSON Schema, for editors. It describes what people write, which is looser than the models."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from guardian.rules.schema import Rules


def json_schema() -> dict[str, Any]:
    return {"$schema": _AsWritten.schema_dialect, **Rules.model_json_schema(schema_generator=_AsWritten)}


class _AsWritten(GenerateJsonSchema):
    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        """None means that the key was left out; it cannot be written."""
        inner = self.generate_inner(schema["schema"])
        for form in inner.get("anyOf", ()):
            if form.get("type") == "array":
                form["minItems"] = 1
        return inner

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        inner = self.generate_inner(schema["schema"])
        return {"anyOf": [*inner["anyOf"], {"type": "null"}]} if schema.get("default") == () else inner

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        listed = super().tuple_schema(schema)
        return {"anyOf": [listed, listed["items"]]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
