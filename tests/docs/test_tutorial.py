"""Follows docs/tutorial.md in a shell, and compares each output with what the page shows.

The API server, Helm 4, kubectl, the chart and the guardian are real. The sandbox runs no pods, so these stand in:

- For making a virtual environment and `pip install`: the tests' own environment. Those lines are not run.
- For the image: this checkout. The `docker` lines are not run.
- For every pod's status: `sandbox.kubelet`, which calls each pod ready.
- For the guardian's pod: a local process, with the container's arguments and the ServiceAccount's token.
- For the kubelet's update of the mounted rules: the test writes the files after `helm upgrade`.
- For the webhook's Service, which the API server must not dial here: the shell's `deploy/chart` is a copy whose webhook
  configuration is inert, and `sandbox.admission` registers the same configuration with a loopback address, a
  certificate for that address, and a token of its own.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from sandbox.account import Installation, with_inert_webhook
from sandbox.admission import Admission
from sandbox.client import Json
from sandbox.control_plane import ControlPlane
from sandbox.helm import Helm, private_environment
from sandbox.kubelet import Kubelet
from sandbox.waiting import wait_until
from tests.support.tutorial import Command, SaveFile, steps

HOME = "helm-guardian"
NOT_RUN = ("python3 -m venv ", "pip install ", "docker ")
# These change nothing, so they are repeated until the daemon has caught up, as a reader would repeat them.
REPEATABLE = ("kubectl get ", "guardian check ", "guardian list ", "guardian history ", "guardian explain ")
# A command must exit with 1 if the page shows one of these under it, and otherwise with 0.
FAILURES = ("CRITICAL", "Error:")


class TutorialInstallation(Installation):
    """The chart under the release name that the tutorial gives it."""

    def pod(self) -> Json:
        return self._get("deployments", HOME)["spec"]["template"]["spec"]


class GuardianPod:
    """Does for the guardian's release what the nodes of a real cluster would do."""

    def __init__(self, plane: ControlPlane, folder: Path) -> None:
        self._plane, self._folder = plane, folder
        self._installation = TutorialInstallation(Helm(plane, 4, HOME))
        self._running = ExitStack()

    def follow(self, line: str) -> None:
        if line.startswith(f"helm install {HOME} "):
            self._start()
        elif line.startswith(f"helm upgrade {HOME} "):
            self._installation.mount(self._folder)
        elif line.startswith(f"helm uninstall {HOME} "):
            self.stop()

    def stop(self) -> None:
        self._running.close()

    def _start(self) -> None:
        daemon = self._installation.daemon(self._folder)
        admission = Admission(self._plane, self._folder, HOME)
        kept = [argument for argument in daemon.arguments if not str(argument).startswith("--webhook-")]
        assert len(kept) < len(daemon.arguments), "the webhook is not on by default"
        daemon.arguments = (*kept, *admission.arguments())
        self._running.enter_context(daemon)
        self._running.enter_context(admission).connect(daemon)


class Shell:
    """The reader's shell. Its folder holds the chart, and its kubeconfig names only the sandbox."""

    def __init__(self, plane: ControlPlane, parent: Path) -> None:
        self.folder, programs = parent / "clone", parent / "bin"
        (self.folder / "deploy").mkdir(parents=True)
        with_inert_webhook(parent).rename(self.folder / "deploy" / "chart")
        programs.mkdir()
        (programs / "helm").symlink_to(plane.tools.helm[4])
        (programs / "kubectl").symlink_to(plane.tools.kubectl)
        (programs / "guardian").symlink_to(Path(sys.executable).with_name("guardian"))
        self._environment = private_environment(plane)
        self._environment["PATH"] = f"{programs}:{self._environment['PATH']}"

    def run(self, command: Command) -> None:
        expected_code = int(any(sign in command.shown for sign in FAILURES))
        attempts = []

        def is_as_shown() -> bool:
            attempts.append(done := self._execute(command.line))
            return done.returncode == expected_code and command.shows(done.stdout)

        with suppress(TimeoutError):
            wait_until(is_as_shown, timeout=30 if command.line.startswith(REPEATABLE) else 0)
        last = attempts[-1]
        report = f"$ {command.line}\n{last.stdout}"
        assert command.shows(last.stdout), f"{report}\nThe page shows:\n{command.shown}"
        assert last.returncode == expected_code, report

    def _execute(self, line: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            ["/bin/sh", "-c", line],
            cwd=self.folder,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )


@pytest.fixture
def own_plane() -> Iterator[ControlPlane]:
    """A control plane for this test alone. Other tests' `--state auto` would find a store in `helm-guardian`."""
    with ControlPlane() as plane, Kubelet(plane.client):
        yield plane


@pytest.mark.cluster
def test_each_command_of_the_tutorial_gives_the_output_that_the_page_shows(
    own_plane: ControlPlane, tmp_path: Path
) -> None:
    shell, pod = Shell(own_plane, tmp_path), GuardianPod(own_plane, tmp_path)
    try:
        for step in steps():
            if isinstance(step, SaveFile):
                (shell.folder / step.name).write_text(step.text)
            elif not step.line.startswith(NOT_RUN):
                shell.run(step)
                pod.follow(step.line)
    finally:
        pod.stop()


def test_output_that_differs_from_the_page_is_noticed() -> None:
    command = Command("guardian list", "...\nshop  yes\n1 release.\n")
    assert command.shows("A heading\nshop yes\n1 release.\n")
    assert not command.shows("A heading\nshop no\n1 release.\n")
    assert not command.shows("shop yes\n1 release.\nAnd a warning.\n")
