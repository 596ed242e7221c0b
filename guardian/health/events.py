"""Diagnoses causes that only Events show. An Event may quote values, so only known parts of it are passed on."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from guardian.core.fields import Json, moment, text
from guardian.core.health import Diagnosis

_NAME = r'"?([\w.:/-]{1,253})"?'
_NO_ACCOUNT = rf"serviceaccount {_NAME} not found"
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
