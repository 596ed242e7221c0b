"""Sends notices through Apprise: to chat and mail as messages, and to on-call services as incidents."""

import hashlib
import json
import logging
import re
import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from importlib import import_module
from typing import Any

from guardian.alerts.messages import message, message_type
from guardian.alerts.receivers.alerts import alert_labels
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

Service = Any  # one of Apprise's plugins, whose attributes differ

# For each of Apprise's on-call plugins, the attribute that holds the key of an incident.
_KEY_ATTRIBUTES = {
    **dict.fromkeys(("pagerduty", "firehydrant", "goalert", "ilert", "incidentio", "opsimate", "squadcast"), "dedup"),
    **dict.fromkeys(("opsgenie", "jira"), "alias"),
    "pagertree": "thirdparty",
    "signl4": "external_id",
    "splunk": "entity_id",
}

# Five messages can go at once, and then one every 30 s, which sums up whatever has gathered meanwhile.
_BURST, _REFILL = 5, 30


class Unexplained(Undelivered):
    """The delivery failed, and there is no HTTP status that says whether a retry can help."""


class _StatusLog(logging.Logger):
    """Takes a service's log lines, which hold URLs, and keeps only the HTTP status. Apprise returns it nowhere else."""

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
    services = apprise.Apprise()
    if not services.add(url):
        raise Undelivered("Apprise does not know its URL's form")
    return list(services)


def notify(service: Service, title: str, body: str, kind: str) -> None:
    """Sends one message, cut to the service's limit unless the URL asks for it to be split."""
    overflow = "split" if service.overflow_mode == "split" else "truncate"
    service.interpret_emojis = False  # Discord would draw the :key: in a user's name as a picture.
    call(
        service, lambda: service.notify(title=title, body=body, notify_type=kind, body_format="text", overflow=overflow)
    )


def call(service: Service, request: Callable[[], object]) -> None:
    """Raises unless the request to the service returns something true."""
    service.logger = log = _StatusLog("apprise")
    try:
        taken = request()
    except Exception as error:  # Its text could hold the URL.
        raise Unexplained(f"Apprise failed ({type(error).__name__})") from None
    if not taken:
        raise status_error(log.status) if log.status else Unexplained("the service did not accept the notification")


def keeps_incidents(service: Service) -> bool:
    return _plugin(service) in _KEY_ATTRIBUTES


def update_incident(service: Service, notice: AlertNotice, cluster: Cluster) -> None:
    """Opens the incident of a firing alert, or closes that of a resolved or withdrawn one."""
    key, attribute = _incident_key(notice, cluster), _KEY_ATTRIBUTES[_plugin(service)]
    setattr(service, attribute, key)
    if attribute == "alias" and notice.status is not Status.FIRING:
        _close_by_alias(service, key)
        return
    service.action = "new" if attribute == "alias" else "map"  # With `map`, a message of the type `success` closes.
    service.overflow_mode, service.request_rate_per_sec = "truncate", 0  # A page is one request, and does not wait.
    notify(service, *message([notice], cluster, service.body_maxlen), message_type([notice]))


def _plugin(service: Service) -> str:
    return str(type(service).__module__).rpartition(".")[2]


def _incident_key(notice: AlertNotice, cluster: Cluster) -> str:
    """Returns a key that is the same from an alert's start to its end, and that no other cluster uses."""
    labels = json.dumps(alert_labels(notice), sort_keys=True)
    cluster_id = notice.origin.get("cluster_id", cluster.id)
    return f"helm-guardian-{cluster_id}-{hashlib.sha256(labels.encode()).hexdigest()[:32]}"


def _close_by_alias(service: Service, alias: str) -> None:
    """Apprise closes these alerts only by an id that it keeps in the process, which a restart would lose."""
    plugin = import_module(type(service).__module__)
    alerts = getattr(plugin, f"{_plugin(service).upper()}_API_LOOKUP")[service.region_name]
    request = plugin.requests.post, f"{alerts}/{alias}/close", {"source": "helm-guardian"}, {"identifierType": "alias"}
    call(service, lambda: service._fetch(*request)[0])


class ChatNotifier(EndpointNotifier):
    def __init__(
        self, endpoint: AnyEndpoint, context: NotifierContext, monotonic: Callable[[], float] = time.monotonic
    ) -> None:
        super().__init__(endpoint, context)
        self._monotonic, self._full_at = monotonic, 0.0
        self._unexplained_since: float | None = None

    @property
    def batch(self) -> int:
        """Each incident takes a request, and a summary takes one for any number of notices."""
        on_call = self._on_call()
        return 1 if all(on_call) else 20 if any(on_call) else 100_000

    def debounce_seconds(self) -> float:
        """The first message is sent quickly. Later ones wait longer, because a script may be causing many more."""
        if all(self._on_call()):
            return 0
        return 5 if self._monotonic() < self._full_at else 0.7

    def ready_in(self) -> float:
        return max(self._full_at - (_BURST - 1) * _REFILL - self._monotonic(), 0)

    def send(self, notices: Sequence[Notice]) -> None:
        """Tries every service that the URL names, even if one fails."""
        errors: list[Undelivered | Rejected] = []
        services = services_of(url_of(self._endpoint))
        for service in services:
            for request in self._requests(service, notices):
                try:
                    request()
                except Rejected as error:
                    errors.append(error)
                except Undelivered as error:
                    errors.insert(0, error)
                    break
        self._give_up_after_a_day(errors[0] if errors else None)
        if errors:
            raise errors[0]
        if _news(notices) and not all(map(keeps_incidents, services)):
            self._full_at = max(self._full_at, self._monotonic()) + _REFILL

    def _requests(self, service: Service, notices: Sequence[Notice]) -> Iterator[Callable[[], None]]:
        if keeps_incidents(service):
            # A repair or a deploy has no end, so nothing would close its incident.
            alerts = (notice for notice in notices if isinstance(notice, AlertNotice))
            yield from (partial(update_incident, service, alert, self._context.cluster) for alert in alerts)
        elif news := _news(notices):
            limit = None if service.overflow_mode == "split" else service.body_maxlen
            yield partial(notify, service, *message(news, self._context.cluster, limit), message_type(news))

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
