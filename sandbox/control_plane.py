"""etcd, kube-apiserver and kube-controller-manager on loopback, in a temporary folder."""

import base64
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import trustme

from sandbox import tools
from sandbox.client import Client, Json, path
from sandbox.process import Process, free_ports
from sandbox.waiting import wait_until

ADMINS = ("admin", "alice", "bob")
WITHOUT_RIGHTS = ("carol", "dave", "erin", "nobody")


class ControlPlane:
    """A real control plane, as a context manager. The cluster has no nodes: see `sandbox.kubelet`."""

    def __init__(
        self, *, audit_policy: Json | None = None, api_flags: Sequence[str] = (), controllers: bool = True
    ) -> None:
        """With `controllers=False` no controller manager runs, so nothing creates pods or empties namespaces."""
        self.tools = tools.install()
        self.tokens = {user: secrets.token_hex(16) for user in (*ADMINS, *WITHOUT_RIGHTS)}
        self.authority = trustme.CA()
        self._client_authority = trustme.CA()
        self._audit_policy, self._api_flags = audit_policy, api_flags
        self._with_controllers = controllers
        self._cleanup = ExitStack()

    def __enter__(self) -> "ControlPlane":
        with self._cleanup:
            self.folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="guardian-sandbox-")))
            self.authority_file, self.audit_log = self.folder / "ca.crt", self.folder / "audit.log"
            self.certificate_file, self.key_file = self.folder / "server.crt", self.folder / "server.key"
            self._write_credentials()
            self.port, etcd_port, peer_port = free_ports(3)
            self.server, self.etcd_url = f"https://127.0.0.1:{self.port}", f"http://127.0.0.1:{etcd_port}"
            self.client = self.client_for("admin")
            self._peer_url, self._etcd_data = f"http://127.0.0.1:{peer_port}", self.folder / "etcd"
            self._start_programs()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def client_for(self, user: str) -> Client:
        return Client(self.server, self.authority_file, self.tokens[user])

    def kubeconfig(self, user: str = "admin", *, token: str = "", server: str = "", login: Json | None = None) -> Path:
        """Returns a new file whose context is `sandbox`. `login` is a whole `user` entry, to use instead of a token."""
        cluster = {"server": server or self.server, "certificate-authority-data": _data(self.authority.cert_pem)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user}}],
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": user, "user": login or {"token": token or self.tokens[user]}}],
        }
        descriptor, name = tempfile.mkstemp(".kubeconfig", dir=self.folder)
        with os.fdopen(descriptor, "w") as file:
            json.dump(config, file)
        return Path(name)

    def certificate_login(self, user: str, group: str) -> Json:
        """Returns a kubeconfig `user` entry with a client certificate."""
        issued = self._client_authority.issue_cert("client.invalid", common_name=user, organization_name=group)
        return {
            "client-certificate-data": _data(issued.cert_chain_pems[0]),
            "client-key-data": _data(issued.private_key_pem),
        }

    def create_namespace(self, name: str, labels: dict[str, str] | None = None) -> str:
        self.client.create(path("namespaces"), {"metadata": {"name": name, "labels": labels}})
        if self._with_controllers:
            # Pods are refused until a controller has made this account.
            wait_until(lambda: self.client.find(path("serviceaccounts", name, "default")), what=f"the namespace {name}")
        return name

    @property
    def api_pid(self) -> int:
        return self._api.pid

    def snapshot(self) -> Path:
        """Returns a copy of etcd's data, for `restore`. Open connections and watches are not broken."""
        copy = Path(tempfile.mkdtemp(prefix="snapshot-", dir=self.folder))
        with self._etcd.paused():  # etcd recovers from such a copy as it does from a crash
            shutil.copytree(self._etcd_data, copy, dirs_exist_ok=True)
        return copy

    def restore(self, snapshot: Path) -> None:
        """Puts the cluster back to a snapshot, on the same ports. Resource versions go back too."""
        if self._with_controllers:
            self._controllers.kill()  # its caches would be newer than the cluster
        self.stop_api()
        self._etcd.kill()
        shutil.rmtree(self._etcd_data)
        shutil.copytree(snapshot, self._etcd_data)
        self._start_programs()

    def stop_api(self) -> None:
        self._api.kill()

    def start_api(self) -> None:
        """Starts the API server on the same port each time, with the data that etcd holds."""
        self._api = self._start(
            self.tools.api_server,
            f"--etcd-servers={self.etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            "--enable-aggregator-routing=true",  # Without this it would dial cluster IPs, outside the sandbox.
            f"--cert-dir={self.folder}",
            f"--tls-cert-file={self.certificate_file}",
            f"--tls-private-key-file={self.key_file}",
            f"--client-ca-file={self.folder / 'client-ca.crt'}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--etcd-count-metric-poll-period=0",
            "--service-account-issuer=https://sandbox.invalid",
            f"--service-account-key-file={self.folder / 'accounts.key'}",
            f"--service-account-signing-key-file={self.folder / 'accounts.key'}",
            "--service-cluster-ip-range=10.96.0.0/16",
            *self._audit_flags(),
            *self._api_flags,
        )

        def ready() -> bool:
            self._api.require_running()
            return self.client.answers("/readyz")

        wait_until(ready, 120, "the API server")

    def _audit_flags(self) -> list[str]:
        if self._audit_policy is None:
            return []
        policy = self.folder / "audit-policy.json"
        policy.write_text(json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", **self._audit_policy}))
        return [f"--audit-policy-file={policy}", f"--audit-log-path={self.audit_log}"]

    def _write_credentials(self) -> None:
        serving = self.authority.issue_cert("127.0.0.1", "localhost")
        serving.cert_chain_pems[0].write_to_path(self.certificate_file)
        serving.private_key_pem.write_to_path(self.key_file)
        self.authority.cert_pem.write_to_path(self.authority_file)
        self._client_authority.cert_pem.write_to_path(self.folder / "client-ca.crt")
        trustme.CA().private_key_pem.write_to_path(self.folder / "accounts.key")
        rows = (f"{token},{user},{user}{',system:masters' * (user in ADMINS)}\n" for user, token in self.tokens.items())
        (self.folder / "tokens.csv").write_text("".join(rows))

    def _start_programs(self) -> None:
        self._start_etcd()
        self.start_api()
        if self._with_controllers:
            self._start_controllers()

    def _start_etcd(self) -> None:
        self._etcd = self._start(
            self.tools.etcd,
            f"--data-dir={self._etcd_data}",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls={self._peer_url}",
            f"--initial-advertise-peer-urls={self._peer_url}",
            f"--initial-cluster=default={self._peer_url}",
            "--unsafe-no-fsync",
            "--heartbeat-interval=50",  # Even a single member waits for an election before it serves.
            "--election-timeout=250",
            f"--quota-backend-bytes={8 << 30}",
        )

    def _start_controllers(self) -> None:
        self._controllers = self._start(
            self.tools.controller_manager,
            f"--kubeconfig={self.kubeconfig()}",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
            "--concurrent-namespace-syncs=20",
            f"--service-account-private-key-file={self.folder / 'accounts.key'}",
            f"--root-ca-file={self.authority_file}",
            f"--flex-volume-plugin-dir={self.folder / 'volume-plugins'}",  # The default is under /usr.
        )

        def working() -> Json | None:
            self._controllers.require_running()
            return self.client.find(path("serviceaccounts", "default", "default"))

        wait_until(working, 120, "the controller manager")

    def _start(self, program: Path, *flags: str) -> Process:
        # With one thread and fewer garbage collections, a small control plane takes less CPU.
        environment = {"HOME": str(self.folder), "GOGC": "400", "GOMAXPROCS": "1"}
        process = Process([program, *flags], self.folder / f"{program.name}.log", environment)
        return self._cleanup.enter_context(process)


def _data(pem: trustme.Blob) -> str:
    return base64.b64encode(pem.bytes()).decode()
