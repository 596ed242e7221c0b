"""Which kinds the cluster serves, under which plural, scope and versions, and with which fields."""

from guardian.core.fields import Json, mapping, mappings, text, texts
from guardian.core.ids import Kind, ObjectId, group_of
from guardian.core.record import DeclaredObject
from guardian.kube.api import JSON, Api, Resource, version_path
from guardian.kube.errors import ApiError, NoSuchApi, NotFound

_AGGREGATED = ",".join(
    [*(f"{JSON};g=apidiscovery.k8s.io;v={v};as=APIGroupDiscoveryList" for v in ("v2", "v2beta1")), JSON]
)


class Discovery:
    """The cluster's API discovery.

    Two requests list every kind that is served. A kind that they omit is checked with a request to its own API.
    """

    def __init__(self, api: Api) -> None:
        self._api = api
        self._versions: dict[str, list[str]] = {}  # by group, the preferred first
        self._served: dict[str, dict[str, Resource]] = {}  # by apiVersion and kind
        self._direct_lookups: dict[str, ApiError | None] = {}
        self._ready = False
        for root in ("/api", "/apis"):
            self._load(api.get(root, accept=_AGGREGATED))

    @property
    def may_be_outdated(self) -> bool:
        """Whether an answer is cached that may soon change: a kind that is not served, or a failed request."""
        return bool(self._direct_lookups)

    def has_group(self, group: str) -> bool:
        return group in self._versions

    def api_versions(self) -> list[str]:
        """Returns what a chart sees as `.Capabilities.APIVersions`."""
        kinds = (f"{version}/{kind}" for version, served in self._served.items() for kind in served)
        return [*(version for versions in self._versions.values() for version in versions), *kinds]

    def serves(self, api_version: str, kind: str) -> bool:
        """Whether the cluster serves the kind in this version. Raises ApiError if discovery fails."""
        if kind not in self._served.get(api_version, ()):
            self._look_up_directly(api_version)
        return kind in self._served.get(api_version, ())

    def resource(self, kind: Kind, api_version: str = "") -> Resource | None:
        """Returns the kind's resource in any served version, or None. Raises ApiError if discovery fails."""
        versions = [*self._versions.get(kind.group, ()), *filter(None, [api_version])]
        for version in versions:
            if found := self._served.get(version, {}).get(kind.kind):
                return found
        return next((self._served[v][kind.kind] for v in versions if self.serves(v, kind.kind)), None)

    def locate(self, declared: DeclaredObject, default_namespace: str) -> tuple[ObjectId, Resource | None]:
        """Returns the object's ID, and its resource in any served version, or None if the kind is not served."""
        kind = Kind(group_of(declared.api_version), declared.kind)
        resource = self.resource(kind, declared.api_version)
        namespace = declared.namespace or default_namespace if resource is None or resource.namespaced else ""
        return ObjectId(*kind, namespace, declared.name), resource

    def _look_up_directly(self, api_version: str) -> None:
        if api_version not in self._direct_lookups:
            try:
                self._served[api_version] = self._read(api_version)
                self._direct_lookups[api_version] = None
            except ApiError as error:
                self._direct_lookups[api_version] = error
        if failure := self._direct_lookups[api_version]:
            raise failure.with_traceback(None)

    def _read(self, api_version: str) -> dict[str, Resource]:
        if not self._ready:
            # A server that is starting says 404 for custom resources that it has yet to load.
            with self._api.open("GET", "/readyz") as response:
                response.read()
            self._ready = True
        try:
            answer = self._api.get(version_path(api_version))
        except (NoSuchApi, NotFound):
            return {}
        return {
            text(r, "kind"): Resource(api_version, text(r, "kind"), text(r, "name"), r.get("namespaced") is True)
            for r in mappings(answer, "resources")
            if "/" not in text(r, "name")
        }

    def _load(self, answer: Json) -> None:
        plain = [*texts(answer, "versions")]
        plain += [text(v, "groupVersion") for group in mappings(answer, "groups") for v in mappings(group, "versions")]
        for api_version in plain:  # a server without aggregated discovery names only the versions
            self._versions.setdefault(group_of(api_version), []).append(api_version)
        for entry in mappings(answer, "items"):
            group = text(entry, "metadata", "name")
            for version in mappings(entry, "versions"):
                api_version = f"{group}/{text(version, 'version')}".lstrip("/")
                self._versions.setdefault(group, []).append(api_version)
                self._served[api_version] = {
                    kind: Resource(api_version, kind, text(r, "resource"), r.get("scope") == "Namespaced")
                    for r in mappings(version, "resources")
                    if (kind := text(r, "responseKind", "kind"))
                }


_KINDS = "x-kubernetes-group-version-kind"


class Schemas:
    """The schemas of one read. Each API's document is fetched when it is first needed."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._by_api: dict[str, Json] = {}

    def has_field(self, api_version: str, kind: str, steps: tuple[str | Json, ...]) -> bool:
        """Whether the API server would have kept this field. Raises ApiError if the schema cannot be read."""
        return steps[0] == "metadata" or self.field(api_version, kind, steps) is not None

    def is_default(self, api_version: str, kind: str, steps: tuple[str | Json, ...], value: object) -> bool:
        """Whether the API server fills in this value where the field is left out."""
        field = self.field(api_version, kind, steps) or {}
        default = field.get("default")
        if not (isinstance(default, dict) and isinstance(value, dict)):
            return value == default
        added = (key for key in value if value[key] != default.get(key))  # A default's own fields get defaults too.
        return all(self.is_default(api_version, kind, (*steps, key), value[key]) for key in added)

    def is_from_crd(self, api_version: str, kind: str) -> bool:
        """A CRD's schema is written out in one piece, while one from Go types refers to its parts."""
        fields = mapping(self.field(api_version, kind, ()) or {}, "properties")
        return not any(_reference(field) for name, field in fields.items() if name != "metadata")

    def field(self, api_version: str, kind: str, steps: tuple[str | Json, ...]) -> Json | None:
        """Returns the field's schema, or None if the kind has no such field."""
        if api_version not in self._by_api:
            document = self._api.get(f"/openapi/v3{version_path(api_version)}")
            self._by_api[api_version] = mapping(document, "components", "schemas")
        schemas = self._by_api[api_version]
        node: Json = next(
            (s for s in schemas.values() if any(text(k, "kind") == kind for k in mappings(s, _KINDS))), {}
        )
        for step in steps:
            if reference := _reference(node):
                node = mapping(schemas, reference.rpartition("/")[2])
            if not isinstance(step, str):
                node = mapping(node, "items")
            elif step in mapping(node, "properties"):
                node = mapping(node, "properties", step)
            elif isinstance(node.get("additionalProperties"), dict):
                node = node["additionalProperties"]
            else:
                is_open = node.get("x-kubernetes-preserve-unknown-fields") or node.get("additionalProperties")
                return {} if is_open else None
        return node


def _reference(node: Json) -> str:
    return text(node, "$ref") or next((text(part, "$ref") for part in mappings(node, "allOf")), "")
