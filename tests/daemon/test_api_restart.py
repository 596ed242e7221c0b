"""The API server goes away and comes back."""

import signal
from collections.abc import Iterator

import pytest

from sandbox.client import path
from sandbox.control_plane import ControlPlane
from sandbox.kubelet import Kubelet
from sandbox.waiting import wait_until


@pytest.fixture
def plane() -> Iterator[ControlPlane]:
    """Its own, since the controllers are slow to recover and other tests would wait for them."""
    with ControlPlane() as plane, Kubelet(plane.client):
        yield plane


def test_an_api_restart_gives_no_finding_and_the_watches_come_back(any_helm, plane, namespace, run):
    any_helm.install("web", "--wait")
    any_helm.install("shop", "--wait")
    daemon = run()
    daemon.settle()

    plane.stop_api()
    try:
        wait_until(lambda: not daemon.metric("guardian_watch_up"))
        daemon.process.signal(signal.SIGHUP)
        wait_until(lambda: daemon.metric("guardian_scans_total", result="failed"))
        assert (daemon.get("/healthz").status, daemon.states()) == (200, [])
        daemon.process.signal(signal.SIGSTOP)
    finally:
        plane.start_api()
    plane.client.delete(path("services", namespace, "web"))
    daemon.process.signal(signal.SIGCONT)
    daemon.wait_notified("firing ObjectMissing web")

    daemon.settle()
    any_helm.uninstall("shop")
    assert daemon.wait_notified("firing ReleaseVanished shop")["cause"] == "uninstalled"
    assert len(daemon.notified()) == 2


def test_an_etcd_that_is_restored_to_an_older_snapshot_takes_nothing_from_memory(
    any_helm, plane, namespace, laptop, run
):
    any_helm.install("web")
    daemon = run()
    daemon.settle()
    snapshot = plane.snapshot()
    any_helm.install("later")
    plane.client.delete(path("services", namespace, "web"))
    daemon.wait_notified("firing ObjectMissing web")
    daemon.settle()

    plane.restore(snapshot)

    daemon.wait_notified("firing ReleaseVanished later")
    daemon.wait_notified("resolved ObjectMissing web")
    daemon.settle()
    assert len(daemon.notified()) == 3
    events = [entry["event"] for entry in laptop.history("later")]
    assert [event for event in events if event != "backup-lost"] == ["installed", "removed", "firing"]
    assert "backup-lost" in events  # It was in the same etcd.
    any_helm.uninstall("web")  # the watches have gone back in time too
    daemon.wait_notified("firing ReleaseVanished web", timeout=30)
