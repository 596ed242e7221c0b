"""Receivers get the same proxies as the API server. An error names the proxy, and holds no secret."""

import socket

import pytest
import trustme

from guardian.alerts.receivers.base import Undelivered, post
from sandbox.certificates import server_tls
from sandbox.forward_proxy import ForwardProxy
from sandbox.receiver import RecordingReceiver

pytestmark = pytest.mark.usefixtures("only_loopback")

HOST = "hooks.invalid"  # Only a proxy sees this name.


@pytest.fixture
def authority(tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.crt"))
    return authority


def new_receiver(scheme, authority, host=HOST):
    receiver = RecordingReceiver()
    if scheme == "https":
        tls = server_tls(authority, host)
        receiver.socket = tls.wrap_socket(receiver.socket, server_side=True, do_handshake_on_connect=False)
    return receiver


def failure(url):
    with pytest.raises(Undelivered) as raised:
        post(url, {})
    return str(raised.value)


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("form", ["http", "https", "socks5", "no scheme"])
def test_a_notice_goes_through_a_proxy_with_a_password(scheme, form, authority, monkeypatch):
    tls = server_tls(authority, "127.0.0.1") if form == "https" else None
    proxy = ForwardProxy("socks5" if form == "socks5" else "http", ("me", "p@ss"), tls)
    monkeypatch.setenv(f"{scheme.upper()}_PROXY", proxy.url.removeprefix("http://" if form == "no scheme" else ""))

    with proxy, new_receiver(scheme, authority) as receiver:
        post(f"{scheme}://{HOST}:{receiver.server_port}/hook", "sent")

    assert (receiver.bodies, proxy.hosts) == (["sent"], [HOST])


def test_a_loopback_receiver_is_reached_directly(monkeypatch):
    with ForwardProxy() as proxy, RecordingReceiver() as receiver:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        post(receiver.url, "sent")

    assert (receiver.bodies, proxy.hosts) == (["sent"], [])


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_proxy_that_is_down_is_named(scheme, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://me:hunter2@{address}")

        error = failure(f"https://{HOST}/secret")

    assert error == f"no answer through the proxy {scheme}://{address} (connection refused)"


def test_a_certificate_for_another_host_does_not_give_the_url_away(authority, monkeypatch):
    with ForwardProxy() as proxy, new_receiver("https", authority, "other.invalid") as receiver:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)

        error = failure(f"https://{HOST}:{receiver.server_port}/secret")

    assert error == f"no answer through the proxy {proxy.url} (the certificate is not trusted: it is for another host)"
