"""Runs `guardian` as a user would, with a home of its own."""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from click.testing import CliRunner

from sandbox.client import Client, Json
from sandbox.helm import LESS_CPU, Helm
from tests.support.rollouts import wait_for_rollouts

_FOREIGN = (
    *("GUARDIAN_", "HELM_", "KUBE", "HTTP_PROXY", "HTTPS_PROXY", "PYTHONPATH"),
    *("NO_COLOR", "FORCE_COLOR", "TTY_", "COLUMNS"),
)


@dataclass(frozen=True)
class CommandResult:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self) -> Json:
        assert self.stdout, self
        document: Json = json.loads(self.stdout)
        return document

    @property
    def findings(self) -> list[Json]:
        return list(self.json["findings"])

    @property
    def checks(self) -> list[str]:
        return [finding["check"] for finding in self.findings]

    @property
    def releases(self) -> dict[str, Json]:
        return {release["release"]: release for release in self.json["releases"]}

    def without_waiting_workloads(self) -> "CommandResult":
        """Returns this result without the findings that wait on pods, for a test whose pods cannot all be ready."""
        waiting = {("WorkloadUnavailable", "waiting"), ("RolloutStalled", "waiting")}
        kept = [finding for finding in self.findings if (finding["check"], finding["state"]) not in waiting]
        return replace(self, stdout=json.dumps(self.json | {"findings": kept}))

    def only(self, check: str) -> Json:
        """Asserts that the scan was complete and has exactly this finding, and returns the finding."""
        assert (self.checks, self.json["unknown"]) == ([check], []), self.stdout
        return self.findings[0]

    def assert_quiet(self) -> None:
        assert (self.code, self.findings, self.json["complete"]) == (0, [], True), self.stdout

    def error(self) -> str:
        """Asserts that the command failed with one line on stderr, and returns the line."""
        lines = self.stderr.splitlines()
        assert (self.code, len(lines)) == (2, 1), self
        return lines[0]


@dataclass(frozen=True)
class Guardian:
    """The `guardian` command, with one user's kubeconfig, namespaces and environment."""

    kubeconfig: Path | None
    namespaces: tuple[str, ...]
    home: Path
    variables: Mapping[str, str] = field(default_factory=dict)
    rollouts_client: Client | None = None  # With a client, each `check` first waits for its namespaces' rollouts.

    def without_waiting(self) -> "Guardian":
        """Returns a Guardian that checks at once, even while pods are starting."""
        return replace(self, rollouts_client=None)

    def within(self, *namespaces: str) -> "Guardian":
        """Returns a Guardian for these namespaces. With none it sees the whole cluster, and other tests' releases."""
        return replace(self, namespaces=namespaces)

    def using(self, kubeconfig: Path | None) -> "Guardian":
        return replace(self, kubeconfig=kubeconfig)

    def with_variables(self, **variables: str) -> "Guardian":
        return replace(self, variables={**self.variables, **variables})

    def with_rules(self, **document: object) -> "Guardian":
        file = self.home / f"rules-{len(list(self.home.glob('rules-*')))}.yaml"
        file.write_text(json.dumps({"apiVersion": "guardian/v1", **document}))
        return self.with_variables(GUARDIAN_RULES=str(file))

    def with_helm(self, helm: Helm) -> "Guardian":
        return self.with_variables(GUARDIAN_HELM=str(helm.program))

    def impatient(self) -> "Guardian":
        """Returns a Guardian whose findings fire at once where the default rules would wait."""
        checks = ["ReleasePending", "ReleaseUninstalling", "ObjectTerminating"]
        return self.with_rules(rules=[{"name": "at-once", "check": checks, "for": "0s"}])

    def check(self, *arguments: str | Path) -> CommandResult:
        return self.run("check", "-o", "json", *arguments)

    def history(self, *arguments: str | Path) -> list[Json]:
        return list(self.run("history", "-o", "json", *arguments).json["entries"])

    def run(self, *arguments: str | Path, answer: str | None = None) -> CommandResult:
        """Runs the command in this process, which saves the imports. Only one thread may call this at a time."""
        from guardian.commands.main import main

        self._wait_before_check(arguments)
        env = {**dict.fromkeys(os.environ), **self.environment()}
        result = CliRunner().invoke(main, self.arguments(*arguments), answer, env=env, catch_exceptions=False)
        return CommandResult(result.exit_code, result.stdout, result.stderr)

    def spawn(self, *arguments: str | Path, program: Path | None = None) -> CommandResult:
        """Runs the command as a real process, outside the checkout."""
        self._wait_before_check(arguments)
        command = self.command(*arguments, program=program)
        done = subprocess.run(
            command, env=self.environment(), cwd=self.home, capture_output=True, text=True, timeout=120
        )
        return CommandResult(done.returncode, done.stdout, done.stderr)

    def command(self, *arguments: str | Path, program: Path | None = None) -> list[str]:
        return [str(program or Path(sys.executable).with_name("guardian")), *self.arguments(*arguments)]

    def arguments(self, *arguments: str | Path) -> list[str]:
        return [*map(str, arguments), *(f"--namespace={namespace}" for namespace in self.namespaces)]

    def environment(self) -> dict[str, str]:
        return {
            **{name: value for name, value in os.environ.items() if not name.upper().startswith(_FOREIGN)},
            **LESS_CPU,
            "HOME": str(self.home),
            "XDG_STATE_HOME": str(self.home / "state"),
            **({"KUBECONFIG": str(self.kubeconfig)} if self.kubeconfig else {}),
            **self.variables,
        }

    def _wait_before_check(self, arguments: tuple[str | Path, ...]) -> None:
        if self.rollouts_client and arguments[:1] == ("check",):
            wait_for_rollouts(self.rollouts_client, *self.namespaces)


def paste_hint(helm: Helm, guardian: Guardian, finding: Json) -> None:
    program, *arguments = shlex.split(finding["hint"], comments=True)
    if program == "helm":
        helm.run(*arguments)
    else:
        assert (program, arguments[0]) == ("guardian", "repair"), finding["hint"]
        outcome = guardian.with_helm(helm).within().run(*arguments, "--yes", "--older-than=0s")
        assert outcome.code == 0, outcome


def advice(finding: Json) -> str:
    return f"{finding['message']}\n{finding['hint']}"
