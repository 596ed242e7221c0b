"""A user who may not read what a check needs is told so, and a right that nothing needs is not missed."""

from xml.etree import ElementTree

from sandbox.client import path
from sandbox.waiting import wait_until
from tests.support.arrange import grant, user
from tests.support.dependencies import claim, mounting, only

BASIC = "secrets configmaps services serviceaccounts deployments statefulsets daemonsets cronjobs pods events"


def widen(client, namespace, name):
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "watch"]}]
    client.patch(path("roles", namespace, name), {"rules": rules})


def install_with_claim(helm, client):
    client.create(path("persistentvolumeclaims", helm.namespace), claim("data"))
    web = mounting("web", {"persistentVolumeClaim": {"claimName": "data"}})
    helm.install("app", values=only(web))


def test_a_needed_claim_that_may_not_be_listed_is_named_by_every_command(
    any_helm, guardian, client, plane, namespace, tmp_path
):
    install_with_claim(any_helm, client)
    any_helm.install("plain", values=only())
    grant(client, namespace, user("carol"), (BASIC, "list"))
    carol = guardian.using(plane.kubeconfig("carol"))

    outcome = carol.check()
    [gap] = outcome.json["unknown"]
    assert (outcome.code, outcome.json["complete"], outcome.findings) == (2, False, [])
    assert gap["missingRight"] == {"verb": "list", "resource": "persistentvolumeclaims", "namespace": namespace}
    assert gap["releases"] == [{"namespace": namespace, "release": "app"}]
    assert gap["checks"] == ["DataLost", "DependencyMissing"]
    log = tmp_path / "audit.log"
    log.write_text(
        '{"kind": "Event", "apiVersion": "audit.k8s.io/v1", "auditID": "1", "stage": "ResponseComplete",'
        ' "verb": "get", "requestReceivedTimestamp": "2026-01-01T00:00:00Z", "user": {"username": "carol"}}\n'
    )
    for command in ["check"], ["list"], ["explain", "app"], ["explain", "app", "--audit-log", log]:
        told = carol.run(*command)
        assert told.code == 2, told
        assert f"the right to list persistentvolumeclaims in the namespace {namespace}" in told.stdout
        assert "Nothing needs doing" not in told.stdout
    rows = [line.split() for line in carol.run("list").stdout.splitlines() if line.startswith(namespace)]
    assert {row[1]: row[-1] for row in rows} == {"app": "unknown", "plain": "-"}
    cases = ElementTree.fromstring(carol.run("check", "-o", "junit").stdout).iter("testcase")
    assert {case.get("name"): [child.tag for child in case] for case in cases} == {
        "app": ["skipped"],
        "plain": [],
        f"read persistentvolumeclaims in {namespace}": ["error"],
    }

    carol.check("plain").assert_quiet()
    carol.check("-l", "name=plain").assert_quiet()
    carol.with_rules(rules=[{"check": ["DependencyMissing", "DataLost"], "ignore": True}]).check().assert_quiet()


def test_the_built_in_edit_role_is_enough_and_a_read_that_a_repair_does_not_need_does_not_hold_it(
    any_helm, guardian, client, plane, namespace
):
    install_with_claim(any_helm, client)
    binding = {"roleRef": {"kind": "ClusterRole", "name": "edit"}, "subjects": [user("erin")]}
    client.create(path("rolebindings", namespace), {"metadata": {"name": "erin"}, **binding})
    erin = guardian.using(plane.kubeconfig("erin"))
    wait_until(lambda: erin.check().code == 0, what="the binding to take effect")
    erin.check().assert_quiet()

    grant(client, namespace, user("carol"), (BASIC, "*"))
    client.delete(path("services", namespace, "app"))
    repaired = guardian.using(plane.kubeconfig("carol")).run("repair", "app", "--yes")
    assert repaired.code == 0, repaired
    assert client.find(path("services", namespace, "app"))


def test_a_daemon_stays_incomplete_until_it_gets_the_rights(any_helm, client, plane, namespace, run, tmp_path):
    install_with_claim(any_helm, client)
    any_helm.install("scaled", "--wait")
    client.patch(path("deployments", namespace, "scaled") + "/scale", {"spec": {"replicas": 0}})
    grant(client, namespace, user("carol"), (BASIC, "list watch"))
    daemon = run(f"--state={tmp_path}/memory.db", "--no-events", kubeconfig=plane.kubeconfig("carol"))
    daemon.settle()
    wait_until(lambda: not daemon.states(), what="the pods to be ready")

    missing = {gap["missingRight"]["resource"]: gap["checks"] for gap in daemon.report()["unknown"]}
    assert missing == {
        "persistentvolumeclaims": ["DataLost", "DependencyMissing"],
        "horizontalpodautoscalers.autoscaling": ["ObjectDrifted"],
    }
    assert (daemon.report()["complete"], daemon.metric("guardian_scan_unknown")) == (False, 2)
    assert not daemon.metric("guardian_scans_total", result="complete")
    page = daemon.get("/").data.decode()
    assert "the right to list persistentvolumeclaims" in page
    assert "Nothing is wrong" not in page

    widen(client, namespace, "carol")
    wait_until(lambda: daemon.settle() or daemon.report()["complete"], what="a scan with the new rights")
    assert daemon.states() == ["firing ObjectDrifted scaled"]
