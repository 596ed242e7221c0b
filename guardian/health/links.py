"""Reduces an object to the names by which it refers to others, and by which they refer to its keys and ports."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain

from guardian.core import ids
from guardian.core.fields import Json, mapping, mappings, text
from guardian.core.ids import Kind, ObjectId, group_of
from guardian.core.view import NO_LINKS, Links, Reference
from guardian.health.specs import TEMPLATE_PATHS, containers_of, used_volumes

SECRET, CONFIG_MAP = Kind("", "Secret"), Kind("", "ConfigMap")
_RBAC, _GATEWAY_API = "rbac.authorization.k8s.io", "gateway.networking.k8s.io"
BINDINGS = (Kind(_RBAC, "RoleBinding"), Kind(_RBAC, "ClusterRoleBinding"))
_GATEWAY = Kind(_GATEWAY_API, "Gateway")
AUTOSCALERS = {
    Kind("autoscaling", "HorizontalPodAutoscaler"): "scaleTargetRef",
    Kind("autoscaling.k8s.io", "VerticalPodAutoscaler"): "targetRef",
    Kind("keda.sh", "ScaledObject"): "scaleTargetRef",
}
_BUILT_IN_ROLES = ("cluster-admin", "admin", "edit", "view")
_BUILT_IN_PREFIXES = ("system:", "extension-apiserver-authentication-reader")
_KEY_FIELDS = ("data", "stringData", "binaryData")


def read_links(obj: ObjectId, body: Json) -> Links:
    """Returns the object's links. Of a Secret or a ConfigMap, the metadata is enough for most keys."""
    kind = obj.type
    if kind in TEMPLATE_PATHS:
        return _links(tuple(_of_workload(obj, body)), tuple(chain(*container_ports(obj, body))))
    references = tuple(_REFERRERS[kind](obj, body)) if kind in _REFERRERS else ()
    return _links(references, tuple(_PARTS[kind](body)) if kind in _PARTS else ())


@lru_cache(maxsize=256)
def _links(references: tuple[Reference, ...], parts: tuple[str, ...]) -> Links:
    """Releases of one chart have the same keys and ports, and 10,000 copies add up."""
    named = (each for each in references if each.target.name or each.target.type == ids.POD)
    links = Links(tuple(dict.fromkeys(named)), tuple(dict.fromkeys(filter(None, parts))))
    return NO_LINKS if links == NO_LINKS else links


def refers_by_name(kind: Kind) -> bool:
    return kind in _REFERRERS


def _name_or_number(node: Json, key: str) -> str:
    value = node.get(key)
    return str(value) if isinstance(value, (int, str)) else ""


def _named(source: Json, default: Kind, namespace: str, part: str = "") -> Reference:
    """Returns the reference that a mapping with a name makes. It may override the group, kind and namespace."""
    group = source.get("group")
    kind = Kind(group if isinstance(group, str) else default.group, text(source, "kind") or default.kind)
    return Reference(ObjectId(*kind, text(source, "namespace") or namespace, text(source, "name")), part)


def container_ports(obj: ObjectId, body: Json) -> list[tuple[str, str]]:
    """Returns the name and the number of each port of a workload's pods."""
    return [
        (text(port, "name"), _name_or_number(port, "containerPort"))
        for container in containers_of(mapping(body, *TEMPLATE_PATHS[obj.type], "spec"))
        for port in mappings(container, "ports")
    ]


def _of_workload(obj: ObjectId, body: Json) -> Iterator[Reference]:
    def keys(kind: Kind, source: Json, items: Iterable[Json]) -> Iterator[Reference]:
        target = ObjectId(*kind, obj.namespace, text(source, "name") or text(source, "secretName"))
        if source.get("optional") is not True:
            yield from (Reference(target, text(item, "key")) for item in items)

    if obj.type == ids.STATEFUL_SET:
        yield Reference(ObjectId(*ids.SERVICE, obj.namespace, text(body, "spec", "serviceName")))
    pod = mapping(body, *TEMPLATE_PATHS[obj.type], "spec")
    for variable in [each for one in containers_of(pod) for each in mappings(one, "env") if "valueFrom" in each]:
        for kind, field in ((SECRET, "secretKeyRef"), (CONFIG_MAP, "configMapKeyRef")):
            if source := mapping(variable, "valueFrom", field):
                yield from keys(kind, source, [source])
    for volume in used_volumes(obj.type, body, pod):
        for each in (volume, *mappings(volume, "projected", "sources")):
            for kind, field in ((SECRET, "secret"), (CONFIG_MAP, "configMap")):
                yield from keys(kind, mapping(each, field), mappings(each, field, "items"))


def _of_service(obj: ObjectId, body: Json) -> Iterator[Reference]:
    if mapping(body, "spec", "selector") and text(body, "spec", "type") != "ExternalName":
        pods = ObjectId(*ids.POD, obj.namespace, "")
        for port in mappings(body, "spec", "ports"):
            yield Reference(pods, _name_or_number(port, "targetPort") or _name_or_number(port, "port"))


def _of_ingress(obj: ObjectId, body: Json) -> Iterator[Reference]:
    spec = mapping(body, "spec")
    paths = (path for rule in mappings(spec, "rules") for path in mappings(rule, "http", "paths"))
    for backend in (mapping(spec, "defaultBackend"), *(mapping(path, "backend") for path in paths)):
        service = mapping(backend, "service")
        port = text(service, "port", "name") or _name_or_number(mapping(service, "port"), "number")
        if port != "use-annotation":  # The AWS controller then takes the name for that of an action.
            yield _named(service, ids.SERVICE, obj.namespace, port)
    yield from (Reference(ObjectId(*SECRET, obj.namespace, text(tls, "secretName"))) for tls in mappings(spec, "tls"))


def _of_route(obj: ObjectId, body: Json) -> Iterator[Reference]:
    for parent in mappings(body, "spec", "parentRefs"):
        yield _named(parent, _GATEWAY, obj.namespace, text(parent, "sectionName"))
    for rule in mappings(body, "spec", "rules"):
        mirrors = (mapping(each, "requestMirror", "backendRef") for each in mappings(rule, "filters"))
        for backend in (each for each in (*mappings(rule, "backendRefs"), *mirrors) if each.get("weight") != 0):
            reference = _named(backend, ids.SERVICE, obj.namespace)
            is_service = reference.target.type == ids.SERVICE
            yield reference._replace(part=_name_or_number(backend, "port") if is_service else "")


def _of_gateway(obj: ObjectId, body: Json) -> Iterator[Reference]:
    for listener in mappings(body, "spec", "listeners"):
        yield from (_named(each, SECRET, obj.namespace) for each in mappings(listener, "tls", "certificateRefs"))


def _of_openshift_route(obj: ObjectId, body: Json) -> Iterator[Reference]:
    backends = mapping(body, "spec", "to"), *mappings(body, "spec", "alternateBackends")
    port = text(body, "spec", "port", "targetPort")  # A number is the pods' port, and not the Service's.
    return (_named(each, ids.SERVICE, obj.namespace, port) for each in backends if each.get("weight") != 0)


def _of_autoscaler(obj: ObjectId, body: Json) -> Iterator[Reference]:
    target = mapping(body, "spec", AUTOSCALERS[obj.type])
    group = group_of(text(target, "apiVersion") or "apps/v1")
    yield _named(target, Kind(group, ids.DEPLOYMENT.kind), obj.namespace)


def _of_binding(obj: ObjectId, body: Json) -> Iterator[Reference]:
    kind, name = text(body, "roleRef", "kind"), text(body, "roleRef", "name")
    if not (name in _BUILT_IN_ROLES and kind != "Role") and not name.startswith(_BUILT_IN_PREFIXES):
        yield Reference(ObjectId(_RBAC, kind, obj.namespace if kind == "Role" else "", name))
    accounts = (each for each in mappings(body, "subjects") if text(each, "kind") == ids.SERVICE_ACCOUNT.kind)
    yield from (_named(each, ids.SERVICE_ACCOUNT, obj.namespace) for each in accounts)


def _of_caller(obj: ObjectId, body: Json) -> Iterator[Reference]:
    """A webhook that fails open counts too: it stops enforcing, and nothing else says so."""
    for client in (mapping(body, "spec"), *(mapping(each, "clientConfig") for each in mappings(body, "webhooks"))):
        service = mapping(client, "service")
        yield _named(service, ids.SERVICE, "", _name_or_number(service, "port") or "443")


def _keys(body: Json) -> Iterator[str]:
    for field in _KEY_FIELDS:
        yield from map(str, mapping(body, field))
    # A scan reads no values. A key that a manager owns exists, and only a key that none owns goes unseen.
    for entry in mappings(body, "metadata", "managedFields"):
        for field in _KEY_FIELDS:
            yield from (key[2:] for key in mapping(entry, "fieldsV1", f"f:{field}"))


def _service_ports(body: Json) -> Iterator[str]:
    for port in mappings(body, "spec", "ports"):
        yield text(port, "name")
        yield _name_or_number(port, "port")


_REFERRERS: dict[Kind, Callable[[ObjectId, Json], Iterator[Reference]]] = {
    ids.SERVICE: _of_service,
    Kind("networking.k8s.io", "Ingress"): _of_ingress,
    **{Kind(_GATEWAY_API, f"{each}Route"): _of_route for each in ("HTTP", "GRPC", "TLS", "TCP", "UDP")},
    _GATEWAY: _of_gateway,
    Kind("route.openshift.io", "Route"): _of_openshift_route,
    **dict.fromkeys(AUTOSCALERS, _of_autoscaler),
    **dict.fromkeys(BINDINGS, _of_binding),
    **dict.fromkeys((ids.API_SERVICE, *ids.WEBHOOK_CONFIGURATIONS), _of_caller),
}
_PARTS: dict[Kind, Callable[[Json], Iterator[str]]] = {
    SECRET: _keys,
    CONFIG_MAP: _keys,
    ids.SERVICE: _service_ports,
    _GATEWAY: lambda body: (text(each, "name") for each in mappings(body, "spec", "listeners")),
}
