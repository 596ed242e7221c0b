"""A TLS proxy in front of the API server that logs requests, and breaks the chosen ones."""

import json
import select
import ssl
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPException, HTTPResponse, HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qsl, urlsplit

from sandbox.control_plane import ControlPlane

# A number  The proxy answers with this HTTP status. The API server never sees the request.
# stall     The proxy hangs until the fault is lifted, then hangs up. The API server never sees the request.
# cut       The request takes effect, and the proxy hangs up halfway through the answer.
# lost      The request takes effect, and the proxy hangs until the fault is lifted, then hangs up.
# dropped   The request takes effect, and the proxy hangs up at once, without an answer.
Fault = int | Literal["stall", "cut", "lost", "dropped"]
_HOP_BY_HOP = {"connection", "content-length", "host", "transfer-encoding"}


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict[str, str]
    body: bytes = field(default=b"", repr=False, compare=False)

    @property
    def watch(self) -> bool:
        return self.query.get("watch") in ("1", "true", "True")


@dataclass(eq=False)
class _Rule:
    fault: Fault
    applies: Callable[[Request], bool]
    lifted: threading.Event
    retry_after: int | None


class Proxy(ThreadingHTTPServer):
    """The proxy server, as a context manager. It passes tokens on, but not client certificates."""

    def __init__(self, plane: ControlPlane, tls: ssl.SSLContext | None = None) -> None:
        """Without `tls`, the proxy shows the API server's own certificate."""
        super().__init__(("127.0.0.1", 0), _Relay)
        self.plane, self.url = plane, f"https://127.0.0.1:{self.server_port}"
        self.requests: list[Request] = []
        self.rules: list[_Rule] = []
        self.upstream_tls = ssl.create_default_context(cafile=plane.authority_file)
        if tls is None:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(plane.certificate_file, plane.key_file)
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def __enter__(self) -> "Proxy":
        threading.Thread(target=self.serve_forever, args=(0.02,), name="sandbox-proxy", daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()

    def kubeconfig(self, user: str = "admin") -> Path:
        return self.plane.kubeconfig(user, server=self.url)

    @contextmanager
    def breaking(
        self, fault: Fault, applies: Callable[[Request], bool] = lambda request: True, retry_after: int | None = None
    ) -> Iterator[None]:
        """Within the block, matching requests meet the fault. Open watches that match go silent, or are cut."""
        rule = _Rule(fault, applies, threading.Event(), retry_after)
        self.rules = [*self.rules, rule]
        try:
            yield
        finally:
            self.rules = [other for other in self.rules if other is not rule]
            rule.lifted.set()

    @contextmanager
    def overtaking(self, applies: Callable[[Request], bool], act: Callable[[], object]) -> Iterator[None]:
        """Within the block, the first matching request waits for `act`, as if someone else had been quicker."""
        waiting = [act]

        def overtake(request: Request) -> bool:
            if waiting and applies(request):
                waiting.pop()()
            return False

        with self.breaking("stall", overtake):
            yield

    def rule_for(self, request: Request) -> _Rule | None:
        return next((rule for rule in self.rules if rule.applies(request)), None)

    def handle_error(self, request: object, client_address: object) -> None:
        if not isinstance(sys.exception(), OSError | HTTPException):  # Either side may hang up.
            sys.excepthook(*sys.exc_info())


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def handle(self) -> None:
        self._api = HTTPSConnection("127.0.0.1", self.server.plane.port, context=self.server.upstream_tls)
        with closing(self._api):
            super().handle()

    def log_message(self, format: str, *arguments: object) -> None:
        pass

    def relay(self) -> None:
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), body)
        self.server.requests.append(request)
        rule = self.server.rule_for(request)
        if rule and isinstance(rule.fault, int):
            self._refuse(rule.fault, rule.retry_after)
        elif rule and rule.fault == "stall":
            self._hang_up(rule)
        else:
            headers = {name: value for name, value in self.headers.items() if name.lower() not in _HOP_BY_HOP}
            if self._api.sock and select.select([self._api.sock], [], [], 0)[0]:  # The API server has hung up.
                self._api.close()
            self._api.request(self.command, self.path, body or None, headers)
            response = self._api.getresponse()
            if rule and rule.fault in ("lost", "dropped"):
                response.close()
                self._hang_up(rule)
            else:
                self._pass_on(request, response, rule)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def _pass_on(self, request: Request, response: HTTPResponse, cut: _Rule | None) -> None:
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() not in _HOP_BY_HOP:
                self.send_header(name, value)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while data := response.read1(1 << 16) if request.watch else response.read():
            if rule := self.server.rule_for(request) if request.watch else cut:
                if rule.fault == "cut":
                    self._write(data[: max(len(data) // 2, 1)])
                self._hang_up(rule)
                return
            self._write(data)
        response.close()
        self._write(b"")

    def _write(self, chunk: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    def _hang_up(self, rule: _Rule) -> None:
        if rule.fault in ("stall", "lost"):
            rule.lifted.wait()
        self.close_connection = True

    def _refuse(self, status: int, retry_after: int | None) -> None:
        answer = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "message": "injected", "code": status}
        body = json.dumps(answer).encode()
        self.send_response_only(status)
        if retry_after is not None:
            self.send_header("Retry-After", str(retry_after))
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
