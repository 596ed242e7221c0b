import json
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import pytest

from guardian.kube import login
from sandbox.client import Client, Json, path
from sandbox.control_plane import ControlPlane
from sandbox.helm import Helm
from tests.support.arrange import grant, user
from tests.support.command import Guardian

EXEC_VERSION = "client.authentication.k8s.io/v1"


def plugin(program: str) -> Json:
    command = {"command": sys.executable, "args": ["-c", program]}
    return {"exec": {"apiVersion": EXEC_VERSION, "interactiveMode": "Never", **command}}


def test_a_client_certificate_and_an_exec_plugin_log_in_and_a_failing_plugin_is_named(
    any_helm: Helm, guardian: Guardian, plane: ControlPlane
) -> None:
    any_helm.install("ngf")
    answer = {"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": {"token": plane.tokens["alice"]}}

    for entry in (plane.certificate_login("alice", "system:masters"), plugin(f"print({json.dumps(answer)!r})")):
        outcome = guardian.using(plane.kubeconfig(login=entry)).check()
        outcome.assert_quiet()
        assert list(outcome.releases) == ["ngf"]

    failing = plane.kubeconfig(login=plugin("raise SystemExit('sign in first')"))
    failed = guardian.using(failing).spawn("check", "-o", "json")
    assert failed.code == 2
    assert failed.stderr.splitlines() == [
        "sign in first",
        f"guardian: the credential plugin {sys.executable!r} failed with exit code 1",
    ]


def test_in_a_pod_the_service_account_is_used(
    any_helm: Helm, guardian: Guardian, plane: ControlPlane, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    namespace, mounted = any_helm.namespace, tmp_path / "serviceaccount"
    any_helm.install("ngf")
    grant(plane.client, namespace, {"kind": "ServiceAccount", "name": "default"}, ("*", "list"))
    token = plane.client.create(path("serviceaccounts", namespace, "default/token"), {"spec": {}})["status"]["token"]
    mounted.mkdir()
    (mounted / "token").write_text(token)
    (mounted / "namespace").write_text(namespace)
    shutil.copy(plane.authority_file, mounted / "ca.crt")
    monkeypatch.setattr(login, "SERVICE_ACCOUNT", mounted)
    address = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(plane.port)}

    outcome = guardian.using(None).with_variables(**address).check()

    outcome.assert_quiet()
    assert (outcome.json["context"], list(outcome.releases)) == ("in-cluster", ["ngf"])
    (tmp_path / "empty").touch()
    assert guardian.using(tmp_path / "empty").with_variables(**address).check().json["context"] == "in-cluster"


def test_a_user_who_may_only_list_one_namespace_gets_a_complete_check_of_it(
    any_helm: Helm, guardian: Guardian, plane: ControlPlane, client: Client, new_namespace: Callable[[], str]
) -> None:
    namespace = any_helm.namespace
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": namespace}}
    any_helm.install("ngf", values={"extraObjects": [role]})
    grant(client, namespace, user("dave"), ("*", "list"))
    dave = guardian.using(plane.kubeconfig("dave"))

    blind = dave.check()
    [right] = [gap["missingRight"] for gap in blind.json["unknown"]]
    assert blind.code == 2
    assert right == {"verb": "list", "resource": "clusterroles.rbac.authorization.k8s.io", "namespace": None}
    outcome = dave.with_rules(rules=[{"match": {"kind": "ClusterRole"}, "ignore": True}]).check()
    outcome.assert_quiet()
    assert "clusterroles" in json.dumps(outcome.json["skipped"])
    any_helm.upgrade("ngf", values={"extraObjects": []})
    dave.check().assert_quiet()
    assert dave.within().check().code == dave.within(namespace, new_namespace()).check().code == 2

    client.delete(path("deployments", namespace, "ngf"))
    dave.check().only("ObjectMissing")
    any_helm.uninstall("ngf")
    dave.check().only("ReleaseVanished")
    assert "pass --state cluster:NAMESPACE" in dave.run("forget", "ngf").error()
    assert dave.run("forget", "ngf", "--state", dave.check().json["memory"]["store"]).code == 0
    dave.check().assert_quiet()
