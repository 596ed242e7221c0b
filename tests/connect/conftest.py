import socket

import pytest


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """Fails a test whose code would resolve a made-up host name, which only a proxy may be given."""
    resolve = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        assert host in ("127.0.0.1", "localhost"), f"{host} was about to be resolved"
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
