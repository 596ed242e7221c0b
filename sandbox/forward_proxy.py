"""A forward proxy on loopback that speaks HTTP, HTTPS or SOCKS5, and records what it was asked to reach."""

import base64
import select
import socket
import ssl
import sys
import threading
from socketserver import StreamRequestHandler, ThreadingTCPServer
from typing import Literal
from urllib.parse import quote, urlsplit


class ForwardProxy(ThreadingTCPServer):
    """The proxy server, as a context manager. It resolves no names: every host leads to 127.0.0.1."""

    daemon_threads = True

    def __init__(
        self,
        protocol: Literal["http", "socks5"] = "http",
        credentials: tuple[str, str] | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        super().__init__(("127.0.0.1", 0), _Socks if protocol == "socks5" else _Http)
        self.credentials, self.address = credentials, f"127.0.0.1:{self.server_address[1]}"
        self.hosts: list[str] = []  # one for each connection that was let through
        userinfo = ":".join(quote(part, safe="") for part in credentials) + "@" if credentials else ""
        self.url = f"{'https' if tls else protocol}://{userinfo}{self.address}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def __enter__(self) -> "ForwardProxy":
        threading.Thread(target=self.serve_forever, args=(0.02,), name="sandbox-forward-proxy", daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: object, client_address: object) -> None:
        if not isinstance(sys.exception(), OSError):  # Either side may hang up.
            sys.excepthook(*sys.exc_info())


class _Tunnel(StreamRequestHandler):
    server: ForwardProxy
    rbufsize = 0  # Whatever follows the greeting belongs to the tunnel.
    disable_nagle_algorithm = True

    def relay(self, host: str, port: int, *, reply: bytes = b"", request: bytes = b"") -> None:
        with socket.create_connection(("127.0.0.1", port)) as upstream:
            upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.server.hosts.append(host)
            self.connection.sendall(reply)
            upstream.sendall(request)
            other_end = {self.connection: upstream, upstream: self.connection}
            while True:
                for end in select.select(list(other_end), [], [])[0]:
                    if not (data := end.recv(1 << 16)):
                        return
                    other_end[end].sendall(data)


class _Http(_Tunnel):
    def handle(self) -> None:
        lines = []
        while (line := self.rfile.readline()).strip():
            lines.append(line)
        if not lines:
            return
        method, target, _ = lines[0].decode().split()
        given = [line.split()[-1] for line in lines if line.lower().startswith(b"proxy-authorization:")]
        if self.server.credentials and given != [base64.b64encode(":".join(self.server.credentials).encode())]:
            self.wfile.write(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
            return
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        if method == "CONNECT":
            self.relay(url.hostname or "", url.port or 0, reply=b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            self.relay(url.hostname or "", url.port or 0, request=b"".join(lines) + b"\r\n")


class _Socks(_Tunnel):
    """SOCKS5 as in RFC 1928, with the passwords of RFC 1929."""

    def handle(self) -> None:
        self._read(1)
        methods, wanted = self._read_counted(), 2 if self.server.credentials else 0
        self.wfile.write(bytes([5, wanted if wanted in methods else 255]))
        if wanted not in methods:
            return
        if self.server.credentials:
            self._read(1)
            accepted = (self._read_counted().decode(), self._read_counted().decode()) == self.server.credentials
            self.wfile.write(bytes([1, not accepted]))
            if not accepted:
                return
        is_name = self._read(4)[3] == 3
        host = self._read_counted().decode() if is_name else socket.inet_ntoa(self._read(4))
        self.relay(host, int.from_bytes(self._read(2)), reply=bytes([5, 0, 0, 1, 0, 0, 0, 0, 0, 0]))

    def _read(self, count: int) -> bytes:
        data: bytes = self.connection.recv(count, socket.MSG_WAITALL)
        if len(data) < count:
            raise ConnectionError("the client hung up")
        return data

    def _read_counted(self) -> bytes:
        return self._read(self._read(1)[0])
