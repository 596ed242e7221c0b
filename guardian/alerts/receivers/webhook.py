"""Sends one HTTP POST for each notice."""

from collections.abc import Sequence
from dataclasses import asdict

from guardian.alerts.receivers.base import EndpointNotifier, post, url_of
from guardian.core.fields import Json
from guardian.core.ids import API_VERSION
from guardian.core.notice import EntryNotice, Notice, RepairNotice, Status
from guardian.core.report import entry_json, finding_json
from guardian.core.times import format_time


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
            document |= {"repair": asdict(notice.repair)} if isinstance(notice, RepairNotice) else {}
            post(url_of(self._endpoint), document)


def _subject(notice: Notice) -> Json:
    if isinstance(notice, EntryNotice):
        return {"entry": entry_json(notice.release, notice.entry)}
    return {"finding": finding_json(notice.finding)}
