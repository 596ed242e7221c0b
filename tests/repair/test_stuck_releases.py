"""Unlock, rollback and finish-uninstall, by hand."""

import shutil
from dataclasses import replace

from sandbox.client import Client, path
from sandbox.helm import GATEWAY, Helm
from sandbox.kubelet import pod_status
from sandbox.waiting import wait_until
from tests.support.arrange import define_kind, grant, remove_widgets, user
from tests.support.command import Guardian
from tests.support.incidents import (
    assert_upgrades_cleanly,
    fail_upgrade,
    history,
    kill_in_hook,
    kill_upgrade,
    password,
    refusal,
    repair,
    settings,
    uids,
    untouched,
)


def test_a_killed_upgrade_is_unlocked_without_helm_and_the_next_is_rolled_back_with_it(
    helm: Helm, guardian: Guardian, client: Client
) -> None:
    helm.install("ngf", values=settings(old="1"))
    secret, without_helm = password(helm), guardian.with_variables(GUARDIAN_HELM="no-such-helm")
    kill_upgrade(helm, values=settings(old="1"))
    with untouched(client, helm.namespace):
        assert "GUARDIAN_HELM" in refusal(without_helm, "--action=rollback")

    assert "its Helm may still be at work" in " ".join(repair(without_helm, "--action=unlock").stdout.split())
    assert history(helm) == ["deployed", "failed"]
    helm.upgrade("ngf", values={"holdPods": True})
    assert history(helm) == ["superseded", "failed", "deployed"]

    helm.upgrade("ngf", values=settings(old="1"))
    dropped = path("configmaps", helm.namespace, "ngf-settings")
    # As if the upgrade were killed before it could delete what it drops.
    client.patch(dropped, {"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}})
    kill_upgrade(helm, values={"extraConfigMap": True})
    assert "helm rollback ngf 4" in repair(guardian.with_helm(helm)).stdout

    assert history(helm)[3:] == ["superseded", "failed", "failed", "deployed"]
    assert not client.find(path("configmaps", helm.namespace, "ngf-extra"))
    assert client.get(dropped)["data"] == {"old": "1"}
    client.patch(dropped, {"metadata": {"annotations": {"helm.sh/resource-policy": None}}})  # It counts as drift.
    guardian.check().assert_quiet()
    assert_upgrades_cleanly(helm)
    assert password(helm) == secret


def test_a_release_is_rolled_back_by_the_other_helm_over_a_field_that_an_autoscaler_took(
    helm: Helm, guardian: Guardian, client: Client
) -> None:
    helm.install("ngf", values=settings(old="1"))
    kill_upgrade(helm, values=settings(dead="1"))
    client.patch(path("deployments", helm.namespace, "ngf") + "/scale", {"spec": {"replicas": 3}})

    repair(guardian.with_helm(replace(helm, major=7 - helm.major)))

    assert history(helm) == ["superseded", "failed", "deployed"]
    assert client.get(path("configmaps", helm.namespace, "ngf-settings"))["data"] == {"old": "1"}
    assert_upgrades_cleanly(helm)


def test_a_helm_that_is_still_alive_finishes_unharmed_after_an_unlock(
    helm: Helm, guardian: Guardian, client: Client
) -> None:
    helm.install("ngf")
    flags = "--wait", "--set=holdPods=true", "--disable-openapi-validation"
    with helm.start("upgrade", "ngf", GATEWAY, *flags) as upgrade:
        [pod] = wait_until(lambda: client.items(path("pods", helm.namespace), "sandbox/hold"))

        repair(guardian, "--action=unlock")
        assert helm.status("ngf") == "failed"

        client.write_status(path("pods", helm.namespace, pod["metadata"]["name"]), pod_status(pod, "Running"))
        assert upgrade.wait() == 0, upgrade.output

    assert history(helm) == ["superseded", "deployed"]
    guardian.check().assert_quiet()
    assert_upgrades_cleanly(helm)


def test_an_install_that_could_not_update_its_record_is_unlocked_and_never_uninstalled(
    helm: Helm, guardian: Guardian, client: Client
) -> None:
    rights = ("secrets", "get list create patch"), ("deployments services configmaps serviceaccounts", "*")
    grant(client, helm.namespace, user("carol"), *rights)
    replace(helm, user="carol").run("install", "ngf", GATEWAY, "--disable-openapi-validation", check=False)
    running = uids(helm)
    assert "no revision that was deployed" in refusal(guardian.with_helm(helm), "--action=rollback")

    assert "Plan: unlock" in repair(guardian).stdout

    assert history(helm) == ["failed"]
    assert_upgrades_cleanly(helm)
    assert uids(helm) == running


def test_after_five_failed_upgrades_with_pruning_the_rollback_goes_to_the_last_good_revision(
    helm: Helm, guardian: Guardian, client: Client
) -> None:
    helm = replace(helm, driver="configmap")
    helm.install("ngf")
    for _ in range(5):
        fail_upgrade(helm, "ngf", "--history-max=3")
    client.patch(path("deployments", helm.namespace, "ngf") + "/scale", {"spec": {"replicas": 3}})

    assert "helm rollback ngf 1" in repair(guardian.with_helm(helm)).stdout

    guardian.check().assert_quiet()
    assert_upgrades_cleanly(helm)


def test_a_rollback_and_an_uninstall_are_refused_while_a_kind_of_theirs_is_not_served(
    any_helm: Helm, guardian: Guardian, client: Client
) -> None:
    helm = any_helm
    group, guardian = f"{helm.namespace}.example.com", guardian.with_helm(helm)
    helm.install("ngf", values={"extraObjects": [define_kind(client, group)]})
    remove_widgets(client, group)
    shutil.rmtree(helm.plane.folder / "home" / ".kube", ignore_errors=True)  # Helm's cache still lists the kind

    helm.run("uninstall", "ngf", check=False)
    with untouched(client, helm.namespace):
        assert f"does not serve Widget ({group}/v1)" in refusal(guardian, "--action=finish-uninstall")

    helm.run("rollback", "ngf", "1", check=False)
    assert helm.status("ngf") == "pending-rollback"
    with untouched(client, helm.namespace):
        assert group in refusal(guardian, "--action=rollback", "--force")


def test_a_stuck_uninstall_is_finished_only_on_a_persons_word_and_then_counts_as_meant(
    helm: Helm, guardian: Guardian, client: Client
) -> None:
    guardian = guardian.with_helm(helm)
    helm.install("ngf", values={"hooks": {"pre-delete": "hold"}})
    guardian.check().assert_quiet()
    kill_in_hook(helm, "pre-delete", "uninstall", "ngf")

    with untouched(client, helm.namespace):
        both = refusal(guardian)
        assert all(words in both for words in ("Plan: restore", "Plan: finish-uninstall", "--action"))
        assert "ngf-pre-delete is still running" in refusal(guardian, "--action=finish-uninstall")

    repair(guardian, "--action=finish-uninstall", "--force", "--no-hooks")

    assert (uids(helm), helm.records("ngf")) == ({}, [])
    guardian.check().assert_quiet()
    events = [entry["event"] for entry in guardian.history("ngf")]
    assert events.index("accepted") < events.index("repair-started") < events.index("repair-done")
