"""Silences for many releases, windows, and the list of what is covered."""

import time

import pytest

from sandbox.client import path
from sandbox.waiting import wait_until
from tests.support.incidents import ENFORCE, rule


def test_ten_releases_are_retired_with_one_command_and_no_alert(any_helm, namespace, laptop, guard):
    names = [f"old-{number}" for number in range(10)]
    for name in (*names, "stays"):
        any_helm.install(name, values={"replicas": 0})
    daemon = guard(protect=[{"namespace": namespace}])

    result = laptop.run("silence", "old-*", "--allow-removal", "--reason", "retired")
    assert result.code == 0
    assert result.stdout.startswith(
        "".join(["Allow the removal of 10 releases:\n", *(f"  {namespace}/{n}\n" for n in names)])
    )
    silences = laptop.run("silence", "--list", "-o", "json").json["silences"]
    assert [(s["release"], s["allowRemoval"], s["actor"]["user"]) for s in silences] == [
        (n, True, "admin") for n in names
    ]
    any_helm.uninstall(*names)
    for name in names:
        daemon.wait_logged(name, "accepted")
    assert laptop.run("silence", "--all", "--lift").code == 0
    daemon.settle()
    assert (daemon.notified(), daemon.states()) == ([], [])
    assert "protects" in any_helm.run("uninstall", "stays", check=False)


def test_a_selection_is_resolved_whole_before_anything_changes(any_helm, guardian):
    any_helm.install("a", "--labels=team=x")
    any_helm.install("b", "--labels=team=x")
    any_helm.install("c")

    def silenced():
        return [each["release"] for each in guardian.run("silence", "--list", "-o", "json").json["silences"]]

    assert "no release named d" in guardian.run("silence", "a", "d").error()
    assert "no release matches 'z*'" in guardian.run("silence", "a", "z*").error()
    assert "--all needs -n" in guardian.within().run("silence", "--all").stderr
    assert "'*' needs -n" in guardian.within().run("silence", "*").stderr
    assert "the labels of a do not match" in guardian.run("silence", "a", "-l", "team=nobody").error()
    assert "3 releases" in guardian.run("silence", "--all", "--dry-run").stdout
    assert silenced() == []
    assert guardian.run("silence", "-l", "team=x").code == 0
    assert silenced() == ["a", "b"]

    guardian.check()
    any_helm.uninstall("a", "c")
    assert "b has not vanished" in guardian.run("forget", "a", "b").error()
    assert "needs --yes" in guardian.run("forget", "--all", "--drop-backup").stderr
    assert "Forget 2 releases" in guardian.run("forget", "--all", "--yes", "--reason", "moved away").stdout
    accepted = [(e["release"], e["message"]) for e in guardian.history() if e["event"] == "accepted"]
    assert accepted == [(name, "The removal was accepted. Reason: moved away") for name in "ac"]
    guardian.check().assert_quiet()


@pytest.mark.slow
def test_a_window_opens_and_closes_under_the_daemon(any_helm, plane, client, namespace, laptop, run):
    any_helm.install("web")
    any_helm.install("shop")
    repairs = {"repairs": ENFORCE, "rules": [rule(namespace, "restore", "ObjectMissing", "shop")]}
    daemon = run(**repairs)
    client.delete(path("services", namespace, "web"))
    daemon.wait_notified("firing ObjectMissing web")

    opens = (time.time() + 3) // 60 * 60 + 60
    moment = time.gmtime(opens + 5.5 * 3600)
    window = {
        "name": "night",
        "cron": f"{moment.tm_min} {moment.tm_hour} * * *",
        "for": "10s",
        "timezone": "Asia/Kolkata",
    }
    daemon.write_rules({**repairs, "windows": [window]})
    wait_until(lambda: daemon.states() == ["silenced ObjectMissing web"], 90)
    assert time.time() >= opens
    client.delete(path("services", namespace, "shop"))  # at once, as the window is short
    assert [each["window"] for each in laptop.run("silence", "--list", "-o", "json").json["silences"]] == ["night"] * 2
    daemon.wait_logged("shop", "repair-held")

    daemon.wait_notified("firing ObjectMissing web", 2)
    daemon.wait_repair("shop", "done")
    assert all(time.time() - (time.monotonic() - post.arrived) >= opens + 10 for post in daemon.hook.posts[1:])
    assert daemon.events("web")[-2:] == ["silenced", "unsilenced"]


def test_list_says_what_is_protected_backed_up_and_silenced(any_helm, namespace, laptop, run):
    for name in ("gone", "plain", "vital"):
        any_helm.install(name)
    selected = [{"release": ["gone", "vital"]}]
    daemon = run(protect=selected, backup=selected)
    daemon.settle()
    any_helm.uninstall("gone")
    daemon.wait_notified("firing ReleaseVanished gone")
    laptop.run("silence", "plain")
    wait_until(lambda: "serves no admission webhook" in laptop.run("status").stdout)

    result = laptop.run("list", "-o", "json")
    rows = [
        (name, r["status"], r["protected"], r["backupRevision"], bool(r["silencedUntil"]))
        for name, r in result.releases.items()
    ]
    assert rows == [
        ("gone", "vanished", False, 1, False),
        ("plain", "deployed", False, None, True),
        ("vital", "deployed", False, 1, False),
    ]
    assert result.code == 0
    assert "serves no admission webhook" in result.stderr
    assert "3 releases: 0 protected, 2 backed up, 1 silenced." in laptop.run("list").stdout
    assert [each["release"] for each in laptop.run("backup", "list", "-o", "json").json["backups"]] == ["gone", "vital"]
