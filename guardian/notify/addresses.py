"""Sends to one address of a host name. The Host header and TLS still go by the name."""

import json
import socket
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import urllib3

from guardian import __version__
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
        if not proxy_bypass(parts.host) and getproxies().get(parts.scheme):
            return [BY_NAME]
        found = socket.getaddrinfo(parts.host.strip("[]"), parts.port, type=socket.SOCK_STREAM)
    except ValueError:
        raise Undelivered("its URL is malformed") from None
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
        headers |= urllib3.make_headers(basic_auth=unquote(parts.auth))
    try:
        with (
            urllib3.HTTPSConnectionPool(address, parts.port or 443, server_hostname=(parts.host or "").strip("[]"))
            if parts.scheme == "https"
            else urllib3.HTTPConnectionPool(address, parts.port or 80)
        ) as pool:
            response = pool.request(
                "POST",
                parts.request_uri,
                body=json.dumps(document),
                headers=headers,
                timeout=_TIMEOUT,
                retries=False,
                preload_content=False,
            )
            response.close()  # the answer's body is of no use, and could be endless
    except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
        raise Undelivered(f"no answer ({type(error).__name__})") from None
    if response.status >= 300:
        raise status_error(response.status)
    return response.headers.get("Date", "")
