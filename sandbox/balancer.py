"""A TCP balancer on loopback that treats daemons as a Service treats pods."""

import select
import socket
import socketserver
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import count

import urllib3

from sandbox.daemon import Daemon


class Balancer:
    """Sends each new connection to a daemon that was ready `lag` seconds ago, and never moves or ends an open one.

    `ports` gives the port of each daemon to connect to. With no ready daemon, a new connection is closed at once.
    """

    def __init__(self, ports: Mapping[Daemon, int], lag: float = 1) -> None:
        self._ports, self._lag, self._turns = ports, lag, count()
        self._stopped = threading.Event()
        self._probes: list[tuple[float, list[Daemon]]] = []
        forward = self._forward

        class Handler(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                with suppress(OSError):
                    forward(self.request)

        self._server = _Server(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_address[1]}"

    def __enter__(self) -> "Balancer":
        for loop in (self._server.serve_forever, self._probe):
            threading.Thread(target=loop, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopped.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def endpoints(self) -> list[Daemon]:
        """The daemons that get new connections."""
        known_until = time.monotonic() - self._lag
        return next((ready for at, ready in reversed(self._probes) if at <= known_until), [])

    def _probe(self) -> None:
        while not self._stopped.wait(0.1):
            ready = list(filter(_is_ready, self._ports))
            self._probes.append((time.monotonic(), ready))

    def _forward(self, client: socket.socket) -> None:
        if not (endpoints := self.endpoints):
            return
        port = self._ports[endpoints[next(self._turns) % len(endpoints)]]
        with socket.create_connection(("127.0.0.1", port)) as daemon:
            other = {client: daemon, daemon: client}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while not self._stopped.is_set():
                for end in select.select(list(other), [], [], 0.5)[0]:
                    if not (data := end.recv(1 << 16)):
                        return
                    other[end].sendall(data)


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024


def _is_ready(daemon: Daemon) -> bool:
    try:
        return daemon.get("/readyz").status == 200
    except urllib3.exceptions.HTTPError:
        return False
