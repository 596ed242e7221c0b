"""Claims that are about to go, and data that has gone."""

import shlex

import pytest

from sandbox.client import path
from sandbox.helm import kubectl
from sandbox.waiting import wait_until
from tests.support.arrange import config_map, define_kind
from tests.support.dependencies import (
    add_volumes,
    bound,
    claim,
    create_owned,
    database,
    found,
    hook_claim,
    hook_mounting,
    mounting,
    only,
)


def wait_gone(client, namespace, name):
    wait_until(lambda: not client.find(path("persistentvolumeclaims", namespace, name)))


def wait_owned(client, namespace, name):
    """A StatefulSet's controller applies its retention policy only after it has created the claim."""
    wait_until(lambda: client.get(path("persistentvolumeclaims", namespace, name))["metadata"].get("ownerReferences"))


def test_a_claim_that_an_upgrade_drops_is_critical_while_it_can_be_saved_and_then_lost(
    any_helm, guardian, client, plane, namespace
):
    helm = any_helm
    add_volumes(client, namespace, 1, "Delete")
    # Only a pod that is scheduled holds a claim.
    app = mounting("db", {"persistentVolumeClaim": {"claimName": "data"}}, nodeName="somewhere")
    app["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 0
    helm.install("app", values=only(claim("data", storageClassName=namespace), app))
    bound(client, namespace, "data")
    guardian.check().assert_quiet()

    helm.upgrade("app", values=only(app))  # as `existingClaim: data` does

    outcome = guardian.check()
    finding = outcome.only("DependencyMissing")
    assert (outcome.code, finding["severity"], finding["state"]) == (1, "critical", "firing")
    assert "Revision 2 dropped it." in finding["message"]
    kubectl(plane, *shlex.split(finding["hint"])[1:])

    helm.upgrade("app", values=only())
    wait_gone(client, namespace, "data")
    lost = guardian.check().only("DataLost")
    assert (lost["cause"], lost["severity"], lost["object"]["name"]) == ("dropped-by-upgrade", "critical", "data")
    assert lost["message"].startswith("Revision 2 dropped")
    assert f"PersistentVolume {namespace}-0 is Released, and still holds the data" in lost["message"]
    assert guardian.run("forget", "app").code == 0
    guardian.check().assert_quiet()


def test_dropping_what_is_kept_or_empty_or_announced_loses_nothing(any_helm, guardian, client, namespace):
    add_volumes(client, namespace, 2)
    kept, announced = (claim(name, storageClassName=namespace) for name in ("kept", "announced"))
    kept["metadata"]["annotations"] = {"helm.sh/resource-policy": "keep"}
    any_helm.install("app", values=only(kept, announced, claim("empty", storageClassName="")))
    for name in ("kept", "announced"):
        bound(client, namespace, name)
    guardian.check()

    any_helm.upgrade("app", values=only(announced))
    wait_gone(client, namespace, "empty")
    guardian.check().assert_quiet()

    assert guardian.run("silence", "app", "--allow-removal").code == 0
    any_helm.upgrade("app", values=only())
    wait_gone(client, namespace, "announced")
    guardian.check().assert_quiet()


def test_a_namespace_that_an_upgrade_drops_is_lost_data(any_helm, guardian, namespace):
    owned = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": f"{namespace}-jobs"}}
    any_helm.install("app", values=only(owned))
    guardian.check().assert_quiet()
    any_helm.upgrade("app", values=only())
    assert found(guardian.check()) == {("DataLost", f"{namespace}-jobs", "dropped-by-upgrade")}


def test_a_stateful_sets_claim_that_comes_back_empty_is_lost_data(any_helm, client, namespace, run):
    add_volumes(client, namespace, 2)
    any_helm.install("app", "--wait", values=only(database(namespace, 1)))
    first = bound(client, namespace, "data-db-0")
    daemon = run()
    daemon.settle()

    client.delete(path("persistentvolumeclaims", namespace, "data-db-0"))
    wait_gone(client, namespace, "data-db-0")
    client.delete(path("pods", namespace, "db-0"))
    bound(client, namespace, "data-db-0", other_than=first)

    assert daemon.wait_notified("firing DataLost app")["object"]["name"] == "data-db-0"
    wait_until(lambda: [finding["cause"] for finding in daemon.report()["findings"]] == ["claim-replaced"])
    assert f"PersistentVolume {first['spec']['volumeName']} is Released" in daemon.report()["findings"][0]["message"]


def test_scaling_down_and_the_retention_policy_lose_nothing(any_helm, guardian, client, namespace):
    def scale(replicas):
        client.patch(path("statefulsets", namespace, "db"), {"spec": {"replicas": replicas}})

    add_volumes(client, namespace, 3)
    policy = {"whenScaled": "Delete"}
    any_helm.install("app", values=only(database(namespace, 2, persistentVolumeClaimRetentionPolicy=policy)))
    first = bound(client, namespace, "data-db-1")
    guardian.check().assert_quiet()

    scale(1)
    wait_gone(client, namespace, "data-db-1")
    scale(2)
    bound(client, namespace, "data-db-1", other_than=first)
    assert [finding for finding in guardian.check().findings if finding["severity"] != "info"] == []

    scale(1)
    wait_gone(client, namespace, "data-db-1")
    assert [finding for finding in guardian.check().findings if finding["severity"] != "info"] == []


def losses(guardian):
    return {name: cause for check, name, cause in found(guardian.check()) if check == "DataLost"}


@pytest.mark.slow
def test_claims_that_a_users_own_rollback_deletes_indirectly_are_lost_data(helm, guardian, client, namespace):
    add_volumes(client, namespace, 6)
    widget, deleting = define_kind(client, "owners.example.com"), {"whenDeleted": "Delete"}
    hook = hook_claim("scratch", "pre-install,pre-rollback", storageClassName=namespace)
    db, safe = database(namespace, 1, persistentVolumeClaimRetentionPolicy=deleting), database(namespace, 1, "safe")
    spared = database(namespace, 1, "spared", persistentVolumeClaimRetentionPolicy=deleting)
    spared["metadata"]["annotations"] = {"helm.sh/resource-policy": "keep"}
    helm.install("app", values=only(hook))
    helm.upgrade("app", values=only(hook, widget, db, safe, spared))
    knob = client.get(path("widgets", namespace, "knob", api_version=widget["apiVersion"]))
    create_owned(client, "persistentvolumeclaims", claim("owned", storageClassName=namespace), knob)
    for name in ("scratch", "owned", "data-db-0", "data-safe-0", "data-spared-0"):
        bound(client, namespace, name)
    for name in ("data-db-0", "data-spared-0"):
        wait_owned(client, namespace, name)
    guardian.check().assert_quiet()

    helm.run("rollback", "app", "1")
    guardian.check()  # The garbage collector may not have begun.
    for name in ("owned", "data-db-0"):
        wait_gone(client, namespace, name)
    expected = {"scratch": "claim-replaced", "owned": "dropped-by-upgrade", "data-db-0": "dropped-by-upgrade"}
    assert losses(guardian) == expected

    client.delete(path("statefulsets", namespace, "spared"))  # It is no longer the release's.
    wait_gone(client, namespace, "data-spared-0")
    assert losses(guardian) == expected


def test_a_claim_that_each_upgrade_replaces_is_no_loss_if_only_a_hooks_pod_mounts_it(
    any_helm, guardian, client, namespace
):
    def deploy(*flags):
        claims = [hook_claim(name, events[name], storageClassName=namespace) for name in events]
        any_helm.upgrade("app", "--install", *flags, values=only(*claims, *users))
        for name in events:
            bound(client, namespace, name)

    add_volumes(client, namespace, 10)
    events = dict.fromkeys(("scratch", "served", "shared", "unknown"), "pre-install,pre-upgrade")
    events["kept"] = "pre-install"
    idle = mounting("idle", {"persistentVolumeClaim": {"claimName": "shared"}})
    idle["spec"]["replicas"] = 0
    users = [*(hook_mounting("Pod", name) for name in ("scratch", "shared", "kept")), idle]
    users.append(hook_mounting("Deployment", "served"))
    deploy()
    guardian.check().assert_quiet()

    events["kept"] = "pre-install,pre-upgrade"  # It was meant to last, and this upgrade is the first to delete it.
    deploy()
    assert losses(guardian) == dict.fromkeys(("served", "shared", "unknown", "kept"), "claim-replaced")


def test_a_claim_that_an_operator_removes_itself_is_no_loss(any_helm, guardian, client, namespace):
    add_volumes(client, namespace, 1)
    widget = define_kind(client, "owners.example.com")
    any_helm.install("app", values=only(widget))
    knob = client.get(path("widgets", namespace, "knob", api_version=widget["apiVersion"]))
    create_owned(client, "persistentvolumeclaims", claim("replica", storageClassName=namespace), knob)
    bound(client, namespace, "replica")
    guardian.check().assert_quiet()
    client.delete(path("persistentvolumeclaims", namespace, "replica"))
    wait_gone(client, namespace, "replica")
    guardian.check().assert_quiet()


def test_accepting_one_empty_claim_accepts_no_other_loss(any_helm, guardian, client, namespace):
    add_volumes(client, namespace, 4)
    db = database(namespace, 1, persistentVolumeClaimRetentionPolicy={"whenDeleted": "Delete"})
    files = claim("files", storageClassName=namespace)
    any_helm.install("app", values=only(db, files, claim("old", storageClassName=namespace)))
    first = [bound(client, namespace, name) for name in ("data-db-0", "files", "old")]
    wait_owned(client, namespace, "data-db-0")
    guardian.check().assert_quiet()

    client.delete(path("statefulsets", namespace, "db"))
    wait_gone(client, namespace, "data-db-0")
    any_helm.upgrade("app", values=only(db, files))
    bound(client, namespace, "data-db-0", other_than=first[0])
    client.delete(path("persistentvolumeclaims", namespace, "files"))
    for name in ("files", "old"):
        wait_gone(client, namespace, name)
    (missing,) = (finding for finding in guardian.check().findings if finding["check"] == "ObjectMissing")
    assert "--volumes" in missing["hint"]

    assert guardian.run("repair", "app", "--yes", "--volumes").code == 0
    assert losses(guardian) == {"data-db-0": "claim-replaced", "old": "dropped-by-upgrade"}


def test_the_volume_that_an_uninstall_has_left_is_named(any_helm, guardian, client, namespace):
    add_volumes(client, namespace, 1)
    any_helm.install("app", values=only(claim("data", storageClassName=namespace)))
    bound(client, namespace, "data")
    guardian.check().assert_quiet()
    any_helm.uninstall("app", "--keep-history")
    wait_gone(client, namespace, "data")

    advice = f"the retained PersistentVolume {namespace}-0 may still have the data"
    assert advice in guardian.run("repair", "app", "--yes").stdout
    assert advice in guardian.check().only("ObjectMissing")["message"]


def test_a_claim_of_the_manifest_that_is_being_deleted_is_critical_at_once(any_helm, guardian, client, namespace):
    add_volumes(client, namespace, 1, "Delete")
    held = claim("data", storageClassName=namespace) | {"metadata": {"name": "data", "finalizers": ["example.com/pod"]}}
    any_helm.install("app", values=only(held))
    bound(client, namespace, "data")
    guardian.check().assert_quiet()
    client.delete(path("persistentvolumeclaims", namespace, "data"))
    finding = guardian.check().only("DependencyMissing")
    assert (finding["state"], finding["severity"]) == ("firing", "critical")
    assert "Retain" in finding["hint"]


def test_the_trail_calls_deleted_only_what_helm_deleted(helm, guardian):
    legacy = config_map("legacy", annotations={"helm.sh/resource-policy": "keep"})
    helm.install("app", values=only(legacy, config_map("old")))
    guardian.check()
    helm.upgrade("app", values=only())
    guardian.check()
    entry = next(each for each in guardian.history("app") if each["revision"] == 2)
    assert [[obj["name"] for obj in entry["changes"][key]] for key in ("deleted", "kept")] == [["old"], ["legacy"]]
    assert f"It deleted ConfigMap {helm.namespace}/old. It no longer manages ConfigMap" in entry["message"]
