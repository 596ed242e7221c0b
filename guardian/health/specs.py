"""Reduces a live object's spec to the facts that checks need, such as what a pod template refers to."""

import re
from collections.abc import Callable, Iterator
from sys import intern

from guardian.core import ids
from guardian.core.fields import Json, mapping, mappings, moment, number, text
from guardian.core.ids import Kind, ObjectId
from guardian.core.text import some
from guardian.core.view import (
    AccountSpec,
    ApiServiceSpec,
    ClaimSpec,
    CustomSpec,
    NamespaceSpec,
    PodTemplate,
    ServiceSpec,
    Spec,
    Webhook,
    WebhooksSpec,
)
from guardian.health.conditions import changed_at, condition, count, has_status_subresource, reason
from guardian.health.workloads import has_health

TEMPLATE_PATHS: dict[Kind, tuple[str, ...]] = {
    **dict.fromkeys(
        (ids.DEPLOYMENT, ids.STATEFUL_SET, ids.DAEMON_SET, ids.REPLICA_SET, ids.JOB, ids.ROLLOUT), ("spec", "template")
    ),
    Kind("", "ReplicationController"): ("spec", "template"),
    Kind("apps.openshift.io", "DeploymentConfig"): ("spec", "template"),
    ids.CRON_JOB: ("spec", "jobTemplate", "spec", "template"),
    ids.POD: (),
}
# For each kind of volume: what it refers to, and the path of that object's name.
_VOLUME_SOURCES: dict[str, tuple[str, tuple[str, ...]]] = {
    "secret": ("Secret", ("secretName",)),
    "configMap": ("ConfigMap", ("name",)),
    "persistentVolumeClaim": (ids.CLAIM.kind, ("claimName",)),
    "csi": ("Secret", ("nodePublishSecretRef", "name")),
    "azureFile": ("Secret", ("secretName",)),
    **dict.fromkeys(
        ("cephfs", "cinder", "flexVolume", "iscsi", "rbd", "scaleIO", "storageos"), ("Secret", ("secretRef", "name"))
    ),
}
# Kubernetes puts these back by itself.
_SELF_HEALING = {
    ("ServiceAccount", "default"),
    ("ConfigMap", "kube-root-ca.crt"),
    (ids.PRIORITY_CLASS.kind, "system-cluster-critical"),
    (ids.PRIORITY_CLASS.kind, "system-node-critical"),
}
_COUNTS = "observedGeneration", "readyReplicas", "replicas", "updatedReplicas"
_DAEMON_SET_COUNTS = "observedGeneration", "numberReady", "currentNumberScheduled", "updatedNumberScheduled"
_MOST_CLAIMS = 1000
_LONGEST_IMAGE = 400


def pod_template(kind: Kind, obj: Json, namespace: str) -> PodTemplate | None:
    """Returns None for a Job or Pod that has ended, because it needs nothing any more."""
    template = mapping(obj, *TEMPLATE_PATHS[kind])
    pod = mapping(template, "spec")
    if not pod or (kind in (ids.JOB, ids.POD) and _has_ended(obj)):
        return None
    containers, account = containers_of(pod), _account_name(pod)
    names = dict.fromkeys([("ServiceAccount", account), *_required(pod, containers, used_volumes(kind, obj, pod))])
    required = [_needed_object(namespace, *pair) for pair in names if pair[1] and pair not in _SELF_HEALING]
    pull_secrets = [
        ObjectId("", "Secret", namespace, name)
        for secret in mappings(pod, "imagePullSecrets")
        if (name := text(secret, "name"))
    ]
    return PodTemplate(
        {intern(key): value for key, value in mapping(template, "metadata", "labels").items()},
        tuple(required),
        tuple(pull_secrets),
        _is_in_use(kind, obj),
        *((_claims(obj, namespace), _claims_epoch(obj)) if kind == ids.STATEFUL_SET else ((), "")),
        tuple(map(_image, containers)),
        intern(account),
    )


def _needed_object(namespace: str, kind: str, name: str) -> ObjectId:
    if kind == ids.PRIORITY_CLASS.kind:
        return ObjectId(*ids.PRIORITY_CLASS, "", name)
    return ObjectId("", kind, namespace, name)


def _account_name(pod: Json) -> str:
    return text(pod, "serviceAccountName") or text(pod, "serviceAccount") or "default"


def containers_of(pod: Json) -> list[Json]:
    return mappings(pod, "containers") + mappings(pod, "initContainers")


def _image(container: Json) -> tuple[str, str]:
    return intern(text(container, "name")[:63]), intern(text(container, "image")[:_LONGEST_IMAGE])


def _required(pod: Json, containers: list[Json], volumes: list[Json]) -> Iterator[tuple[str, str]]:
    """Yields the kind and the name of each reference that is not optional. A name may be empty."""
    yield ids.PRIORITY_CLASS.kind, text(pod, "priorityClassName")
    for container in containers:
        for variable in mappings(container, "env"):
            if source := mapping(variable, "valueFrom"):
                yield from _either(source, "secretKeyRef", "configMapKeyRef")
        for source in mappings(container, "envFrom"):
            yield from _either(source, "secretRef", "configMapRef")
    for volume in volumes:
        for source in mappings(volume, "projected", "sources"):
            yield from _either(source, "secret", "configMap")
        for key in _VOLUME_SOURCES.keys() & volume.keys():
            needed, path = _VOLUME_SOURCES[key]
            if mapping(volume, key).get("optional") is not True:
                yield needed, text(volume, key, *path)


def used_volumes(kind: Kind, obj: Json, pod: Json) -> list[Json]:
    if "volumes" not in pod:
        return []
    # A StatefulSet replaces each volume that has the name of one of its claim templates.
    replaced = _claim_templates(obj) if kind == ids.STATEFUL_SET else []
    volumes = [each for each in mappings(pod, "volumes") if text(each, "name") not in replaced]
    containers = containers_of(pod)
    mounted = {
        text(use, "name") for c in containers for key in ("volumeMounts", "volumeDevices") for use in mappings(c, key)
    }
    # The kubelet skips a volume that no container mounts. The scheduler still waits for its claim.
    return [each for each in volumes if text(each, "name") in mounted or "persistentVolumeClaim" in each]


def _either(source: Json, secret_key: str, config_map_key: str) -> Iterator[tuple[str, str]]:
    for needed, key in (("Secret", secret_key), ("ConfigMap", config_map_key)):
        if (reference := mapping(source, key)) and reference.get("optional") is not True:
            yield needed, text(reference, "name")


def _has_ended(obj: Json) -> bool:
    ended_job = condition(obj, "Complete", "True") or condition(obj, "Failed", "True")
    return bool(ended_job) or text(obj, "status", "phase") in ("Succeeded", "Failed")


def _is_in_use(kind: Kind, obj: Json) -> bool:
    """Whether more pods are ready than there are pods of older templates."""
    if kind == ids.POD:
        return bool(condition(obj, "Ready", "True"))
    status, generation = mapping(obj, "status"), count(obj, "metadata", "generation")
    if kind == ids.JOB:
        return count(status, "ready") > 0
    keys = _DAEMON_SET_COUNTS if kind == ids.DAEMON_SET else _COUNTS
    observed, ready, pods, updated = (number(status, key) or 0 for key in keys)
    if kind == ids.REPLICA_SET:  # It never updates its pods.
        return generation == 1 and ready > 0
    return observed >= generation and ready > max(pods - updated, 0)


def _claim_templates(obj: Json) -> list[str]:
    return [text(template, "metadata", "name") for template in mappings(obj, "spec", "volumeClaimTemplates")]


def _claims(obj: Json, namespace: str) -> tuple[ObjectId, ...]:
    first, name = count(obj, "spec", "ordinals", "start"), text(obj, "metadata", "name")
    ordinals = range(first, first + min(count(obj, "spec", "replicas", default=1), _MOST_CLAIMS))
    prefixes = _claim_templates(obj)
    return tuple(ObjectId(*ids.CLAIM, namespace, f"{prefix}-{name}-{n}") for prefix in prefixes for n in ordinals)


def _claims_epoch(obj: Json) -> str:
    if text(obj, "spec", "persistentVolumeClaimRetentionPolicy", "whenScaled") != "Delete":
        return ""
    return f"{text(obj, 'metadata', 'uid')}/{count(obj, 'metadata', 'generation')}"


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


def _account(obj: Json) -> AccountSpec | None:
    if not (names := [text(secret, "name") for secret in mappings(obj, "imagePullSecrets")]):
        return None
    generated = f"{text(obj, 'metadata', 'name')}-dockercfg-"  # OpenShift makes this one, and replaces it.
    own = tuple(name for name in names if name and not name.startswith(generated))
    return AccountSpec(own) if own else None


def _service(obj: Json) -> ServiceSpec:
    spec = mapping(obj, "spec")
    external = spec.get("type") == "ExternalName"
    return ServiceSpec(
        {} if external else {intern(k): value for k, value in mapping(spec, "selector").items()}, external
    )


def _claim(obj: Json) -> ClaimSpec:
    spec = mapping(obj, "spec")
    prefilled = bool(spec.get("dataSource") or spec.get("dataSourceRef"))
    bound = text(obj, "status", "phase") in ("Bound", "Lost")
    return ClaimSpec(text(spec, "volumeName"), bound, prefilled, moment(obj, "metadata", "creationTimestamp") or 0)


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
    return CustomSpec(count(obj, "metadata", "generation") if has_status_subresource(obj) or "status" not in obj else 0)


_BY_KIND: dict[Kind, Callable[[Json], Spec | None]] = {
    ids.SERVICE_ACCOUNT: _account,
    ids.SERVICE: _service,
    ids.CLAIM: _claim,
    ids.NAMESPACE: _namespace,
    ids.API_SERVICE: _api_service,
    **dict.fromkeys(ids.WEBHOOK_CONFIGURATIONS, read_webhooks),
}
