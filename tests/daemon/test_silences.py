"""A running daemon obeys a silence or an accepted removal that a command has saved."""

from pathlib import Path

import pytest

from sandbox.client import path
from sandbox.waiting import wait_until
from tests.support.arrange import grant, user


@pytest.fixture(params=["cluster", "file"])
def state(request: pytest.FixtureRequest, home: str, tmp_path: Path) -> str:
    return f"cluster:{home}" if request.param == "cluster" else str(tmp_path / "state.db")


def test_a_silence_mutes_until_it_ends_and_a_removal_can_be_accepted(any_helm, client, namespace, state, laptop, run):
    def say(*arguments: str) -> None:
        outcome = laptop.run(*arguments)
        assert (outcome.code, state in outcome.stdout) == (0, True), outcome

    any_helm.install("web")
    any_helm.install("shop")
    daemon = run()
    say("silence", "web", "--reason", "moving house")
    daemon.wait_logged("web", "silenced")
    [entry] = [entry for entry in daemon.trail() if entry["event"] == "silenced"]
    assert (entry["actor"]["user"], "moving house" in entry["message"]) == ("admin", True)
    client.delete(path("services", namespace, "web"))
    wait_until(lambda: daemon.states() == ["silenced ObjectMissing web"])
    daemon.wait_delivered()
    assert (daemon.notified(), daemon.metric("guardian_finding"), laptop.check().code) == ([], None, 0)

    say("silence", "web", "--lift")
    daemon.wait_notified("firing ObjectMissing web")
    assert "is not silenced" in laptop.run("silence", "web", "--lift").error()

    say("silence", "web")  # A short one could be over before the daemon has read it.
    wait_until(lambda: daemon.states() == ["silenced ObjectMissing web"])
    daemon.wait_delivered()
    say("silence", "web", "--for", "1s")
    daemon.wait_notified("firing ObjectMissing web", 2)
    daemon.wait_logged("web", "unsilenced", 2)

    say("silence", "shop", "--allow-removal")
    any_helm.uninstall("shop")
    daemon.wait_logged("shop", "accepted")
    say("silence", "shop", "--lift")
    daemon.wait_logged("shop", "unsilenced")

    assert "has not vanished" in laptop.run("forget", "web").error()
    any_helm.uninstall("web")
    daemon.wait_notified("firing ReleaseVanished web")
    say("forget", "web")
    daemon.wait_notified("resolved ReleaseVanished web")
    daemon.settle()
    assert daemon.states() == []
    assert not [headline for headline in daemon.notified() if "shop" in headline]


def test_a_user_who_may_not_look_for_the_daemon_is_refused_rather_than_unheard(any_helm, plane, guardian):
    any_helm.install("web")
    grant(plane.client, any_helm.namespace, user("carol"), ("*", "list get"))
    carol = guardian.using(plane.kubeconfig("carol"))

    for command in ("silence", "forget"):
        assert "--state" in carol.run(command, "web").error()
        assert "no store" in guardian.run(command, "web", "--state=none").error()
    assert not list(guardian.home.rglob("*.db"))
