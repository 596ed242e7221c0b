"""Sends notices through Apprise: to chat and mail as messages, and to on-call services as incidents."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial

from guardian.model.notice import Notice, Status
from guardian.model.times import DAY
from guardian.notify.incidents import keeps_incidents, update_incident
from guardian.notify.messages import message, message_type
from guardian.notify.notifier import EndpointNotifier, NotifierContext, Rejected, Undelivered, url_of
from guardian.notify.services import Service, Unexplained, notify, services_of
from guardian.rules.schema import AnyEndpoint

# Five messages can go at once, and then one every 30 s, which sums up whatever has gathered meanwhile.
_BURST, _REFILL = 5, 30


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
            yield from (
                partial(update_incident, service, n, self._context.cluster) for n in notices if n.is_about_finding
            )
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
