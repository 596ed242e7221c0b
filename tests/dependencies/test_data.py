"""Claims that are about to go, and data that has gone."""

import shlex

from sandbox.client import path
from sandbox.helm import kubectl
from sandbox.waiting import wait_until
from tests.dependencies.arrange import add_volumes, bound, claim, database, found, mounting, only


def wait_gone(client, namespace, name):
    wait_until(lambda: not client.find(path("persistentvolumeclaims", namespace, name)))


def test_a_claim_that_an_upgrade_drops_is_critical_while_it_can_be_saved_and_then_lost(
    helm, guardian, client, plane, namespace
):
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
    assert "Revision 2 dropped it" in finding["message"]
    kubectl(plane, *shlex.split(finding["hint"])[1:])

    helm.upgrade("app", values=only())
    wait_gone(client, namespace, "data")
    lost = guardian.check().only("DataLost")
    assert (lost["cause"], lost["severity"], lost["object"]["name"]) == ("dropped-by-upgrade", "warning", "data")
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
