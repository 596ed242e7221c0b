"""Writes Kubernetes Events."""

import hashlib
from contextlib import suppress

from guardian.kube.api import EVENTS, RECORDS, Api, named
from guardian.kube.errors import Conflict, Forbidden
from guardian.model.fields import text
from guardian.model.ids import ObjectId
from guardian.model.notice import EventSubject
from guardian.model.times import format_time

_LONGEST_NOTE = 1024  # bytes


def post_event(api: Api, subject: EventSubject, reason: str, message: str, time: float, *, warning: bool) -> None:
    """Creates an Event. Its name is a hash of its content, so sending it twice creates only one."""
    about = subject.id
    reference = {"apiVersion": "v1", "kind": about.kind, "namespace": about.namespace, "name": about.name}
    reference["uid"] = subject.uid or _uid_of(api, about)  # `kubectl describe` selects an object's Events by its UID.
    digest = hashlib.sha256(f"{about}{reason}{message}{time}".encode()).hexdigest()[:20]
    event = {
        "metadata": {"name": f"helm-guardian.{digest}"},
        "involvedObject": reference,
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message.encode()[:_LONGEST_NOTE].decode(errors="ignore"),
        "source": {"component": "helm-guardian"},
        "firstTimestamp": format_time(time),
        "lastTimestamp": format_time(time),
        "count": 1,
    }
    with suppress(Conflict):
        api.send("POST", EVENTS.path(about.namespace), event, timeout=5)


def _uid_of(api: Api, obj: ObjectId) -> str:
    """Returns the UID of a Secret or a ConfigMap, or nothing if it is gone or may not be listed."""
    try:
        found = list(api.items(RECORDS[obj.kind.lower()], obj.namespace, fields=named(obj.name), timeout=5))
    except Forbidden:
        return ""
    return text(found[0], "metadata", "uid") if found else ""
