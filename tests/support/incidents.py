"""Ways to break a release, and to tell that it is whole or untouched."""

import base64
import json
import os
import secrets
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sandbox.client import Client, Json, path
from sandbox.helm import GATEWAY, Helm
from sandbox.waiting import wait_until
from tests.support.arrange import config_map
from tests.support.command import CommandResult, Guardian

KINDS = "serviceaccounts", "secrets", "configmaps", "services", "deployments"  # the gateway's, in install order
ABSENCES = ["ReleaseVanished", "ReleaseOrphaned", "ObjectMissing"]
ENFORCE = {"mode": "enforce", "total": "100/1h", "haltAbove": 100}
HOOKED = {"certificateHook": "pre-install,pre-upgrade"}


def rule(namespace: str, action: str, check: str | list[str], release: str = "*", **repair: object) -> Json:
    match = {"namespace": namespace, "release": release}
    return {"check": check, "match": match, "for": "0s", "repair": {"action": action, "after": "0s", **repair}}


def let_a_daemon_see(run, helm: Helm) -> None:
    """A rule repairs only what a daemon has seen working. Call this before an incident that the daemon is to miss."""
    daemon = run(rules=[rule(helm.namespace, "rollback", "ReleaseFailed")])
    daemon.wait_idle()
    daemon.wait_delivered()
    daemon.terminate()
    next_second()


def next_second() -> None:
    """Kubernetes gives times in whole seconds, so only a later second shows what came after a proof."""
    now = int(time.time())
    wait_until(lambda: time.time() > now + 1)


def backing_up(guardian: Guardian) -> Guardian:
    return guardian.with_rules(backup=[{"namespace": list(guardian.namespaces)}])


def repair(guardian: Guardian, *flags: str, release: str = "ngf") -> CommandResult:
    outcome = guardian.run("repair", release, "--yes", "--older-than=0s", *flags)
    assert outcome.code == 0, outcome.stdout + outcome.stderr
    return outcome


def partly(guardian: Guardian, *flags: str) -> str:
    outcome = guardian.run("repair", "ngf", "--yes", *flags)
    assert (outcome.code, "is restored in part" in outcome.stdout) == (1, True), outcome.stdout + outcome.stderr
    return outcome.stdout


def refusal(guardian: Guardian, *flags: str, release: str = "ngf") -> str:
    outcome = guardian.run("repair", release, "--yes", "--older-than=0s", *flags)
    assert outcome.code == 1, outcome.stdout + outcome.stderr
    return " ".join(outcome.stdout.split())


def settings(release: str = "ngf", **data: str) -> Json:
    """Values that add a ConfigMap with this data."""
    return {"extraObjects": [config_map(f"{release}-settings") | {"data": data}]}


def cluster_role(name: str, **metadata: object) -> Json:
    return {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name, **metadata}}


def kill_upgrade(helm: Helm, release: str = "ngf", values: Json | None = None) -> None:
    """Once it has applied its objects, and waits for pods."""
    flags, deployment = ("--wait", "--disable-openapi-validation"), path("deployments", helm.namespace, release)
    with helm.start("upgrade", release, GATEWAY, *flags, values={**(values or {}), "holdPods": True}):
        wait_until(
            lambda: "sandbox/hold" in helm.plane.client.get(deployment)["spec"]["template"]["metadata"]["labels"]
        )


def fail_upgrade(helm: Helm, release: str = "ngf", *flags: str, values: Json | None = None) -> None:
    flags = "--set=replicas=-1", "--disable-openapi-validation", *flags
    earlier = {record["metadata"]["uid"] for record in helm.records(release)}
    helm.run("upgrade", release, GATEWAY, *flags, values=values, check=False)
    # The newest record may already be that of a rule's rollback.
    own, *_ = (record["metadata"] for record in helm.records(release) if record["metadata"]["uid"] not in earlier)
    assert own["labels"]["status"] == "failed"


def kill_in_hook(helm: Helm, event: str, command: str, release: str, *arguments: object) -> str:
    """Returns the path of the hook's pod, which runs on."""
    pod = path("pods", helm.namespace, f"{release}-{event}")
    with helm.start(command, release, *map(str, arguments)):
        wait_until(lambda: helm.plane.client.find(pod))
    return pod


def history(helm: Helm, release: str = "ngf") -> list[str]:
    return [revision["status"] for revision in json.loads(helm.run("history", release, "-o", "json"))]


def password(helm: Helm, release: str = "ngf") -> str:
    secret = helm.plane.client.get(path("secrets", helm.namespace, release))
    return base64.b64decode(secret["data"]["PASSWORD"]).decode()


def assert_secret(secret: str, *outputs: object) -> None:
    for form in (secret, base64.b64encode(secret.encode()).decode()):
        assert form not in repr(outputs)


def uids(helm: Helm, release: str = "ngf") -> dict[str, str]:
    found = {kind: helm.plane.client.find(path(kind, helm.namespace, release)) for kind in KINDS}
    return {kind: obj["metadata"]["uid"] for kind, obj in found.items() if obj}


def assert_whole(helm: Helm, release: str = "ngf") -> None:
    assert (tuple(uids(helm, release)), helm.status(release)) == (KINDS, "deployed")


def assert_upgrades_cleanly(helm: Helm, release: str = "ngf") -> None:
    """Changes fields, which conflicts if another manager owns them, and drops others, which would then stay."""
    client, image = helm.plane.client, f"example.invalid/gateway:after-{len(helm.records(release))}"
    helm.upgrade(release, values={"image": image, **settings(release, only=image)})
    pod = client.get(path("deployments", helm.namespace, release))["spec"]["template"]
    assert (pod["spec"]["containers"][0]["image"], pod["metadata"]["labels"]) == (image, {"app": release})
    assert client.get(path("configmaps", helm.namespace, f"{release}-settings"))["data"] == {"only": image}
    *older, newest = history(helm, release)
    assert newest == "deployed"
    assert set(older) <= {"superseded", "failed"}


@contextmanager
def untouched(client: Client, namespace: str) -> Iterator[None]:
    before = versions(client, namespace)
    yield
    assert versions(client, namespace) == before


def versions(client: Client, namespace: str) -> dict[tuple[str, str], object]:
    """A Deployment goes by its generation, since its controller writes to it too."""
    found = ((kind, obj["metadata"]) for kind in KINDS for obj in client.items(path(kind, namespace)))
    return {
        (kind, metadata["name"]): (metadata["uid"], metadata.get("generation") or metadata["resourceVersion"])
        for kind, metadata in found
        if metadata["name"] != "kube-root-ca.crt"
    }


def make_secret(client, namespace, name="ngf-tls", **fields):
    key = secrets.token_hex(12)
    client.create(path("secrets", namespace), {"metadata": {"name": name}, "stringData": {"key": key}, **fields})
    return key


def paste_remedy(helm, output, folder):
    """Runs the plan's one command in a shell, as a person would."""
    (line,) = (line for line in output.splitlines() if line.startswith("  To finish"))
    (folder / "helm").symlink_to(helm.program)
    (folder / "kubectl").symlink_to(helm.plane.tools.kubectl)
    command = line[line.index(": helm ") + 2 :].replace("CHART", f"{GATEWAY} --disable-openapi-validation")
    command = command.replace("kubectl create", "kubectl create --validate=false")
    env = helm.environment() | {"PATH": f"{folder}{os.pathsep}{os.defpath}"}
    subprocess.run(["bash", "-o", "pipefail", "-c", command], env=env, check=True)
