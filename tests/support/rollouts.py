"""Waits for workloads to start, so that a test's check does not race with the controllers."""

from sandbox.client import Client, Json, path
from sandbox.kubelet import HOLD
from sandbox.waiting import wait_until


def wait_for_rollouts(client: Client, *namespaces: str) -> None:
    """Returns once each workload in these namespaces is ready, or has got as far as the test allows it to get."""
    for namespace in namespaces:
        try:
            wait_until(lambda namespace=namespace: not _starting(client, namespace))
        except TimeoutError:
            raise TimeoutError(f"{_starting(client, namespace)} in {namespace} did not become ready") from None


def _starting(client: Client, namespace: str) -> list[str]:
    return [
        f"{plural}/{obj['metadata']['name']}"
        for plural, is_starting in _KINDS.items()
        for obj in client.items(path(plural, namespace))
        if "deletionTimestamp" not in obj["metadata"] and is_starting(obj)
    ]


def _pod_is_starting(pod: Json) -> bool:
    return pod["status"].get("phase") == "Pending" and not _is_held(pod)


def _is_rolling_out(workload: Json) -> bool:
    spec, status = workload["spec"], workload.get("status", {})
    if status.get("observedGeneration") != workload["metadata"]["generation"]:
        return True
    refused = any(condition["type"] == "ReplicaFailure" for condition in status.get("conditions", ()))
    if refused or spec.get("paused") or _is_held(spec["template"]):
        return False
    counts = "replicas", "updatedReplicas", "availableReplicas"
    return any(status.get(count, 0) != spec["replicas"] for count in counts)


def _is_held(pod: Json) -> bool:
    return any(HOLD in pod["metadata"].get(marks, {}) for marks in ("labels", "annotations"))


_KINDS = {"deployments": _is_rolling_out, "statefulsets": _is_rolling_out, "pods": _pod_is_starting}
