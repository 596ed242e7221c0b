"""Repairs by rule, with no more than the chart's ServiceAccount."""

from pathlib import Path

import pytest

from sandbox.account import Installation
from sandbox.client import Client, Json, path
from sandbox.daemon import Daemon
from sandbox.helm import GATEWAY, Helm
from sandbox.waiting import wait_until
from tests.support.incidents import next_second
from tests.support.rollouts import wait_for_rollouts


def repairing(namespace: str, **more: bool) -> Json:
    rules = [
        {"check": check, "match": {"namespace": namespace}, "repair": {"action": action, "after": "0s", **more}}
        for check, action in (("ReleaseVanished", "restore"), ("ReleasePending", "rollback"))
    ]
    return {"repairs": {"mode": "enforce"}, "rules": [rule | {"for": "0s"} for rule in rules]}


def assert_done(daemon: Daemon, action: str) -> None:
    def ends() -> list[Json]:
        return [e for e in daemon.trail() if e["action"] == action and e["event"] in ("repair-done", "repair-failed")]

    entry = wait_until(ends, 60, f"the {action}")[0]
    assert entry["event"] == "repair-done", entry["message"]


@pytest.mark.parametrize("installation", [3, 4], ids="helm{}".format, indirect=True)
def test_a_role_in_the_listed_namespace_is_enough_to_roll_back_and_to_restore(
    installation: Installation, namespace: str, client: Client, tmp_path: Path
) -> None:
    helm = installation.helm.within(namespace)
    repairs = {"enabled": True, "namespaces": [namespace]}
    installation.install({"namespaces": [namespace], "repairs": repairs, "rules": repairing(namespace)})
    helm.install("edge")
    wait_for_rollouts(client, namespace)  # A controller's writes can put off the proof until after the first scan.
    extra = path("configmaps", namespace, "edge-extra")
    with installation.daemon(tmp_path) as daemon:  # A rule repairs only what a daemon has seen working.
        daemon.wait_ready().terminate()
    next_second()
    with helm.start("upgrade", "edge", GATEWAY, "--wait", values={"holdPods": True, "extraConfigMap": True}):
        wait_until(lambda: client.find(extra), what="the upgrade to add an object")

    with installation.daemon(tmp_path) as daemon:
        assert_done(daemon, "rollback")
        assert (helm.status("edge"), client.find(extra)) == ("deployed", None)

        wait_until(lambda: daemon.metric("guardian_backup_bytes") and not daemon.metric("guardian_backups_missing"))
        helm.uninstall("edge")
        assert_done(daemon, "restore")
        assert helm.status("edge") == "deployed"

    assert installation.verbs("default") == set()
    assert not {"bind", "escalate"} & installation.verbs(namespace)
    assert not installation.may("create", "namespaces")
    assert not installation.may("get", "nodes/proxy")


def test_cluster_wide_rights_restore_a_cluster_role_and_stay_away_from_the_kubelets(
    installation: Installation, any_helm: Helm, client: Client, tmp_path: Path
) -> None:
    namespace, rbac = any_helm.namespace, "rbac.authorization.k8s.io"
    repairs = {"enabled": True, "clusterWide": True, "apiGroups": ["example.com"]}
    values = {"namespaces": [namespace], "rbac": {"clusterWide": True}, "repairs": repairs}
    installation.install(values)
    assert not {"bind", "escalate"} & installation.verbs("default")
    assert installation.may("create", "namespaces") and installation.may("patch", "things", group="example.com")

    rules = repairing(namespace, outsideNamespace=True)
    installation.install(values | {"repairs": repairs | {"escalate": True}, "rules": rules})
    for verb in "get", "create", "update", "patch", "delete":
        assert not installation.may(verb, "nodes/proxy")
    unheld = [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}]
    role = {"apiVersion": f"{rbac}/v1", "kind": "ClusterRole", "metadata": {"name": namespace}, "rules": unheld}
    any_helm.install("edge", values={"extraObjects": [role]})

    with installation.daemon(tmp_path) as daemon:
        wait_until(lambda: daemon.wait_ready().metric("guardian_backup_bytes"), what="the backup")
        any_helm.uninstall("edge")
        assert_done(daemon, "restore")

    assert client.get(path("clusterroles", name=namespace, api_version=f"{rbac}/v1"))["rules"] == unheld
