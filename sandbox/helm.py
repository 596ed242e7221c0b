"""The real Helm and kubectl, kept away from the user's own configuration."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from sandbox.client import Json, path
from sandbox.control_plane import ControlPlane
from sandbox.process import Process
from sandbox.waiting import wait_until

GATEWAY = Path(__file__).parent / "charts" / "gateway"
_QUICK = "--disable-openapi-validation"  # Fetching the schema takes two thirds of an install's time.
# Helm and kubectl run for a moment, and take less CPU with one thread and no garbage collection. Both also begin by
# loading the translations of kubectl's help. The French ones are so few that this halves a start. Helm has none itself.
LESS_CPU = {"GOGC": "off", "GOMEMLIMIT": "512MiB", "GOMAXPROCS": "1", "LANG": "fr_FR.UTF-8"}


class CommandFailed(Exception):
    pass


@dataclass(frozen=True)
class Helm:
    """One Helm version, working in one namespace. Use `dataclasses.replace` for a variant."""

    plane: ControlPlane
    major: int
    namespace: str
    driver: str = "secret"
    user: str = "admin"

    def __str__(self) -> str:
        return f"helm{self.major}"

    def within(self, namespace: str) -> "Helm":
        return replace(self, namespace=namespace)

    @property
    def program(self) -> Path:
        return self.plane.tools.helm[self.major]

    @property
    def atomic(self) -> str:
        return "--atomic" if self.major == 3 else "--rollback-on-failure"

    def environment(self) -> dict[str, str]:
        return {**private_environment(self.plane, self.user), **LESS_CPU, "HELM_DRIVER": self.driver}

    def run(self, *arguments: str | Path, values: Json | None = None, check: bool = True) -> str:
        """Returns stdout and stderr together."""
        return _run(self._command(arguments, values), self.environment(), check)

    def start(self, *arguments: str | Path, values: Json | None = None) -> Process:
        return Process(self._command(arguments, values), self._file(".log", ""), self.environment())

    def install(self, release: str, *flags: str, chart: Path = GATEWAY, values: Json | None = None) -> str:
        return self.run("install", release, chart, *flags, values=values)

    def upgrade(self, release: str, *flags: str, chart: Path = GATEWAY, values: Json | None = None) -> str:
        return self.run("upgrade", release, chart, *flags, values=values)

    def uninstall(self, release: str, *flags: str) -> str:
        return self.run("uninstall", release, *flags)

    def kill_at(
        self, status: str, command: str, release: str, *arguments: str | Path, values: Json | None = None
    ) -> None:
        """Runs a command that something holds up, and kills it once the newest record has this status."""
        with self.start(command, release, *arguments, values=values) as process:
            self.wait_for(release, status, process)

    def wait_for(self, release: str, status: str, process: Process | None = None) -> None:
        def reached() -> bool:
            if process:
                process.require_running()
            return self.status(release) == status

        wait_until(reached, what=f"{release} to be {status}")

    def record_path(self, release: str, revision: int) -> str:
        return path(f"{self.driver}s", self.namespace, f"sh.helm.release.v1.{release}.v{revision}")

    def records(self, release: str) -> list[Json]:
        """Returns the release's records, oldest first."""
        found = self.plane.client.items(path(f"{self.driver}s", self.namespace), f"owner=helm,name={release}")
        return sorted(found, key=lambda record: int(record["metadata"]["labels"]["version"]))

    def status(self, release: str) -> str | None:
        records = self.records(release)
        return records[-1]["metadata"]["labels"]["status"] if records else None

    def _command(self, arguments: tuple[str | Path, ...], values: Json | None) -> list[str | Path]:
        command: list[str | Path] = [self.program, *arguments, "--namespace", self.namespace]
        if arguments[0] in ("install", "upgrade"):
            command.append(_QUICK)
        return [*command, "--values", self._file(".json", json.dumps(values))] if values else command

    def _file(self, suffix: str, content: str) -> Path:
        descriptor, name = tempfile.mkstemp(suffix, "helm-", self.plane.folder)
        with os.fdopen(descriptor, "w") as file:
            file.write(content)
        return Path(name)


def kubectl(plane: ControlPlane, *arguments: str | Path, user: str = "admin", check: bool = True) -> str:
    return _run([plane.tools.kubectl, *arguments], private_environment(plane, user) | LESS_CPU, check)


def private_environment(plane: ControlPlane, user: str = "admin") -> dict[str, str]:
    """Returns an environment that inherits only PATH. A stray HELM_KUBEAPISERVER would point Helm at a real cluster."""
    home = plane.folder / "home"
    return {
        "PATH": os.environ.get("PATH", os.defpath),
        "HOME": str(home),
        "KUBECONFIG": str(plane.kubeconfig(user)),
        **{f"HELM_{kind.upper()}_HOME": str(home / "helm" / kind) for kind in ("cache", "config", "data")},
    }


def _run(command: list[str | Path], env: dict[str, str], check: bool) -> str:
    done = subprocess.run(
        command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=180
    )
    output = done.stdout.decode(errors="replace")
    if check and done.returncode:
        raise CommandFailed(f"{' '.join(map(str, command))} exited with {done.returncode}:\n{output}")
    return output
