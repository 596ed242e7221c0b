"""The base classes of notifiers. A receiver's URL is a secret, so no error contains it."""

from collections.abc import Sequence
from pathlib import Path

from guardian.model.errors import GuardianError
from guardian.model.ids import Cluster
from guardian.model.notice import Notice
from guardian.rules.schema import Endpoint


class Undelivered(GuardianError):
    """The delivery failed, and should be retried."""


class Rejected(GuardianError):
    """The receiver will never take this message, and it must not hold up those behind it."""


class Notifier:
    """Sends notices to one receiver."""

    batch = 1  # notices for one `send`
    repeats: float | None = None  # Firing alerts must be sent again at this interval, in seconds.

    def send(self, notices: Sequence[Notice]) -> None:
        raise NotImplementedError

    def debounce_seconds(self) -> float:
        """Returns how long to wait for more notices, so that notices that arise together are sent together."""
        return 0

    def ready_in(self) -> float:
        """Returns the seconds until the receiver's rate limit allows another message."""
        return 0


class EndpointNotifier(Notifier):
    """A notifier for a receiver of the rules."""

    def __init__(self, endpoint: Endpoint, cluster: Cluster) -> None:
        self._endpoint, self._cluster = endpoint, cluster


def url_of(endpoint: Endpoint) -> str:
    """Returns the receiver's URL. A `urlFile` is read each time, so that a rotated Secret needs no restart."""
    if endpoint.url_file is None:
        return endpoint.url or ""
    try:
        with Path(endpoint.url_file).open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(1 << 16).strip()
    except OSError as error:
        raise Undelivered(f"cannot read {endpoint.url_file}: {error.strerror}") from None
