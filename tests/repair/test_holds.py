"""Each reason to hold a rule's repair leaves the cluster as it was."""

from collections.abc import Callable
from pathlib import Path

from sandbox.client import Client, path
from sandbox.helm import GATEWAY, Helm
from sandbox.proxy import Proxy
from sandbox.waiting import wait_until
from tests.support.arrange import config_map, edit_record
from tests.support.command import Guardian
from tests.support.daemon import DaemonFixture
from tests.support.incidents import (
    ABSENCES,
    ENFORCE,
    assert_whole,
    cluster_role,
    fail_upgrade,
    kill_in_hook,
    kill_upgrade,
    let_a_daemon_see,
    rule,
    uids,
    untouched,
)


def reconfigure(daemon: DaemonFixture, **rules: object) -> None:
    daemon.write_rules(rules)
    daemon.settle()


def test_a_release_that_is_someone_elses_business_or_reaches_outside_its_namespace_is_held(
    any_helm: Helm, run: Callable[..., DaemonFixture], client: Client, new_namespace: Callable[[], str]
) -> None:
    namespace, elsewhere = any_helm.namespace, new_namespace()
    flux = {"extraObjects": [config_map("marked", labels={"helm.toolkit.fluxcd.io/name": "flux"})]}
    hook = cluster_role(f"{namespace}-hook", annotations={"helm.sh/hook": "pre-rollback"})
    extras = {
        "flux": flux,
        "object": {"extraObjects": [cluster_role(namespace)]},
        "old-manifest": {"extraObjects": [config_map("old", namespace=elsewhere)]},
        "outside-hook": {"extraObjects": [hook]},
    }
    reasons = {
        "flux": "managed by Flux",
        "fleet": "managed by Fleet",
        "k3s": "managed by k3s",
        "operator": "managed by an operator",
        "own": "the guardian's own release",
        "busy": "busy-pre-upgrade is still running",
        "object": f"ClusterRole {namespace}",
        "old-manifest": f"{elsewhere}/old",
        "new-manifest": f"{elsewhere}/new",
        "outside-hook": f"ClusterRole {namespace}-hook",
    }
    for release in reasons:
        any_helm.install(release, values=extras.get(release))
    fleet = {"fleet.cattle.io/bundle-id": "fleet", "fleet.cattle.io/agent-namespace": "fleet-system"}
    edit_record(any_helm, "fleet", 1, lambda body: body["chart"]["metadata"].update(annotations=fleet))
    client.patch(
        any_helm.record_path("k3s", 1), {"metadata": {"labels": {"helmcharts.helm.cattle.io/configHash": "1"}}}
    )
    uid = client.create(path("configmaps", namespace), config_map("owner"))["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid, "controller": True}
    client.patch(any_helm.record_path("operator", 1), {"metadata": {"ownerReferences": [owner]}})
    let_a_daemon_see(run, any_helm)
    for release in ("fleet", "k3s", "operator", "own"):
        client.delete(path("services", namespace, release))
    client.delete(role := path("clusterroles", name=namespace))
    kill_upgrade(any_helm, "flux", flux)
    kill_in_hook(any_helm, "pre-upgrade", "upgrade", "busy", GATEWAY, "--set=hooks.pre-upgrade=hold")
    fail_upgrade(any_helm, "old-manifest")
    fail_upgrade(any_helm, "new-manifest", values={"extraObjects": [config_map("new", namespace=elsewhere)]})
    fail_upgrade(any_helm, "outside-hook")
    rules = [rule(namespace, "restore", ABSENCES), rule(namespace, "rollback", ["ReleasePending", "ReleaseFailed"])]

    with untouched(client, namespace), untouched(client, elsewhere):
        daemon = run(f"--own-release={namespace}/own", helm=any_helm, repairs=ENFORCE, rules=rules)
        for release, reason in reasons.items():
            daemon.wait_repair(release, "held", reason)
        daemon.settle()
    assert not client.find(role)
    assert not client.find(f"{role}-hook")
    assert {release: len(daemon.repairs(release)) for release in reasons} == dict.fromkeys(reasons, 1)
    assert "firing ReleasePending flux" in daemon.notified()

    permitted = rule(namespace, "restore", ABSENCES, "object", outsideNamespace=True)
    reconfigure(daemon, repairs=ENFORCE, rules=[permitted, *rules])
    daemon.wait_repair("object", "done")
    assert client.find(role)


def test_a_restore_waits_for_the_mode_the_leader_a_calm_cluster_a_full_look_and_the_end_of_a_silence(
    any_helm: Helm, run: Callable[..., DaemonFixture], client: Client, laptop: Guardian, proxy: Proxy
) -> None:
    helm, namespace = any_helm, any_helm.namespace
    role = cluster_role("unread") | {"kind": "Role"}
    for release in ("ngf", "silenced", "meant", "unread"):
        helm.install(release, values={"extraObjects": [role]} if release == "unread" else None)
    rules = [rule(namespace, "restore", ABSENCES)]
    daemon = run(kubeconfig=proxy.kubeconfig(), repairs={"mode": "disabled"}, rules=rules)
    for flags in (["silenced"], ["meant", "--allow-removal"]):
        assert laptop.run("silence", *flags).code == 0
    for release in ("ngf", "silenced", "meant"):
        helm.uninstall(release)
    client.delete(path("services", namespace, "unread"))
    daemon.wait_logged("meant", "accepted")
    assert laptop.run("silence", "meant", "--lift").code == 0

    with untouched(client, namespace):
        daemon.wait_repair("ngf", "held", "repairs are disabled")
        standby = run(repairs=ENFORCE, rules=rules)
        reconfigure(daemon, rules=rules)
        assert "Create Deployment" in daemon.wait_repair("ngf", "planned")
        reconfigure(daemon, repairs=ENFORCE | {"haltAbove": 1}, rules=rules)
        for release in ("ngf", "unread"):
            daemon.wait_repair(release, "held", "haltAbove")
        assert not standby.leads
        standby.kill()

    with proxy.breaking(500, lambda request: request.path.endswith("/roles") and not request.watch):
        daemon.write_rules({"repairs": ENFORCE, "rules": rules})
        daemon.wait_repair("ngf", "done")
        held = daemon.wait_repair("unread", "held", "incomplete")
        assert f"roles.rbac.authorization.k8s.io in {namespace} could not be read" in held
        assert "services" not in uids(helm, "unread")
    daemon.settle()
    daemon.wait_repair("unread", "done")

    assert any("it is silenced" in entry["message"] for entry in daemon.trail() if entry["release"] == "silenced")
    assert uids(helm, "silenced") == {}
    assert laptop.run("silence", "silenced", "--lift").code == 0
    daemon.wait_repair("silenced", "done")
    assert (uids(helm, "meant"), helm.records("meant")) == ({}, [])


def test_something_that_keeps_deleting_a_release_is_fought_only_up_to_the_limits_even_over_a_restart(
    any_helm: Helm, run: Callable[..., DaemonFixture], client: Client, state: str, tmp_path: Path
) -> None:
    for release in ("ngf", "second", "third"):
        any_helm.install(release)
    store = state if any_helm.major == 4 else tmp_path / "state.db"
    limits = {"mode": "enforce", "perRelease": "2/24h", "total": "3/1h"}
    daemon = run(f"--state={store}", repairs=limits, rules=[rule(any_helm.namespace, "restore", ABSENCES)])

    for times in (1, 2):
        any_helm.uninstall("ngf")
        daemon.wait_repair("ngf", "done", times=times)
        assert_whole(any_helm)
    any_helm.uninstall("ngf")
    daemon.wait_repair("ngf", "held", "'perRelease' on repairs is reached")
    any_helm.uninstall("second")
    daemon.wait_repair("second", "done")
    daemon.wait_delivered()
    daemon.kill()
    any_helm.uninstall("third")

    with untouched(client, any_helm.namespace):
        daemon.start().wait_ready().wait_repair("third", "held", "'total' on repairs is reached")
        daemon.settle()
    assert (uids(any_helm), any_helm.records("ngf")) == ({}, [])
    wait_until(lambda: sorted(daemon.states()) == ["firing ReleaseVanished ngf", "firing ReleaseVanished third"])
