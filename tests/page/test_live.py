"""A page that is left open, through an incident, an outage and the daemon's death."""

import pytest

from sandbox.client import path
from sandbox.waiting import wait_until

pytestmark = pytest.mark.slow

GREEN = "rgb(26, 115, 55)"
SHOWS_GREEN = f"[...document.querySelectorAll('.good')].some(e => getComputedStyle(e).color == '{GREEN}')"


def test_it_follows_an_incident_and_keeps_the_readers_place(browser, any_helm, client, namespace, run):
    for name in ("web-a", "web-b", "other"):
        any_helm.install(name)
    daemon = run()
    browser.emulate(390, 200)
    browser.open(f"{daemon.url}/?q=web")
    wait_until(lambda: browser.texts("h1") == ["Nothing is wrong in 3 releases"])
    browser.fill("[name=q]", "-half-typed")
    browser.tab_to("#releases tr:last-child a")
    place = "[document.activeElement.textContent, Math.round(document.activeElement.getBoundingClientRect().top)]"
    before = browser.evaluate(place)
    assert browser.evaluate("scrollY") > 0

    client.delete(path("services", namespace, "web-a"))
    wait_until(lambda: browser.texts("h1") == ["1 of 3 releases needs attention"])
    focused, top = browser.evaluate(place)
    assert focused == before[0] == f"{namespace}/web-b"
    assert abs(top - before[1]) < 40  # The row above it has gained a line.
    assert "-half-typed" in browser.evaluate("document.querySelector('[name=q]').value")
    assert browser.evaluate("document.title").startswith("1 critical")

    client.delete(path("deployments", namespace, "web-b"))  # Its row moves to the top.
    wait_until(lambda: browser.texts("#releases td a") == [f"{namespace}/web-b", f"{namespace}/web-a"])
    assert browser.evaluate(place)[0] == f"{namespace}/web-b"
    assert browser.complaints() == []


def test_it_goes_stale_while_the_daemon_is_dead_or_hangs(browser, any_helm, run):
    any_helm.install("web")
    daemon = run()
    browser.open(f"{daemon.url}/")

    def is_offline():
        return not browser.evaluate("document.getElementById('offline').hidden")

    wait_until(lambda: browser.evaluate(SHOWS_GREEN))
    daemon.kill()
    wait_until(is_offline)
    assert not browser.evaluate(SHOWS_GREEN)
    assert browser.evaluate("document.title").startswith("Stale")
    daemon.start()
    wait_until(lambda: browser.evaluate(SHOWS_GREEN))
    assert not is_offline()
    with daemon.process.paused():
        wait_until(is_offline)


@pytest.mark.parametrize("store", ["cluster", "file"])
def test_it_says_so_while_the_daemon_cannot_see_the_cluster(store, browser, any_helm, namespace, proxy, run, tmp_path):
    any_helm.install("web")
    daemon = run(*([f"--state={tmp_path / 'state.db'}"] if store == "file" else []), kubeconfig=proxy.kubeconfig())
    browser.open(f"{daemon.url}/")
    wait_until(lambda: browser.evaluate(SHOWS_GREEN))
    # The scan stays stalled after the outage, so that a page which turned green without one would be seen.
    with proxy.breaking("stall", lambda request: request.path.endswith(f"{namespace}/secrets")):
        with proxy.breaking("cut"):
            [notice] = wait_until(lambda: browser.texts("#stale"))
            assert "cannot see the cluster" in notice
            assert "What you see is" in notice
            report = daemon.report()
            assert not report["complete"]
            assert report["unknown"][-1]["reason"].endswith(f"this is what was known at {report['asOf']}")
            if store == "cluster":
                wait_until(lambda: not daemon.leads)
            assert b"is a standby" not in daemon.get("/").data
        wait_until(lambda: "cannot see the cluster" not in browser.texts("#stale")[0])
        assert not browser.evaluate(SHOWS_GREEN)
    wait_until(lambda: browser.evaluate(SHOWS_GREEN))
    assert daemon.report()["complete"]


def test_it_works_without_javascript(browser, any_helm, client, namespace, run):
    any_helm.install("web")
    daemon = run()
    client.delete(path("services", namespace, "web"))
    daemon.wait_notified("firing ObjectMissing web")
    browser.disable_scripts()
    browser.open(f"{daemon.url}/")
    assert browser.evaluate("document.querySelector('meta[http-equiv=refresh]').content") == "15"
    assert browser.evaluate("getComputedStyle(document.querySelector('.copy')).display") == "none"
    browser.fill("[name=q]", "missing")
    browser.follow("form button")
    browser.follow("#releases td a")
    assert browser.texts(".finding .check") == ["ObjectMissing"]


def test_a_standby_is_stale_while_its_leader_cannot_watch(any_helm, proxy, run):
    any_helm.install("web")
    leader, standby = run(kubeconfig=proxy.kubeconfig()), run()

    def is_stale(daemon):
        return b'id="stale"' in daemon.get("/").data

    wait_until(lambda: not is_stale(standby))
    with proxy.breaking(500, lambda request: request.watch):
        any_helm.install("other")  # An open watch meets the fault with its next event.
        wait_until(lambda: "the leader says that the guardian cannot watch" in standby.report()["unknown"][0]["reason"])
        assert (leader.leads, is_stale(leader), is_stale(standby)) == (True, True, True)
    wait_until(lambda: not (is_stale(leader) or is_stale(standby)))
