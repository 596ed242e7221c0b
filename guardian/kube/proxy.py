"""Chooses the proxy for a URL, by the rules of Go's HTTP client, which kubectl and Helm use."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import unquote, urlsplit

from guardian.core.errors import GuardianError

_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_HOST_AND_PORT = re.compile(r"\[(.*)\]:(\d*)|([^:]*):(\d*)")


@dataclass(frozen=True)
class Proxy:
    """An HTTP, HTTPS or SOCKS5 proxy. Its text has no credentials, so errors can include it."""

    scheme: str
    address: str  # host:port
    username: str = field(default="", repr=False)
    password: str = field(default="", repr=False)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.address}"


def parse_proxy(url: str, source: str) -> Proxy:
    """Returns the proxy at a URL. An error names the `source` and not the URL, which may hold a password."""
    with suppress(ValueError):
        parts = urlsplit(url)
        host = parts.hostname or ""
        # An unescaped / ? or # in a password would make the start of the password look like the address.
        is_cut = "@" in parts.path + parts.query + parts.fragment
        if parts.scheme in _DEFAULT_PORTS and re.fullmatch(r"[\w.:%-]+", host) and not is_cut:
            address = f"{f'[{host}]' if ':' in host else host}:{parts.port or _DEFAULT_PORTS[parts.scheme]}"
            return Proxy(parts.scheme, address, unquote(parts.username or ""), unquote(parts.password or ""))
    raise GuardianError(
        f"{source} is not the URL of an http, https or socks5 proxy; "
        "write it like http://user:password@host:3128, with special characters percent-encoded"
    )


def proxy_from_environment(url: str, environment: Mapping[str, str]) -> Proxy | None:
    """Returns the proxy that HTTPS_PROXY, HTTP_PROXY and NO_PROXY choose for an http or https URL."""
    target = urlsplit(url)
    name, value = _variable(environment, f"{target.scheme}_proxy")
    host, port = target.hostname or "", target.port or _DEFAULT_PORTS[target.scheme]
    if not value or _is_loopback(host):
        return None
    _, exceptions = _variable(environment, "no_proxy")
    if any(_matches(entry.strip().lower(), host, port) for entry in exceptions.split(",")):
        return None
    return parse_proxy(value if "://" in value else f"http://{value}", name)


def _variable(environment: Mapping[str, str], name: str) -> tuple[str, str]:
    """Returns a variable's name and value. Go prefers the upper-case name, while Python and curl do not."""
    name = name.upper() if environment.get(name.upper()) else name
    return name, environment.get(name, "")


def _is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


def _matches(entry: str, host: str, port: int) -> bool:
    """Whether one entry of NO_PROXY covers the host and port. Names are never resolved for this."""
    if entry == "*":
        return True
    address = _address(host)
    if "/" in entry:
        try:
            return address is not None and address in ip_network(entry, strict=False)
        except ValueError:
            return False
    if found := _HOST_AND_PORT.fullmatch(entry):
        entry, wanted_port = found[1] or found[3] or "", found[2] or found[4]
        if wanted_port and wanted_port != str(port):
            return False
    if address:
        return address == _address(entry)
    if entry.startswith((".", "*.")):
        return host.endswith(entry.removeprefix("*"))
    return bool(entry) and (host == entry or host.endswith(f".{entry}"))


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
