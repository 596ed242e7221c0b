"""Which fields an API has, from the OpenAPI schemas that every user may read."""

from guardian.kube.api import Api, version_path
from guardian.model.fields import Json, mapping, mappings, text

_KINDS = "x-kubernetes-group-version-kind"


class Schemas:
    """The schemas of one read. Each API's document is fetched when it is first needed."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._by_api: dict[str, Json] = {}

    def has_field(self, api_version: str, kind: str, steps: tuple[str | Json, ...]) -> bool:
        """Whether the API server would have kept this field. Raises ApiError if the schema cannot be read."""
        if steps[0] == "metadata":
            return True
        if api_version not in self._by_api:
            document = self._api.get(f"/openapi/v3{version_path(api_version)}")
            self._by_api[api_version] = mapping(document, "components", "schemas")
        schemas = self._by_api[api_version]
        node: Json = next(
            (s for s in schemas.values() if any(text(k, "kind") == kind for k in mappings(s, _KINDS))), {}
        )
        for step in steps:
            node = _resolved(node, schemas)
            if not isinstance(step, str):
                node = mapping(node, "items")
            elif step in mapping(node, "properties"):
                node = mapping(node, "properties", step)
            elif isinstance(node.get("additionalProperties"), dict):
                node = node["additionalProperties"]
            else:
                return bool(node.get("x-kubernetes-preserve-unknown-fields") or node.get("additionalProperties"))
        return True


def _resolved(node: Json, schemas: Json) -> Json:
    reference = text(node, "$ref") or next((text(part, "$ref") for part in mappings(node, "allOf")), "")
    return mapping(schemas, reference.rpartition("/")[2]) if reference else node
