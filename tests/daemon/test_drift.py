"""Drift under the daemon."""

from sandbox.client import path
from sandbox.waiting import wait_until
from tests.checks.test_drift import patch
from tests.support.incidents import assert_secret


def test_an_edit_is_seen_by_the_watch_and_only_an_outage_is_sent(any_helm, client, home, namespace, proxy, run):
    any_helm.install("app", "--wait", values={"password": "hunter2"})
    daemon = run(kubeconfig=proxy.kubeconfig())
    daemon.settle()

    patch(client, path("secrets", namespace, "app"), {"stringData": {"PASSWORD": "swordfish"}})
    wait_until(lambda: daemon.states() == ["firing ObjectDrifted app"])
    patch(client, path("deployments", namespace, "app"), {"spec": {"replicas": 0}})
    assert daemon.wait_notified("firing ObjectDrifted app")["object"]["kind"] == "Deployment"

    daemon.settle()
    before = len(proxy.requests)
    daemon.settle()
    assert [r for r in proxy.requests[before:] if "sh.helm.release" in r.query.get("fieldSelector", "")] == []
    said = daemon.log, daemon.trail(), daemon.hook.bodies, daemon.get(f"/releases/{namespace}/app").data
    assert_secret("swordfish", said, client.items(path("configmaps", home)), client.items(path("events", namespace)))

    patch(client, path("secrets", namespace, "app"), {"stringData": {"PASSWORD": "hunter2"}})
    patch(client, path("deployments", namespace, "app"), {"spec": {"replicas": 1}})
    wait_until(lambda: daemon.states() == [])
    daemon.wait_delivered()
    assert daemon.notified() == ["firing ObjectDrifted app", "resolved ObjectDrifted app"]
