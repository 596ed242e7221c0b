"""A loopback HTTP server that records the JSON posted to it, and can be told to fail."""

import json
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal

# A fault is an HTTP status to answer with, or `hang`, which never answers.
Fault = int | Literal["hang"]


@dataclass(frozen=True)
class Post:
    arrived: float  # by time.monotonic()
    path: str
    headers: dict[str, str]
    body: Any


class RecordingReceiver(ThreadingHTTPServer):
    """A webhook receiver, as a context manager. `posts` has the accepted requests, and `refused` has the others."""

    def __init__(self, host: str = "127.0.0.1", port: int = 0, answer: object = None) -> None:
        super().__init__((host, port), _Recorder)
        self.address = f"{host}:{self.server_port}"
        self.url = f"http://{self.address}"
        self.answer = b"" if answer is None else json.dumps(answer).encode()
        self.answer_headers: dict[str, str] = {}
        self.posts: list[Post] = []
        self.refused: list[Post] = []
        self.fault: tuple[Fault, threading.Event] | None = None

    def __enter__(self) -> "RecordingReceiver":
        threading.Thread(target=self.serve_forever, args=(0.02,), name="sandbox-receiver", daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()

    @property
    def bodies(self) -> list[Any]:
        return [post.body for post in self.posts]

    @contextmanager
    def breaking(self, fault: Fault) -> Iterator[None]:
        lifted = threading.Event()
        self.fault = fault, lifted
        try:
            yield
        finally:
            self.fault = None
            lifted.set()

    def handle_error(self, request: object, client_address: object) -> None:
        if not isinstance(sys.exception(), OSError):  # The sender may hang up.
            sys.excepthook(*sys.exc_info())


class _Recorder(BaseHTTPRequestHandler):
    server: RecordingReceiver

    def log_message(self, format: str, *arguments: object) -> None:
        pass

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        post = Post(time.monotonic(), self.path, dict(self.headers), body)
        fault, lifted = self.server.fault or (200, None)
        (self.server.refused if lifted else self.server.posts).append(post)
        if isinstance(fault, int):
            self.send_response(fault)
            self.send_header("Content-Length", str(len(self.server.answer)))
            for name, value in self.server.answer_headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(self.server.answer)
        elif lifted:
            lifted.wait()
