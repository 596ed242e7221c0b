"""Diagnoses why a pod is unhealthy, from its status and from Events.

Reasons change between polls, so restart counts and last states count too. An Event may quote values, so only known
parts of it are passed on.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from guardian.core.fields import Json, dig, mapping, mappings, moment, number, text
from guardian.core.health import Diagnosis
from guardian.core.times import DURATION_FORM, MINUTE, parse_duration
from guardian.health.conditions import changed_at, condition, count

_NAME = r'"?([\w.:/-]{1,253})"?'
_NO_ACCOUNT = rf"serviceaccount {_NAME} not found"
_NO_PRIORITY = r"no PriorityClass with name ([\w.-]{1,253}) was found"
_REFUSALS = (
    (
        r"(?:exceeded|failed) quota: ([\w.-]{1,253})",
        "the quota {}",
        "Raise the quota, or fit the pods' resources to it.",
    ),
    (rf"violates PodSecurity {_NAME}", "Pod Security ({})", "Fix the pods' securityContext."),
    (rf"admission webhook {_NAME}", "the admission webhook {}", "The hint shows the webhook's reason."),
    (rf"failed calling webhook {_NAME}", "the webhook {}, which does not answer", "Fix that webhook."),
    (r"ValidatingAdmissionPolicy '([\w.-]{1,253})'", "the admission policy {}", "The hint shows the policy's reason."),
    (_NO_ACCOUNT, "the API server, as there is no ServiceAccount {}", "Create it."),
    (_NO_PRIORITY, "the API server, as there is no PriorityClass {}", "Create it."),
    (r"(?:maximum|minimum) (\w{1,30}) usage per", "a LimitRange on {}", "Fit the pods' resources to it."),
)
_ABSENT = re.compile(rf"(?i)\b(secret|configmap) {_NAME} not found")
_ABSENT_KEY = re.compile(rf"(?i)couldn't find key ([\w.-]{{1,253}}) in (secret|configmap) {_NAME}")
UNBOUND = Diagnosis("claim-unbound", "no volume is bound to it", "Check its volume, or its class's provisioner.")
_KINDS = {"secret": "Secret", "configmap": "ConfigMap"}


class Event(NamedTuple):
    reason: str
    message: str
    container: str
    first: float | None
    last: float


def read_event(event: Json) -> Event:
    first = moment(event, "firstTimestamp") or moment(event, "eventTime")
    last = moment(event, "series", "lastObservedTime") or moment(event, "lastTimestamp") or first
    container = text(event, "involvedObject", "fieldPath").partition("{")[2].rstrip("}")
    return Event(text(event, "reason"), text(event, "message")[:2000], container, first, last or 0)


def latest(events: Iterable[Event], *reasons: str) -> Event | None:
    return max((event for event in events if event.reason in reasons), key=lambda event: event.last, default=None)


def is_cache_sync_error(message: str) -> bool:
    return "failed to sync" in message and "cache" in message


def absent_object(message: str) -> tuple[str, str] | None:
    """Returns the kind and name of the object that Kubernetes reports as missing."""
    if found := _ABSENT.search(message):
        return _KINDS[found[1].lower()], found[2]
    if found := re.search(_NO_PRIORITY, message):
        return "PriorityClass", found[1]
    found = re.search(_NO_ACCOUNT, message)
    return ("ServiceAccount", found[1]) if found else None


def absent_config(message: str) -> str:
    """Names the Secret, ConfigMap or key that a kubelet's message reports as missing, if any."""
    if found := _ABSENT.search(message):
        return f"the {_KINDS[found[1].lower()]} {found[2]}"
    if found := _ABSENT_KEY.search(message):
        return f"the key {found[1]} of the {_KINDS[found[2].lower()]} {found[3]}"
    return ""


def refusal(message: str, since: float | None) -> Diagnosis:
    for pattern, who, advice in _REFUSALS:
        if found := re.search(pattern, message):
            problem = f"its pods are refused by {who.format(found[1])}"
            return Diagnosis("pods-refused", problem, advice, True, since, lacks=absent_object(message))
    return Diagnosis("pods-refused", "the API server refuses its pods", "The hint shows why.", True, since)


def diagnose_claim(events: Iterable[Event]) -> Diagnosis | None:
    waits = ("WaitForFirstConsumer", "WaitForPodScheduled")
    events = list(events)
    # A provisioner's failures alternate with the controller's notes that it is waiting for that provisioner.
    event = latest(events, "ProvisioningFailed", *waits) or latest(events, "FailedBinding", "ExternalProvisioning")
    if event is None or event.reason in waits:
        return None
    if event.reason != "ProvisioningFailed":
        return UNBOUND._replace(since=event.first)
    absent = re.search(rf"storageclass\S* {_NAME} not found", event.message)
    why = f": there is no StorageClass {absent[1]}" if absent else ""
    advice = "Create that class, or name another." if absent else "Its Events have the provisioner's reason."
    return Diagnosis("provisioning-failed", f"its volume cannot be provisioned{why}", advice, True, event.first)


_FIRST_BACK_OFF, _LONGEST_BACK_OFF = 10, 5 * MINUTE
_BACK_OFF_RESET = 10 * MINUTE  # after a run this long, the kubelet starts its back-off anew
_CRASH_LOOP_RESTARTS = 3  # A running container with fewer restarts is not in a crash loop.
_IMAGE_REASONS = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError")


@dataclass(frozen=True, slots=True)
class Container:
    spec: Json
    status: Json
    init: bool

    def __str__(self) -> str:
        return f"{'init container' if self.runs_once else 'sidecar' if self.init else 'container'} {self.name}"

    @property
    def name(self) -> str:
        return text(self.status, "name")

    @property
    def runs_once(self) -> bool:
        return self.init and text(self.spec, "restartPolicy") != "Always"

    def state(self, name: str) -> Json:
        return mapping(self.status, "state", name)

    def probe(self, kind: str) -> str:
        """Describes the probe, without its query or command, which can hold a password."""
        probe = mapping(self.spec, f"{kind}Probe")
        if path := text(probe, "httpGet", "path").partition("?")[0]:
            return f"{kind} probe on {path}"
        port = dig(probe, "tcpSocket", "port") or dig(probe, "grpc", "port")
        return f"{kind} probe{f' on port {port}' if port else ''}" if probe else ""

    def probe_failure(self, kind: str, events: Sequence[Event]) -> Event | None:
        own = (e for e in events if e.container in ("", self.name) and e.message.lower().startswith(kind))
        return latest(own, "Unhealthy")


def containers_of(pod: Json) -> list[Container]:
    found = []
    for specs, statuses in (("initContainers", "initContainerStatuses"), ("containers", "containerStatuses")):
        by_name = {text(spec, "name"): spec for spec in mappings(pod, "spec", specs)}
        for status in mappings(pod, "status", statuses):
            found.append(Container(by_name.get(text(status, "name"), {}), status, specs == "initContainers"))
    return found


def diagnose_container(container: Container, pod: Json, events: Sequence[Event]) -> Diagnosis | None:
    waiting = container.state("waiting")
    why, message = text(waiting, "reason"), text(waiting, "message")
    if why in _IMAGE_REASONS:
        cause, problem, advice = _image(container, why, message, events)
    elif why in ("CreateContainerConfigError", "CreateContainerError") and not is_cache_sync_error(message):
        cause, problem, advice = _config(message)
    else:
        return _crash(container, pod, events)
    began = [changed_at(condition(pod, "Ready", "False")), changed_at(condition(pod, "Initialized", "True"))]
    since = max(filter(None, began), default=moment(pod, "status", "startTime"))
    return Diagnosis(cause, f"{container} {problem}", advice, True, since, lacks=absent_object(message))


def _image(container: Container, why: str, message: str, events: Sequence[Event]) -> tuple[str, str, str]:
    image = text(container.spec, "image") or text(container.status, "image")
    if why == "InvalidImageName":
        # The name is not shown, because it could be a misplaced secret.
        return "image-invalid", "has an invalid image name", "Fix it."
    if why == "ErrImageNeverPull":
        return "image-not-found", f"may never pull {image}, and the node lacks it", "Change its imagePullPolicy."
    # An older kubelet gives the reason only while the state is ErrImagePull, and in an Event.
    event = latest((e for e in events if e.container == container.name and "Failed to pull" in e.message), "Failed")
    said = (message + (event.message if event else "")).lower()
    if "no match for platform" in said:
        return (
            "image-not-found",
            f"wants the image {image}, which is not built for its node",
            "Build it for that platform.",
        )
    if "toomanyrequests" in said or "too many requests" in said:
        return "image-pull", f"is refused the image {image} by a rate limit", "Log in to the registry, or use a mirror."
    if "x509" in said:
        return "image-pull", f"cannot pull the image {image}", "Make the nodes trust the registry's certificate."
    if re.search(r"unauthorized|access denied|forbidden|authentication required", said):
        return "image-pull", f"is denied the image {image}", "Check the image's name and the imagePullSecrets."
    if re.search(r"not found|manifest unknown", said):
        return "image-not-found", f"wants the image {image}, which is not found", "Push it, or fix its name or tag."
    return "image-pull", f"cannot pull the image {image}", "Check that the nodes can reach the registry."


def _config(message: str) -> tuple[str, str, str]:
    if absent := absent_config(message):
        return "missing-config", f"needs {absent}, which does not exist", "Create it."
    if "runAsNonRoot" in message:
        return "bad-config", "has runAsNonRoot, and its image does not name a non-root UID", "Set runAsUser."
    if "no command specified" in message or "executable file not found" in message:
        return "bad-command", "has no command that can be run", "Fix its command or its image."
    return "bad-config", "cannot be created", "The pod's Events say why."


def _crash(container: Container, pod: Json, events: Sequence[Event]) -> Diagnosis | None:
    ended, before = container.state("terminated"), mapping(container.status, "lastState", "terminated")
    last, restarts = ended or before, count(container.status, "restartCount")
    backing_off = text(container.state("waiting"), "reason") in ("CrashLoopBackOff", "RunContainerError")
    may_end = container.runs_once or (not container.init and text(pod, "spec", "restartPolicy") not in ("", "Always"))
    if ended and may_end and not number(ended, "exitCode"):
        return None
    began, finished = moment(last, "startedAt"), moment(last, "finishedAt")
    ran = finished - began if began and finished else 0
    running = moment(container.state("running"), "startedAt")
    pod_failed = bool(ended) and text(pod, "status", "phase") == "Failed"
    looping = (
        restarts >= (_CRASH_LOOP_RESTARTS if running else 1)
        and ran < _BACK_OFF_RESET
        and bool(ended or (running and before))
    )
    if not (backing_off or pod_failed or looping):
        return None
    cause, problem, advice = _why_it_ends(container, last, events, pod_failed)
    since = _looping_since(container, before) or changed_at(condition(pod, "Ready", "False"))
    logs = "" if cause == "bad-command" else container.name
    return Diagnosis(cause, f"{container} {problem}", advice, True, since, "", logs, running, max(MINUTE, 2 * ran))


def _why_it_ends(container: Container, last: Json, events: Sequence[Event], pod_failed: bool) -> tuple[str, str, str]:
    code, why = number(last, "exitCode"), text(last, "reason")
    if why == "OOMKilled":
        limit = text(container.spec, "resources", "limits", "memory")
        return "out-of-memory", f"runs out of memory{f' (limit {limit})' if limit else ''}", "Raise its memory limit."
    if why in ("StartError", "ContainerCannotRun") or text(container.state("waiting"), "reason") == "RunContainerError":
        program = re.search(r'exec: "([\w./-]{1,200})"', text(last, "message"))
        problem = f"cannot start its command{' ' + program[1] if program else ''}"
        return "bad-command", problem, "Check that the image has it, and that it is executable."
    for kind in ("liveness", "startup"):
        if code in (0, 137, 143) and container.probe_failure(kind, events):
            problem = (
                f"is in a crash loop (exit code {code}), killed for failing its {container.probe(kind) or 'probe'}"
            )
            return "liveness-probe", problem, "Fix the probe, or give it more time."
    advice = "It has to keep running; check its command." if code == 0 else "Read its log."
    how = "has ended" if pod_failed else "is in a crash loop"
    return "crash-loop", how + ("" if code is None else f" with exit code {code}"), advice


def _looping_since(container: Container, before: Json) -> float | None:
    """Estimates when the crash loop began, from the back-off, which doubles with each crash in a row."""
    finished = moment(before, "finishedAt")
    said = re.search(rf"back-off ({DURATION_FORM})", text(container.state("waiting"), "message"))
    if finished and said:
        return finished - max(parse_duration(said[1]) - _FIRST_BACK_OFF, 0)
    restarted = moment(container.state("running") or container.state("terminated"), "startedAt")
    if finished and restarted:
        return finished - max(min(restarted - finished, _LONGEST_BACK_OFF) - _FIRST_BACK_OFF, 0)
    return None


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
        problem += f", as {absent} does not exist"
        return Diagnosis("volume", problem, "Create it.", fatal=True, lacks=absent_object(event.message))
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
