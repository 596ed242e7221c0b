"""Sends alerts to Alertmanager. An alert expires there unless it is sent again."""

import time
from collections.abc import Callable, Sequence

from guardian.alerts.receivers.alerts import Alert
from guardian.alerts.receivers.base import EndpointNotifier, NotifierContext, Undelivered, urls_of
from guardian.alerts.receivers.peers import Peers
from guardian.core.notice import Notice
from guardian.core.times import MINUTE
from guardian.rules.schema import AnyEndpoint

_REPEAT_INTERVAL = MINUTE


class AlertmanagerNotifier(EndpointNotifier):
    def __init__(
        self, endpoint: AnyEndpoint, context: NotifierContext, monotonic: Callable[[], float] = time.monotonic
    ) -> None:
        super().__init__(endpoint, context)
        self._monotonic, self._repeat_at = monotonic, 0.0
        self._urls_unreadable = False
        self.peers = Peers(monotonic)

    @property
    def batch(self) -> int:
        return 100_000  # All at once, so that a resolve is not sent if the alert has fired again behind it.

    @property
    def up(self) -> bool:
        return self.peers.up and not self._urls_unreadable

    def send(self, notices: Sequence[Notice]) -> None:
        self._read_urls()
        self.peers.deliver(self._alerts(notices))

    def keep_current(self, firing: Callable[[], Sequence[Notice]]) -> list[str]:
        failures = []
        if self._monotonic() >= self._repeat_at:
            self._repeat_at = self._monotonic() + _REPEAT_INTERVAL
            try:
                self._read_urls()
            except Undelivered as error:  # The URLs that were read before still get the alerts.
                failures.append(str(error))
            self.peers.repeat(self._alerts(firing()))
        return failures + self.peers.catch_up()

    def stand_by(self) -> None:
        self._repeat_at, self._urls_unreadable = 0, False
        self.peers.clear()

    def _read_urls(self) -> None:
        try:
            self.peers.set_urls([_api_url(url) for url in urls_of(self._endpoint)])
        except Undelivered:
            self._urls_unreadable = True
            raise
        self._urls_unreadable = False

    def _alerts(self, notices: Sequence[Notice]) -> list[Alert]:
        return [Alert(notice, self._context.runbook_base, self._monotonic()) for notice in notices]


def _api_url(url: str) -> str:
    base, mark, query = url.partition("?")
    return base.rstrip("/").removesuffix("/api/v2/alerts") + "/api/v2/alerts" + mark + query
