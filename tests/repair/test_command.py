"""What `guardian repair` asks, says and refuses."""

import subprocess
from collections.abc import Callable

from sandbox.client import Client, path
from sandbox.helm import Helm
from sandbox.proxy import Proxy, Request
from tests.support.arrange import config_map, grant, read_record, store_record, user
from tests.support.command import Guardian
from tests.support.incidents import (
    assert_secret,
    assert_whole,
    backing_up,
    cluster_role,
    fail_upgrade,
    kill_upgrade,
    password,
    refusal,
    repair,
    untouched,
)


def test_the_command_changes_nothing_until_it_is_told_yes_and_its_exit_code_says_how_it_went(
    any_helm: Helm, guardian: Guardian, client: Client, proxy: Proxy
) -> None:
    helm, guardian = any_helm, guardian.using(proxy.kubeconfig())
    helm.install("ngf")
    secret = password(helm)
    assert "nothing to repair" in refusal(guardian)
    assert "this one is deployed" in refusal(guardian, "--action=unlock")
    assert "no release named other" in guardian.run("repair", "other").error()
    assert guardian.run("repair", "ngf", "--action=delete").code == 2
    client.delete(path("secrets", helm.namespace, "ngf"))

    with untouched(client, helm.namespace):
        plan, declined, unanswered = (
            guardian.run("repair", "ngf", "--dry-run"),
            guardian.run("repair", "ngf", answer="n\n"),
            guardian.run("repair", "ngf"),
        )
        assert (plan.code, declined.code, unanswered.code) == (0, 1, 1)
        assert "Create Secret" in plan.stdout
        assert "--yes" in unanswered.stdout
        with proxy.breaking(403, lambda request: request.method == "PATCH"):
            failed = refusal(guardian)
        assert "The restore failed" in failed
        with proxy.breaking(500):
            guardian.run("repair", "ngf", "--yes").error()

    agreed = guardian.run("repair", "ngf", answer="y\n")
    assert (agreed.code, password(helm)) == (0, secret)
    trail = [entry for entry in guardian.history("ngf") if entry["action"]]
    results = [entry["event"].removeprefix("repair-") for entry in trail]
    assert results[-5:] == ["held", "started", "failed", "started", "done"]
    assert trail[-1]["actor"]["user"] == "admin"
    events = client.items(path("events", helm.namespace))
    assert {"RepairHeld", "RepairFailed", "RepairDone"} <= {event["reason"] for event in events}
    assert_secret(secret, plan, declined, failed, agreed, trail, events)

    helm.uninstall("ngf")
    assert "there is no backup" in refusal(guardian)


def test_a_record_that_changes_during_the_question_or_just_before_the_write_is_left_alone(
    any_helm: Helm, guardian: Guardian, client: Client, proxy: Proxy
) -> None:
    helm, record = any_helm, any_helm.record_path("ngf", 2)
    helm.install("ngf")
    kill_upgrade(helm)

    def write(mark: str) -> None:
        client.patch(record, {"metadata": {"labels": {"modifiedAt": mark}}})

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = guardian.command("repair", "ngf", "--action=unlock", "--older-than=0s")
    with subprocess.Popen(command, env=guardian.environment(), text=True, **pipes) as asking:
        assert any("Mark revision 2 failed" in line for line in asking.stdout)
        write("1")
        said, _ = asking.communicate("y\n", 60)
    assert (asking.returncode, helm.status("ngf")) == (1, "pending-upgrade")
    assert "the record changed" in " ".join(said.split())

    with proxy.overtaking(lambda request: request == Request("PUT", record, request.query), lambda: write("2")):
        assert "The unlock failed" in refusal(guardian.using(proxy.kubeconfig()), "--action=unlock")
    assert helm.status("ngf") == "pending-upgrade"


def test_by_hand_force_overrides_a_manager_and_only_its_own_flag_reaches_outside_the_namespace(
    any_helm: Helm, guardian: Guardian, client: Client
) -> None:
    helm, guardian, role = any_helm, guardian.with_helm(any_helm), any_helm.namespace
    marked = config_map("marked", labels={"helm.toolkit.fluxcd.io/name": "ngf"})
    values = {"extraObjects": [marked, cluster_role(role)]}
    helm.install("ngf", values=values)
    fail_upgrade(helm, values=values)

    with untouched(client, helm.namespace):
        assert "managed by Flux" in refusal(guardian, "--outside-namespace")
        assert f"ClusterRole {role}" in refusal(guardian, "--force")

    repair(guardian, "--force", "--outside-namespace")
    assert_whole(helm)


def test_a_record_whose_objects_live_elsewhere_restores_them_only_with_permission(
    any_helm: Helm, guardian: Guardian, client: Client, new_namespace: Callable[[], str]
) -> None:
    helm, storage = any_helm, new_namespace()
    helm.install("ngf")
    store_record(helm.within(storage), read_record(helm, "ngf", 1), 1, "deployed")
    client.delete(helm.record_path("ngf", 1))
    client.delete(service := path("services", helm.namespace, "ngf"))

    with untouched(client, helm.namespace):
        assert f"outside the namespace {storage}" in refusal(guardian.within(storage), "--force")

    repair(guardian.within(storage), "--outside-namespace")
    assert client.get(service)["metadata"]["annotations"]["meta.helm.sh/release-namespace"] == helm.namespace


def test_helm_runs_as_the_caller_and_its_failure_is_a_failed_repair(
    helm: Helm, guardian: Guardian, client: Client
) -> None:
    helm.install("ngf")
    secret = password(helm)
    fail_upgrade(helm, values={"password": "the-new-password"})
    grant(client, helm.namespace, user("dave"), ("*", "get list"))
    as_reader = guardian.with_helm(helm).using(helm.plane.kubeconfig("dave"))

    with untouched(client, helm.namespace):
        outcome = as_reader.with_variables(HELM_KUBETOKEN=helm.plane.tokens["admin"]).run("repair", "ngf", "--yes")

    assert outcome.code == 1
    assert "helm rollback exited with 1: this user lacks a right" in " ".join(outcome.stdout.split())
    for value in (secret, "the-new-password"):
        assert_secret(value, outcome, as_reader.history())


def test_a_restore_whose_objects_are_deleted_again_meanwhile_does_not_claim_success(
    any_helm: Helm, guardian: Guardian, client: Client, proxy: Proxy
) -> None:
    guardian, namespace = backing_up(guardian).using(proxy.kubeconfig()), any_helm.namespace
    any_helm.install("ngf")
    guardian.check().assert_quiet()
    any_helm.uninstall("ngf")

    def is_last_step(request: Request) -> bool:
        return (request.method, request.path) == ("POST", path("secrets", namespace))

    with proxy.overtaking(is_last_step, lambda: client.delete(path("services", namespace, "ngf"))):
        assert f"deleted Service {namespace}/ngf again" in refusal(guardian)

    repair(guardian)
    assert_whole(any_helm)
