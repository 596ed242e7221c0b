"""Sends one HTTP POST for each notice."""

from collections.abc import Sequence

from guardian.alerts.receivers.base import EndpointNotifier, post, url_of
from guardian.core.fields import Json
from guardian.core.ids import API_VERSION
from guardian.core.notice import EntryNotice, Notice, RepairNotice, Status
from guardian.core.report import entry_json, finding_json
from guardian.core.times import format_time

_REPAIR_FIELDS = ("action", "result", "message", "rule", "refused")  # The outcome's other fields are internal.


class WebhookNotifier(EndpointNotifier):
    def send(self, notices: Sequence[Notice]) -> None:
        for notice in notices:
            if notice.status is Status.WITHDRAWN:  # It was kept while the rules lacked this receiver.
                continue
            document: Json = {
                "apiVersion": API_VERSION,
                "cluster": str(self._context.cluster),
                "status": notice.status,
                "time": format_time(notice.time),
                **_subject(notice),
                "labels": notice.user_labels,
            }
            if isinstance(notice, RepairNotice):
                document["repair"] = {name: getattr(notice.repair, name) for name in _REPAIR_FIELDS}
            post(url_of(self._endpoint), document)


def _subject(notice: Notice) -> Json:
    if isinstance(notice, EntryNotice):
        return {"entry": entry_json(notice.release, notice.entry)}
    return {"finding": finding_json(notice.finding)}
