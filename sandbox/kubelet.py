"""A stand-in for the kubelet: it runs nothing, and writes the status that a healthy pod would get."""

import threading
from contextlib import suppress
from datetime import UTC, datetime

from urllib3.exceptions import HTTPError

from sandbox.client import Client, Json, Refused, path

# A pod with this label or annotation is left alone, until the mark is removed.
HOLD = "sandbox/hold"


class Kubelet:
    """A fake kubelet, as a context manager. Hook and Job pods succeed at once; all others become ready."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._stopped = threading.Event()

    def __enter__(self) -> "Kubelet":
        threading.Thread(target=self._serve, name="sandbox-kubelet", daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopped.set()

    def _serve(self) -> None:
        while not self._stopped.is_set():
            try:
                self._follow()
            except (Refused, HTTPError, ValueError):  # The API server is down, or stopped during an answer.
                self._stopped.wait(0.2)

    def _follow(self) -> None:
        pods = self._client.get(path("pods"))
        for pod in pods["items"] or ():
            self._admit(pod)
        for event in self._client.watch(path("pods"), pods["metadata"]["resourceVersion"], 60):
            if self._stopped.is_set() or event["type"] == "ERROR":
                return
            if event["type"] != "DELETED":
                self._admit(event["object"])

    def _admit(self, pod: Json) -> None:
        metadata = pod["metadata"]
        marks = {**metadata.get("labels", {}), **metadata.get("annotations", {})}
        if HOLD in marks or pod["status"].get("phase") != "Pending" or "deletionTimestamp" in metadata:
            return
        ends = "helm.sh/hook" in marks or any(owner["kind"] == "Job" for owner in metadata.get("ownerReferences", ()))
        with suppress(Refused):  # The pod may have been deleted.
            self._client.write_status(
                path("pods", metadata["namespace"], metadata["name"]),
                pod_status(pod, "Succeeded" if ends else "Running"),
            )


def pod_status(pod: Json, phase: str) -> Json:
    """The status of a pod that is `Running` and ready, or has `Succeeded` or `Failed`."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def container(spec: Json, phase: str) -> Json:
        ended = {"exitCode": 1, "reason": "Error"} if phase == "Failed" else {"exitCode": 0, "reason": "Completed"}
        running = phase == "Running"
        state = {"running": {"startedAt": now}} if running else {"terminated": {**ended, "finishedAt": now}}
        return {"name": spec["name"], "image": spec["image"], "ready": running, "restartCount": 0, "state": state}

    ready = str(phase == "Running")
    conditions = {"PodScheduled": "True", "Initialized": "True", "ContainersReady": ready, "Ready": ready}
    return {
        "phase": phase,
        "startTime": now,
        "conditions": [
            {"type": kind, "status": value, "lastTransitionTime": now} for kind, value in conditions.items()
        ],
        "containerStatuses": [container(spec, phase) for spec in pod["spec"]["containers"]],
        "initContainerStatuses": [
            container(spec, phase if spec.get("restartPolicy") == "Always" else "Succeeded")
            for spec in pod["spec"].get("initContainers", ())
        ],
    }
