import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from guardian import __version__
from sandbox.client import path
from sandbox.control_plane import ControlPlane
from sandbox.helm import Helm
from sandbox.process import free_ports
from tests.support.command import CommandResult
from tests.support.rollouts import wait_for_rollouts

PLUGIN = Path(__file__).parents[2] / "deploy" / "plugin"


@dataclass(frozen=True)
class Shell:
    """A user's shell, with the plugin installed."""

    program: Path
    home: Path

    def helm(self, *arguments: str | Path, **variables: str) -> CommandResult:
        search = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
        env = {"PATH": search, "HOME": str(self.home), **variables}
        done = subprocess.run(
            [self.program, *arguments], env=env, cwd=self.home, capture_output=True, text=True, timeout=120
        )
        return CommandResult(done.returncode, done.stdout, done.stderr)


@pytest.fixture
def shell(helm: Helm, tmp_path: Path) -> Shell:
    home = tmp_path / "my home"
    home.mkdir()
    shell = Shell(helm.program, home)
    assert shell.helm("plugin", "install", PLUGIN).code == 0
    return shell


def two_contexts(plane: ControlPlane, namespace: str, file: Path) -> Path:
    """Writes a kubeconfig. Its current context leads to a closed port, and `live` leads to this namespace."""
    config = json.loads(plane.kubeconfig().read_text())
    config["clusters"].append({"name": "dead", "cluster": {"server": f"https://127.0.0.1:{free_ports(1)[0]}"}})
    config["contexts"] = [
        {"name": "dead", "context": {"cluster": "dead", "user": "admin"}},
        {"name": "live", "context": {"cluster": "sandbox", "user": "admin", "namespace": namespace}},
    ]
    file.write_text(json.dumps(config | {"current-context": "dead"}))
    return file


def test_the_plugin_checks_where_helm_was_told_to_look(
    shell: Shell, helm: Helm, plane: ControlPlane, new_namespace: Callable[[], str]
) -> None:
    other, name = helm.within(new_namespace()), helm.namespace
    helm.install(name)
    other.install(f"{name}-b")
    wait_for_rollouts(plane.client, helm.namespace, other.namespace)
    plane.client.delete(path("services", other.namespace, f"{name}-b"))
    file = two_contexts(plane, helm.namespace, shell.home / "two contexts")
    check, live = ("guardian", "check", "-o", "json"), ("--kubeconfig", file, "--kube-context", "live")
    stray = {"GUARDIAN_CONTEXT": "dead", "GUARDIAN_KUBECONFIG": "absent", "GUARDIAN_ALL_NAMESPACES": "1"}

    own = shell.helm(*check, *live, **stray)
    assert (own.code, own.json["context"], list(own.releases)) == (0, "live", [name]), own

    named = shell.helm(f"-n{other.namespace}", *check, *live)
    assert (named.code, list(named.releases)) == (1, [f"{name}-b"]), named
    assert named.only("ObjectMissing")["hint"].endswith(f"--context live --kubeconfig '{file}'")

    everywhere = shell.helm(*check, *live, "-n", helm.namespace, "-A", f"{name}-b")
    assert list(everywhere.releases) == [f"{name}-b"]

    plan = shell.helm("guardian", "plan", "-o", "json", "uninstall", name, *live, **stray)
    assert (plan.code, plan.json["namespace"], plan.json["verdict"]) == (0, helm.namespace, "safe"), plan

    current = shell.helm(*check, KUBECONFIG=str(file), GUARDIAN_CONTEXT="live")
    assert (current.code, current.json["context"]) == (2, "dead")


def test_the_plugin_refuses_what_the_guardian_would_not_follow(shell: Shell, plane: ControlPlane) -> None:
    flags = {"--kube-apiserver": plane.server, "--kube-token": "hunter2", "--kube-as-user": "a", "--kube-as-group": "b"}
    for flag, value in {**flags, "--context": "sandbox"}.items():
        outcome = shell.helm("guardian", "check", flag, value, "--kubeconfig", plane.kubeconfig())
        assert (outcome.code, outcome.stdout) == (2, "")
        assert flag.replace("--context", "--kube-context") in outcome.stderr
        assert "hunter2" not in outcome.stderr


def test_the_plugin_refuses_records_that_are_in_a_database(tmp_path: Path) -> None:
    """The test runs the plugin without Helm, because Helm would first connect to the database."""
    env = {"PATH": str(Path(sys.executable).parent), "HOME": str(tmp_path), "HELM_DRIVER": "sql"}
    done = subprocess.run(["/bin/sh", PLUGIN / "guardian.sh", "check"], env=env, capture_output=True, text=True)
    assert (done.returncode, "HELM_DRIVER=sql" in done.stderr) == (2, True)


def test_help_and_rules_need_no_cluster(shell: Shell) -> None:
    assert "--fail-on" in shell.helm("guardian", "check", "--help", HELM_KUBETOKEN="t").stdout
    (shell.home / "my rules").write_text("apiVersion: guardian/v1")
    linted = shell.helm("guardian", "rules", "lint", "my rules", "-n", "edge", HELM_KUBETOKEN="t")
    assert (linted.code, linted.stdout) == (0, "my rules: valid; 0 rules, 0 expected releases\n")


def test_the_plugin_says_when_the_guardian_is_not_installed(shell: Shell) -> None:
    (shell.home / "sh").symlink_to("/bin/sh")
    outcome = shell.helm("guardian", "check", PATH=str(shell.home))
    assert (outcome.code, "'guardian' is not on PATH" in outcome.stderr) == (2, True)


def test_the_plugin_has_the_version_of_the_package() -> None:
    assert yaml.safe_load((PLUGIN / "plugin.yaml").read_text())["version"] == __version__
