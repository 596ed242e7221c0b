"""Pods that crash, fail their probe or never start. Each operation adds a Deployment of its own to the release."""

from collections.abc import Callable

from sandbox.client import Json, path
from sandbox.kubelet import HOLD, pod_status
from sandbox.soak.lane import Lane
from sandbox.soak.needs import worker


def crash_pod(lane: Lane) -> None:
    waiting = {"waiting": {"reason": "CrashLoopBackOff"}}
    crashed = {"restartCount": 1, "state": waiting, "lastState": {"terminated": {"exitCode": 1, "reason": "Error"}}}
    _break_pod(lane, "WorkloadFailing", container_status=crashed)


def fail_probe(lane: Lane) -> None:
    _break_pod(lane, "WorkloadUnavailable", container_status={})


def _break_pod(lane: Lane, check: str, *, container_status: Json) -> None:
    """Makes a ready pod unready, as its kubelet would. The finding must resolve once the pod is ready again."""
    name = lane.new_name()
    deployment = worker(name)
    deployment["spec"]["template"]["spec"]["containers"][0]["readinessProbe"] = {"httpGet": {"port": 8080}}
    with lane.extra_objects(deployment):
        _wait_for_status(lane, name, "a ready pod", _has_ready_pod)
        [pod] = _pods(lane, f"worker={name}")
        status = pod_status(pod, "Running")
        status["containerStatuses"][0] |= {"ready": False, **container_status}
        for condition in status["conditions"]:
            if condition["type"] in ("Ready", "ContainersReady"):
                condition["status"] = "False"
        _write_status(lane, pod, status)
        _wait_for_status(lane, name, "no ready pod", lambda status: not _has_ready_pod(status))
        lane.expect_incident(check, f"Deployment/{name}")
        _write_status(lane, pod, pod_status(pod, "Running"))
        _wait_for_status(lane, name, "a ready pod again", _has_ready_pod)
        lane.expect_resolved()


def stall_rollout(lane: Lane) -> None:
    """The old pod serves, and the new pod starts only after the rollout's deadline."""
    name = lane.new_name()
    held = worker(name)
    held["spec"]["progressDeadlineSeconds"] = 1
    held["spec"]["template"]["metadata"]["labels"] = {"worker": name, HOLD: "true"}
    with lane.extra_objects(worker(name)):
        _wait_for_status(lane, name, "a ready pod", _has_ready_pod)
        lane.run("upgrade", values=lane.new_values(extraObjects=[held]))
        _wait_for_status(
            lane, name, "a stalled rollout", lambda status: _has_reason(status, "ProgressDeadlineExceeded")
        )
        lane.expect_incident("RolloutStalled", f"Deployment/{name}")
        [pod] = _pods(lane, f"worker={name},{HOLD}")
        _write_status(lane, pod, pod_status(pod, "Running"))
        _wait_for_status(lane, name, "a complete rollout", lambda status: _has_reason(status, "NewReplicaSetAvailable"))
        lane.expect_resolved()


def _wait_for_status(lane: Lane, name: str, what: str, condition: Callable[[Json], bool]) -> None:
    """Waits for the Deployment's controller, so that the controller's delay does not count against the daemon."""
    deployment = path("deployments", lane.namespace, name)
    lane.wait_for_cluster(f"{name} to have {what}", lambda: condition(lane.client.get(deployment)["status"]))


def _has_ready_pod(status: Json) -> bool:
    return bool(status.get("readyReplicas"))


def _has_reason(status: Json, reason: str) -> bool:
    return any(condition["reason"] == reason for condition in status.get("conditions", ()))


def _pods(lane: Lane, labels: str) -> list[Json]:
    return lane.wait_for_cluster(
        f"a pod with {labels}", lambda: lane.client.items(path("pods", lane.namespace), labels)
    )


def _write_status(lane: Lane, pod: Json, status: Json) -> None:
    lane.cluster.read(lambda: lane.client.write_status(path("pods", lane.namespace, pod["metadata"]["name"]), status))


WEIGHTS = {crash_pod: 3, fail_probe: 3, stall_rollout: 3}
