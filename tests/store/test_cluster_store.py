"""The daemon's store, as others find it."""

import json
from collections.abc import Iterator

import pytest

from sandbox.client import Client, path
from sandbox.control_plane import ControlPlane
from sandbox.waiting import wait_until

USUAL = "helm-guardian"


@pytest.fixture
def usual_home(plane: ControlPlane) -> Iterator[None]:
    """Ask for it before `run`, so that the daemon is dead by the time its store is removed."""
    if not plane.client.find(path("namespaces", name=USUAL)):
        plane.create_namespace(USUAL)
    yield
    plane.client.delete(path("configmaps", USUAL) + "?labelSelector=helm-guardian/role")
    plane.client.delete(path("leases", USUAL))


def memory_path(client: Client, home: str, release: str) -> str:
    [found] = client.items(path("configmaps", home), f"helm-guardian/release={release}")
    return path("configmaps", home, found["metadata"]["name"])


def test_a_laptop_finds_the_store_with_no_flag_judges_by_its_rules_and_writes_nothing(
    usual_home, any_helm, client, guardian, proxy, run
):
    any_helm.install("web")
    any_helm.install("shop")
    daemon = run(f"--state=cluster:{USUAL}", rules=[{"name": "ours", "check": "ReleaseVanished", "severity": "info"}])
    daemon.wait_watching()
    any_helm.uninstall("web")
    daemon.wait_notified("firing ReleaseVanished web")
    daemon.kill()
    any_helm.uninstall("shop")
    laptop = guardian.using(proxy.kubeconfig())

    check = laptop.check()
    assert (check.code, check.json["memory"]["store"]) == (0, f"cluster:{USUAL}")
    assert {(f["release"], f["rule"]) for f in check.findings} == {("web", "ours"), ("shop", "ours")}
    assert "ReleaseVanished" in laptop.run("explain", "web").stdout
    assert [entry["event"] for entry in laptop.history("web")] == ["installed", "uninstalling", "removed", "firing"]
    assert {request.method for request in proxy.requests} == {"GET"}
    assert not list(guardian.home.rglob("*.db"))


def test_a_damaged_or_newer_memory_is_left_alone_and_blinds_the_daemon_to_no_other_release(
    any_helm, client, home, laptop, run
):
    for release in ("damaged", "newer", "sound"):
        any_helm.install(release)
    daemon = run()
    daemon.kill()
    documents = {"damaged": '{"format": 1, "mem', "newer": json.dumps({"format": 99, "memory": "from the future"})}
    for release, document in documents.items():
        client.patch(memory_path(client, home, release), {"data": {"memory.json": document}})
    any_helm.uninstall("sound")

    daemon.restart()
    daemon.wait_notified("firing ReleaseVanished sound")
    reasons = " ".join(gap["reason"] for gap in daemon.report()["unknown"])
    assert ("is damaged" in reasons, "use a newer guardian" in reasons) == (True, True)
    assert daemon.metric("guardian_scan_unknown") == 2
    assert (laptop.check("newer").code, laptop.run("history", "damaged").code) == (2, 2)
    assert "is damaged" in laptop.run("silence", "damaged").error()
    client.delete(path("services", any_helm.namespace, "damaged"))
    daemon.wait_notified("firing ObjectMissing damaged")
    daemon.settle()
    assert len(daemon.notified()) == 2
    for release, document in documents.items():
        assert client.get(memory_path(client, home, release))["data"] == {"memory.json": document}

    client.delete(memory_path(client, home, "damaged"))
    wait_until(lambda: client.items(path("configmaps", home), "helm-guardian/release=damaged"))
    daemon.settle()
    assert daemon.metric("guardian_scan_unknown") == 1

    client.patch(memory_path(client, home, "sound"), {"data": {"memory.json": "damaged under its eyes"}})
    daemon.settle()
    assert daemon.metric("guardian_finding", release="sound") == 1
    assert len(daemon.notified()) == 2

    daemon.kill()
    client.patch(path("configmaps", home, "guardian-store"), {"data": {"format": "99"}})
    assert "use a newer guardian" in laptop.check().error()
    assert daemon.start().process.wait() == 2
