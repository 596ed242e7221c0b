"""The guardian's own chart in the sandbox, and a daemon that has only what the chart gives its pods."""

import base64
import json
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from sandbox.client import Client, Json, path
from sandbox.daemon import Daemon
from sandbox.helm import Helm
from sandbox.process import free_ports

CHART = Path(__file__).parent.parent / "deploy" / "chart"
RESTRICTED = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
NAME = "guardian"
_INERT = """
{{- define "guardian.webhook.configuration" -}}
apiVersion: v1
kind: ConfigMap
metadata: {name: inert-webhook}
data: {configuration: {{ include "inert" . | fromYaml | toJson | quote }}}
{{- end }}
"""


@dataclass(frozen=True)
class Installation:
    """The chart, as the release `guardian` in this Helm's namespace. Leaving its `with` block uninstalls it."""

    helm: Helm

    def __enter__(self) -> "Installation":
        return self

    def __exit__(self, *exception: object) -> None:
        self.uninstall()

    @property
    def namespace(self) -> str:
        return self.helm.namespace

    @property
    def state(self) -> str:
        return f"--state=cluster:{self.namespace}"

    def install(self, values: Json | None = None) -> str:
        """Installs or upgrades. The webhook's configuration is never live: see `configuration`, `sandbox.admission`."""
        chart = with_inert_webhook(self.helm.plane.folder)
        return self.helm.upgrade(NAME, "--install", "--reset-values", chart=chart, values=values)

    def configuration(self) -> Json:
        """The ValidatingWebhookConfiguration that the last install would have made."""
        configuration: Json = json.loads(self._get("configmaps", "inert-webhook")["data"]["configuration"])
        return configuration

    def uninstall(self) -> None:
        self.helm.uninstall(NAME, "--ignore-not-found")

    def pod(self) -> Json:
        spec: Json = self._get("deployments", NAME)["spec"]["template"]["spec"]
        return spec

    def token(self) -> str:
        account = path("serviceaccounts", self.namespace, self.pod()["serviceAccountName"])
        return str(self.helm.plane.client.create(f"{account}/token", {"spec": {}})["status"]["token"])

    def client(self) -> Client:
        return Client(self.helm.plane.server, self.helm.plane.authority_file, self.token())

    def may(self, verb: str, resource: str, namespace: str = "", *, group: str = "", name: str = "") -> bool:
        resource, _, subresource = resource.partition("/")
        asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource, "name": name}
        reviews = path("selfsubjectaccessreviews", api_version="authorization.k8s.io/v1")
        answer = self.client().create(reviews, {"spec": {"resourceAttributes": asked | {"namespace": namespace}}})
        return bool(answer["status"]["allowed"])

    def verbs(self, namespace: str) -> set[str]:
        """Returns every verb that the account has in the namespace, except the self-reviews that everyone may do."""
        reviews = path("selfsubjectrulesreviews", api_version="authorization.k8s.io/v1")
        rules = self.client().create(reviews, {"spec": {"namespace": namespace}})["status"]["resourceRules"]
        granted = (rule for rule in rules if not all(name.startswith("selfsubject") for name in rule["resources"]))
        return {verb for rule in granted for verb in rule["verbs"]}

    def arguments(self) -> list[str]:
        """Returns the container's arguments, without `--listen` and with the webhook's address on loopback."""
        kept = (argument for argument in self.pod()["containers"][0]["args"] if not argument.startswith("--listen="))
        listen = "--webhook-listen="
        return [f"{listen}127.0.0.1:{free_ports(1)[0]}" if a.startswith(listen) else a for a in kept]

    def mount(self, root: Path) -> None:
        """Writes the pod's Secret volumes under `root`, as the kubelet would. Call it again after an upgrade."""
        pod = self.pod()
        secrets = {volume["name"]: volume["secret"]["secretName"] for volume in pod["volumes"] if "secret" in volume}
        for mount in pod["containers"][0]["volumeMounts"]:
            if mount["name"] in secrets:
                folder = root / mount["mountPath"].lstrip("/")
                folder.mkdir(parents=True, exist_ok=True)
                for name, data in self._get("secrets", secrets[mount["name"]])["data"].items():
                    (folder / name).write_bytes(_rooted(base64.b64decode(data).decode(), root).encode())

    def daemon(self, root: Path) -> Daemon:
        """Returns a daemon that is not started yet. It is given its store and Helm, which a real pod finds itself."""
        self.mount(root)
        command, *arguments = (_rooted(argument, root) for argument in self.arguments())
        assert command == "run"
        variables = {entry["name"]: entry["value"] for entry in self.pod()["containers"][0]["env"] if "value" in entry}
        variables["GUARDIAN_HELM"] = str(self.helm.program)
        kubeconfig = self.helm.plane.kubeconfig(token=self.token())
        return Daemon(root, kubeconfig, *arguments, self.state, variables=variables)

    def _get(self, plural: str, name: str) -> Json:
        return self.helm.plane.client.get(path(plural, self.namespace, name))


def with_inert_webhook(parent: Path) -> Path:
    """A copy of the chart that puts the configuration in a ConfigMap, as the API server must never dial a Service."""
    chart = Path(tempfile.mkdtemp(prefix="chart-", dir=parent))
    shutil.copytree(CHART, chart, dirs_exist_ok=True)
    template = chart / "templates" / "_webhook.tpl"
    before, after = template.read_text().split('define "guardian.webhook.configuration"')
    template.write_text(f'{before}define "inert"{after}{_INERT}')
    return chart


def _rooted(text: str, root: Path) -> str:
    return text.replace("/etc/guardian/", f"{root}/etc/guardian/")
