"""A broken API is no finding, and whatever it hid is found afterwards."""

import signal

import pytest

from sandbox.client import path
from sandbox.waiting import wait_until


def test_refusals_give_no_finding_and_what_happened_meanwhile_is_found(any_helm, client, namespace, proxy, run):
    any_helm.install("web")
    daemon = run(kubeconfig=proxy.kubeconfig())
    daemon.settle()

    for times, (status, plural) in enumerate({403: "services", 429: "configmaps", 500: "serviceaccounts"}.items(), 1):
        failed = daemon.metric("guardian_scans_total", result="failed")
        with proxy.breaking(status, lambda request: not request.watch and namespace in request.path):
            client.delete(path(plural, namespace, "web"))
            daemon.process.signal(signal.SIGHUP)
            wait_until(lambda before=failed: daemon.metric("guardian_scans_total", result="failed") > before)
            assert daemon.get("/healthz").status == 200
            assert daemon.metric("guardian_scan_unknown") > 0
            assert not daemon.report()["complete"]
            assert daemon.notified() == ["firing ObjectMissing web"] * (times - 1)
        daemon.wait_notified("firing ObjectMissing web", times)
        wait_until(lambda: daemon.report()["complete"])

    records = f"secrets (records) in {namespace}"
    with proxy.breaking(410, lambda request: request.watch):
        any_helm.uninstall("web")
        wait_until(lambda: daemon.metric("guardian_watch_up", watch=records) == 0)
        wait_until(lambda: daemon.metric("guardian_watch_failures_total", watch=records) > 1)
    daemon.wait_notified("firing ReleaseVanished web")
    daemon.settle()

    with proxy.breaking(403, lambda request: request.watch):
        failures = daemon.metric("guardian_watch_failures_total", watch=records)
        any_helm.install("web")
        wait_until(lambda: daemon.metric("guardian_watch_failures_total", watch=records) > failures + 1)
    daemon.wait_notified("resolved ReleaseVanished web", timeout=40)  # a right that was never there waits a minute


@pytest.mark.slow
def test_a_watch_that_goes_silent_is_given_up_and_what_it_hid_is_found(any_helm, proxy, run):
    any_helm.install("web", "--wait")
    daemon = run(kubeconfig=proxy.kubeconfig())
    daemon.settle()
    open_watches = {id(request) for request in proxy.requests if request.watch}

    with proxy.breaking("stall", lambda request: id(request) in open_watches):
        any_helm.uninstall("web")
        daemon.wait_notified("firing ReleaseVanished web", timeout=120)
        assert daemon.metric("guardian_watch_failures_total") > 0

    assert len(daemon.notified()) == 1


def test_a_passing_fault_of_the_store_does_not_hide_a_silence(any_helm, home, laptop, proxy, run):
    any_helm.install("web", "--wait")
    daemon = run(kubeconfig=proxy.kubeconfig())
    daemon.settle()

    with proxy.breaking("stall", lambda request: request.watch and f"{home}/configmaps" in request.path):
        laptop.run("silence", "web", "--allow-removal")
        with proxy.breaking(500, lambda request: not request.watch and f"{home}/configmaps" in request.path):
            any_helm.uninstall("web")
            wait_until(lambda: daemon.states() == ["firing ReleaseVanished web"])
        wait_until(lambda: daemon.states() == [] and daemon.metric("guardian_store_unsaved") == 0)
    daemon.wait_delivered()

    assert daemon.notified() == []


def test_an_alert_still_goes_out_when_the_store_keeps_refusing_writes(any_helm, home, laptop, proxy, run):
    any_helm.install("web")
    daemon = run(kubeconfig=proxy.kubeconfig())
    daemon.wait_watching()

    with proxy.breaking(500, lambda request: request.method != "GET" and f"{home}/configmaps" in request.path):
        any_helm.uninstall("web")
        daemon.wait_notified("firing ReleaseVanished web", timeout=60)
        assert daemon.metric("guardian_store_unsaved") == 1
        laptop.run("silence", "web")
        wait_until(lambda: daemon.states() == ["silenced ReleaseVanished web"])
    daemon.wait_delivered()

    assert {"removed", "silenced"} <= {entry["event"] for entry in laptop.history("web")}
    assert daemon.events("web").count("silenced") == 1
    assert daemon.notified() == ["firing ReleaseVanished web"]
