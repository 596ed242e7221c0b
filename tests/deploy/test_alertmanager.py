"""Alerts that are sent straight to real Alertmanagers."""

import re
import time
from contextlib import ExitStack
from dataclasses import replace

import pytest
import urllib3

from guardian.alerts.receivers.alertmanager import AlertmanagerNotifier
from guardian.alerts.receivers.base import NotifierContext
from guardian.core.notice import Status
from guardian.core.times import HOUR
from guardian.rules.receivers import AlertmanagerEndpoint
from sandbox.client import path
from sandbox.control_plane import ControlPlane
from sandbox.daemon import Daemon
from sandbox.helm import Helm
from sandbox.monitoring import Alertmanager
from sandbox.process import free_ports
from sandbox.receiver import RecordingReceiver
from sandbox.waiting import wait_until
from tests.support.scenario import CLUSTER, firing_notice

pytestmark = pytest.mark.usefixtures("needs_monitoring")


def like_kube_prometheus(url):
    inhibit_rules = [
        {"source_matchers": [source], "target_matchers": [target], "equal": ["namespace", "alertname"]}
        for source, target in [("severity=critical", "severity=~warning|info"), ("severity=warning", "severity=info")]
    ]
    return {
        # Peers repeat each other's notifications unless the interval is longer than their wait for each other.
        "route": {"receiver": "on-call", "group_by": ["..."], "group_wait": "0s", "group_interval": "6s"},
        "receivers": [{"name": "on-call", "webhook_configs": [{"url": url}]}],
        "inhibit_rules": inhibit_rules,
    }


def decisions(alertmanager):
    """Returns how often the peer has decided whether to notify."""
    metrics = urllib3.request("GET", f"{alertmanager.url}/metrics").data.decode()
    return int(re.search(r"^alertmanager_nflog_queries_total (\d+)", metrics, re.MULTILINE)[1])


def test_two_clusters_with_skewed_clocks_notify_and_resolve_each_incident_once_through_a_mesh(
    plane, new_namespace, tmp_path
):
    shop, blog = new_namespace(), new_namespace()
    mesh = [f"127.0.0.1:{port}" for port in free_ports(2)]
    with ExitStack() as stack:
        on_call = stack.enter_context(RecordingReceiver())
        config = like_kube_prometheus(on_call.url)
        peers = [stack.enter_context(Alertmanager(tmp_path, config, order)) for order in (mesh, mesh[::-1])]
        other = stack.enter_context(ControlPlane(controllers=False))
        other.create_namespace(shop)
        rules = {
            "receivers": [{"name": "pager", "alertmanager": {"url": [peer.url for peer in peers]}}],
            "rules": [{"check": "ObjectMissing", "match": {"namespace": blog}, "severity": "warning"}],
        }

        def guard(cluster, skew):
            flags = "-n", shop, "-n", blog, f"--state={tmp_path / f'{skew}.db'}", "--runbook-base=https://docs.example"
            return stack.enter_context(Daemon(tmp_path, cluster.kubeconfig(), *flags, rules=rules).skew_clock(skew))

        east_shop, west_shop, east_blog = helms = Helm(plane, 4, shop), Helm(other, 4, shop), Helm(plane, 4, blog)
        for helm in helms:
            helm.install("web")
        east, west = (daemon.wait_ready().report()["cluster"] for daemon in [guard(plane, 90), guard(other, -2 * HOUR)])
        for peer in peers:
            peer.wait_meshed(2)

        def notified(status):
            labels = [
                alert["labels"] for body in on_call.bodies for alert in body["alerts"] if alert["status"] == status
            ]
            return sorted((each["cluster_id"], each["namespace"], each["severity"]) for each in labels)

        incidents = [(east, shop, "critical"), (west, shop, "critical"), (east, blog, "warning")]
        for helm, incident in zip(helms, incidents, strict=True):
            helm.plane.client.delete(path("services", helm.namespace, "web"))
            wait_until(lambda incident=incident: incident in notified("firing"), what=f"a page for {incident}")

        east_shop.upgrade("web")
        for peer in peers:
            wait_until(lambda peer=peer: len(peer.alerts()) == 2, what="one alert to end on each peer")
            assert [alert["labels"]["cluster_id"] for alert in peer.alerts(namespace=shop)] == [west]
        west_shop.upgrade("web")
        east_blog.upgrade("web")
        wait_until(lambda: len(notified("resolved")) >= 3, what="every resolve")
        wait_until(lambda: decisions(peers[0]) == decisions(peers[1]), what="the second peer to have had its turn")

    assert notified("firing") == sorted(incidents)
    assert notified("resolved") == sorted(incidents)
    assert on_call.bodies[0]["commonAnnotations"]["runbook_url"] == "https://docs.example/checks.md#objectmissing"


@pytest.mark.parametrize("skew", [2, 2 * HOUR, -2 * HOUR])
def test_an_alert_fires_and_ends_although_our_clock_and_the_clusters_differ_from_alertmanagers(
    skew, monkeypatch, tmp_path
):
    real_time = time.time
    with Alertmanager(tmp_path) as alertmanager:
        monkeypatch.setattr(time, "time", lambda: real_time() + skew)
        notifier = AlertmanagerNotifier(AlertmanagerEndpoint(url=alertmanager.url), NotifierContext(CLUSTER, "docs"))
        notice = firing_notice()
        for status in (Status.FIRING, Status.RESOLVED) * 2:
            now = time.time()
            notifier.send([replace(notice, status=status, time=now, finding=replace(notice.finding, since=now))])
            assert len(alertmanager.alerts()) == (status is Status.FIRING)
