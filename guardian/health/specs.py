"""Reduces a live object's spec to the facts that checks need, with one function for each kind."""

import re
from collections.abc import Callable
from sys import intern

from guardian.health.conditions import changed_at, condition, count, reason
from guardian.health.templates import TEMPLATE_PATHS, pod_template
from guardian.health.workloads import has_health
from guardian.model import ids
from guardian.model.fields import Json, mapping, mappings, text
from guardian.model.ids import Kind, ObjectId
from guardian.model.specs import (
    ApiServiceSpec,
    ClaimSpec,
    CustomSpec,
    NamespaceSpec,
    ServiceSpec,
    Spec,
    Webhook,
    WebhooksSpec,
)
from guardian.model.text import some

_NAME = r"[\w./-]{1,253}"
# For each condition of a terminating namespace: how its message names the blockers, and what to say of them.
_NAMESPACE_BLOCKERS = (
    (
        "NamespaceDeletionDiscoveryFailure",
        rf"({_NAME}/v\w+): ",
        "the API {} does not answer; fix or delete its APIService",
    ),
    ("NamespaceFinalizersRemaining", rf"({_NAME}) in \d+ resource", "finalizers hold its objects: {}"),
    ("NamespaceContentRemaining", r"([\w.-]{1,253}?)\.? has \d+ resource", "it still holds {}"),
)


def is_read_whole(kind: Kind) -> bool:
    """Whether a check needs more of this kind than its metadata."""
    return kind in _BY_KIND or kind in TEMPLATE_PATHS or has_health(kind)


def read_spec(kind: Kind, obj: Json, namespace: str) -> Spec | None:
    if kind in TEMPLATE_PATHS:
        return pod_template(kind, obj, namespace)
    if read := _BY_KIND.get(kind):
        return read(obj)
    return _custom(obj) if kind.custom else None


def _service(obj: Json) -> ServiceSpec:
    spec = mapping(obj, "spec")
    external = spec.get("type") == "ExternalName"
    return ServiceSpec(
        {} if external else {intern(k): value for k, value in mapping(spec, "selector").items()}, external
    )


def _claim(obj: Json) -> ClaimSpec:
    spec = mapping(obj, "spec")
    prefilled = bool(spec.get("dataSource") or spec.get("dataSourceRef"))
    return ClaimSpec(text(spec, "volumeName"), text(obj, "status", "phase") in ("Bound", "Lost"), prefilled)


def read_webhooks(obj: Json) -> WebhooksSpec:
    return WebhooksSpec(
        tuple(
            Webhook(
                text(webhook, "name"),
                _service_id(mapping(webhook, "clientConfig", "service")),
                bool(text(webhook, "clientConfig", "caBundle")),
            )
            for webhook in mappings(obj, "webhooks")
            if webhook.get("failurePolicy") != "Ignore"
        )
    )


def _api_service(obj: Json) -> ApiServiceSpec:
    down = condition(obj, "Available", "False", "Unknown")
    return ApiServiceSpec(_service_id(mapping(obj, "spec", "service")), not down, reason(down), changed_at(down))


def _service_id(reference: Json) -> ObjectId | None:
    return ObjectId(*ids.SERVICE, text(reference, "namespace"), text(reference, "name")) if reference else None


def _namespace(obj: Json) -> NamespaceSpec | None:
    for kind, pattern, words in _NAMESPACE_BLOCKERS:
        if names := re.findall(pattern, text(condition(obj, kind, "True"), "message")[:2000]):
            return NamespaceSpec(f"The namespace cannot finish terminating, because {words.format(some(names))}.")
    return None


def _custom(obj: Json) -> CustomSpec:
    apart = any(entry.get("subresource") == "status" for entry in mappings(obj, "metadata", "managedFields"))
    return CustomSpec(count(obj, "metadata", "generation") if apart or "status" not in obj else 0)


_BY_KIND: dict[Kind, Callable[[Json], Spec | None]] = {
    ids.SERVICE: _service,
    ids.CLAIM: _claim,
    ids.NAMESPACE: _namespace,
    ids.API_SERVICE: _api_service,
    **dict.fromkeys(ids.WEBHOOK_CONFIGURATIONS, read_webhooks),
}
