"""Sends to one address of a host name. The Host header and TLS still go by the name."""

import json
import os
import socket
from urllib.parse import unquote

import urllib3

from guardian import __version__
from guardian.kube.proxy import proxy_from_environment
from guardian.kube.tls import tls_context
from guardian.kube.transport import describe_failure, open_pool
from guardian.model.errors import GuardianError
from guardian.notify.http import post
from guardian.notify.notifier import Undelivered, status_error

BY_NAME = ""  # stands for all the addresses of a host that is reached through a proxy
_TIMEOUT = urllib3.Timeout(connect=3, read=7)


def addresses_of(url: str) -> list[str]:
    """Returns the addresses of the URL's host. Behind a proxy it returns BY_NAME, since the proxy looks the name up."""
    try:
        parts = urllib3.util.parse_url(url)
        if parts.scheme not in ("http", "https") or not parts.host:
            raise Undelivered("its URL does not start with http:// or https://")
        if proxy_from_environment(parts._replace(auth=None).url, os.environ):
            return [BY_NAME]
        found = socket.getaddrinfo(parts.host.strip("[]"), parts.port, type=socket.SOCK_STREAM)
    except ValueError:
        raise Undelivered("its URL is not valid") from None
    except GuardianError as error:
        raise Undelivered(str(error)) from None
    except OSError as error:
        raise Undelivered(f"its host name has no address ({error.strerror})") from None
    return sorted({str(address[0]) for *_, address in found})


def post_to(url: str, address: str, document: object) -> str:
    """Posts the document as JSON to one of `addresses_of(url)`. Returns the answer's Date header, if that is known."""
    if address == BY_NAME:
        post(url, document)
        return ""
    parts = urllib3.util.parse_url(url)
    headers = {"Content-Type": "application/json", "User-Agent": f"helm-guardian/{__version__}"}
    headers["Host"] = parts.netloc or ""
    if parts.auth:
        headers |= urllib3.make_headers(basic_auth=unquote(parts.auth, "latin-1"))
    tls = tls_context() if parts.scheme == "https" else None
    try:
        with open_pool(None, tls, server_name=(parts.host or "").strip("[]")) as pool:
            response = pool.request(
                "POST",
                parts._replace(auth=None, host=f"[{address}]" if ":" in address else address).url,
                body=json.dumps(document),
                headers=headers,
                timeout=_TIMEOUT,
                retries=False,
                preload_content=False,
            )
            response.close()  # the answer's body is of no use, and could be endless
            response.release_conn()
    except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
        raise Undelivered(f"no answer ({describe_failure(error)})") from None
    if response.status >= 300:
        raise status_error(response.status)
    return response.headers.get("Date", "")
