"""Harmful upgrades and edits: what is refused, what is found and rolled back, and who is named."""

import re
import shutil
from dataclasses import replace

import pytest

from sandbox.admission import calls
from sandbox.client import path
from sandbox.helm import GATEWAY, CommandFailed, Helm, kubectl
from sandbox.waiting import wait_until
from tests.support.evidence import refusals, who
from tests.support.incidents import next_second


@pytest.fixture
def other_chart(tmp_path):
    chart = tmp_path / "other"
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: other, version: 0.1.0}")
    (chart / "templates/a.yaml").write_text("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}-x")
    return chart


def gateway_as(folder, name, version):
    chart = shutil.copytree(GATEWAY, folder / f"{name}-{version}")
    (chart / "Chart.yaml").write_text(f"{{apiVersion: v2, name: {name}, version: {version}}}")
    return chart


def both_helms(plane, namespace):
    return {f"web{major}": Helm(plane, major, namespace) for major in (3, 4)}


def findings(daemon, release):
    return {f["check"]: f for f in daemon.report()["findings"] if f["release"] == release}


def test_a_harmful_upgrade_is_refused_before_it_changes_anything(
    plane, client, namespace, laptop, guard, other_chart, tmp_path
):
    helms, renamed = both_helms(plane, namespace), gateway_as(tmp_path, "renamed", "0.0.1")
    for name, helm in helms.items():
        data = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": f"{namespace}-{name}"}}
        helm.install(name, values={"extraObjects": [data]})
    daemon = guard(protect=[{"namespace": namespace, "deployers": ["adm*"]}])
    daemon.settle()

    for name, helm in helms.items():
        before, way_ahead = helm.records(name), f".*guardian silence {name} --allow-removal"
        with pytest.raises(CommandFailed, match=f"replace the chart gateway with other{way_ahead}"):
            helm.upgrade(name, helm.atomic, chart=other_chart)
        with pytest.raises(CommandFailed, match=f"delete Namespace {namespace}-{name}{way_ahead}") as refusal:
            helm.upgrade(name, values={"extraObjects": [], "password": "hunter2"})
        assert "hunter2" not in str(refusal.value).partition("helm-guardian protects")[2]
        with pytest.raises(CommandFailed, match=f"alice is not one of the release's deployers{way_ahead}"):
            replace(helm, user="alice").run("rollback", name, "1")
        assert helm.records(name) == before

        kept = {"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}}
        client.patch(path("namespaces", name=f"{namespace}-{name}"), kept)
        helm.upgrade(name, chart=renamed, values={"extraObjects": []})
        laptop.run("silence", name, "--allow-removal")
        replace(helm, user="alice").upgrade(name, chart=other_chart)

    daemon.settle()
    assert daemon.report()["findings"] == []
    expected = ["admin web3 An upgrade", "admin web3 An upgrade", "alice web3 A rollback"]
    assert [each for each in refusals(daemon) if "web3" in each] == expected


def test_a_rollback_that_deletes_data_is_refused_unless_it_only_undoes_a_failure(plane, client, namespace, guard):
    helms = both_helms(plane, namespace)

    def holding(*names):
        return [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": f"{namespace}-{n}"}} for n in names]

    for name, helm in helms.items():
        helm.install(name)
        helm.upgrade(name, values={"extraObjects": holding(name)})
    guard(protect=[{"namespace": namespace}]).settle()

    invalid = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "bad"}, "spec": {"ports": [{"port": 0}]}}
    for name, helm in helms.items():
        with pytest.raises(CommandFailed, match=f"would delete Namespace {namespace}-{name},"):
            helm.run("rollback", name, "1")
        with pytest.raises(CommandFailed, match="Invalid value"):
            helm.upgrade(name, values={"extraObjects": [*holding(name, f"{name}-new"), invalid]})
        assert client.find(path("namespaces", name=f"{namespace}-{name}-new"))
        with pytest.raises(CommandFailed, match="would delete Namespace"):
            helm.run("rollback", name, "1")
        helm.run("rollback", name, "2")
        assert helm.status(name) == "deployed"


def test_a_replacement_keeps_the_backup_and_is_rolled_back(
    plane, client, namespace, laptop, guard, other_chart, tmp_path
):
    helms = both_helms(plane, namespace)
    for name, helm in helms.items():
        helm.install(name)
    data = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": f"{namespace}-data"}}
    helms["web4"].install("db", values={"extraObjects": [data]})
    by_rule = {"chart": "gateway", "release": "web4"}
    daemon = guard(
        helm=helms["web4"],
        protect=[{"chart": "gateway", "release": "web*", "refuse": [], "deployers": ["alice"]}],
        backup=[{"chart": "gateway"}],
        repairs={"mode": "enforce"},
        rules=[{"check": "ReleaseReplaced", "match": by_rule, "repair": {"action": "rollback", "after": "0s"}}],
    )
    daemon.settle()
    next_second()
    for name, helm in helms.items():
        replace(helm, user="alice").upgrade(name, chart=other_chart)

    daemon.wait_repair("web4", "done", "rolled back to revision 1")
    daemon.settle()
    assert {check: who(f) for check, f in findings(daemon, "web3").items()} == {"ReleaseReplaced": "alice"}
    with pytest.raises(CommandFailed, match="not one of the release's deployers"):
        helms["web3"].run("rollback", "web3", "1")
    assert "rolled back to revision 1" in laptop.with_helm(helms["web3"]).run("repair", "web3", "--yes").stdout
    wait_until(lambda: not findings(daemon, "web3"))
    assert all(client.find(path("deployments", namespace, name)) for name in helms)

    alice = replace(helms["web4"], user="alice")
    alice.upgrade("web4", chart=gateway_as(tmp_path, "gateway", "0.0.1"))
    assert wait_until(lambda: findings(daemon, "web4").get("ReleaseDowngraded"))["cause"] == "chart"

    daemon.settle()
    replace(helms["web3"], user="alice").upgrade("web3", chart=other_chart)
    wait_until(lambda: findings(daemon, "web3").get("ReleaseReplaced"))
    gone = "--as=system:kube-controller-manager", "--as-group=system:masters"
    kubectl(plane, "delete", "secret", "-l", "owner=helm,name=web3", "-n", namespace, *gone)
    assert "Revision 3 is restored" in laptop.run("repair", "web3", "--yes").stdout

    helms["web4"].upgrade("db", values={"extraObjects": []})
    wait_until(lambda: findings(daemon, "db").get("DataLost"))
    helms["web4"].uninstall("db")
    daemon.wait_logged("db", "removed")
    daemon.settle()
    plan = laptop.run("repair", "db", "--dry-run", "--outside-namespace").stdout
    assert "Create the record of revision 1 from its backup" in plan


def test_whoever_edits_an_object_is_named_and_helm_and_controllers_are_not_sent(plane, client, namespace, guard):
    helms = both_helms(plane, namespace)
    for name, helm in helms.items():
        helm.install(name)
    daemon = guard(protect=[{"namespace": namespace}])
    daemon.settle()

    for name, helm in helms.items():
        before = calls(daemon)
        helm.upgrade(name, values={"replicas": 2})
        assert calls(daemon) - before == 3  # The new record is created, and both records are updated.
    before = calls(daemon)
    robot = "--as=system:serviceaccount:keda:operator", "--as-group=system:masters"
    kubectl(plane, "scale", "deployment/web4", "--replicas=3", "-n", namespace, *robot)
    client.write_status(path("services", namespace, "web4"), {"loadBalancer": {}})
    assert calls(daemon) == before

    def editor(release, count=1):
        def drift():
            found = findings(daemon, release).get("ObjectDrifted")
            return found if found and len(found["fields"]) == count else None

        wait_until(drift)
        daemon.settle()
        return who(drift())

    kubectl(plane, "scale", "deployment/web4", "--replicas=2", "--dry-run=server", "-n", namespace, user="bob")
    kubectl(plane, "annotate", "deployment/web4", "kubernetes.io/change-cause=x", "-n", namespace, user="bob")
    assert editor("web4") is None

    kubectl(plane, "scale", "deployment/web3", "--replicas=4", "-n", namespace, user="alice")
    assert editor("web3") == "alice"
    kubectl(plane, "set", "image", "deployment/web3", "*=example.com/other:2", "-n", namespace, user="bob")
    assert editor("web3", 2) == "bob"
    assert not re.search(
        "match_condition_evaluation_errors_total.*helm-guardian", kubectl(plane, "get", "--raw=/metrics")
    )
