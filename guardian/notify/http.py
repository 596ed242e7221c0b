"""The HTTP client of the notifiers. A receiver's URL is a secret, so no error contains it."""

import json
import os
import socket
from urllib.parse import unquote

import urllib3
from urllib3.util import Url, parse_url

from guardian import __version__
from guardian.kube.proxy import Proxy, proxy_from_environment
from guardian.kube.tls import tls_context
from guardian.kube.transport import describe_failure, open_pool, through
from guardian.model.errors import GuardianError
from guardian.notify.notifier import Undelivered, status_error

BY_NAME = ""  # stands for whichever address the host's name leads to
_TIMEOUT = urllib3.Timeout(connect=3, read=7)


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
        raise status_error(response.status, through(proxy))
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
