"""The `kubernetes` package's connection pool, with Go's rules for proxies and TLS, and the words for its failures."""

import os
import re
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

import urllib3
from urllib3 import exceptions

from guardian.core.errors import GuardianError

_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_LOOPBACK = ["127.0.0.0/8", "::1", "::ffff:127.0.0.0/104"]
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")
_CONNECTIONS = 16
_NAME_MISMATCHES = (62, 64)  # OpenSSL's codes for a host name and an IP address. Python's text for them has the host.


@dataclass(frozen=True)
class Proxy:
    """An HTTP, HTTPS or SOCKS5 proxy. Its text has no credentials, so errors can include it."""

    scheme: str
    address: str  # host:port
    username: str = field(default="", repr=False)
    password: str = field(default="", repr=False)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.address}"


@dataclass(frozen=True)
class Server:
    """An API server, and how to reach and verify it."""

    url: str
    authority: bytes = field(default=b"", repr=False)  # PEM; if it is empty, the system's authorities are trusted
    proxy: Proxy | None = None
    verify: bool = True
    tls_name: str = ""
    compress: bool = True


def parse_proxy(url: str, source: str) -> Proxy:
    """Returns the proxy at a URL. An error names the `source` and not the URL, which may hold a password."""
    with suppress(ValueError):
        parts = urlsplit(url)
        host = parts.hostname or ""
        # An unescaped / ? or # in a password would make the start of the password look like the address.
        is_cut = "@" in parts.path + parts.query + parts.fragment
        if parts.scheme in _DEFAULT_PORTS and re.fullmatch(r"[\w.:%-]+", host) and not is_cut:
            address = _address(host, parts.port or _DEFAULT_PORTS[parts.scheme])
            return Proxy(parts.scheme, address, unquote(parts.username or ""), unquote(parts.password or ""))
    raise GuardianError(
        f"{source} is not the URL of an http, https or socks5 proxy; "
        "write it like http://user:password@host:3128, with special characters percent-encoded"
    )


def proxy_from_environment(url: str, environment: Mapping[str, str]) -> Proxy | None:
    """Returns the proxy that HTTPS_PROXY, HTTP_PROXY and NO_PROXY choose for an http or https URL."""
    from kubernetes.client.rest import should_bypass_proxies

    target = urlsplit(url)
    name, value = _variable(environment, f"{target.scheme}_proxy")
    host, port = target.hostname or "", target.port or _DEFAULT_PORTS[target.scheme]
    if not value or host == "localhost":
        return None
    # Unlike Go, the package proxies loopback, knows no `*.` or default port, and lets `.a.test` match `a.test`.
    _, listed = _variable(environment, "no_proxy")
    entries = [re.sub(r"^\*\.", ".", entry.strip().lower()) for entry in listed.split(",")]
    entries = [entry for entry in entries if entry not in (f".{host}", f".{host}:{port}")]
    if should_bypass_proxies(f"//{_address(host, port)}", ",".join(_LOOPBACK + entries)):
        return None
    return parse_proxy(value if "://" in value else f"http://{value}", name)


def _variable(environment: Mapping[str, str], name: str) -> tuple[str, str]:
    """Returns a variable's name and value. Go prefers the upper-case name, while Python and curl do not."""
    name = name.upper() if environment.get(name.upper()) else name
    return name, environment.get(name, "")


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def tls_context(authority: bytes = b"", *, verify: bool = True, key_pair: bytes = b"") -> ssl.SSLContext:
    """Returns a client's context, which trusts the PEM `authority`, or else the system's authorities.

    `key_pair` is a PEM client certificate with its key. Raises ssl.SSLError if either argument is damaged.
    """
    # From Python 3.13, the default context refuses a CA without key identifiers, which older clusters have.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # Go trusts a listed certificate that is not a root.
    context.hostname_checks_common_name = False
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif authority:
        for certificate in _CERTIFICATE.findall(authority):  # Go skips comments, and certificates that are damaged.
            with suppress(ssl.SSLError):
                context.load_verify_locations(cadata=certificate.decode())
        if not context.cert_store_stats()["x509"]:
            raise ssl.SSLError("no PEM certificate")
    else:
        context.load_default_certs()
    if key_pair:
        with _as_file(key_pair) as certificate_file, _as_file(key_pair) as key_file:
            context.load_cert_chain(certificate_file, key_file, password="")  # Without one, OpenSSL would prompt.
    return context


@contextmanager
def _as_file(data: bytes) -> Iterator[str]:
    """Yields the name of a pipe, because Python loads keys only from files, and a key must stay off the disk."""
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "wb", buffering=0) as pipe:
            os.set_blocking(writing, False)  # More than the pipe holds is no key pair, and must not hang.
            pipe.write(data)
        yield f"/dev/fd/{reading}"


def open_pool(proxy: Proxy | None, tls: ssl.SSLContext | None, server_name: str = "") -> urllib3.PoolManager:
    """Returns a connection pool. As in Go, `tls` also verifies an https proxy. Plain HTTP needs no `tls`."""
    from kubernetes.client import Configuration
    from kubernetes.client.rest import RESTClientObject

    verify = tls is None or tls.verify_mode != ssl.CERT_NONE
    if not verify:
        urllib3.disable_warnings(exceptions.InsecureRequestWarning)  # The kubeconfig asked for it.
    # By default it would read the proxy variables by Python's rules, and without a host it would bypass the proxy.
    settings = Configuration(host="https://unused.invalid", proxy="", no_proxy="", connection_pool_maxsize=_CONNECTIONS)
    settings.verify_ssl, settings.tls_server_name, settings.proxy_ssl_context = verify, server_name, tls
    if proxy:
        # Go always lets a SOCKS proxy resolve names, which urllib3 calls socks5h.
        settings.proxy = str(proxy).replace("socks5://", "socks5h://")
        # The package ignores a user and password in an HTTP proxy's URL.
        if proxy.scheme.startswith("http") and (proxy.username or proxy.password):
            credentials = f"{proxy.username}:{proxy.password}".encode().decode("latin-1")
            settings.proxy_headers = urllib3.make_headers(proxy_basic_auth=credentials)
    pool = RESTClientObject(settings).pool_manager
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
