"""Makes Apprise's services from a URL, and turns their failures into our errors."""

import logging
import re
from collections.abc import Callable
from typing import Any

from guardian.notify.notifier import Undelivered, status_error

Service = Any  # one of Apprise's plugins, whose attributes differ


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
