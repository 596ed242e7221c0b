"""A real Prometheus and a real Alertmanager on loopback. They come from the system's packages."""

import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import urllib3

from sandbox.account import CHART
from sandbox.client import Json
from sandbox.process import Process, free_ports
from sandbox.waiting import wait_until

ALERTS, DASHBOARD = CHART / "files" / "alerts.yaml", CHART / "files" / "dashboard.json"
PROGRAMS = ("prometheus", "promtool", "prometheus-alertmanager")


def missing() -> list[str]:
    return [program for program in PROGRAMS if not shutil.which(program)]


class _Server:
    """A server, which a `with` block starts and kills. Its files go in a new folder under `parent`."""

    def __init__(self, parent: Path, program: str, config: Json, *flags: str) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix=f"{program}-", dir=parent))
        self.address = f"127.0.0.1:{free_ports(1)[0]}"
        self.url, file = f"http://{self.address}", self.folder / "config.yaml"
        file.write_text(json.dumps(config))
        own = [f"--config.file={file}", f"--web.listen-address={self.address}", f"--web.external-url={self.url}"]
        self._command = [shutil.which(program) or program, *own, *(flag.format(self.folder) for flag in flags)]

    def __enter__(self) -> Self:
        self.process = Process(self._command, self.folder / "log", {})
        try:
            wait_until(self._ready, what=f"{self.process.name} to be ready")
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.kill()

    def get(self, path: str, **fields: str) -> Any:
        response = self._request(path, fields)
        if response.status != 200:
            raise ValueError(f"{path} {fields} gave {response.status}: {response.data.decode()}")
        return response.json()

    def _ready(self) -> bool:
        self.process.require_running()
        try:
            return self._request("/-/ready", {}).status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def _request(self, path: str, fields: dict[str, str]) -> urllib3.BaseHTTPResponse:
        with urllib3.PoolManager(retries=False, timeout=30) as pool:
            return pool.request("GET", self.url + path, fields=fields)


class Alertmanager(_Server):
    """With `mesh`, it gossips on the first of those loopback addresses, and joins the peers at the others."""

    def __init__(self, parent: Path, config: Json | None = None, mesh: Sequence[str] = ()) -> None:
        config = config or {"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]}
        flags = ["--cluster.listen-address="]  # Its default is to gossip on every interface.
        if mesh:
            flags = [f"--cluster.listen-address={mesh[0]}", f"--cluster.advertise-address={mesh[0]}"]
            flags += [f"--cluster.peer={peer}" for peer in mesh[1:]]
            flags += ["--cluster.gossip-interval=20ms", "--cluster.peer-timeout=2s"]
        super().__init__(parent, "prometheus-alertmanager", config, "--storage.path={}", *flags)

    def wait_meshed(self, size: int) -> None:
        def meshed() -> bool:
            cluster = self.get("/api/v2/status")["cluster"]
            return bool(cluster["status"] == "ready" and len(cluster["peers"]) == size)

        wait_until(meshed, what=f"a mesh of {size} Alertmanagers")

    def alerts(self, **labels: str) -> list[Json]:
        """Returns the alerts that are not resolved."""
        return [alert for alert in self.get("/api/v2/alerts") if labels.items() <= alert["labels"].items()]


class Prometheus(_Server):
    """Scrapes these addresses as the job `guardian`, and runs the shipped rules."""

    def __init__(self, parent: Path, targets: Sequence[str], alertmanager: Alertmanager) -> None:
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "500ms"},
            "rule_files": [str(ALERTS)],
            "scrape_configs": [{"job_name": "guardian", "static_configs": [{"targets": list(targets)}]}],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager.address]}]}]},
        }
        super().__init__(parent, "prometheus", config, "--storage.tsdb.path={}/data")

    def wait_connected(self) -> None:
        """An alert that fires before it has found its Alertmanager is not sent for another minute."""
        wait_until(lambda: self.get("/api/v1/alertmanagers")["data"]["activeAlertmanagers"], what="an Alertmanager")
        wait_until(lambda: self.query("guardian_leader == 1"), what="a scrape of the leader")

    def query(self, expression: str) -> list[Json]:
        return list(self.get("/api/v1/query", query=expression)["data"]["result"])

    def rules(self) -> list[Json]:
        return [rule for group in self.get("/api/v1/rules")["data"]["groups"] for rule in group["rules"]]
