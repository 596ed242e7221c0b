"""`repair --if-needed --older-than`, the JUnit report, and what a team's own account is told."""

from xml.etree import ElementTree

import pytest

from sandbox.client import path
from sandbox.helm import GATEWAY, kubectl
from sandbox.waiting import wait_until
from tests.support.arrange import grant, user
from tests.support.incidents import backing_up, fail_upgrade, history, kill_upgrade, untouched

SAFE_LINE = "repair", "ngf", "--if-needed", "--yes"


def test_the_safe_line_holds_a_young_upgrade_and_repairs_an_old_one(any_helm, client, guardian):
    helm = any_helm
    guardian = guardian.with_helm(helm)
    helm.install("ngf")
    kill_upgrade(helm)
    with untouched(client, helm.namespace):
        young = guardian.run(*SAFE_LINE, "--older-than=30m", "--force")
    assert young.code == 1
    assert "pending-upgrade for less than 30m" in young.stdout
    with untouched(client, helm.namespace):
        by_default = guardian.run(*SAFE_LINE)
    assert (by_default.code, "for less than 15m" in by_default.stdout) == (1, True)
    wait_until(lambda: guardian.run(*SAFE_LINE, "--older-than=1s").code == 0, 20)
    assert history(helm)[-1] == "deployed"


def test_the_safe_line_changes_nothing_that_a_deploy_can_go_over(any_helm, plane, client, guardian):
    helm, guardian = any_helm, backing_up(guardian).with_helm(any_helm)

    def is_left_alone(*flags):
        with untouched(client, helm.namespace):
            result = guardian.run(*SAFE_LINE, *flags)
        return result.code == 0 and "There is nothing to repair." in result.stdout

    assert is_left_alone()  # No such release.
    helm.run("install", "ngf", GATEWAY, "--set=replicas=-1", "--disable-openapi-validation", check=False)
    assert is_left_alone()  # A first install that has failed.
    helm.upgrade("ngf", "--reset-values")
    assert is_left_alone()
    assert is_left_alone("--action=unlock")
    assert guardian.run("repair", "ngf", "--yes").code == 1
    kubectl(plane, "scale", "deployment/ngf", "--replicas=3", "-n", helm.namespace)
    guardian.check().only("ObjectDrifted")
    assert is_left_alone()
    client.delete(path("services", helm.namespace, "ngf"))
    assert is_left_alone("--older-than=30m")
    fail_upgrade(helm)
    assert is_left_alone("--older-than=30m")
    helm.uninstall("ngf")
    assert is_left_alone("--older-than=30m")
    assert guardian.run("forget", "ngf").code == 0
    assert is_left_alone()


def test_if_needed_does_not_undo_a_move_to_another_chart(any_helm, client, guardian, tmp_path):
    other = tmp_path / "other"
    (other / "templates").mkdir(parents=True)
    (other / "Chart.yaml").write_text("apiVersion: v2\nname: other\nversion: 1.0.0\n")
    any_helm.install("ngf")
    guardian.check()
    any_helm.run("upgrade", "ngf", other)
    guardian.check().only("ReleaseReplaced")
    result = guardian.with_helm(any_helm).run(*SAFE_LINE)
    assert (result.code, "--action rollback would undo" in result.stdout) == (0, True)
    assert history(any_helm) == ["superseded", "deployed"]


def test_a_failed_read_is_not_taken_for_no_such_release(any_helm, plane, guardian):
    any_helm.install("ngf")
    assert "forbidden" in guardian.using(plane.kubeconfig("nobody")).run(*SAFE_LINE).error()


def test_junit_has_a_case_for_each_release_and_fails_as_the_exit_code_does(any_helm, plane, guardian):
    any_helm.install("ngf")
    any_helm.install("web")
    fail_upgrade(any_helm)
    result = guardian.run("check", "-o", "junit")
    suite = ElementTree.fromstring(result.stdout).find("testsuite")
    assert (result.code, suite.get("tests"), suite.get("failures"), suite.get("errors")) == (1, "2", "1", "0")
    assert "Revision 2 failed" in suite.find("testcase[@name='ngf']/failure[@type='ReleaseFailed']").text
    assert not list(suite.find("testcase[@name='web']"))

    lenient = guardian.run("check", "-o", "junit", "--fail-on=critical")
    assert (lenient.code, ElementTree.fromstring(lenient.stdout).get("failures")) == (0, "0")
    blind = guardian.using(plane.kubeconfig("nobody")).run("check", "-o", "junit", "--state=none")
    assert (blind.code, ElementTree.fromstring(blind.stdout).get("errors")) == (2, "2")


def test_a_misspelt_namespace_is_named_with_the_nearest_and_an_empty_one_is_not(namespace, guardian):
    typo = guardian.within(f"{namespace}p").without_waiting()
    remark = f"There is no namespace {namespace}p. Did you mean {namespace}?"
    for command in ("check", "list"):
        result = typo.run(command)
        assert (result.code, result.stderr) == (2, f"{remark}\n")
    assert remark in typo.run("explain", "web").error()
    assert remark in typo.run(*SAFE_LINE).stdout
    assert guardian.run("check").stderr == ""


@pytest.mark.parametrize(
    ("resources", "everywhere", "real_code", "of_a_typo"),
    [
        ("serviceaccounts", True, 2, "There is no namespace prdo."),
        ("configmaps", True, 0, "There is no namespace prdo."),
        ("", True, 2, "Cannot tell whether there is a namespace prdo"),
        ("configmaps", False, 0, "forbidden"),
    ],
)
def test_a_user_who_may_not_list_namespaces_gets_no_exit_0_for_a_typo(
    plane, client, namespace, guardian, resources, everywhere, real_code, of_a_typo
):
    needed = "secrets services deployments statefulsets daemonsets cronjobs"
    grant(client, "" if everywhere else namespace, user(namespace), (f"{needed} {resources}", "list"))
    wait_until(lambda: client.find(path("configmaps", namespace, "kube-root-ca.crt")))
    limited = guardian.using(plane.kubeconfig(login=plane.certificate_login(namespace, "staff"))).without_waiting()
    real = limited.run("check")
    assert real.code == real_code, real.stdout
    typo = limited.within("prdo").run("check")
    assert (typo.code, of_a_typo in typo.stderr) == (2, True)


def test_a_team_that_may_not_read_the_store_is_told_so_and_its_repair_reaches_the_trail(any_helm, plane, guardian, run):
    helm, namespace = any_helm, any_helm.namespace
    helm.install("ngf")
    daemon = run()
    grant(plane.client, namespace, user("erin"), ("*", "*"))
    erin = guardian.using(plane.kubeconfig("erin"))
    assert "right to list ConfigMaps in the namespace helm-guardian" in erin.run("history", "ngf").error()
    assert "may not read the daemon's store" in erin.run("backup", "list").error()
    assert erin.run("list").stdout.count("unknown") == 3
    assert erin.run("list", "-o", "json").json["releases"][0]["protected"] is None

    plane.client.patch(path("configmaps", namespace, "ngf"), {"data": {"LISTEN": None}})
    wait_until(lambda: daemon.states() == ["firing ObjectDrifted ngf"])
    plane.client.delete(path("services", namespace, "ngf"))
    daemon.wait_notified("firing ObjectMissing ngf")
    repaired = erin.run("repair", "ngf", "--yes")
    assert repaired.code == 0
    assert "may not read the daemon's store" in repaired.stderr
    daemon.wait_logged("ngf", "repair-done")
    daemon.settle()
    [entry] = [entry for entry in daemon.trail() if entry["event"] == "repair-done"]
    assert (entry["action"], entry["actor"], "by erin" in entry["message"]) == ("restore", None, True)
    # The note is a write to the record, and must not hide an edit that came before it.
    assert "ObjectDrifted" in guardian.check("--state=none").checks
    helm.upgrade("ngf")
