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
from sandbox.receiver import RecordingReceiver
from sandbox.waiting import wait_until

NAMESPACE, RELEASE = "edge", "gateway"
HOME = "helm-guardian"
# By default a pending release gets 15 minutes, since its Helm may still be at work.
_RULES = """\
apiVersion: guardian/v1
rules:
  - {name: report-at-once, check: [ReleasePending, ReleaseUninstalling], for: 0s}
"""


@dataclass
class Demo:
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
            "GUARDIAN_HELM": str(self.helm.program),
        }
        code = subprocess.run([sys.executable, "-m", "guardian", *arguments], env=env, cwd=self.plane.folder).returncode
        self.note(f"exit code {code}")
        if code not in (0, 1):
            raise SystemExit(code)

    def show_notification(self, receiver: RecordingReceiver, status: str, since: float) -> None:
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


def healthy(demo: Demo) -> None:
    """A healthy gateway"""
    demo.show("helm", "install", RELEASE, "./gateway", "--wait")
    demo.helm.install(RELEASE, "--wait")
    demo.guardian("check")


def killed_upgrade(demo: Demo) -> None:
    """The CI runner dies in the middle of an upgrade"""
    demo.show("helm", "upgrade", RELEASE, "./gateway", "--wait")
    demo.helm.kill_at("pending-upgrade", "upgrade", RELEASE, GATEWAY, "--wait", values={"holdPods": True})
    demo.note("kill -9. A rule of this demo reports it at once; the default waits 15 minutes.")
    demo.guardian("check")
    demo.show("helm", "rollback", RELEASE, "1")
    demo.helm.run("rollback", RELEASE, "1")


def deleted_deployment(demo: Demo) -> None:
    """Someone deletes the Deployment, and Helm still says deployed"""
    demo.show("kubectl", "delete", "deployment", RELEASE)
    kubectl(demo.plane, "delete", "deployment", RELEASE, "--namespace", NAMESPACE)
    demo.guardian("check")
    demo.show("helm", "upgrade", RELEASE, "./gateway", "--set", "hooks.pre-delete=hold")
    demo.helm.upgrade(RELEASE, "--wait", values={"hooks": {"pre-delete": "hold"}})


def killed_uninstall(demo: Demo) -> None:
    """An uninstall is killed while its hook runs"""
    demo.show("helm", "uninstall", RELEASE)
    with demo.helm.start("uninstall", RELEASE) as process:
        demo.helm.wait_for(RELEASE, "uninstalling", process)
        wait_until(lambda: demo.plane.client.find(path("pods", NAMESPACE, f"{RELEASE}-pre-delete")))
    demo.note("kill -9")
    demo.guardian("check")


def clean_uninstall(demo: Demo) -> None:
    """A clean uninstall leaves no trace in Helm"""
    demo.show("helm", "uninstall", RELEASE, "--no-hooks")
    demo.helm.uninstall(RELEASE, "--no-hooks")
    demo.guardian("check")
    demo.guardian("history")


def live(demo: Demo) -> None:
    """The daemon catches the same incident as it happens, names who did it, and refuses the next"""
    demo.show("helm", "install", RELEASE, "./gateway", "--wait")
    demo.helm.install(RELEASE, "--wait")
    plane = demo.plane
    arguments = "--state", f"cluster:{plane.create_namespace(HOME)}", "--interval", "1h"
    demo.show("guardian", "run", *arguments)
    demo.note("In the background, with its admission webhook on and one receiver. The next scan is an hour away.")
    with RecordingReceiver() as receiver, Admission(plane, plane.folder, HOME) as admission:
        rules = {"receivers": [{"name": "hook", "webhook": {"url": receiver.url}}]}
        with Daemon(plane.folder, plane.kubeconfig(), *arguments, *admission.arguments(), rules=rules) as daemon:
            admission.connect(daemon)
            demo.note("As alice:")
            demo.show("helm", "uninstall", RELEASE)
            began = time.monotonic()
            replace(demo.helm, user="alice").uninstall(RELEASE)
            demo.show_notification(receiver, "firing", began)
            demo.show("helm", "install", RELEASE, "./gateway")
            began = time.monotonic()
            demo.helm.install(RELEASE)
            demo.show_notification(receiver, "resolved", began)
            _second_attempt(demo, daemon)
            daemon.terminate()  # The next scene's daemon can then take the Lease at once.


def _second_attempt(demo: Demo, daemon: Daemon) -> None:
    rules, reloads = {"protect": [{"namespace": NAMESPACE}]}, daemon.metric("guardian_rules_reloads_total")
    demo.rules(rules)
    daemon.write_rules(rules)
    wait_until(lambda: daemon.metric("guardian_rules_reloads_total") != reloads, what="the new rules")
    demo.note("The daemon has reloaded them. As alice again:")
    demo.show("helm", "uninstall", RELEASE)
    output = replace(demo.helm, user="alice").run("uninstall", RELEASE, check=False)
    lines = output.splitlines()
    demo.console.print(next(line for line in lines if "helm-guardian protects" in line), lines[-1], sep="\n")
    refused, *_ = wait_until(lambda: [entry for entry in daemon.trail() if entry["event"] == "refused"])
    demo.note(f"The release is still {demo.helm.status(RELEASE)}, and the trail says:")
    demo.console.print(f"{refused['actor']['user']}: {refused['message']}", style="green")


def restored(demo: Demo) -> None:
    """With a rule, the gateway is back within seconds"""
    plane, secret = demo.plane, path("secrets", NAMESPACE, RELEASE)
    match, repair = {"namespace": NAMESPACE, "release": RELEASE}, {"action": "restore", "after": "0s"}
    rule = {"name": "keep-the-gateway", "check": "ReleaseVanished", "match": match, "repair": repair}
    rules = {"repairs": {"mode": "enforce"}, "rules": [rule]}
    demo.rules(rules)
    arguments = "--state", f"cluster:{HOME}", "--interval", "1h"
    demo.show("guardian", "run", "--rules", "rules.yaml", *arguments)
    with Daemon(plane.folder, plane.kubeconfig(), *arguments, rules=rules) as daemon:
        daemon.wait_ready()
        password = plane.client.get(secret)["data"]
        demo.show("helm", "uninstall", RELEASE)
        began = time.monotonic()
        demo.helm.uninstall(RELEASE)
        done, *_ = wait_until(lambda: [entry for entry in daemon.trail() if entry["event"] == "repair-done"])
        demo.note(f"{time.monotonic() - began:.1f} s after Helm was started, the trail says:")
        demo.console.print(done["message"], style="green")
        daemon.terminate()
    if plane.client.get(secret)["data"] == password:
        demo.note("Its generated password is the same as before.")
    demo.show("helm", "history", RELEASE)
    demo.console.print(demo.helm.run("history", RELEASE), soft_wrap=True)


def certificate(demo: Demo) -> None:
    """The namespace is deleted, and the certificate that a hook made comes back too"""
    plane, name = demo.plane, f"{RELEASE}-tls"
    demo.show("helm", "upgrade", RELEASE, "./gateway", "--set", "certificateHook=pre-upgrade")
    demo.helm.upgrade(RELEASE, values={"certificateHook": "pre-upgrade"})
    demo.note(f"The pods mount the Secret {name}, which is in no manifest. No pod runs here, so the demo makes it.")
    secret = {"metadata": {"name": name}, "stringData": {"tls.key": os.urandom(16).hex()}}
    made = plane.client.create(path("secrets", NAMESPACE), secret)
    repair = {"action": "restore", "after": "0s", "outsideNamespace": True}
    rule = {"name": "keep-the-edge", "check": "ReleaseVanished", "match": {"namespace": NAMESPACE}, "repair": repair}
    backup = [{"namespace": NAMESPACE, "dependencies": True}]
    rules = {"backup": backup, "repairs": {"mode": "enforce"}, "rules": [rule]}
    demo.rules(rules)
    arguments = "--state", f"cluster:{HOME}", "--interval", "1h"
    demo.show("guardian", "run", "--rules", "rules.yaml", *arguments)
    with Daemon(plane.folder, plane.kubeconfig(), *arguments, rules=rules) as daemon:
        daemon.wait_ready()
        demo.show("kubectl", "delete", "namespace", NAMESPACE)
        began = time.monotonic()
        kubectl(plane, "delete", "namespace", NAMESPACE, "--wait=false")
        done, *_ = wait_until(
            lambda: [e for e in daemon.trail() if e["event"] == "repair-done" and rule["name"] in e["message"]]
        )
        demo.note(f"{time.monotonic() - began:.1f} s later, the trail says:")
        demo.console.print(done["message"], style="green")
    back = plane.client.get(path("secrets", NAMESPACE, name))
    if back["data"] == made["data"] and back["metadata"]["uid"] != made["metadata"]["uid"]:
        demo.note(f"The Secret {name} is back, with the same key.")


def planned(demo: Demo) -> None:
    """Before the next upgrade, a plan says that it would fail and delete data"""
    plane, helm = demo.plane, demo.helm.within(demo.plane.create_namespace("prod"))
    disk: Json = {"accessModes": ["ReadWriteOnce"], "storageClassName": "demo"}
    volume = {"capacity": {"storage": "20Gi"}, "csi": {"driver": "example.invalid", "volumeHandle": "files"}}
    volume_spec = {**disk, **volume, "persistentVolumeReclaimPolicy": "Delete"}
    plane.client.create(path("persistentvolumes"), {"metadata": {"name": "files"}, "spec": volume_spec})

    def volume_claim(name: str, **spec: object) -> Json:
        spec = disk | {"resources": {"requests": {"storage": "20Gi"}}} | spec
        return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}

    helm.install(
        "shop", values={"extraObjects": [volume_claim("files"), volume_claim("cache", storageClassName="slow")]}
    )
    wait_until(lambda: plane.client.get(path("persistentvolumeclaims", "prod", "files"))["spec"].get("volumeName"))
    (plane.folder / "shop").symlink_to(GATEWAY)
    (plane.folder / "new.yaml").write_text(yaml.safe_dump({"extraObjects": [volume_claim("cache")]}))
    demo.note("new.yaml leaves out one claim, and gives another a new storage class. Helm's own dry run passes it.")
    helm.upgrade("shop", "--dry-run=server", "--values", str(plane.folder / "new.yaml"))
    demo.guardian("plan", "upgrade", "shop", "./shop", "-n", "prod", "-f", "new.yaml")


# The scenes run in this order on one cluster. A scene's docstring is its title.
SCENES: list[Callable[[Demo], None]] = [
    healthy,
    killed_upgrade,
    deleted_deployment,
    killed_uninstall,
    clean_uninstall,
    live,
    restored,
    certificate,
    planned,
]


def main() -> int:
    console = Console(highlight=False, markup=False)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        console.print("Starting a throwaway control plane. Your own kubeconfig and state are not used.")
        with ControlPlane() as plane, Kubelet(plane.client):
            demo = Demo(plane, Helm(plane, 3, plane.create_namespace(NAMESPACE)), console)
            for position, scene in enumerate(SCENES, 1):
                console.print()
                console.rule(f"{position}. {scene.__doc__}", align="left")
                scene(demo)
    except KeyboardInterrupt:
        console.print("\nInterrupted. The control plane is gone.")
        return 130
    console.print("\nThe control plane is gone.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
