"""Sends notices through Apprise: to chat and mail as messages, and to on-call services as incidents."""

import hashlib
import json
import logging
import re
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache, partial
from importlib import import_module
from typing import Any
from urllib.parse import urlencode

from guardian.alerts.messages import message, message_type
from guardian.alerts.receivers.alertmanager import alert_labels
from guardian.alerts.receivers.base import (
    EndpointNotifier,
    NotifierContext,
    Rejected,
    Undelivered,
    status_error,
    url_of,
)
from guardian.core.ids import Cluster
from guardian.core.notice import AlertNotice, Notice, Status
from guardian.core.times import DAY
from guardian.rules.receivers import AnyEndpoint
from guardian.runtime import log

Service = Any  # one of Apprise's plugins, whose attributes differ

# For each of Apprise's on-call services, the parameter of its URL that holds the key of an incident.
_KEY_PARAMETERS = {
    **dict.fromkeys(("pagerduty", "firehydrant", "goalert", "ilert", "incidentio", "opsimate", "squadcast"), "dedup"),
    **dict.fromkeys(("opsgenie", "jira"), "alias"),
    "pagertree": "thirdparty",
    "signl4": "external_id",
    "splunk": "entity_id",
}

# Five messages can go at once, and then one every 30 s, which sums up whatever has gathered meanwhile.
_BURST, _REFILL = 5, 30
_ALL = 100_000


class Unexplained(Undelivered):
    """The delivery failed, and there is no HTTP status that says whether a retry can help."""


class _StatusLog(logging.Logger):
    """Takes a service's log lines, which hold URLs, and keeps only the HTTP status.

    Apprise's results have the same lines, but only while the process's logging is on, where URLs could leak.
    """

    status: int | None = None

    def isEnabledFor(self, level: int) -> bool:
        return level >= logging.WARNING

    def handle(self, record: logging.LogRecord) -> None:
        if found := re.search(r"error=([345]\d\d)\b", record.getMessage()):
            self.status = int(found[1])


def services_of(url: str) -> list[Service]:
    """Returns the services that an Apprise URL names. It may name several, with commas or white space between."""
    import apprise

    logging.getLogger("apprise").disabled = True  # it logs URLs
    # With emojis, Discord would draw the :key: in a user's name as a picture.
    services = apprise.Apprise(asset=apprise.AppriseAsset(interpret_emojis=False))
    if not services.add(url):
        raise Undelivered("Apprise does not know its URL's form")
    return list(services)


def notify(service: Service, title: str, body: str, kind: str) -> None:
    """Sends one message, cut to the service's limit unless the URL asks for it to be split."""
    overflow = "split" if service.overflow_mode == "split" else "truncate"
    call(
        service, lambda: service.notify(title=title, body=body, notify_type=kind, body_format="text", overflow=overflow)
    )


def call(service: Service, request: Callable[[], object]) -> None:
    """Raises unless the request to the service returns something true."""
    service.logger = heard = _StatusLog("apprise")
    try:
        taken = request()
    except Exception as error:  # Its text could hold the URL.
        raise Unexplained(f"Apprise failed ({type(error).__name__})") from None
    if not taken:
        raise status_error(heard.status) if heard.status else Unexplained("the service did not accept the notification")


def keeps_incidents(service: Service) -> bool:
    return _scheme(service) in _KEY_PARAMETERS


def update_incident(service: Service, notice: AlertNotice, cluster: Cluster) -> None:
    """Opens the incident of a firing alert, or closes that of a resolved or withdrawn one."""
    key, parameter = _incident_key(notice, cluster), _KEY_PARAMETERS[_scheme(service)]
    if parameter == "alias" and notice.status is not Status.FIRING:
        _close_by_alias(service, key)
        return
    action = "new" if parameter == "alias" else "map"  # With `map`, a message of the type `success` closes.
    # The last value of a parameter counts, so these replace the user's.
    [keyed] = services_of(f"{service.url()}&{urlencode({parameter: key, 'action': action, 'overflow': 'truncate'})}")
    notify(keyed, *message([notice], cluster, keyed.body_maxlen), message_type([notice]))


def _scheme(service: Service) -> str:
    """Returns the scheme that Apprise itself writes for the service, without the `s` for TLS."""
    return str(service.url()).partition(":")[0].removesuffix("s")


def _incident_key(notice: AlertNotice, cluster: Cluster) -> str:
    """Returns a key that is the same from an alert's start to its end, and that no other cluster uses."""
    labels = json.dumps(alert_labels(notice), sort_keys=True)
    cluster_id = notice.origin.get("cluster_id", cluster.id)
    return f"helm-guardian-{cluster_id}-{hashlib.sha256(labels.encode()).hexdigest()[:32]}"


def _close_by_alias(service: Service, alias: str) -> None:
    """Apprise closes these alerts only by an id that it keeps in the process, which a restart would lose."""
    plugin = import_module(type(service).__module__)
    alerts = getattr(plugin, f"{_scheme(service).upper()}_API_LOOKUP")[service.region_name]
    request = plugin.requests.post, f"{alerts}/{alias}/close", {"source": "helm-guardian"}, {"identifierType": "alias"}
    call(service, lambda: service._fetch(*request)[0])


class ChatNotifier(EndpointNotifier):
    def __init__(
        self, endpoint: AnyEndpoint, context: NotifierContext, monotonic: Callable[[], float] = time.monotonic
    ) -> None:
        super().__init__(endpoint, context)
        self._monotonic, self._full_at = monotonic, 0.0
        self._unexplained_since: float | None = None
        self._failing = False
        self._done: set[tuple[str, Hashable]] = set()  # while a service fails: which service has had which notice

    @property
    def batch(self) -> int:
        """Each incident takes a request, and a summary takes one for any number of notices."""
        on_call = self._on_call()
        if self._failing and len(on_call) > 1:  # What waits for one service must not hide newer notices from another.
            return _ALL
        return 1 if all(on_call) else 20 if any(on_call) else _ALL

    def debounce_seconds(self) -> float:
        """The first message is sent quickly. Later ones wait longer, because a script may be causing many more."""
        if all(self._on_call()):
            return 0
        return 5 if self._monotonic() < self._full_at else 0.7

    def ready_in(self) -> float:
        return max(self._full_at - (_BURST - 1) * _REFILL - self._monotonic(), 0)

    def send(self, notices: Sequence[Notice]) -> None:
        """Sends each service that the URL names what it has not had yet, even if another fails."""
        failures: list[Undelivered] = []
        rejections: list[Rejected] = []
        services = services_of(url_of(self._endpoint))
        for service in services:
            url = service.url()
            for told, request in self._requests(service, [n for n in notices if (url, n.id) not in self._done]):
                try:
                    request()
                except Rejected as error:
                    rejections.append(error)
                except Undelivered as error:
                    failures.append(error)
                    break
                self._done.update((url, notice.id) for notice in told)
        self._failing = bool(failures)
        waiting = {notice.id for notice in notices} if failures else set()
        self._done = {(url, notice) for url, notice in self._done if notice in waiting}
        self._give_up_after_a_day(failures[0] if failures else None)
        if failures and rejections:
            log("error", f"a service rejected a message, which is dropped for it: {rejections[0]}")
        if errors := [*failures, *rejections]:
            raise errors[0]
        if _news(notices) and not all(map(keeps_incidents, services)):
            self._full_at = max(self._full_at, self._monotonic()) + _REFILL

    def _requests(
        self, service: Service, notices: Sequence[Notice]
    ) -> Iterator[tuple[Sequence[Notice], Callable[[], None]]]:
        """Yields each request, after the notices that it tells of."""
        cluster = self._context.cluster
        if keeps_incidents(service):
            # A repair or a deploy has no end, so nothing would close its incident.
            alerts = (notice for notice in notices if isinstance(notice, AlertNotice))
            yield from (([alert], partial(update_incident, service, alert, cluster)) for alert in alerts)
        elif news := _news(notices):
            limit = None if service.overflow_mode == "split" else service.body_maxlen
            yield news, partial(notify, service, *message(news, cluster, limit), message_type(news))

    def _give_up_after_a_day(self, error: Exception | None) -> None:
        """A service that gives no HTTP status, such as mail, cannot say that it will never take a message."""
        if not isinstance(error, Unexplained):
            self._unexplained_since = None
        elif self._unexplained_since is None:
            self._unexplained_since = self._monotonic()
        elif self._monotonic() - self._unexplained_since >= DAY:
            self._unexplained_since = None
            raise Rejected(f"{error}, for a whole day")

    def _on_call(self) -> tuple[bool, ...]:
        """Returns for each service of the URL whether it keeps incidents."""
        try:
            return _on_call_services(url_of(self._endpoint))
        except Undelivered:  # `send` reports it
            return (False,)


def _news(notices: Sequence[Notice]) -> list[Notice]:
    """Returns what is worth a message. A withdrawal only closes an incident."""
    return [notice for notice in notices if notice.status is not Status.WITHDRAWN]


@lru_cache(maxsize=64)
def _on_call_services(url: str) -> tuple[bool, ...]:
    return tuple(map(keeps_incidents, services_of(url)))
