"""What the daemon sees between two scans."""

from dataclasses import replace

from sandbox.client import path
from sandbox.helm import Helm
from sandbox.waiting import wait_until
from tests.support.arrange import define_kind


def test_healthy_work_tells_no_one_and_an_uninstall_is_told_until_the_release_is_back(helm, run):
    daemon = run()
    helm.install("web", "--wait", values={"extraConfigMap": True})
    daemon.wait_logged("web", "installed")
    helm.upgrade("web", "--wait", "--history-max=2", values={"replicas": 2})
    daemon.wait_logged("web", "upgraded")
    helm.run("rollback", "web", "1", "--history-max=2")
    daemon.wait_logged("web", "rolled-back")
    daemon.settle()
    assert (daemon.notified(), daemon.events("web")) == ([], ["installed", "upgraded", "rolled-back"])
    assert daemon.metric("guardian_release_status", release="web", status="deployed", chart="gateway") == 1
    assert daemon.metric("guardian_release_revision", release="web") == 3

    helm.uninstall("web")
    finding = daemon.wait_notified("firing ReleaseVanished web")
    assert (finding["cause"], finding["severity"], finding["namespace"]) == ("uninstalled", "critical", helm.namespace)
    assert daemon.states() == ["firing ReleaseVanished web"]
    labels = {"check": "ReleaseVanished", "severity": "critical", "release_namespace": helm.namespace, "release": "web"}
    assert daemon.metric("guardian_finding", **labels) == 1
    assert daemon.metric("guardian_release_status") is None

    helm.install("web")
    daemon.wait_notified("resolved ReleaseVanished web")
    daemon.wait_notified("firing ReleaseReinstalled web")
    assert len(daemon.notified()) == 3
    assert daemon.metric("guardian_finding", check="ReleaseVanished") is None
    assert {"uninstalling", "removed", "firing", "resolved", "reinstalled"} <= set(daemon.events("web"))

    def events():
        found = helm.plane.client.items(path("events", helm.namespace))
        return {
            event["reason"]: event["type"] for event in found if event["source"].get("component") == "helm-guardian"
        }

    expected = {"ReleaseVanished": "Warning", "ReleaseVanishedResolved": "Normal", "ReleaseReinstalled": "Normal"}
    wait_until(lambda: events() == expected)


def test_a_deleted_object_of_a_kind_added_later_and_a_deleted_namespace_are_told(
    any_helm, client, namespace, home, run
):
    helm, group = replace(any_helm, driver="configmap"), f"{namespace}.example.com"
    daemon = run()
    helm.install("web", values={"extraObjects": [define_kind(client, group)]})
    wait_until(lambda: daemon.metric("guardian_watch_up", watch=f"widgets.{group} in {namespace}"))
    daemon.settle()

    client.delete(path("widgets", namespace, "knob", api_version=f"{group}/v1"))
    assert daemon.wait_notified("firing ObjectMissing web")["object"]["kind"] == "Widget"

    client.delete(path("namespaces", name=namespace))
    assert daemon.wait_notified("firing ReleaseVanished web")["cause"] == "namespace-deleted"
    # A terminating namespace refuses Events.
    wait_until(lambda: "ReleaseVanished" in [event["reason"] for event in client.items(path("events", home))])
    assert daemon.states() == ["firing ReleaseVanished web"]


def test_an_event_rechecks_only_its_release_and_a_timer_fires_without_a_scan(
    any_helm: Helm, client, namespace, new_namespace, proxy, run
):
    elsewhere = new_namespace()
    any_helm.install("web", "--wait")
    any_helm.install("neighbour", "--wait")
    any_helm.within(elsewhere).install("stranger", "--wait")
    patient = {"name": "patient", "check": "ObjectMissing", "for": "3s"}
    daemon = run(kubeconfig=proxy.kubeconfig(), namespaces=(namespace, elsewhere), rules=[patient])
    daemon.settle()
    scans = daemon.metric("guardian_scans_total")
    proxy.requests.clear()

    client.delete(path("services", namespace, "web"))
    assert daemon.wait_notified("firing ObjectMissing web")["rule"] == "patient"

    assert daemon.metric("guardian_scans_total") == scans
    asked = [request for request in proxy.requests if not request.watch]
    assert not [request for request in asked if elsewhere in str(request) or "neighbour" in str(request)]
    selectors = [selector for r in asked if "owner=helm" in (selector := r.query.get("labelSelector", ""))]
    assert selectors
    assert all("web" in selector for selector in selectors)


def test_scans_come_by_the_clock_and_a_quiet_cluster_causes_no_writes_but_the_leases(any_helm, client, proxy, run):
    any_helm.install("web", "--wait")
    client.delete(path("services", any_helm.namespace, "web"))
    daemon = run("--interval=1s", kubeconfig=proxy.kubeconfig())
    daemon.wait_notified("firing ObjectMissing web")
    daemon.settle()
    scans, trail = daemon.metric("guardian_scans_total", result="complete"), daemon.trail()
    proxy.requests.clear()

    wait_until(lambda: daemon.metric("guardian_scans_total", result="complete") >= scans + 3)
    wait_until(lambda: any(request.method == "PUT" for request in proxy.requests))

    assert {request.path.split("/")[-2] for request in proxy.requests if request.method != "GET"} == {"leases"}
    assert (daemon.trail(), len(daemon.notified())) == (trail, 1)
