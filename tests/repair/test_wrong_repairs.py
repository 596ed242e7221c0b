"""Repairs that would do harm."""

import pytest

from sandbox.client import path
from sandbox.helm import GATEWAY
from sandbox.process import Process
from sandbox.waiting import wait_until
from tests.support.incidents import (
    ENFORCE,
    assert_whole,
    backing_up,
    fail_upgrade,
    history,
    kill_upgrade,
    refusal,
    repair,
    rule,
    untouched,
)

CLAIM = {
    "apiVersion": "v1",
    "kind": "PersistentVolumeClaim",
    "metadata": {"name": "data"},
    "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
}


def test_a_revision_that_never_ran_is_not_restored_as_deployed(any_helm, guardian):
    helm = any_helm
    helm.install("ngf")
    guardian.check()
    kill_upgrade(helm)
    helm.uninstall("ngf", "--keep-history")
    repair(guardian)
    assert history(helm) == ["deployed", "failed"]

    helm.uninstall("ngf")
    guardian.check()
    helm.run("install", "ngf", GATEWAY, "--set=replicas=-1", check=False)
    helm.uninstall("ngf", "--keep-history")
    assert "never seen deployed" in refusal(guardian)


def test_the_backup_of_an_earlier_installation_is_not_taken_for_this_ones(any_helm, guardian):
    any_helm.install("ngf")
    any_helm.upgrade("ngf")
    backing_up(guardian).check()
    any_helm.uninstall("ngf")
    any_helm.install("ngf")
    guardian.check()
    any_helm.uninstall("ngf")
    assert "older than what last ran" in refusal(guardian)


def test_a_rollback_neither_deletes_a_claim_unasked_nor_undoes_a_revision_whose_record_went(any_helm, guardian, client):
    guardian = backing_up(guardian).with_variables(GUARDIAN_HELM=str(any_helm.program))
    any_helm.install("ngf")
    fail_upgrade(any_helm, values={"extraObjects": [CLAIM]})
    with untouched(client, any_helm.namespace):
        assert "it would delete PersistentVolumeClaim" in refusal(guardian)
    assert "which deletes PersistentVolumeClaim" in repair(guardian, "--volumes").stdout

    any_helm.upgrade("ngf")
    guardian.check()
    client.delete(any_helm.record_path("ngf", 4))
    assert "an older one" in refusal(guardian, "--action=rollback")
    assert "Create the record of revision 4" in repair(guardian).stdout


def claim_with_policy(policy):
    return CLAIM | {"metadata": {"name": "data", "annotations": {"helm.sh/resource-policy": policy}}}


@pytest.mark.parametrize(("declared", "live"), [("", ""), ("delete", "delete"), ("Keep", "Keep"), ("keep", None)])
def test_a_rollback_is_held_unless_the_live_claim_says_exactly_keep(helm, guardian, client, declared, live):
    claim = path("persistentvolumeclaims", helm.namespace, "data")
    helm.install("ngf")
    fail_upgrade(helm, values={"extraObjects": [claim_with_policy(declared)]})
    client.patch(claim, {"metadata": {"annotations": {"helm.sh/resource-policy": live}}})

    assert guardian.check().without_waiting_workloads().only("ReleaseFailed")["hint"].startswith("guardian repair")
    assert "it would delete PersistentVolumeClaim" in refusal(guardian.with_helm(helm))
    assert "deletionTimestamp" not in client.get(claim)["metadata"]

    repair(guardian.with_helm(helm), "--volumes")
    wait_until(lambda: not client.find(claim), what="Helm to delete the claim, as the hold said it would")


@pytest.mark.parametrize("failures", [1, 2])
def test_a_claim_that_someone_marked_keep_does_not_hold_a_rollback_and_survives_it(helm, guardian, client, failures):
    claim = path("persistentvolumeclaims", helm.namespace, "data")
    helm.install("ngf")
    fail_upgrade(helm, values={"extraObjects": [CLAIM]})
    client.patch(claim, {"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}})
    if failures == 2:
        fail_upgrade(helm)

    assert "which deletes" not in repair(guardian.with_helm(helm)).stdout
    assert "deletionTimestamp" not in client.get(claim)["metadata"]


def test_a_restore_stops_when_someone_installs_the_release_meanwhile(any_helm, guardian, client, tmp_path):
    guardian, service = backing_up(guardian), path("services", any_helm.namespace, "ngf")
    any_helm.install("ngf")
    any_helm.upgrade("ngf")
    guardian.check()
    client.patch(service, {"metadata": {"finalizers": ["example.com/hold"]}})
    any_helm.uninstall("ngf")
    with Process(guardian.command("repair", "ngf", "--yes"), tmp_path / "log", guardian.environment()) as restoring:
        wait_until(lambda: f"Create Service {any_helm.namespace}/ngf ..." in restoring.output)
        any_helm.install("ngf")
        assert restoring.wait() == 1
    assert "someone has installed or upgraded it meanwhile" in restoring.output
    assert history(any_helm) == ["deployed"]


def test_a_repair_that_is_held_does_not_keep_another_rules_from_its_turn(any_helm, run, client, namespace):
    any_helm.install("ngf", values={"extraObjects": [CLAIM]})
    claims = rule(namespace, "restore", "ObjectMissing")
    claims["match"]["kind"] = "PersistentVolumeClaim"
    daemon = run(repairs=ENFORCE, rules=[claims, rule(namespace, "restore", "ObjectMissing")])
    client.delete(path("persistentvolumeclaims", namespace, "data"))
    daemon.wait_logged("ngf", "repair-held")
    client.delete(path("deployments", namespace, "ngf"))
    daemon.wait_logged("ngf", "repair-done")
    assert_whole(any_helm)
