"""Tidied Jobs, Argo CD and werf, none of which is a loss."""

import pytest

from sandbox.client import path
from sandbox.helm import kubectl
from sandbox.waiting import wait_until
from tests.support.arrange import config_map, edit_record
from tests.support.dependencies import only
from tests.support.incidents import refusal

JOB = {
    "apiVersion": "batch/v1",
    "kind": "Job",
    "metadata": {"name": "migrate"},
    "spec": {
        "template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": "example.invalid/a"}]}}
    },
}


def test_a_finished_job_that_is_tidied_away_is_nothing_and_one_that_was_never_seen_is_info(
    any_helm, guardian, client, namespace, run
):
    any_helm.install("app", "--wait", "--wait-for-jobs", values=only(JOB))
    guardian.check().assert_quiet()
    client.delete(path("jobs", namespace, "migrate"))
    wait_until(lambda: not client.find(path("jobs", namespace, "migrate")))  # A finalizer first orphans its pod.
    guardian.check().assert_quiet()

    daemon = run()
    daemon.settle()
    assert [(f["check"], f["severity"], f["cause"]) for f in daemon.report()["findings"]] == [
        ("ObjectMissing", "info", "job-removed")
    ]
    assert daemon.notified() == []


@pytest.mark.parametrize(
    "mark",
    [
        ("annotate", "service/app", "argocd.argoproj.io/tracking-id=app:/Service:edge/app"),
        ("label", "service/app", "synced=yes", "--field-manager=argocd-controller"),
    ],
    ids=["annotation", "manager"],
)
def test_argo_cd_may_prune_a_release_that_it_has_taken_over(mark, any_helm, guardian, client, plane, namespace):
    any_helm.install("app")
    guardian.check().assert_quiet()
    kubectl(plane, *mark, "-n", namespace)
    client.delete(path("deployments", namespace, "app"))

    outcome = guardian.check()
    finding = outcome.only("ObjectMissing")
    assert (outcome.code, finding["severity"], finding["cause"]) == (0, "info", "stale-manifest")
    assert guardian.run("explain", "app", "-o", "json").json["manager"] == "Argo CD"
    assert "it is managed by Argo CD" in refusal(guardian, release="app")

    client.delete(any_helm.record_path("app", 1))
    assert guardian.check().only("ReleaseOrphaned")["severity"] == "info"


def test_a_release_that_helm_has_deployed_since_argo_cd_is_helms_again(any_helm, guardian, client, plane, namespace):
    def upgraded_later():
        any_helm.upgrade("app")
        return guardian.run("explain", "app", "-o", "json").json["manager"] is None

    any_helm.install("app")
    kubectl(plane, "annotate", "service/app", "argocd.argoproj.io/tracking-id=app:/Service:edge/app", "-n", namespace)
    wait_until(upgraded_later)  # The API server's times are whole seconds.
    client.delete(path("deployments", namespace, "app"))
    assert guardian.check().only("ObjectMissing")["severity"] == "critical"


def test_werf_neither_reinstalls_nor_loses_what_its_policy_deletes(any_helm, guardian, client, namespace):
    values = only(config_map("once", annotations={"werf.io/delete-policy": "before-creation,succeeded"}))
    any_helm.install("app", values=values)
    client.delete(path("configmaps", namespace, "once"))
    guardian.check().assert_quiet()

    for revision, flags in ((2, ()), (3, ("--history-max=1",))):
        any_helm.upgrade("app", *flags, values=values)
        edit_record(
            any_helm, "app", revision, lambda body: body["info"].update(first_deployed=body["info"]["last_deployed"])
        )
        client.delete(path("configmaps", namespace, "once"))
        guardian.check().assert_quiet()

    any_helm.uninstall("app", "--keep-history")
    any_helm.install("app", "--replace", values=values)
    guardian.check().only("ReleaseReinstalled")
