"""Writes Kubernetes Events in the release's namespace if that is allowed, and else in the guardian's own."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress

from guardian.alerts.receivers.base import Notifier, Rejected, Undelivered
from guardian.core.fields import text
from guardian.core.finding import Severity
from guardian.core.ids import ObjectId, ReleaseId
from guardian.core.notice import AlertNotice, EntryNotice, EventSubject, Notice, RepairNotice, Status
from guardian.core.repair import Result
from guardian.core.times import format_time
from guardian.kube.api import EVENTS, RECORDS, Api
from guardian.kube.errors import ApiError, Conflict, Forbidden, NotFound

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
        found = api.find(RECORDS[obj.kind.lower()], obj.namespace, obj.name, whole=False, timeout=5)
    except Forbidden:
        return ""
    return text(found, "metadata", "uid")


class EventNotifier(Notifier):
    def __init__(self, api: Api, subjects: Callable[[ReleaseId], Sequence[EventSubject]]) -> None:
        """`subjects` gives what an Event may be about, the preferred first. With none, nothing is written."""
        self._api, self._subjects = api, subjects

    def send(self, notices: Sequence[Notice]) -> None:
        for notice in notices:
            if not isinstance(notice, EntryNotice):  # No rule can subscribe Events to the trail.
                self._post(notice)

    def _post(self, notice: AlertNotice | RepairNotice) -> None:
        finding, firing = notice.finding, notice.status is Status.FIRING
        reason = finding.check + ("" if firing else "Resolved")
        message = f"{finding.release}: {'' if firing else 'It was: '}{finding.message_with_actor}"
        warning = firing and finding.severity is not Severity.INFO
        if isinstance(notice, RepairNotice):
            outcome = notice.repair
            reason, message = f"Repair{outcome.result.title()}", f"{finding.release}: {outcome.message}"
            warning = outcome.result in (Result.FAILED, Result.PARTIAL, Result.HELD)
        refusal = None
        for subject in self._subjects(finding.release):
            try:
                return post_event(self._api, subject, reason, message, notice.time, warning=warning)
            except (Forbidden, NotFound) as error:  # no right, or the namespace is going or gone
                refusal = error
            except ApiError as error:
                raise (Rejected if error.status in (400, 422) else Undelivered)(str(error)) from None
        if refusal:
            raise Rejected(str(refusal))
        return None
