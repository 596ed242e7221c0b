"""Breaks a gateway on a throwaway cluster, and shows what `guardian check` and then the daemon do about it."""

import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import yaml
from rich.console import Console

from sandbox.admission import Admission
from sandbox.client import Json, path
from sandbox.control_plane import ControlPlane
from sandbox.daemon import Daemon
from sandbox.helm import GATEWAY, Helm, kubectl, private_environment
from sandbox.kubelet import Kubelet
from sandbox.receiver import Receiver
from sandbox.waiting import wait_until

NAMESPACE, RELEASE = "edge", "gateway"
HOME = "helm-guardian"
# By default a pending release gets 15 minutes, since its Helm may still be at work.
_RULES = """\
apiVersion: guardian/v1
rules:
  - {name: no-patience, check: [ReleasePending, ReleaseUninstalling], for: 0s}
"""


@dataclass
class Stage:
    plane: ControlPlane
    helm: Helm
    console: Console

    def show(self, *command: str) -> None:
        self.console.print(f"$ {shlex.join(command)}", style="bold")

    def note(self, text: str) -> None:
        self.console.print(f"# {text}", style="dim")

    def rules(self, rules: Json) -> None:
        self.show("cat", "rules.yaml")
        document = {"apiVersion": "guardian/v1", **rules}
        self.console.print(yaml.safe_dump(document, sort_keys=False, default_flow_style=None))

    def guardian(self, *arguments: str) -> None:
        self.show("guardian", *arguments)
        rules = self.plane.folder / "rules.yaml"
        rules.write_text(_RULES)
        kept = ("TERM", "COLORTERM", "NO_COLOR", "COLUMNS", "LANG", "LC_ALL")
        env = {
            **{name: os.environ[name] for name in kept if name in os.environ},
            **private_environment(self.plane),
            "GUARDIAN_STATE": str(self.plane.folder / "state.db"),
            "GUARDIAN_RULES": str(rules),
        }
        code = subprocess.run([sys.executable, "-m", "guardian", *arguments], env=env).returncode
        self.note(f"exit code {code}")
        if code not in (0, 1):
            raise SystemExit(code)

    def hear(self, receiver: Receiver, status: str, since: float) -> None:
        wanted = status, "ReleaseVanished"
        post, *_ = wait_until(
            lambda: [post for post in receiver.posts if (post.body["status"], post.body["finding"]["check"]) == wanted]
        )
        self.note(f"{post.arrived - since:.1f} s after Helm was started, the receiver got:")
        finding, firing = post.body["finding"], status == "firing"
        self.console.print(
            f"{status.upper()} {finding['check']} {NAMESPACE}/{RELEASE}", style="red" if firing else "green"
        )
        if firing:
            self.console.print(finding["message"])
            self.console.print(f"Who: {finding['actor']['user'] if finding['actor'] else 'not known'}", style="bold")


def healthy(stage: Stage) -> None:
    """A healthy gateway"""
    stage.show("helm", "install", RELEASE, "./gateway", "--wait")
    stage.helm.install(RELEASE, "--wait")
    stage.guardian("check")


def killed_upgrade(stage: Stage) -> None:
    """The CI runner dies in the middle of an upgrade"""
    stage.show("helm", "upgrade", RELEASE, "./gateway", "--wait")
    stage.helm.kill_at("pending-upgrade", "upgrade", RELEASE, GATEWAY, "--wait", values={"holdPods": True})
    stage.note("kill -9. A rule of this demo reports it at once; the default waits 15 minutes.")
    stage.guardian("check")
    stage.show("helm", "rollback", RELEASE, "1")
    stage.helm.run("rollback", RELEASE, "1")


def deleted_deployment(stage: Stage) -> None:
    """Someone deletes the Deployment, and Helm still says deployed"""
    stage.show("kubectl", "delete", "deployment", RELEASE)
    kubectl(stage.plane, "delete", "deployment", RELEASE, "--namespace", NAMESPACE)
    stage.guardian("check")
    stage.show("helm", "upgrade", RELEASE, "./gateway", "--set", "hooks.pre-delete=hold")
    stage.helm.upgrade(RELEASE, "--wait", values={"hooks": {"pre-delete": "hold"}})


def killed_uninstall(stage: Stage) -> None:
    """An uninstall is killed while its hook runs"""
    stage.show("helm", "uninstall", RELEASE)
    with stage.helm.start("uninstall", RELEASE) as process:
        stage.helm.wait_for(RELEASE, "uninstalling", process)
        wait_until(lambda: stage.plane.client.find(path("pods", NAMESPACE, f"{RELEASE}-pre-delete")))
    stage.note("kill -9")
    stage.guardian("check")


def clean_uninstall(stage: Stage) -> None:
    """A clean uninstall leaves no trace in Helm"""
    stage.show("helm", "uninstall", RELEASE, "--no-hooks")
    stage.helm.uninstall(RELEASE, "--no-hooks")
    stage.guardian("check")
    stage.guardian("history")


def live(stage: Stage) -> None:
    """The daemon catches the same incident as it happens, names who did it, and refuses the next"""
    stage.show("helm", "install", RELEASE, "./gateway", "--wait")
    stage.helm.install(RELEASE, "--wait")
    plane = stage.plane
    arguments = "--state", f"cluster:{plane.create_namespace(HOME)}", "--interval", "1h"
    stage.show("guardian", "run", *arguments)
    stage.note("In the background, with its admission webhook on and one receiver. The next scan is an hour away.")
    with Receiver() as receiver, Admission(plane, plane.folder, HOME) as admission:
        rules = {"receivers": [{"name": "hook", "webhook": {"url": receiver.url}}]}
        with Daemon(plane.folder, plane.kubeconfig(), *arguments, *admission.arguments(), rules=rules) as daemon:
            admission.connect(daemon)
            stage.note("As alice:")
            stage.show("helm", "uninstall", RELEASE)
            began = time.monotonic()
            replace(stage.helm, user="alice").uninstall(RELEASE)
            stage.hear(receiver, "firing", began)
            stage.show("helm", "install", RELEASE, "./gateway")
            began = time.monotonic()
            stage.helm.install(RELEASE)
            stage.hear(receiver, "resolved", began)
            _second_attempt(stage, daemon)
            daemon.terminate()  # which hands the lease on to the next scene's daemon


def _second_attempt(stage: Stage, daemon: Daemon) -> None:
    rules, reloads = {"protect": [{"namespace": NAMESPACE}]}, daemon.metric("guardian_rules_reloads_total")
    stage.rules(rules)
    daemon.write_rules(rules)
    wait_until(lambda: daemon.metric("guardian_rules_reloads_total") != reloads, what="the new rules")
    stage.note("The daemon has reloaded them. As alice again:")
    stage.show("helm", "uninstall", RELEASE)
    output = replace(stage.helm, user="alice").run("uninstall", RELEASE, check=False)
    lines = output.splitlines()
    stage.console.print(next(line for line in lines if "helm-guardian protects" in line), lines[-1], sep="\n")
    refused, *_ = wait_until(lambda: [entry for entry in daemon.trail() if entry["event"] == "refused"])
    stage.note(f"The release is still {stage.helm.status(RELEASE)}, and the trail says:")
    stage.console.print(f"{refused['actor']['user']}: {refused['message']}", style="green")


def restored(stage: Stage) -> None:
    """With a rule, the gateway is back within seconds"""
    plane, secret = stage.plane, path("secrets", NAMESPACE, RELEASE)
    match, repair = {"namespace": NAMESPACE, "release": RELEASE}, {"action": "restore", "after": "0s"}
    rule = {"name": "keep-the-gateway", "check": "ReleaseVanished", "match": match, "repair": repair}
    rules = {"repairs": {"mode": "enforce"}, "rules": [rule]}
    stage.rules(rules)
    arguments = "--state", f"cluster:{HOME}", "--interval", "1h"
    stage.show("guardian", "run", "--rules", "rules.yaml", *arguments)
    with Daemon(plane.folder, plane.kubeconfig(), *arguments, rules=rules) as daemon:
        daemon.wait_ready()
        password = plane.client.get(secret)["data"]
        stage.show("helm", "uninstall", RELEASE)
        began = time.monotonic()
        stage.helm.uninstall(RELEASE)
        done, *_ = wait_until(lambda: [entry for entry in daemon.trail() if entry["event"] == "repair-done"])
        stage.note(f"{time.monotonic() - began:.1f} s after Helm was started, the trail says:")
        stage.console.print(done["message"], style="green")
    if plane.client.get(secret)["data"] == password:
        stage.note("Its generated password is the same as before.")
    stage.show("helm", "history", RELEASE)
    stage.console.print(stage.helm.run("history", RELEASE), soft_wrap=True)


# Played in order on one cluster. A scene's docstring is its title.
SCENES: list[Callable[[Stage], None]] = [
    healthy,
    killed_upgrade,
    deleted_deployment,
    killed_uninstall,
    clean_uninstall,
    live,
    restored,
]


def main() -> int:
    console = Console(highlight=False, markup=False)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        console.print("Starting a throwaway control plane. Your own kubeconfig and state are not used.")
        with ControlPlane() as plane, Kubelet(plane.client):
            stage = Stage(plane, Helm(plane, 3, plane.create_namespace(NAMESPACE)), console)
            for position, scene in enumerate(SCENES, 1):
                console.print()
                console.rule(f"{position}. {scene.__doc__}", align="left")
                scene(stage)
    except KeyboardInterrupt:
        console.print("\nInterrupted. The control plane is gone.")
        return 130
    console.print("\nThe control plane is gone.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
