"""Reads what a workload's pod template refers to."""

from collections.abc import Iterator
from sys import intern

from guardian.health.conditions import condition, count
from guardian.model import ids
from guardian.model.changes import Images
from guardian.model.fields import Json, mapping, mappings, number, text
from guardian.model.ids import Kind, ObjectId
from guardian.model.specs import PodTemplate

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
_SELF_HEALING = {("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")}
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
    # A StatefulSet replaces each volume that has the name of one of its claim templates.
    replaced = _claim_templates(obj) if kind == ids.STATEFUL_SET else []
    names = dict.fromkeys(pair for pair in _required(pod, replaced) if pair[1] and pair not in _SELF_HEALING)
    pull_secrets = (text(secret, "name") for secret in mappings(pod, "imagePullSecrets"))
    return PodTemplate(
        {intern(key): value for key, value in mapping(template, "metadata", "labels").items()},
        tuple(ObjectId("", needed, namespace, name) for needed, name in names),
        tuple(ObjectId("", "Secret", namespace, name) for name in pull_secrets if name),
        _is_in_use(kind, obj),
        *((_claims(obj, namespace), _claims_epoch(obj)) if kind == ids.STATEFUL_SET else ((), "")),
        _images(pod),
    )


def _images(pod: Json) -> Images:
    containers = *mappings(pod, "containers"), *mappings(pod, "initContainers")
    return tuple((intern(text(each, "name")[:63]), intern(text(each, "image")[:_LONGEST_IMAGE])) for each in containers)


def _required(pod: Json, replaced_volumes: list[str]) -> Iterator[tuple[str, str]]:
    """Yields the kind and the name of each reference that is not optional. A name may be empty."""
    yield "ServiceAccount", text(pod, "serviceAccountName") or text(pod, "serviceAccount")
    containers = [*mappings(pod, "containers"), *mappings(pod, "initContainers")]
    for container in (each for each in containers if "env" in each or "envFrom" in each):
        for variable in mappings(container, "env"):
            if source := mapping(variable, "valueFrom"):
                yield from _either(source, "secretKeyRef", "configMapKeyRef")
        for source in mappings(container, "envFrom"):
            yield from _either(source, "secretRef", "configMapRef")
    if not (volumes := [each for each in mappings(pod, "volumes") if text(each, "name") not in replaced_volumes]):
        return
    mounted = {
        text(use, "name") for c in containers for key in ("volumeMounts", "volumeDevices") for use in mappings(c, key)
    }
    for volume in volumes:
        # The kubelet skips a volume that no container mounts. The scheduler still waits for its claim.
        if text(volume, "name") not in mounted and "persistentVolumeClaim" not in volume:
            continue
        for source in mappings(volume, "projected", "sources"):
            yield from _either(source, "secret", "configMap")
        for key in _VOLUME_SOURCES.keys() & volume.keys():
            needed, path = _VOLUME_SOURCES[key]
            if mapping(volume, key).get("optional") is not True:
                yield needed, text(volume, key, *path)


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
