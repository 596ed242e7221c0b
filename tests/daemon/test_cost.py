"""An event reads only its own releases, and a slow kind affects only the releases that use it."""

import signal

import pytest

from guardian.core.ids import ReleaseId
from guardian.core.view import Scope
from guardian.kube.api import Api
from guardian.kube.login import log_in
from guardian.read.reader import Reader
from guardian.read.records import Bodies, list_records
from sandbox.client import path
from sandbox.control_plane import ControlPlane
from sandbox.waiting import wait_until
from tests.support.arrange import read_record, store_record
from tests.support.incidents import cluster_role


def reads(proxy):
    return [r for r in proxy.requests if r.method == "GET" and not r.watch and "/leases/" not in r.path]


def test_a_healthy_status_write_costs_no_read_and_an_unhealthy_one_is_seen(any_helm, client, namespace, proxy, run):
    any_helm.install("web", "--wait")
    any_helm.install("marker", "--wait")
    daemon = run(kubeconfig=proxy.kubeconfig(), rules=[{"check": "WorkloadUnavailable", "for": "0s"}])
    daemon.settle()
    proxy.requests.clear()

    for number in range(1, 6):
        client.write_status(path("deployments", namespace, "web"), {"collisionCount": number})
    [pod] = client.items(path("pods", namespace), "app=marker")
    unready = {"conditions": [{"type": "Ready", "status": "False"}]}
    client.write_status(path("pods", namespace, pod["metadata"]["name"]), unready)

    daemon.wait_notified("firing WorkloadUnavailable marker")
    assert [request for request in reads(proxy) if "web" in str(request.query)] == []


class TestOnAClusterOfItsOwn:
    @pytest.fixture
    def plane(self):
        """The daemon guards all namespaces, so no other test may have left a release there."""
        with ControlPlane() as plane:
            yield plane

    def test_events_in_many_namespaces_list_nothing_across_the_cluster(
        self, any_helm, client, new_namespace, proxy, run
    ):
        namespaces = [new_namespace() for _ in range(6)]
        for namespace in namespaces:
            any_helm.within(namespace).install(namespace, values={"replicas": 0})
        daemon = run(kubeconfig=proxy.kubeconfig(), namespaces=())
        daemon.settle()
        proxy.requests.clear()

        with daemon.process.paused():  # The events then arrive together.
            for namespace in namespaces:
                client.delete(path("services", namespace, namespace))
        for namespace in namespaces:
            daemon.wait_notified(f"firing ObjectMissing {namespace}")

        lists = [
            r for r in reads(proxy) if r.path.endswith(("/services", "/deployments", "/secrets", "/serviceaccounts"))
        ]
        assert lists
        assert [request for request in lists if "/namespaces/" not in request.path] == []


def test_five_unhealthy_workloads_do_not_list_every_pod(any_helm, guardian, proxy):
    for number in range(5):
        any_helm.install(f"web-{number}", values={"holdPods": True})

    guardian.using(proxy.kubeconfig()).run("check")

    pods = [request.query.get("labelSelector") for request in proxy.requests if request.path.endswith("/pods")]
    assert sorted(pods) == [f"app=web-{number}" for number in range(5)]


def test_51_changed_releases_of_a_large_fleet_fetch_only_their_own_records(any_helm, namespace, proxy):
    any_helm.install("web", values={"replicas": 0})
    body, changed = read_record(any_helm, "web", 1), [ReleaseId(namespace, f"app-{n}") for n in range(51)]
    for release in changed:
        store_record(any_helm, {**body, "name": release.name, "manifest": ""}, 1, "deployed")
    reader, bodies = Reader(Api(log_in(str(proxy.kubeconfig()), None)), Scope()), Bodies()
    reader.release_count, reader.namespace_count = 10_000, 1000

    records = [record for found in list_records(reader, changed, cached=False).found.values() for record in found]
    bodies.fetch(reader, records, cached=False)

    assert sum(bodies.of(record) is not None for record in records) == 51
    assert all("name in (" in request.query["labelSelector"] for request in proxy.requests)
    assert len(proxy.requests) == 6  # two selectors each for the Secrets, the ConfigMaps and the bodies


def test_two_kinds_that_stall_in_one_namespace_do_not_hide_an_uninstall_in_another(
    any_helm, guardian, new_namespace, proxy, monkeypatch
):
    slow, other = any_helm, any_helm.within(new_namespace())
    slow.install("slow", values={"extraObjects": [cluster_role("unread") | {"kind": "Role"}]})
    other.install("web")
    guardian = guardian.using(proxy.kubeconfig()).within(slow.namespace, other.namespace)
    guardian.check()
    other.uninstall("web")
    stalled = path("roles", slow.namespace), path("serviceaccounts", slow.namespace), path("services", slow.namespace)
    monkeypatch.setattr(Reader.__init__, "__defaults__", (Reader.__init__.__defaults__[0], 2, None))

    with proxy.breaking("stall", lambda request: request.path in stalled):
        result = guardian.check()

    assert [(f["check"], f["release"], f["confirmed"]) for f in result.json["findings"] if f["state"] == "firing"] == [
        ("ReleaseVanished", "web", True)
    ]
    assert len(result.json["unknown"]) == len(stalled)


@pytest.mark.parametrize("change", ["an object", "the namespace's labels"])
def test_a_quiet_scan_still_finds_what_no_watch_told_of(any_helm, client, namespace, proxy, run, change):
    any_helm.install("web", "--wait")
    daemon = run(kubeconfig=proxy.kubeconfig(), backup=[{"namespaceSelector": "env=prod"}])
    daemon.settle()

    with proxy.breaking("stall", lambda request: request.watch):
        if change == "an object":
            client.delete(path("services", namespace, "web"))
        else:
            client.patch(path("namespaces", name=namespace), {"metadata": {"labels": {"env": "prod"}}})

        def found():
            daemon.process.signal(signal.SIGHUP)
            return daemon.metric("guardian_finding" if change == "an object" else "guardian_backup_bytes")

        wait_until(found, 30, "a scan to find it")
