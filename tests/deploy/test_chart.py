"""The chart on a real API server, and the daemon with no more than the chart gives it."""

from pathlib import Path

import pytest

from deploy import manifest
from sandbox.account import NAME, Installation
from sandbox.client import Client, Json, path
from sandbox.control_plane import ControlPlane
from sandbox.daemon import Daemon
from sandbox.helm import CommandFailed, Helm, kubectl
from sandbox.receiver import RecordingReceiver
from sandbox.waiting import wait_until
from tests.support.arrange import define_kind
from tests.support.rollouts import wait_for_rollouts

under_both_helms = pytest.mark.parametrize("installation", [3, 4], ids="helm{}".format, indirect=True)


def vanished(daemon: Daemon, namespace: str) -> list[Json]:
    return [f for f in daemon.report()["findings"] if (f["check"], f["namespace"]) == ("ReleaseVanished", namespace)]


def events_about(client: Client, namespace: str, release: str) -> list[Json]:
    events = client.items(path("events", namespace))
    return [event for event in events if event["reason"] == "ReleaseVanished" and release in event["message"]]


@under_both_helms
def test_it_installs_in_a_restricted_namespace_and_keeps_its_memory_through_upgrade_and_reinstall(
    installation: Installation, any_helm: Helm, client: Client, tmp_path: Path
) -> None:
    values = {"namespaces": [any_helm.namespace]}
    assert "PodSecurity" not in installation.install(values)
    deployment = path("deployments", installation.namespace, NAME)
    wait_until(lambda: client.get(deployment)["status"].get("readyReplicas") == 2, what="both pods to be admitted")
    any_helm.install("edge")

    with installation.daemon(tmp_path) as daemon:
        since = daemon.wait_ready().report()["memory"]["since"]
        installation.install(values | {"interval": "2m"})
        assert daemon.terminate() == 0
    installation.uninstall()
    any_helm.uninstall("edge")
    installation.install(values)

    with installation.daemon(tmp_path) as daemon:
        daemon.wait_ready()
        assert [finding["release"] for finding in vanished(daemon, any_helm.namespace)] == ["edge"]
        assert daemon.report()["memory"]["since"] == since


def test_by_default_it_guards_the_whole_cluster_and_writes_only_at_home(
    installation: Installation, any_helm: Helm, client: Client, tmp_path: Path
) -> None:
    home, elsewhere = installation.namespace, any_helm.namespace
    installation.install()
    any_helm.install("edge")

    with installation.daemon(tmp_path) as daemon:
        report = daemon.wait_ready().report()
        assert [gap for gap in report["unknown"] + report["skipped"] if "forbidden" in gap["reason"].lower()] == []
        assert [f for f in report["findings"] if (f["namespace"], f["state"]) == (home, "firing")] == []
        any_helm.uninstall("edge")
        wait_until(lambda: events_about(client, home, f"{elsewhere}/edge"), what="an Event in its own namespace")
        assert "forbidden" not in daemon.log.lower()

    assert installation.may("watch", "anything", elsewhere, group="example.com")
    assert installation.verbs(elsewhere) == {"list", "watch"}
    assert installation.may("update", "secrets", home)
    assert not installation.may("update", "leases", home, group="coordination.k8s.io", name="another")


def test_with_listed_namespaces_it_needs_only_roles_and_takes_new_rules_without_a_restart(
    installation: Installation, any_helm: Helm, client: Client, tmp_path: Path
) -> None:
    home, guarded = installation.namespace, any_helm.namespace
    values = {"namespaces": [guarded], "rbac": {"eventsBesideReleases": True}, "receiverSecret": "receivers"}
    values |= {"backups": {"enabled": False}}
    any_helm.install("edge")

    with RecordingReceiver() as receiver:
        client.create(path("secrets", home), {"metadata": {"name": "receivers"}, "stringData": {"hook": receiver.url}})
        installation.install(values)
        pod = installation.pod()
        wait_for_rollouts(client, guarded)
        with installation.daemon(tmp_path) as daemon:
            report = daemon.wait_ready().report()
            assert (report["unknown"], report["findings"]) == ([], [])
            wait_until(lambda: all(watch.value for watch in daemon.samples("guardian_watch_up")), what="its watches")

            hook = {"name": "hook", "webhook": {"urlFile": "/etc/guardian/secrets/hook"}}
            installation.install(values | {"rules": {"receivers": [hook]}})
            assert installation.pod() == pod
            installation.mount(tmp_path)
            wait_until(lambda: daemon.samples("guardian_receiver_up", receiver="hook"), what="the new rules")

            any_helm.uninstall("edge")
            wait_until(
                lambda: "ReleaseVanished" in [body["finding"]["check"] for body in receiver.bodies], what="the notice"
            )
            wait_until(lambda: events_about(client, guarded, "edge"), what="an Event beside the release")
            assert [line for line in daemon.log.splitlines() if "(403)" in line] == []

    assert not installation.may("list", "secrets", "kube-system")
    assert not installation.may("list", "secrets", home)
    assert not installation.may("list", "namespaces")


def test_a_shard_with_cluster_wide_rights_sees_its_namespace_deleted(
    installation: Installation, any_helm: Helm, client: Client, tmp_path: Path
) -> None:
    installation.install({"namespaces": [any_helm.namespace], "rbac": {"clusterWide": True}})
    any_helm.install("edge")

    with installation.daemon(tmp_path) as daemon:
        daemon.wait_ready()
        client.delete(path("namespaces", name=any_helm.namespace))
        [finding] = wait_until(lambda: vanished(daemon, any_helm.namespace), what="the finding")

    assert finding["cause"] == "namespace-deleted"


@under_both_helms
def test_the_alert_rules_outlive_an_uninstall_and_a_reinstall_takes_them_back(
    installation: Installation, client: Client
) -> None:
    group, home = "monitoring.coreos.com", installation.namespace
    for kind in "PrometheusRule", "ServiceMonitor":
        define_kind(client, group, kind)
    monitor, rule = (path(p, home, NAME, api_version=f"{group}/v1") for p in ("servicemonitors", "prometheusrules"))
    values = {part: {"enabled": True} for part in ("serviceMonitor", "prometheusRule", "dashboard")}

    installation.install(values)
    installation.uninstall()
    assert client.find(monitor) is None
    kept = client.get(rule)["metadata"]["uid"]

    installation.install(values)
    assert client.get(rule)["metadata"]["uid"] == kept


@under_both_helms
@pytest.mark.parametrize("rules_given", [{"backup": [{"namespace": "edge"}]}, {"backup": []}], ids=["some", "declined"])
def test_an_upgrade_empties_the_rules_only_if_that_is_asked_for(installation, client, rules_given):
    secret = path("secrets", installation.namespace, f"{NAME}-rules")
    installation.install({"rules": rules_given})
    rules = client.get(secret)["data"]

    for values in {"interval": "2m"}, {"rulesText": "# to do\napiVersion: guardian/v1\nrules: []"}:
        with pytest.raises(CommandFailed, match="would remove all of the guardian's rules"):
            installation.install(values)
    assert client.get(secret)["data"] == rules

    installation.install({"allowEmptyRules": True})
    assert client.get(secret)["data"] != rules
    installation.install({"interval": "2m"})


def test_the_plain_manifest_is_what_the_chart_gives() -> None:
    text = manifest.FILE.read_text()
    assert text == manifest.generate(), "run `make manifest`"
    assert "helm.sh/" not in text and "managed-by" not in text


def test_the_api_server_accepts_the_plain_manifest(plane: ControlPlane, namespace: str, tmp_path: Path) -> None:
    moved = tmp_path / "guardian.yaml"
    moved.write_text(manifest.FILE.read_text().replace('namespace: "helm-guardian"', f"namespace: {namespace}"))
    assert "deployment.apps/helm-guardian created" in kubectl(plane, "create", "--dry-run=server", "-f", moved)
