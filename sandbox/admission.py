"""The chart's webhook configuration, live in the sandbox, with a daemon on loopback in place of its Service."""

import base64
import tempfile
import uuid
from pathlib import Path

import yaml

from sandbox.account import CHART, NAME
from sandbox.client import Json, path
from sandbox.control_plane import ControlPlane
from sandbox.daemon import Daemon
from sandbox.helm import Helm
from sandbox.process import free_ports
from sandbox.waiting import wait_until

_CONFIGURATIONS = "validatingwebhookconfigurations"
# The webhook hears nothing of a namespace with this label. Controllers go on deleting there after a test has ended.
RETIRED = "sandbox/retired"
_LISTEN = "--webhook-listen="
_PROBE = {"metadata": {"name": "guardian-probe", "annotations": {"helm.sh/hook": "pre-delete"}}}


class Admission:
    """A live webhook. Give each Daemon its own `arguments()`, then `connect` the one that is to be called.

    `home` is the guardian's own namespace, which need not exist, and `values` are the chart's.
    """

    def __init__(
        self, plane: ControlPlane, parent: Path, home: str = "helm-guardian", values: Json | None = None
    ) -> None:
        self._plane, self.name = plane, f"guardian-{uuid.uuid4().hex[:8]}"
        values = {**(values or {}), "webhook": {"enabled": True}}
        rendered = Helm(plane, 4, home).run("template", NAME, CHART, "-s", "templates/webhook.yaml", values=values)
        objects = {obj["kind"]: obj for obj in yaml.safe_load_all(rendered) if obj}
        self._webhooks: list[Json] = objects["ValidatingWebhookConfiguration"]["webhooks"]
        for webhook in self._webhooks:
            webhook["namespaceSelector"]["matchExpressions"].append({"key": RETIRED, "operator": "DoesNotExist"})
        self.token = base64.b64decode(objects["Secret"]["data"]["token"]).decode()
        folder = Path(tempfile.mkdtemp(prefix="webhook-", dir=parent))
        self.certificate_file, self.key_file, self.token_file = (folder / n for n in ("tls.crt", "tls.key", "token"))
        self.token_file.write_text(self.token)
        self.renew()

    def __enter__(self) -> "Admission":
        return self

    def __exit__(self, *exception: object) -> None:
        self.disconnect()

    def renew(self) -> None:
        """Writes a new certificate for 127.0.0.1, from the control plane's authority."""
        issued = self._plane.authority.issue_cert("127.0.0.1")
        issued.private_key_pem.write_to_path(self.key_file)
        issued.cert_chain_pems[0].write_to_path(self.certificate_file)

    def arguments(self) -> list[str]:
        """Returns the webhook's arguments for `guardian run`, with a new port each time."""
        return [
            f"{_LISTEN}127.0.0.1:{free_ports(1)[0]}",
            f"--webhook-cert={self.certificate_file}",
            f"--webhook-key={self.key_file}",
            f"--webhook-token-file={self.token_file}",
        ]

    def url(self, daemon: Daemon) -> str:
        return f"https://{address(daemon)}/admit/{self.token}"

    def connect(self, *daemons: Daemon, through: str = "", records_to: Daemon | None = None) -> Daemon:
        """Creates or changes the configuration, and returns the first daemon once the API server calls any of them.

        Several daemons need `through`, the address of their balancer. `records_to` gets the requests on Helm's records.
        """
        client, own = self._plane.client, path(_CONFIGURATIONS, name=self.name)
        authority = base64.b64encode(self._plane.authority.cert_pem.bytes()).decode()

        def url(webhook: Json) -> str:
            daemon = records_to if records_to and webhook["name"].startswith("records.") else daemons[0]
            return f"https://{through or address(daemon)}{_path(webhook)}"

        webhooks = [{**each, "clientConfig": {"url": url(each), "caBundle": authority}} for each in self._webhooks]
        before = sum(calls(daemon.wait_ready()) for daemon in daemons)
        if client.find(own):
            client.patch(own, {"webhooks": webhooks})
        else:
            client.create(path(_CONFIGURATIONS), {"metadata": {"name": self.name}, "webhooks": webhooks})

        def called() -> bool:
            # Cluster-scoped, so that it passes any namespaceSelector, and a dry run, so that it leaves nothing.
            client.create(f"{path('clusterroles', api_version='rbac.authorization.k8s.io/v1')}?dryRun=All", _PROBE)
            return sum(map(calls, daemons)) > before

        wait_until(called, what="the API server to call the webhook")
        return daemons[0]

    def disconnect(self) -> None:
        if self._plane.client.find(own := path(_CONFIGURATIONS, name=self.name)):
            self._plane.client.delete(own)


def address(daemon: Daemon) -> str:
    """Returns the HOST:PORT of the daemon's webhook."""
    [listen] = (text for text in map(str, daemon.arguments) if text.startswith(_LISTEN))
    return listen.removeprefix(_LISTEN)


def calls(daemon: Daemon) -> int:
    """Returns how many requests the daemon's webhook has had since the daemon started."""
    return int(daemon.metric("guardian_admission_requests_total") or 0)


def _path(webhook: Json) -> str:
    return str(webhook["clientConfig"]["service"]["path"])
