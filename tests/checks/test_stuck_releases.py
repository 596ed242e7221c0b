import shutil
from dataclasses import replace
from datetime import datetime

from sandbox.client import Client, path
from sandbox.helm import GATEWAY, Helm
from sandbox.waiting import wait_until
from tests.support.arrange import config_map, define_kind, edit_record, grant, remove_widgets, user
from tests.support.command import Guardian, advice, paste_hint


def test_a_killed_upgrade_is_pending_until_it_is_rolled_back(helm: Helm, guardian: Guardian) -> None:
    helm.install("ngf")
    guardian.check().assert_quiet()

    helm.kill_at("pending-upgrade", "upgrade", "ngf", GATEWAY, "--wait", values={"holdPods": True})

    young = guardian.check()
    finding = young.only("ReleasePending")
    assert (young.code, finding["state"], finding["severity"], finding["revision"]) == (0, "waiting", "critical", 2)
    assert finding["since"] == helm.records("ngf")[-1]["metadata"]["creationTimestamp"]
    assert finding["hint"].startswith("guardian repair ngf ")
    assert guardian.check("--fail-on-waiting").code == 1
    without_memory = guardian.impatient().check("--state", "none")
    assert (without_memory.code, without_memory.only("ReleasePending")["state"]) == (1, "firing")

    paste_hint(helm, guardian, finding)
    guardian.check().assert_quiet()


def test_an_install_that_may_not_update_its_record_is_pending_with_its_objects_in_place(
    helm: Helm, guardian: Guardian, client: Client
) -> None:
    rights = ("secrets", "get list create patch"), ("deployments services configmaps serviceaccounts", "*")
    grant(client, helm.namespace, user("carol"), *rights)

    replace(helm, user="carol").run("install", "ngf", GATEWAY, check=False)

    assert helm.status("ngf") == "pending-install"
    finding = guardian.check().only("ReleasePending")
    assert "exist" in finding["message"]
    assert "helm uninstall" not in finding["hint"]


def test_an_uninstall_killed_in_its_hook_is_timed_from_the_uninstall_and_names_the_hook(
    helm: Helm, guardian: Guardian, client: Client
) -> None:
    helm.install("ngf", values={"hooks": {"pre-delete": "hold"}})
    long_ago = {"first_deployed": "2020-01-01T00:00:00Z", "last_deployed": "2020-01-01T00:00:00Z"}
    edit_record(helm, "ngf", 1, lambda body: body["info"].update(long_ago), modifiedAt="1577836800")
    guardian.check().assert_quiet()

    with helm.start("uninstall", "ngf") as process:
        helm.wait_for("ngf", "uninstalling", process)
        wait_until(lambda: client.find(path("pods", helm.namespace, "ngf-pre-delete")))

    finding = guardian.check().only("ReleaseUninstalling")
    created = helm.records("ngf")[-1]["metadata"]["creationTimestamp"]
    assert datetime.fromisoformat(finding["since"]) >= datetime.fromisoformat(created)
    assert finding["state"] == "waiting"
    assert "ngf-pre-delete" in finding["message"]

    client.delete(path("deployments", helm.namespace, "ngf"))
    outage = guardian.impatient().check()
    assert (outage.code, outage.only("ReleaseUninstalling")["down"]) == (1, True)

    helm.uninstall("ngf", "--no-hooks")
    assert guardian.check().only("ReleaseVanished")["cause"] == "uninstalled"


def test_an_uninstall_and_a_rollback_stuck_on_a_deleted_crd_name_the_missing_api(
    helm: Helm, guardian: Guardian, client: Client
) -> None:
    group = f"{helm.namespace}.example.com"
    helm.install("ngf", values={"extraObjects": [define_kind(client, group)]})
    guardian.check().assert_quiet()
    remove_widgets(client, group)
    shutil.rmtree(helm.plane.folder / "home" / ".kube", ignore_errors=True)  # Helm's cache still lists the kind

    helm.run("uninstall", "ngf", check=False)
    assert group in guardian.check().only("ReleaseUninstalling")["message"]

    helm.run("rollback", "ngf", "1", check=False)
    assert helm.status("ngf") == "pending-rollback"
    stuck = guardian.check()
    assert "ReleasePending" in stuck.checks
    assert set(stuck.checks) <= {"ReleasePending", "ApiRemoved"}
    assert any(group in finding["message"] for finding in stuck.findings)


def test_a_stuck_release_that_flux_manages_names_flux(any_helm: Helm, guardian: Guardian) -> None:
    helm = any_helm
    marked = config_map("marked", labels={"helm.toolkit.fluxcd.io/name": "ngf"})
    values = {"extraObjects": [marked], "hooks": {"pre-install": "hold"}}

    helm.kill_at("pending-install", "install", "ngf", GATEWAY, values=values)

    assert "Flux" in advice(guardian.check().only("ReleasePending"))


def test_after_five_failed_upgrades_with_pruning_the_rollback_target_is_the_last_good_revision(
    any_helm: Helm, guardian: Guardian
) -> None:
    helm = any_helm
    helm.install("ngf")
    guardian.check().assert_quiet()

    for _ in range(5):
        flags = "--history-max=3", "--set=replicas=-1", "--disable-openapi-validation"
        helm.run("upgrade", "ngf", GATEWAY, *flags, check=False)

    assert len(helm.records("ngf")) < 6
    outcome = guardian.check()
    finding = outcome.only("ReleaseFailed")
    assert (outcome.code, finding["severity"], finding["revision"]) == (1, "warning", 6)
    assert "The last good revision is 1." in finding["message"]
    assert guardian.check("--fail-on", "critical").code == 0

    paste_hint(helm, guardian, finding)
    guardian.check().assert_quiet()
