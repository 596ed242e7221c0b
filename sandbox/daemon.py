"""`guardian run` as a real process, kept away from the user's own configuration."""

import json
import os
import signal
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import urllib3
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from sandbox.client import Json
from sandbox.fork_server import ForkServer
from sandbox.process import Process, Running, free_ports
from sandbox.waiting import wait_until

_REDIRECT_STDOUT = 'exec "$@" >>"$0"'  # A Process has one log, and the trail on stdout needs its own file.
_SKEWED_CLOCK = Path(__file__).parent / "skewed_clock"


class Daemon:
    """A daemon process, which a `with` block starts and kills. Its files go in a new folder under `parent`."""

    # Starts take turns among these, so that a restart has another hash seed. With none, each start is a new Python.
    fork_servers: Sequence[ForkServer] = ()

    def __init__(
        self,
        parent: Path,
        kubeconfig: Path | None,
        *arguments: str | Path,
        rules: Json | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="daemon-", dir=parent))
        self.rules_file, self.stdout_file = self.folder / "rules.yaml", self.folder / "trail.jsonl"
        [self.port] = free_ports(1)
        self.address = f"127.0.0.1:{self.port}"
        self.url, self.arguments = f"http://{self.address}", arguments
        self.environment = {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": str(self.folder),
            "SSL_CERT_FILE": os.devnull,  # It calls no public server, and loading the system's roots is slow.
            "GUARDIAN_LISTEN": self.address,
            "GUARDIAN_RULES": str(self.rules_file),
            **({"KUBECONFIG": str(kubeconfig)} if kubeconfig else {}),
            **(variables or {}),
        }
        self._starts = 0
        self.write_rules(rules or {})

    def __enter__(self) -> "Daemon":
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.kill()

    def skew_clock(self, seconds: float) -> "Daemon":
        """From the next start on, the daemon's `time.time` and `datetime.now` are ahead by `seconds`, or behind."""
        folders = filter(None, [str(_SKEWED_CLOCK), self.environment.get("PYTHONPATH")])
        self.environment |= {"PYTHONPATH": os.pathsep.join(folders), "SANDBOX_CLOCK_SKEW": str(seconds)}
        return self

    def start(self) -> "Daemon":
        """Starts the daemon on the same port each time, so it takes its own Lease back at once. Output is appended."""
        arguments, log = ["run", *self.arguments], self.folder / "log"
        self.stdout_file.touch()
        if self.fork_servers and "PYTHONPATH" not in self.environment:
            forks = self.fork_servers[self._starts % len(self.fork_servers)]
            self.process: Running = forks.start(arguments, self.environment, self.stdout_file, log)
        else:
            command = [sys.executable, "-m", "guardian", *arguments]
            self.process = Process(
                ["/bin/sh", "-c", _REDIRECT_STDOUT, self.stdout_file, *command], log, self.environment
            )
            self.process.name = "guardian"
        self._starts += 1
        return self

    def kill(self) -> None:
        self.process.kill()

    def restart(self) -> "Daemon":
        """Kills the daemon with SIGKILL, starts it again, and waits until it is ready."""
        self.kill()
        return self.start().wait_ready()

    def terminate(self) -> int:
        self.process.signal(signal.SIGTERM)
        return self.process.wait()

    def write_rules(self, rules: Json) -> None:
        draft = self.folder / "rules.draft"
        draft.write_text(json.dumps({"apiVersion": "guardian/v1", **rules}))
        draft.replace(self.rules_file)

    def wait_ready(self, timeout: float = 60) -> "Daemon":
        def ready() -> bool:
            self.process.require_running()
            try:
                return self.get("/readyz").status == 200
            except urllib3.exceptions.HTTPError:
                return False

        try:
            wait_until(ready, timeout, "the guardian to be ready")
        except TimeoutError as error:
            raise TimeoutError(f"{error}:\n{self.log[-3000:]}") from None
        return self

    def get(self, path: str) -> urllib3.BaseHTTPResponse:
        with urllib3.PoolManager(retries=False, timeout=30) as pool:
            return pool.request("GET", self.url + path)

    def metrics(self, prefix: str | tuple[str, ...] = "") -> list[Sample]:
        """Returns the samples whose names begin with the prefix. Parsing them all is slow for a loop that polls."""
        lines = self.get("/metrics").data.decode().split("\n")
        families = text_string_to_metric_families("\n".join(line for line in lines if line.startswith(prefix)))
        return [sample for family in families for sample in family.samples]

    def samples(self, name: str, /, **labels: str) -> list[Sample]:
        return [
            sample for sample in self.metrics(name) if sample.name == name and labels.items() <= sample.labels.items()
        ]

    def metric(self, name: str, /, **labels: str) -> float | None:
        """Returns the sum of the series that have these labels, or None if there is no such series."""
        samples = self.samples(name, **labels)
        return sum(sample.value for sample in samples) if samples else None

    def report(self) -> Json:
        report: Json = self.get("/api/v1/report").json()
        return report

    def trail(self) -> list[Json]:
        """Returns the trail entries that the daemon has written to stdout, in every run so far."""
        *lines, _unfinished = self.stdout_file.read_text().split("\n")
        return [json.loads(line) for line in lines]

    @property
    def log(self) -> str:
        """The daemon's stderr, from every run so far."""
        return self.process.output
