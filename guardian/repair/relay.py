"""Stands between Helm and the API server while a rule rolls a release back.

Helm reads the records again by itself, and obeys what it finds. Whoever may write Secrets could swap one after the
guardian has checked it. So the relay lets Helm read only the very records that were checked.
"""

import json
import secrets
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

from guardian.core.errors import GuardianError
from guardian.core.fields import Json, mappings, text
from guardian.kube.api import JSON, Api
from guardian.repair.plan import RepairFailed

Version = tuple[str, str]  # a record's UID and resourceVersion


def version_of(record: Json) -> Version:
    return text(record, "metadata", "uid"), text(record, "metadata", "resourceVersion")


@contextmanager
def relayed(api: Api, records_path: str, checked: Collection[Version]) -> Iterator[dict[str, str]]:
    """Yields the variables that send Helm through the relay."""
    with _Relay(api, records_path, set(checked)) as relay, TemporaryDirectory() as folder:
        kubeconfig = Path(folder, "kubeconfig")
        cluster = {"name": "relay", "cluster": {"server": f"http://127.0.0.1:{relay.server_port}{relay.prefix}"}}
        context = {"name": "relay", "context": {"cluster": "relay"}}
        kubeconfig.write_text(json.dumps({"clusters": [cluster], "contexts": [context]}))
        threading.Thread(target=relay.serve_forever, args=(0.05,), name="helm-relay", daemon=True).start()
        try:
            yield {"KUBECONFIG": str(kubeconfig), "HELM_KUBECONTEXT": "relay", "KUBECACHEDIR": folder}
        except RepairFailed:
            if relay.saw_a_change:
                raise RepairFailed("a record changed after the guardian checked the release") from None
            raise
        finally:
            relay.shutdown()


class _Relay(ThreadingHTTPServer):
    def __init__(self, api: Api, records_path: str, checked: set[Version]) -> None:
        super().__init__(("127.0.0.1", 0), _Request)
        self.api, self.records_path, self.checked = api, records_path, checked
        # It acts with the guardian's rights, and Helm sends no token without TLS. So the path is the password.
        self.prefix = f"/{secrets.token_urlsafe()}"
        self.has_written = self.saw_a_change = False

    def answer(self, method: str, target: str, headers: dict[str, str], body: bytes) -> tuple[int, str, bytes]:
        # Helm has read all that it goes by when it makes its first write, which is the new record.
        self.has_written |= method != "GET"
        is_checked = not self.has_written and target.startswith(self.records_path)
        status, content_type, data = self.api.forward(
            method, target, headers | {"Accept": JSON} if is_checked else headers, body
        )
        if is_checked and status == HTTPStatus.OK:
            self.saw_a_change |= not self._is_as_checked(json.loads(data))
        return (HTTPStatus.CONFLICT, JSON, b"") if self.saw_a_change else (status, content_type, data)

    def _is_as_checked(self, answer: Json) -> bool:
        if "items" in answer:  # With a record hidden, Helm would take an older one for the current.
            return set(map(version_of, mappings(answer, "items"))) == self.checked
        return version_of(answer) in self.checked


class _Request(BaseHTTPRequestHandler):
    server: _Relay

    def _relay(self) -> None:
        prefix, target = self.path[: len(self.server.prefix)], self.path[len(self.server.prefix) :]
        if not secrets.compare_digest(prefix.encode(), self.server.prefix.encode()) or not target.startswith("/"):
            self.send_error(HTTPStatus.FORBIDDEN)
            return
        headers = {
            name: self.headers[name] for name in ("Accept", "Content-Type", "User-Agent") if name in self.headers
        }
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            status, content_type, data = self.server.answer(self.command, target, headers, body)
        except GuardianError:
            self.send_error(HTTPStatus.BAD_GATEWAY)
            return
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _relay

    def log_message(self, format: str, *args: object) -> None:
        """The path holds the password."""
