"""Writes Kubernetes Events in the release's namespace if that is allowed, and else in the guardian's own."""

from collections.abc import Callable, Sequence

from guardian.kube.api import Api
from guardian.kube.errors import ApiError, Forbidden, NotFound
from guardian.kube.events import post_event
from guardian.model.finding import Severity
from guardian.model.ids import ReleaseId
from guardian.model.notice import EventSubject, Notice, Status
from guardian.model.repair import Result
from guardian.notify.notifier import Notifier, Rejected, Undelivered


class EventNotifier(Notifier):
    def __init__(self, api: Api, subjects: Callable[[ReleaseId], Sequence[EventSubject]]) -> None:
        """`subjects` gives what an Event may be about, the preferred first. With none, nothing is written."""
        self._api, self._subjects = api, subjects

    def send(self, notices: Sequence[Notice]) -> None:
        for notice in notices:
            self._post(notice)

    def _post(self, notice: Notice) -> None:
        finding, firing = notice.finding, notice.status is Status.FIRING
        reason = finding.check + ("" if firing else "Resolved")
        message = f"{finding.release}: {'' if firing else 'It was: '}{finding.message_with_actor}"
        warning = firing and finding.severity is not Severity.INFO
        if outcome := notice.repair:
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
