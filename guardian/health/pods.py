"""Diagnoses why one pod is unhealthy."""

import re
from collections.abc import Sequence

from guardian.health.conditions import changed_at, condition, count
from guardian.health.containers import Container, containers_of, diagnose_container
from guardian.health.events import Event, absent_config, is_cache_sync_error, latest
from guardian.model.fields import Json, mapping, moment, text
from guardian.model.health import Diagnosis

_DISPLACED = ("Evicted", "Preempting", "NodeLost", "NodeShutdown", "Shutdown", "Terminated", "NodeAffinity")


def was_displaced(pod: Json) -> bool:
    """Whether the cluster evicted or rejected the pod. That says nothing about the workload's health."""
    why = text(pod, "status", "reason")
    refused_by_node = why.startswith("OutOf") or why == "UnexpectedAdmissionError"
    return why in _DISPLACED or refused_by_node or bool(condition(pod, "DisruptionTarget", "True"))


def is_relevant(pod: Json) -> bool:
    return not (text(pod, "metadata", "deletionTimestamp") or was_displaced(pod))


def unready_since(pod: Json) -> float | None:
    if condition(pod, "Ready", "True") or text(pod, "status", "phase") in ("Succeeded", "Failed"):
        return None
    waiting = condition(pod, "Ready") or condition(pod, "PodScheduled", "False")
    return changed_at(waiting) or moment(pod, "metadata", "creationTimestamp")


def last_restart(pod: Json) -> float | None:
    """Returns when a container that runs now was last started again."""
    times = (moment(c.state("running"), "startedAt") for c in containers_of(pod) if count(c.status, "restartCount"))
    return max(filter(None, times), default=None)


def diagnose_pod(pod: Json, events: Sequence[Event]) -> Diagnosis | None:
    if not is_relevant(pod) or text(pod, "status", "phase") == "Succeeded":
        return None
    containers = containers_of(pod)
    found = [diagnosis for container in containers if (diagnosis := diagnose_container(container, pod, events))]
    diagnosis = min(found, key=lambda diagnosis: diagnosis.running is not None, default=None)
    if diagnosis is None and (since := unready_since(pod)):
        diagnosis = _unscheduled(pod) or _unmounted(containers, events) or _unready(containers, events)
        diagnosis = diagnosis and diagnosis._replace(since=since)
    return diagnosis and diagnosis._replace(pod=text(pod, "metadata", "name"))


def _unscheduled(pod: Json) -> Diagnosis | None:
    refused = condition(pod, "PodScheduled", "False")
    if text(refused, "reason") != "Unschedulable":
        return None
    why = re.split(r"\.? (?:no new claims|preemption:)", text(refused, "message"))[0].rstrip(". ")[:400]
    advice = "Add nodes, or relax its requests, selectors or tolerations."
    return Diagnosis("unschedulable", f"no node can take the pod{': ' + why if why else ''}", advice)


def _unmounted(containers: list[Container], events: Sequence[Event]) -> Diagnosis | None:
    events = [event for event in events if not is_cache_sync_error(event.message)]
    # The kubelet follows each real reason with a timeout that names none.
    specific = [event for event in events if 'for volume "' in event.message]
    event = latest(specific or events, "FailedMount", "FailedAttachVolume")
    if event is None or any(c.state("running") or c.state("terminated") for c in containers):
        return None
    if (since_then := latest(events, "Pulling", "Pulled", "Created")) and since_then.last >= event.last:
        return None
    name = re.search(r'for volume "([\w.-]{1,253})"', event.message)
    problem = f"the volume {name[1]} will not mount" if name else "a volume will not mount"
    if absent := absent_config(event.message):
        return Diagnosis("volume", f"{problem}, as {absent} does not exist", "Create it.", fatal=True)
    if "Multi-Attach" in event.message:
        return Diagnosis(
            "volume", f"{problem}, as another node still has it", "Delete the pod that still uses the volume."
        )
    return Diagnosis("volume", problem, "The pod's Events have the driver's reason.")


def _unready(containers: list[Container], events: Sequence[Event]) -> Diagnosis | None:
    for container in containers:
        if not container.state("running") or container.status.get("ready") is True:
            continue
        if container.runs_once:
            return Diagnosis("init-running", f"{container} has not finished", "Read its log.", container=container.name)
        kind = "startup" if container.status.get("started") is False and container.probe("startup") else "readiness"
        failure = container.probe_failure(kind, events)
        if failure or mapping(container.spec, f"{kind}Probe"):
            answer = re.search(
                r"statuscode: \d{3}|connection refused|deadline exceeded", failure.message if failure else ""
            )
            problem = (
                f"{container} {'fails' if failure else 'has not passed'} its {container.probe(kind) or kind + ' probe'}"
            )
            advice = "Read its log, and check the probe's port and path."
            detail = f" ({answer[0]})" if answer else ""
            return Diagnosis(f"{kind}-probe", problem + detail, advice, container=container.name)
    return None
