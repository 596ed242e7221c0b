"""Writes Kubernetes Events."""

import hashlib
from contextlib import suppress

from guardian.kube.api import EVENTS, Api
from guardian.kube.errors import Conflict
from guardian.model.ids import ObjectId
from guardian.model.times import format_time

_LONGEST_NOTE = 1024  # bytes


def post_event(api: Api, about: ObjectId, reason: str, message: str, time: float, *, warning: bool) -> None:
    """Creates an Event. Its name is a hash of its content, so sending it twice creates only one."""
    digest = hashlib.sha256(f"{about}{reason}{message}{time}".encode()).hexdigest()[:20]
    event = {
        "metadata": {"name": f"helm-guardian.{digest}"},
        "involvedObject": {"apiVersion": "v1", "kind": about.kind, "namespace": about.namespace, "name": about.name},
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
