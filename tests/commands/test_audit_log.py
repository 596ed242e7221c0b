"""The reader, on a log that a real API server wrote under the policy that is shipped."""

import base64
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from sandbox.client import path
from sandbox.control_plane import ControlPlane
from sandbox.helm import Helm, kubectl
from sandbox.waiting import wait_until
from tests.support.command import Guardian

POLICY = Path(__file__).parents[2] / "deploy" / "audit-policy.yaml"
PASSWORD = "correct-horse-battery"


@pytest.fixture(scope="module")
def audited():
    with ControlPlane(audit_policy=yaml.safe_load(POLICY.read_text())) as plane:
        yield plane


def installed(plane: ControlPlane, major: int, name: str, home: Path) -> tuple[Helm, Guardian]:
    helm = Helm(plane, major, plane.create_namespace(name), user="alice")
    helm.install(name, values={"password": PASSWORD})
    return helm, Guardian(plane.kubeconfig(), (), home)


def explain(guardian: Guardian, plane: ControlPlane, name: str) -> dict:
    # An event is written after its response, so a later one shows that the log has caught up.
    marker = f"marker-{len(plane.audit_log.read_bytes())}"
    plane.client.create(path("configmaps", "default"), {"metadata": {"name": marker}})
    wait_until(lambda: marker in plane.audit_log.read_text())
    outcome = guardian.run("explain", name, "--audit-log", plane.audit_log, "-o", "json")
    assert outcome.code == 0, outcome
    return outcome.json


def at_metadata_level(plane: ControlPlane) -> str:
    events = map(json.loads, plane.audit_log.read_text().split("\n")[:-1])
    return "\n".join(json.dumps(event | {"level": "Metadata", "requestObject": None}) for event in events)


@pytest.mark.parametrize("major", [3, 4], ids="helm{}".format)
@pytest.mark.cluster
def test_the_real_user_behind_an_uninstall_is_named_and_those_who_only_tried_are_not(audited, major, tmp_path):
    name = f"gateway{major}"
    helm, guardian = installed(audited, major, name, tmp_path)
    assert explain(guardian, audited, name)["audit"]["removal"] is None
    kubectl(audited, "delete", "deployment", name, "-n", name, "--dry-run=server", user="alice")
    kubectl(audited, "delete", "service", name, "-n", name, user="nobody", check=False)
    replace(helm, user="bob").uninstall(name, "--kube-as-user=deployer", "--kube-as-group=system:masters")

    explained = explain(guardian, audited, name)
    assert explained["audit"]["summary"].startswith(f"bob (as deployer) uninstalled {name}/{name} at ")
    assert [(f["check"], f["actor"]["user"], f["actor"]["source"]) for f in explained["findings"]] == [
        ("ReleaseVanished", "bob", "audit-log")
    ]
    deletes = [(e["user"], e["result"]) for e in explained["audit"]["events"] if e["verb"] == "delete"]
    assert deletes == [("alice", "dry-run"), ("nobody", "refused"), *[("bob", "done")] * 6]

    alone = explain(guardian.using(None), audited, name)["audit"]
    assert (alone["summary"], alone["removal"]["sourceIPs"]) == (explained["audit"]["summary"], ["127.0.0.1"])
    inferred = {event["object"]["resource"] for event in alone["events"] if event["inferred"]}
    assert inferred == {"deployments", "services", "configmaps", "secrets", "serviceaccounts"}
    table = guardian.using(None).run("explain", name, "--audit-log", "-", answer=at_metadata_level(audited))
    assert table.stdout.splitlines()[0] == alone["summary"]

    log = audited.audit_log.read_text()
    assert not [s for s in (PASSWORD, base64.b64encode(PASSWORD.encode()).decode(), '"data"') if s in log]


@pytest.mark.cluster
def test_an_upgrade_that_prunes_is_no_removal_but_an_uninstall_that_keeps_the_history_is(audited, tmp_path):
    helm, guardian = installed(audited, 4, "kept", tmp_path)
    helm.upgrade("kept", values={"extraConfigMap": True})
    helm.upgrade("kept", "--history-max=1", values={"extraConfigMap": False})
    kubectl(audited, "delete", "service", "kept", "-n", "kept", user="bob")
    explained = explain(guardian, audited, "kept")
    assert explained["audit"]["removal"] is None
    assert [f["actor"]["user"] for f in explained["findings"] if f["check"] == "ObjectMissing"] == ["bob"]
    helm.uninstall("kept", "--keep-history")
    assert explain(guardian, audited, "kept")["audit"]["summary"].startswith("alice uninstalled kept/kept")


@pytest.mark.cluster
def test_a_deleted_namespace_names_the_person_and_not_the_controller(audited, tmp_path):
    helm, guardian = installed(audited, 3, "doomed", tmp_path)
    guardian.check()
    kubectl(audited, "delete", "namespace", "doomed", "--dry-run=server", user="alice")
    kubectl(audited, "delete", "namespace", "doomed", "--wait=false", user="bob")
    # The records are gone before the request that deletes them has ended, and is logged.
    sweep = re.compile(r'"/api/v1/namespaces/doomed/secrets[^"]*","verb":"deletecollection"')
    wait_until(lambda: not helm.records("doomed") and sweep.search(audited.audit_log.read_text()))
    explained = explain(guardian, audited, "doomed")
    assert explained["audit"]["summary"].startswith("bob deleted the namespace of doomed/doomed")
    assert [finding["actor"]["user"] for finding in explained["findings"]] == ["bob"]
    assert "deletecollection" in {event["verb"] for event in explained["audit"]["events"]}

    unsure = guardian.run("explain", "doomed", "--audit-log", "-", answer=at_metadata_level(audited))
    assert unsure.stdout.startswith("The audit log does not prove")
    audited.stop_api()
    dead = guardian.run("explain", "doomed", "--audit-log", audited.audit_log, "-o", "yaml")
    audited.start_api()
    assert (dead.code, yaml.safe_load(dead.stdout)["audit"]["removal"]["user"]) == (0, "bob")
