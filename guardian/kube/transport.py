"""HTTP connections, direct or through a proxy, and the words for their failures."""

import re
import ssl
from collections.abc import Iterator
from typing import Any

import urllib3
from urllib3 import exceptions

from guardian.kube.proxy import Proxy

_CONNECTIONS = 16
_NAME_MISMATCHES = (62, 64)  # OpenSSL's codes for a host name and an IP address. Python's text for them has the host.


def open_pool(proxy: Proxy | None, tls: ssl.SSLContext | None, server_name: str = "") -> urllib3.PoolManager:
    """Returns a connection pool. As in Go, `tls` also verifies an https proxy. Plain HTTP needs no `tls`."""
    options: dict[str, Any] = {"maxsize": _CONNECTIONS, "ssl_context": tls, "server_hostname": server_name or None}
    if tls and tls.verify_mode == ssl.CERT_NONE:
        urllib3.disable_warnings(exceptions.InsecureRequestWarning)  # The kubeconfig asked for it.
    if proxy is None:
        return urllib3.PoolManager(**options)
    if proxy.scheme.startswith("socks"):
        from urllib3.contrib.socks import SOCKSProxyManager  # Most commands do not need to load it.

        # Go always lets the proxy resolve names, which urllib3 calls socks5h.
        return SOCKSProxyManager(f"socks5h://{proxy.address}", proxy.username, proxy.password, **options)
    headers = {}
    if proxy.username or proxy.password:
        credentials = f"{proxy.username}:{proxy.password}"
        headers = urllib3.make_headers(proxy_basic_auth=credentials.encode().decode("latin-1"))
    return urllib3.ProxyManager(str(proxy), proxy_headers=headers, proxy_ssl_context=tls, **options)


def through(proxy: Proxy | None) -> str:
    """Returns the words that name the proxy in an error, with a leading space, or nothing if there is no proxy."""
    return f" through the proxy {proxy}" if proxy else ""


def describe_failure(error: BaseException) -> str:
    """Returns why a request got no answer. The libraries' own texts are not used, because they quote the URL."""
    for cause in reversed(list(_causes(error))):
        if isinstance(cause, ssl.SSLCertVerificationError):
            why = "it is for another host" if cause.verify_code in _NAME_MISMATCHES else cause.verify_message
            whose = "the proxy's" if isinstance(error, exceptions.ProxyError) else "the"
            return f"{whose} certificate is not trusted: {why}"
        if isinstance(cause, ssl.SSLError):
            return f"TLS failed: {getattr(cause, 'reason', None) or 'connection lost'}"
        if isinstance(cause, TimeoutError):
            return "the connection timed out"
        if isinstance(cause, OSError) and (why := _proxy_refusal(cause) or (cause.strerror or "").lower()):
            return why
    return "the connection broke"


def _proxy_refusal(error: OSError) -> str:
    tunnel = re.match(r"Tunnel connection failed: (\d+)", str(error))
    if type(error).__name__ == "SOCKS5AuthError" or (tunnel and tunnel[1] == "407"):
        return "the proxy wants a valid user and password"
    if type(error).__name__ == "SOCKS5Error":
        return f"the proxy answered {error}"  # The text is from PySocks's own table of reply codes.
    return f"the proxy answered {tunnel[1]}" if tunnel else ""


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yields the error and those that it wraps, outermost first."""
    while error is not None:
        yield error
        wrapped = (argument for argument in error.args if isinstance(argument, BaseException))
        # The context of a system error is unrelated, such as an error that the caller was handling.
        is_root = isinstance(error, OSError) and type(error).__module__ != "socks"
        error = None if is_root else next(wrapped, error.__cause__ or error.__context__)
