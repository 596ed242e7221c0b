"""Runs the real Helm, on the cluster and as the user that the guardian uses.

Helm reads the records again by itself, and obeys what it finds. Whoever may write Secrets could swap one after the
guardian has checked it. So a rule's rollback goes through a relay, which lets Helm read only the checked records.
"""

import json
import os
import secrets
import shutil
import subprocess
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from subprocess import DEVNULL, PIPE
from tempfile import TemporaryDirectory

from guardian.core.errors import GuardianError
from guardian.core.fields import Json, mappings, text
from guardian.core.ids import ObjectId
from guardian.core.record import Version, version_of
from guardian.core.text import some
from guardian.core.times import MINUTE
from guardian.helm.objects import hook_manifests, manifest_objects, require_one_reading
from guardian.kube.api import JSON
from guardian.kube.login import Login
from guardian.repair.plan import CannotRepair, RepairContext, RepairFailed

HOOK_TIMEOUT = 2 * MINUTE
TIMEOUT = 4 * MINUTE
_POLL = 0.2


class HelmRunner:
    def __init__(self, context: RepairContext) -> None:
        wanted = os.environ.get("GUARDIAN_HELM") or "helm"
        program = shutil.which(wanted)
        if program is None:
            raise CannotRepair(f"it runs Helm, and {wanted!r} is not found; put it on PATH or set GUARDIAN_HELM")
        self._login, self._program, self._raise_if_stopped = context.api.login, program, context.raise_if_stopped
        try:
            self._login.require_same_kubeconfig()
        except GuardianError as error:
            raise CannotRepair(f"it runs Helm, which reads the kubeconfig again, and {error}") from None
        # These would point Helm at another server or user.
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("HELM_KUBE")}
        self._env |= {"HELM_DRIVER": context.view.records[-1].driver, "HELM_NAMESPACE": context.view.release.namespace}
        self._env["HELM_NO_PLUGINS"] = "1"
        # In a pod KUBECONFIG stays as it is, so that Helm finds no kubeconfig either, and uses the ServiceAccount.
        if self._login.kubeconfig:
            self._env |= {"KUBECONFIG": self._login.kubeconfig, "HELM_KUBECONTEXT": self._login.context}
        # Helm would split the variable at a colon in one file's name.
        has_colon = os.pathsep in self._login.kubeconfig and os.path.exists(self._login.kubeconfig)
        self._flags = [f"--kubeconfig={self._login.kubeconfig}"] if has_colon else []

    def is_version_3(self) -> bool:
        return self.run("version", "--short").lstrip().startswith("v3")

    def run(self, verb: str, *arguments: str, variables: Mapping[str, str] | None = None) -> str:
        """Returns Helm's stdout. Helm is killed at its timeout, and as soon as the repair must stop."""
        try:
            helm = subprocess.Popen(
                [self._program, verb, *self._flags, *arguments],
                env=self._env | dict(variables or prompted_token(self._login)),
                stdin=DEVNULL,
                stdout=PIPE,
                stderr=PIPE,
                errors="replace",
            )
        except OSError as error:
            raise RepairFailed(f"cannot run {self._program}: {error.strerror}") from None
        with helm:
            try:
                stdout, stderr = self._wait(helm, verb)
            finally:
                helm.kill()
        if helm.returncode:
            why = ": this user lacks a right" if "is forbidden" in stderr else ""
            raise RepairFailed(f"helm {verb} exited with {helm.returncode}{why}", stderr)
        return stdout

    def _wait(self, helm: subprocess.Popen[str], verb: str) -> tuple[str, str]:
        deadline = time.monotonic() + TIMEOUT
        while True:
            with suppress(subprocess.TimeoutExpired):
                return helm.communicate(timeout=_POLL)
            self._raise_if_stopped()
            if time.monotonic() > deadline:
                raise RepairFailed(f"helm {verb} was stopped after {TIMEOUT}s")


def prompted_token(login: Login) -> dict[str, str]:
    """Returns the variable that gives Helm a token for which a plugin may have prompted, as Helm has no terminal.

    A token that could expire while Helm runs is not passed on, because Helm could not renew it.
    """
    credential = login.credentials.latest
    if credential.prompted and not credential.key_pair and credential.expires > time.time() + TIMEOUT:
        return {"HELM_KUBETOKEN": credential.authorization.removeprefix("Bearer ")}
    return {}


def affected_objects(context: RepairContext, release: Json, *hook_events: str) -> list[ObjectId]:
    """Returns every object that Helm may write or delete for this record. Raises if Helm would fail on the record."""
    home = context.view.release.namespace
    if text(release, "namespace") not in ("", home) or text(release, "name") != context.view.release.name:
        raise CannotRepair("its record names another namespace or release, which Helm's command cannot work with")
    if not context.request.outside_namespace:
        require_one_reading(release)
    manifests = [text(release, "manifest"), *hook_manifests(release, *hook_events)]
    objects = [item.declared for manifest in manifests for item in manifest_objects(manifest)]
    unserved = {f"{o.kind} ({o.api_version})" for o in objects if not context.discovery.serves(o.api_version, o.kind)}
    if unserved:
        raise CannotRepair(f"the cluster does not serve {some(sorted(unserved))}, so Helm would stop halfway")
    return [context.discovery.locate(obj, home)[0] for obj in objects]


@contextmanager
def relayed(context: RepairContext, records_path: str, checked: Collection[Version]) -> Iterator[dict[str, str]]:
    """Yields the variables that send Helm through the relay."""
    with _Relay(context, records_path, set(checked)) as relay, TemporaryDirectory() as folder:
        kubeconfig = Path(folder, "kubeconfig")
        cluster = {"name": "relay", "cluster": {"server": f"http://127.0.0.1:{relay.server_port}{relay.prefix}"}}
        contexts = [{"name": "relay", "context": {"cluster": "relay"}}]
        kubeconfig.write_text(json.dumps({"clusters": [cluster], "contexts": contexts}))
        threading.Thread(target=relay.serve_forever, args=(0.05,), name="helm-relay", daemon=True).start()
        try:
            yield {"KUBECONFIG": str(kubeconfig), "HELM_KUBECONTEXT": "relay", "KUBECACHEDIR": folder}
        except RepairFailed:
            context.raise_if_stopped()  # Then it was the relay that failed Helm, and the repair has no outcome yet.
            if relay.saw_a_change:
                raise RepairFailed("a record changed after the guardian checked the release") from None
            raise
        finally:
            relay.shutdown()


class _Relay(ThreadingHTTPServer):
    def __init__(self, context: RepairContext, records_path: str, checked: set[Version]) -> None:
        super().__init__(("127.0.0.1", 0), _Request)
        self.context, self.records_path, self.checked = context, records_path, checked
        # It acts with the guardian's rights, and Helm sends no token without TLS. So the path is the password.
        self.prefix = f"/{secrets.token_urlsafe()}"
        self.has_written = self.saw_a_change = False

    def answer(self, method: str, target: str, headers: dict[str, str], body: bytes) -> tuple[int, str, bytes]:
        self.context.raise_if_stopped()  # After a pause, another replica may have finished the repair.
        # Helm has read all that it goes by when it makes its first write, which is the new record.
        self.has_written |= method != "GET"
        is_checked = not self.has_written and target.startswith(self.records_path)
        status, content_type, data = self.context.api.forward(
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

    def handle(self) -> None:
        with suppress(ConnectionError):  # Helm has been killed.
            super().handle()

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
