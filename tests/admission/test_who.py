"""Who is named, and who is not."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import pytest

from sandbox.client import Client, Refused, path
from sandbox.helm import kubectl
from sandbox.waiting import wait_until
from tests.support.arrange import grant
from tests.support.evidence import answered, named, wait_named, who
from tests.support.incidents import fail_upgrade

LIFE = "installed", "upgraded", "failed", "rolled-back", "uninstalling", "removed"


def test_each_step_of_a_releases_life_names_who_took_it(helm, plane, namespace, laptop, guard):
    alice, bob, daemon = replace(helm, user="alice"), replace(helm, user="bob"), guard()
    alice.install("web")
    wait_named(laptop, "web", "installed alice")
    bob.upgrade("web")
    wait_named(laptop, "web", "upgraded bob")
    fail_upgrade(alice, "web")
    assert who(daemon.wait_notified("firing ReleaseFailed web")) == "alice"
    bob.run("rollback", "web", "2")
    wait_named(laptop, "web", "rolled-back bob")
    kubectl(plane, "delete", "service", "web", "--namespace", namespace, user="bob")
    assert who(daemon.wait_notified("firing ObjectMissing web")) == "bob"
    alice.uninstall("web")

    actor = daemon.wait_notified("firing ReleaseVanished web")["actor"]
    groups = ["system:masters", "system:authenticated"]
    assert actor == {"user": "alice", "source": "admission", "groups": groups, "pod": None, "arn": None}
    daemon.settle()
    life = ["installed alice", "upgraded bob", "failed alice", "rolled-back bob", "uninstalling alice", "removed alice"]
    explanation = laptop.run("explain", "web", "-o", "json").json
    for entries in (laptop.history("web"), explanation["timeline"], daemon.trail()):
        assert named(entries, *LIFE) == life
        assert named(entries, "firing") == ["firing alice", "firing bob", "firing alice"]
    for findings in (explanation["findings"], daemon.report()["findings"], laptop.check().findings):
        assert [finding["actor"] for finding in findings] == [actor]
    for command in ("check", "history", "explain"):
        assert "alice" in laptop.run(command, "web").stdout

    bob.install("web")
    back = daemon.wait_notified("firing ReleaseReinstalled web")
    assert (who(back), back["severity"], "a removal by alice" in back["message"]) == ("bob", "info", True)
    daemon.settle()
    assert named(laptop.history("web", "--user=bob", "--event=reinstalled"), "reinstalled") == ["reinstalled bob"]
    assert "Accepted the reinstall" in laptop.within().run("forget", f"{bob.namespace}/web").stdout
    bob.uninstall("web", "--keep-history")
    assert who(daemon.wait_notified("firing ReleaseVanished web", 2)) == "bob"


def test_two_users_at_once_are_each_named_for_their_own_act(any_helm, namespace, guard):
    users = {"web": "alice", "shop": "bob"}
    for release in users:
        any_helm.install(release)
    daemon = guard()

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda release: replace(any_helm, user=users[release]).uninstall(release), users))

    assert {release: who(daemon.wait_notified(f"firing ReleaseVanished {release}")) for release in users} == users


def test_a_pod_is_named_and_so_is_the_person_who_deletes_a_namespace(any_helm, plane, client, namespace, laptop, guard):
    any_helm.install("web")
    any_helm.install("shop")
    client.create(path("serviceaccounts", namespace), {"metadata": {"name": "ci"}})
    grant(client, namespace, {"kind": "ServiceAccount", "name": "ci", "namespace": namespace}, ("services", "delete"))
    spec = {"serviceAccountName": "ci", "containers": [{"name": "job", "image": "example.invalid/job:1"}]}
    client.create(path("pods", namespace), {"metadata": {"name": "runner"}, "spec": spec})
    bound = {"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": "runner"}}}
    token = client.create(path("serviceaccounts", namespace, "ci/token"), bound)["status"]["token"]
    daemon = guard()

    Client(plane.server, plane.authority_file, token).delete(path("services", namespace, "web"))
    actor = daemon.wait_notified("firing ObjectMissing web")["actor"]
    assert (actor["user"], actor["pod"]) == (f"system:serviceaccount:{namespace}:ci", "runner")

    plane.client_for("bob").delete(path("namespaces", name=namespace))
    for release in ("web", "shop"):
        finding = daemon.wait_notified(f"firing ReleaseVanished {release}")
        assert (finding["cause"], who(finding)) == ("namespace-deleted", "bob")
    wait_until(lambda: not any_helm.records("web") and not any_helm.records("shop"))
    daemon.settle()
    assert [who(finding) for finding in daemon.report()["findings"]] == ["bob", "bob"]
    assert named(laptop.history("shop"), "removed", "firing") == ["removed bob", "firing bob"]


@contextmanager
def refusing(plane, name, user):
    """Someone else's webhook, which fails closed, and is asked beside ours."""
    client = plane.client
    hook = {
        "name": "other.sandbox.invalid",
        "clientConfig": {"url": f"{plane.server}/no-webhook"},
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["DELETE"]}],
        "matchConditions": [{"name": "user", "expression": f"request.userInfo.username == '{user}'"}],
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    configurations = path("validatingwebhookconfigurations")
    client.create(configurations, {"metadata": {"name": name}, "webhooks": [hook]})
    try:
        yield
    finally:
        client.delete(f"{configurations}/{name}")


def test_neither_a_dry_run_nor_an_attempt_that_something_else_refused_accuses_anyone(
    any_helm, plane, client, namespace, home, laptop, guard, admission
):
    any_helm.install("web")
    daemon, alice = guard(), plane.client_for("alice")
    service, secret, settings = (path(kind, namespace, "web") for kind in ("services", "secrets", "configmaps"))

    def noted():
        return "alice" in repr(client.items(path("configmaps", home)))

    def is_denied():
        try:
            alice.delete(f"{secret}?dryRun=All")
        except Refused:
            return True

    before = answered(daemon, "allowed")
    alice.delete(f"{service}?dryRun=All")
    alice.delete(f"{path('namespaces', name=namespace)}?dryRun=All")
    assert answered(daemon, "allowed") >= before + 2
    with refusing(plane, namespace, "alice"):
        wait_until(is_denied)
        for target in (secret, settings):
            with pytest.raises(Refused):
                alice.delete(target)
        wait_until(noted, 20, "the attempt to be noted")
    wait_until(lambda: not noted(), 20, "the attempt to be dropped")
    plane.client_for("bob").delete(settings)
    assert who(daemon.wait_notified("firing ObjectMissing web")) == "bob"

    def unheard():
        before = answered(daemon, "allowed")
        client.delete(f"{service}?dryRun=All")
        return answered(daemon, "allowed") == before

    admission.disconnect()
    wait_until(unheard)
    client.delete(service)
    client.delete(secret)

    assert [who(daemon.wait_notified("firing ObjectMissing web", n)) for n in (2, 3)] == [None, None]
    assert "alice" not in map(who, laptop.history())


def test_what_the_standby_served_is_in_the_leaders_alert_and_log(any_helm, namespace, laptop, guard):
    any_helm.install("web")
    any_helm.install("shop")
    rules = {"protect": [{"namespace": namespace, "release": "shop"}]}
    leader = guard(served=False, **rules)
    standby = guard(**rules)
    assert (leader.leads, standby.leads) == (True, False)

    replace(any_helm, user="bob").run("uninstall", "shop", check=False)
    with leader.process.paused():  # The leader does not wait for a standby's write, and would name alice later.
        replace(any_helm, user="alice").uninstall("web")
        wait_until(lambda: standby.metric("guardian_store_unsaved") == 0)

    assert who(leader.wait_notified("firing ReleaseVanished web")) == "alice"
    leader.wait_logged("shop", "refused")
    leader.settle()
    for entries in (laptop.history(), leader.trail()):
        assert sorted(named(entries, "refused", "removed")) == ["refused bob", "removed alice"]
    assert standby.trail() == []
    assert answered(leader, "allowed") + answered(leader, "refused") == 0


def test_on_eks_the_arn_is_kept_beside_a_shared_user_name(any_helm, plane, namespace, laptop, guard):
    arn = "arn:aws:sts::111122223333:assumed-role/admins/alice"
    any_helm.install("web")
    daemon = guard()
    config = json.loads(plane.kubeconfig().read_text())
    config["users"][0]["user"] |= {"as": "admins", "as-groups": ["system:masters"], "as-user-extra": {"arn": [arn]}}
    (kubeconfig := daemon.folder / "eks.json").write_text(json.dumps(config))

    kubectl(plane, "--kubeconfig", kubeconfig, "delete", "service", "web", "--namespace", namespace)

    assert daemon.wait_notified("firing ObjectMissing web")["actor"]["arn"] == arn
    assert f"admins ({arn})" in laptop.run("history", "web").stdout
