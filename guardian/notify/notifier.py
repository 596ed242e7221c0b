"""The base classes of notifiers. A receiver's URL is a secret, so no error contains it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from guardian.model.errors import GuardianError
from guardian.model.ids import Cluster
from guardian.model.notice import Notice
from guardian.rules.schema import AnyEndpoint


class Undelivered(GuardianError):
    """The delivery failed, and should be retried."""


class Rejected(GuardianError):
    """The receiver will never take this message, and it must not hold up those behind it."""


def status_error(status: int, route: str = "") -> GuardianError:
    """Returns the error for an HTTP status that is not a success."""
    return (Rejected if status in (400, 413, 422) else Undelivered)(f"it answered {status}{route}")


class NotifierContext(NamedTuple):
    """What the daemon's command line says that matters to every receiver."""

    cluster: Cluster
    runbook_base: str  # where the project's docs/ folder can be read, or empty for no links


class Notifier:
    """Sends notices to one receiver."""

    @property
    def batch(self) -> int:
        """The most notices for one `send`."""
        return 1

    @property
    def up(self) -> bool:
        """False while a part of the receiver is failing, although `send` may succeed."""
        return True

    def send(self, notices: Sequence[Notice]) -> None:
        raise NotImplementedError

    def keep_current(self, firing: Callable[[], Sequence[Notice]]) -> list[str]:
        """Repeats what the receiver would forget, and returns new failures. The leader calls it twice a second."""
        return []

    def stand_by(self) -> None:
        """Drops what is still to be repeated. Another replica leads, and may know that an alert has fired again."""

    def debounce_seconds(self) -> float:
        """Returns how long to wait for more notices, so that notices that arise together are sent together."""
        return 0

    def ready_in(self) -> float:
        """Returns the seconds until the receiver's rate limit allows another message."""
        return 0


class EndpointNotifier(Notifier):
    """A notifier for a receiver of the rules."""

    def __init__(self, endpoint: AnyEndpoint, context: NotifierContext) -> None:
        self._endpoint, self._context = endpoint, context


def url_of(endpoint: AnyEndpoint) -> str:
    """Returns the receiver's URL. A `urlFile` is read each time, so that a rotated Secret needs no restart."""
    if endpoint.url_file is None:
        return "\n".join(endpoint.url) if isinstance(endpoint.url, tuple) else endpoint.url or ""
    try:
        with Path(endpoint.url_file).open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(1 << 16).strip()
    except OSError as error:
        raise Undelivered(f"cannot read {endpoint.url_file}: {error.strerror}") from None


def urls_of(endpoint: AnyEndpoint) -> list[str]:
    """Returns the URLs of a receiver that may have several. A `urlFile` has one on each line."""
    if urls := [line.strip() for line in url_of(endpoint).splitlines() if line.strip()]:
        return urls
    raise Undelivered(f"{endpoint.url_file} holds no URL")
