"""Ending the daemon, gently or not."""

from sandbox.client import path
from sandbox.waiting import wait_until


def test_kill_9_loses_no_alert_or_timer_and_repeats_nothing(any_helm, client, namespace, laptop, run):
    for release in ("told", "untold", "timed", "removed"):
        any_helm.install(release)
    patient = {"name": "patient", "check": "ObjectMissing", "match": {"release": "timed"}, "for": "6s"}
    daemon = run(rules=[patient])
    client.delete(path("services", namespace, "told"))
    daemon.wait_notified("firing ObjectMissing told")
    daemon.wait_delivered()

    with daemon.hook.breaking(503):
        client.delete(path("services", namespace, "untold"))
        wait_until(lambda: daemon.hook.refused)
        client.delete(path("services", namespace, "timed"))
        timed = wait_until(lambda: [f for f in daemon.report()["findings"] if f["release"] == "timed"])
        wait_until(lambda: daemon.metric("guardian_store_unsaved") == 0)
        daemon.kill()
    any_helm.uninstall("removed")
    daemon.restart()

    assert daemon.wait_notified("firing ObjectMissing timed")["since"] == timed[0]["since"]
    daemon.settle()
    assert sorted(daemon.notified()) == [
        "firing ObjectMissing timed",
        "firing ObjectMissing told",
        "firing ObjectMissing untold",
        "firing ReleaseVanished removed",
    ]
    assert daemon.events("told") == ["installed", "firing"]
    assert [entry["event"] for entry in laptop.history("removed")] == daemon.events("removed")


def test_sigterm_ends_it_cleanly_whether_the_api_answers_or_hangs(client, home, proxy, run):
    daemon = run(kubeconfig=proxy.kubeconfig())
    assert daemon.terminate() == 0
    assert not client.get(path("leases", home, "guardian"))["spec"].get("holderIdentity")

    daemon.restart()
    with proxy.breaking("stall"):
        proxy.requests.clear()
        wait_until(lambda: proxy.requests)
        assert daemon.terminate() == 0

        proxy.requests.clear()
        daemon.start()
        wait_until(lambda: proxy.requests and daemon.log.count("listens on") == 3)
        assert (daemon.get("/healthz").status, daemon.get("/readyz").status) == (200, 503)
        assert daemon.metric("guardian_leader") == 0
        assert daemon.terminate() == 0


def test_what_only_a_person_can_mend_ends_it_with_a_reason(plane, run):
    daemons = {
        "cannot list ConfigMaps": run(kubeconfig=plane.kubeconfig("nobody"), ready=False),
        "cannot create the store in cluster:absent": run("--state=cluster:absent", ready=False),
        "cannot listen": run(f"--listen=127.0.0.1:{plane.port}", ready=False),
    }
    for reason, daemon in daemons.items():
        assert daemon.process.wait() == 2
        assert reason in daemon.log.splitlines()[-1]
