"""Repairs side by side, and repairs that a stop, a pause or a skewed clock could spoil."""

import signal
import threading
from contextlib import contextmanager

import pytest

from sandbox.client import path
from sandbox.waiting import wait_until
from tests.support.incidents import (
    ABSENCES,
    ENFORCE,
    assert_whole,
    fail_upgrade,
    history,
    kill_upgrade,
    let_a_daemon_see,
    refusal,
    rule,
)

pytestmark = pytest.mark.slow


@contextmanager
def slow_rollback(proxy, release="ngf"):
    """Within the block, Helm's write of the Deployment waits. Yields a function that waits until it does."""
    reached, over = threading.Event(), threading.Event()

    def is_helms_write(request):
        return request.method == "PATCH" and request.path.endswith(f"/deployments/{release}")

    with proxy.overtaking(is_helms_write, lambda: (reached.set(), over.wait(60))):
        try:
            yield lambda: wait_until(reached.is_set, what="Helm to begin the rollback")
        finally:
            over.set()


def results(daemon):
    return [outcome["result"] for outcome in daemon.repairs("ngf")]


def test_a_restore_does_not_wait_for_another_releases_rollback(any_helm, namespace, proxy, run):
    any_helm.install("slow")
    any_helm.install("ngf")
    rules = [rule(namespace, "rollback", "ReleaseFailed"), rule(namespace, "restore", ABSENCES)]
    daemon = run(kubeconfig=proxy.kubeconfig(), helm=any_helm, repairs=ENFORCE, rules=rules)
    daemon.wait_watching()

    with slow_rollback(proxy, "slow") as wait_for_helm:
        fail_upgrade(any_helm, "slow")
        wait_for_helm()
        any_helm.uninstall("ngf")
        daemon.wait_repair("ngf", "done")
        assert (daemon.repairs("slow"), any_helm.status("slow")) == ([], "pending-rollback")

    daemon.wait_repair("slow", "done")


def test_six_restores_at_once_begin_exactly_as_often_as_the_total_allows(any_helm, client, namespace, run):
    releases = [f"web-{number}" for number in range(6)]
    for release in releases:
        any_helm.install(release, values={"replicas": 0})
    let_a_daemon_see(run, any_helm)
    for release in releases:
        client.delete(path("services", namespace, release))

    daemon = run(repairs=ENFORCE | {"total": "3/1h"}, rules=[rule(namespace, "restore", ABSENCES)])

    wait_until(lambda: all(map(daemon.repairs, releases)), what="an outcome for each release")
    assert sorted(daemon.repairs(release)[-1]["result"] for release in releases) == ["done"] * 3 + ["held"] * 3
    assert len(client.items(path("services", namespace))) == 3


def test_a_rollback_that_is_cut_off_after_its_unlock_keeps_its_alarm_and_is_finished(any_helm, proxy, run):
    any_helm.install("ngf")
    let_a_daemon_see(run, any_helm)
    kill_upgrade(any_helm)
    rules = {
        "repairs": ENFORCE | {"perRelease": "1/24h"},
        "rules": [rule(any_helm.namespace, "rollback", "ReleasePending")],
    }

    def follows_the_unlock(request):
        return request.query.get("fieldSelector", "").endswith("ngf.v1") and any_helm.status("ngf") == "failed"

    with proxy.breaking("stall", follows_the_unlock):
        daemon = run(kubeconfig=proxy.kubeconfig(), helm=any_helm, ready=False, **rules)
        any_helm.wait_for("ngf", "failed")
        daemon.wait_notified("firing ReleasePending ngf")
        daemon.wait_delivered()
        daemon.kill()
    daemon.start().wait_ready()
    [finding] = [each for each in daemon.report()["findings"] if each["object"] is None]
    assert (finding["check"], finding["severity"]) == ("ReleasePending", "critical")
    assert "the rollback has not finished" in finding["message"]

    daemon.wait_repair("ngf", "done")
    daemon.settle()
    assert (history(any_helm), results(daemon)) == (["superseded", "failed", "deployed"], ["done"])
    assert [headline for headline in daemon.notified() if headline.startswith("firing")] == [
        "firing ReleasePending ngf"
    ]


def test_a_rollback_that_fails_after_its_unlock_keeps_its_alarm_until_a_person_fixes_the_release(any_helm, proxy, run):
    any_helm.install("ngf")
    let_a_daemon_see(run, any_helm)
    kill_upgrade(any_helm)
    rules = [rule(any_helm.namespace, "rollback", "ReleasePending")]

    with proxy.breaking(403, lambda request: request.method == "PATCH" and "/deployments/" in request.path):
        daemon = run(kubeconfig=proxy.kubeconfig(), helm=any_helm, repairs=ENFORCE, rules=rules)
        daemon.wait_repair("ngf", "failed")
    daemon.settle()
    assert [state for state in daemon.states() if "Release" in state] == ["firing ReleasePending ngf"]

    fail_upgrade(any_helm)  # a person's own failure is a finding of its own
    daemon.wait_notified("firing ReleaseFailed ngf")


def test_an_interrupted_rollback_leaves_a_persons_own_rollback_alone(any_helm, client, namespace, proxy, run):
    any_helm.install("ngf", values={"holdPods": True, "image": "example.invalid/gateway:one"})
    any_helm.upgrade("ngf")
    let_a_daemon_see(run, any_helm)
    fail_upgrade(any_helm)
    rules = [rule(namespace, "rollback", "ReleaseFailed")]
    with proxy.breaking("stall", lambda request: request.path.endswith("/version")):  # Helm asks this first
        daemon = run(kubeconfig=proxy.kubeconfig(), helm=any_helm, ready=False, repairs=ENFORCE, rules=rules)
        daemon.wait_logged("ngf", "repair-started")
        daemon.terminate()

    with any_helm.start("rollback", "ngf", "1", "--wait") as person:
        any_helm.wait_for("ngf", "pending-rollback", person)
        daemon.start().wait_repair("ngf", "failed", "someone else has changed")
        assert any_helm.status("ngf") == "pending-rollback"


def test_a_rollback_leaves_an_upgrade_alone_that_began_after_its_plan(helm, home, laptop, proxy, run):
    helm.install("ngf")
    fail_upgrade(helm)
    run().terminate()
    laptop = laptop.using(proxy.kubeconfig()).with_helm(helm)

    with proxy.overtaking(lambda request: b"repair-started" in request.body, lambda: kill_upgrade(helm)):
        assert "someone has begun another upgrade" in refusal(laptop)
    assert helm.status("ngf") == "pending-upgrade"


def test_a_paused_leader_whose_rollback_another_has_finished_writes_nothing_more(any_helm, proxy, run):
    """A rule's Helm reaches the cluster through its daemon, so it is paused too."""
    any_helm.install("ngf")
    settings = {"helm": any_helm, "repairs": ENFORCE, "rules": [rule(any_helm.namespace, "rollback", "ReleaseFailed")]}
    first, second = run(kubeconfig=proxy.kubeconfig(), **settings), run(**settings)
    first.wait_watching()

    with slow_rollback(proxy) as wait_for_helm:
        fail_upgrade(any_helm)
        wait_for_helm()
        first.process.signal(signal.SIGSTOP)
    wait_until(lambda: second.leads)
    second.wait_repair("ngf", "done")
    finished = any_helm.records("ngf")
    proxy.requests.clear()
    first.process.signal(signal.SIGCONT)
    wait_until(lambda: "no longer leads" in first.log and first.metric("guardian_store_unsaved") == 0)
    second.settle()

    assert (results(second), history(any_helm)) == (["done"], ["superseded", *["failed"] * 3, "deployed"])
    assert any_helm.records("ngf") == finished
    assert not [each for each in proxy.requests if each.method != "GET" and any_helm.namespace in each.path.split("/")]


@pytest.mark.parametrize("how", ["the Lease is lost", "SIGTERM"])
def test_helm_is_killed_when_its_replica_stops_leading(any_helm, proxy, run, how):
    any_helm.install("ngf")
    rules = [rule(any_helm.namespace, "rollback", "ReleaseFailed")]
    daemon = run(kubeconfig=proxy.kubeconfig(), helm=any_helm, repairs=ENFORCE, rules=rules)
    daemon.wait_watching()

    with slow_rollback(proxy) as wait_for_helm:
        fail_upgrade(any_helm)
        wait_for_helm()
        [helm_process] = daemon.children()
        with proxy.breaking(500, lambda request: "/leases/" in request.path and how != "SIGTERM"):
            if how == "SIGTERM":
                assert daemon.terminate() == 0
            wait_until(lambda: not helm_process.exists(), what="Helm to be killed")
    assert results(daemon) == []


def test_a_leader_whose_clock_is_ahead_does_not_unlock_a_young_upgrade(any_helm, client, namespace, run):
    any_helm.install("ngf")
    any_helm.install("marker")
    rules = [rule(namespace, "unlock", "ReleasePending", after="15m"), rule(namespace, "restore", ABSENCES, after="2s")]
    daemon = run(repairs=ENFORCE, rules=rules)
    kill_upgrade(any_helm)
    daemon.wait_notified("firing ReleasePending ngf")
    daemon.wait_delivered()

    daemon.skew_clock(20 * 60)
    daemon.restart()
    client.delete(path("services", namespace, "marker"))
    daemon.wait_repair("marker", "done")

    assert (any_helm.status("ngf"), daemon.repairs("ngf")) == ("pending-upgrade", [])
    assert_whole(any_helm, "marker")
