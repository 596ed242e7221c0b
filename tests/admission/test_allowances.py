"""What `protect` must let through."""

from sandbox.client import path
from sandbox.helm import GATEWAY, kubectl
from sandbox.waiting import wait_until
from tests.support.arrange import config_map
from tests.support.evidence import answered, denial_message, refusals
from tests.support.incidents import (
    ENFORCE,
    assert_whole,
    fail_upgrade,
    history,
    kill_upgrade,
    next_second,
    repair,
    rule,
)

HOOKS = dict.fromkeys(("pre-install", "pre-upgrade", "pre-rollback", "pre-delete"), "run")
_POD = {"restartPolicy": "Never", "containers": [{"name": "job", "image": "example.invalid/job:1"}]}
TTL_JOB = {
    "apiVersion": "batch/v1",
    "kind": "Job",
    "metadata": {"name": "once"},
    "spec": {"ttlSecondsAfterFinished": 0, "template": {"spec": _POD}},
}


def test_helms_ordinary_work_on_a_protected_release_is_never_refused(helm, client, namespace, guard):
    daemon, extra = guard(protect=[{"namespace": namespace}]), path("configmaps", namespace, "web-extra")
    shared_hook = config_map("shared", annotations={"helm.sh/hook": "pre-upgrade,pre-delete"})

    broken = "--set=replicas=-1", "--set=hooks.pre-delete=run", "--disable-openapi-validation"
    helm.run("install", "web", GATEWAY, helm.atomic, *broken, check=False)
    assert (helm.records("web"), client.find(path("services", namespace, "web"))) == ([], None)
    helm.run("install", "web", GATEWAY, *broken, check=False)
    assert helm.status("web") == "failed"
    helm.uninstall("web")

    helm.install("web", values={"hooks": HOOKS, "extraConfigMap": True, "extraObjects": [TTL_JOB, shared_hook]})
    wait_until(lambda: not client.find(path("jobs", namespace, "once")), what="the Job to remove itself")
    daemon.wait_logged("web", "installed")
    helm.upgrade("web", values={"hooks": HOOKS, "extraObjects": [shared_hook]})
    assert not client.find(extra)
    helm.upgrade("web", "--history-max=2", values={"hooks": HOOKS, "extraConfigMap": True})
    helm.run("rollback", "web", "2", "--history-max=2")
    assert (history(helm, "web"), client.find(extra)) == (["superseded", "deployed"], None)
    fail_upgrade(helm, "web", "--cleanup-on-fail", values={"extraConfigMap": True})
    assert not client.find(extra)
    helm.upgrade("web", "--history-max=1", values={"replicas": 1})
    helm.run("upgrade", "web", GATEWAY, helm.atomic, "--set=extraConfigMap=true", *broken, check=False)
    assert (history(helm, "web")[-2:], client.find(extra)) == (["failed", "deployed"], None)

    assert (answered(daemon, "refused"), answered(daemon, "doubted"), refusals(daemon)) == (0, 0, [])
    assert denial_message(namespace, "web") in helm.run("uninstall", "web", check=False)
    assert_whole(helm, "web")


def test_the_guardians_own_repairs_are_never_refused(any_helm, client, namespace, laptop, guard):
    helm = any_helm
    helm.install("web")
    helm.install("shop")
    for release in ("half", "going"):
        helm.install(release, values={"hooks": {"pre-delete": "hold"}})
        helm.kill_at("uninstalling", "uninstall", release)
    rules = [rule(namespace, "rollback", "ReleasePending"), rule(namespace, "restore", "ObjectMissing")]
    daemon = guard(helm=helm, repairs={"mode": "disabled"}, rules=rules)
    daemon.settle()
    next_second()
    kill_upgrade(helm, "web", {"extraConfigMap": True})
    client.delete(path("services", namespace, "shop"))
    daemon.write_rules({"protect": [{"namespace": namespace}], "repairs": ENFORCE, "rules": rules})

    daemon.wait_repair("web", "done")
    daemon.wait_repair("shop", "done")
    repair(laptop, "--action=restore", "--force", release="half")
    helm.uninstall("going", "--no-hooks")  # The release cannot be saved now, and a denial would only leave it stuck.

    assert helm.records("going") == []
    for release in ("web", "shop", "half"):
        assert_whole(helm, release)
    assert not client.find(path("configmaps", namespace, "web-extra"))
    assert answered(daemon, "refused") == 0


def test_a_namespace_that_is_already_terminating_is_let_go(any_helm, plane, client, namespace, guard):
    any_helm.install("web")
    held = path("configmaps", namespace, "web")
    client.patch(held, {"metadata": {"finalizers": ["sandbox/hold"]}})
    daemon = guard()
    client.delete(path("namespaces", name=namespace))
    daemon.write_rules({"protect": [{"namespace": namespace}]})
    daemon.settle()

    kubectl(plane, "delete", "deployment,service", "web", "--namespace", namespace, "--ignore-not-found")
    kubectl(plane, "delete", "namespace", namespace, "--wait=false")
    client.patch(held, {"metadata": {"finalizers": None}})

    wait_until(lambda: not any_helm.records("web") and not client.find(held), what="the namespace to be emptied")
    assert answered(daemon, "refused") == 0


def test_the_guardians_own_namespace_is_left_alone(any_helm, namespace, home, guard):
    at_home = any_helm.within(home)
    at_home.install("web")
    any_helm.install("web")
    daemon = guard(namespaces=(namespace, home), protect=[{"namespace": "*"}])

    at_home.uninstall("web")

    assert daemon.wait_notified("firing ReleaseVanished web")["actor"] is None
    assert denial_message(namespace, "web") in any_helm.run("uninstall", "web", check=False)
