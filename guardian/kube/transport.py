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
    from guardian.kube import package

    verify = tls is None or tls.verify_mode != ssl.CERT_NONE
    if not verify:
        urllib3.disable_warnings(exceptions.InsecureRequestWarning)  # The kubeconfig asked for it.
    settings: dict[str, Any] = {"verify_ssl": verify, "tls_server_name": server_name, "proxy_ssl_context": tls}
    if proxy:
        # Go always lets a SOCKS proxy resolve names, which urllib3 calls socks5h.
        settings["proxy"] = str(proxy).replace("socks5://", "socks5h://")
        # The package ignores a user and password in an HTTP proxy's URL.
        if proxy.scheme.startswith("http") and (proxy.username or proxy.password):
            credentials = f"{proxy.username}:{proxy.password}".encode().decode("latin-1")
            settings["proxy_headers"] = urllib3.make_headers(proxy_basic_auth=credentials)
    pool = package.pool(connection_pool_maxsize=_CONNECTIONS, **settings)
    pool.connection_pool_kw["ssl_context"] = tls  # The package takes keys only as files, and refuses older CAs.
    if proxy and (socks := pool.connection_pool_kw.get("_socks_options")):
        socks.update(username=proxy.username, password=proxy.password)  # In a URL they would not be percent-decoded.
    return pool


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
