"""The base classes of notifiers, and their HTTP client. A receiver's URL is a secret, so no error contains it."""

import json
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

import urllib3
from urllib3.util import Url, parse_url

from guardian import __version__
from guardian.core.errors import GuardianError
from guardian.core.ids import Cluster
from guardian.core.notice import Notice
from guardian.core.times import MINUTE
from guardian.kube.transport import Proxy, describe_failure, open_pool, proxy_from_environment, through, tls_context
from guardian.rules.receivers import AnyEndpoint, BadUrlFile, read_url_file

BY_NAME = ""  # stands for whichever address the host's name leads to
_TIMEOUT = urllib3.Timeout(connect=3, read=7)
_LONGEST_RETRY_AFTER = 10 * MINUTE


class Undelivered(GuardianError):
    """The delivery failed, and should be retried."""

    retry_after: float = 0  # the seconds that the receiver asked us to wait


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


def urls_of(endpoint: AnyEndpoint) -> list[str]:
    """Returns the receiver's URLs. A `urlFile` is read each time, so that a rotated Secret needs no restart."""
    if endpoint.url_file is None:
        return list(endpoint.url) if isinstance(endpoint.url, tuple) else [endpoint.url or ""]
    try:
        return read_url_file(endpoint.url_file)
    except OSError as error:
        raise Undelivered(f"cannot read {endpoint.url_file}: {error.strerror}") from None
    except BadUrlFile as error:
        raise Undelivered(str(error)) from None


def url_of(endpoint: AnyEndpoint) -> str:
    return "\n".join(urls_of(endpoint))


def addresses_of(url: str) -> list[str]:
    """Returns the addresses of the URL's host. Behind a proxy it returns BY_NAME, since the proxy looks the name up."""
    parts, proxy = _route(url)
    if proxy:
        return [BY_NAME]
    try:
        found = socket.getaddrinfo((parts.host or "").strip("[]"), parts.port, type=socket.SOCK_STREAM)
    except ValueError:
        raise Undelivered("its URL is not valid") from None
    except OSError as error:
        raise Undelivered(f"its host name has no address ({error.strerror})") from None
    return sorted({str(address[0]) for *_, address in found})


def post(url: str, document: object, address: str = BY_NAME) -> str:
    """Posts JSON, and returns the answer's Date header. Raises Undelivered or Rejected.

    With one of `addresses_of(url)`, the Host header and TLS still go by the name.
    """
    (parts, proxy), server_name = _route(url), ""
    headers = {"Content-Type": "application/json", "User-Agent": f"helm-guardian/{__version__}"}
    if parts.auth:
        headers |= urllib3.make_headers(basic_auth=unquote(parts.auth, "latin-1"))
    if address != BY_NAME:
        headers["Host"], server_name = parts.netloc or "", (parts.host or "").strip("[]")
        parts = parts._replace(host=f"[{address}]" if ":" in address else address)
    needs_tls = parts.scheme == "https" or (proxy and proxy.scheme == "https")
    try:
        with open_pool(proxy, tls_context() if needs_tls else None, server_name) as pool:
            response = pool.request(
                "POST",
                parts._replace(auth=None).url,
                body=json.dumps(document),
                headers=headers,
                timeout=_TIMEOUT,
                retries=False,
                preload_content=False,
            )
            response.close()  # the answer's body is of no use, and could be endless
            response.release_conn()
    except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
        raise Undelivered(f"no answer{through(proxy)} ({describe_failure(error)})") from None
    if response.status >= 300:
        failure = status_error(response.status, through(proxy))
        if isinstance(failure, Undelivered):
            with suppress(urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
                failure.retry_after = min(urllib3.Retry().get_retry_after(response) or 0, _LONGEST_RETRY_AFTER)
        raise failure
    return response.headers.get("Date", "")


def _route(url: str) -> tuple[Url, Proxy | None]:
    """Returns the parsed URL, and the proxy that the environment chooses for it."""
    try:
        parts = parse_url(url)
        if parts.scheme not in ("http", "https") or not parts.host:
            raise Undelivered("its URL does not start with http:// or https://")
        return parts, proxy_from_environment(parts._replace(auth=None).url, os.environ)
    except ValueError:
        raise Undelivered("its URL is not valid") from None
    except GuardianError as error:
        raise Undelivered(str(error)) from None
