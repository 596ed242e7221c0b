"""The shipped alert rules and dashboard, with a real Prometheus and Alertmanager."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from deploy import alerts
from guardian.checks.registry import FINDING_TYPES
from guardian.core.finding import Subject
from sandbox.admission import Admission
from sandbox.control_plane import ControlPlane
from sandbox.daemon import Daemon
from sandbox.helm import Helm
from sandbox.monitoring import ALERTS, DASHBOARD, Alertmanager, Prometheus
from sandbox.waiting import wait_until

ROOT = Path(__file__).parents[2]
RULES = {rule["alert"]: rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]}
VARIABLES = {"$cluster": ".*", "$job": ".*", "$release_namespace": ".*", "$__rate_interval": "1m"}


def test_every_check_has_an_alert_and_all_are_built_alike() -> None:
    own = {check for check in FINDING_TYPES if check.subject is Subject.GUARDIAN}
    on_releases = set(FINDING_TYPES) - own
    assert {f"Guardian{check.name}" for check in own} <= set(RULES)
    assert {name for name in RULES if name.startswith("Helm")} == {f"Helm{check.name}" for check in on_releases}
    assert len({RULES[f"Helm{check.name}"]["expr"].replace(check.name, "") for check in on_releases}) == 1


def test_the_committed_alerts_are_those_of_the_registry() -> None:
    assert ALERTS.read_text() == alerts.generate(), "run make generate"


def test_every_alert_links_to_its_own_runbook() -> None:
    links = re.findall(r"# runbook_url: (\S+)#(\S+)", ALERTS.read_text())
    for (name, rule), (page, anchor) in zip(RULES.items(), links, strict=True):
        assert "runbook_url" not in rule["annotations"]
        assert anchor == name.removeprefix("Helm").lower()
        assert re.search(f"(?mi)^#+ {anchor}$", (ROOT / page).read_text()), name


@pytest.mark.usefixtures("needs_monitoring")
def test_promtool_passes_the_rules_and_their_tests() -> None:
    subprocess.run(["promtool", "check", "rules", "--lint-fatal", ALERTS], check=True)
    subprocess.run(["promtool", "test", "rules", Path(__file__).with_name("alert_cases.yaml")], check=True)


@pytest.mark.usefixtures("needs_monitoring")
def test_an_uninstall_alerts_directly_and_through_prometheus_holds_through_a_restart_and_resolves_on_reinstall(
    plane: ControlPlane, any_helm: Helm, tmp_path: Path
) -> None:
    namespace, name = any_helm.namespace, "HelmReleaseVanished"
    with Alertmanager(tmp_path) as direct, Alertmanager(tmp_path) as scraped:
        rules = {
            "receivers": [{"name": "pager", "alertmanager": {"url": direct.url}}],
            "rules": [{"check": "ReleaseVanished", "labels": {"team": "edge"}}],
        }
        webhook = Admission(plane, tmp_path).arguments()  # never connected: it is here for its metric
        state = f"--state={tmp_path / 'state.db'}"
        daemon = Daemon(tmp_path, plane.kubeconfig(), "-n", namespace, state, *webhook, rules=rules)
        with daemon, Prometheus(tmp_path, [daemon.address], scraped) as prometheus:
            any_helm.install("bystander")
            any_helm.install("ngf")
            wait_until(lambda: daemon.wait_ready().samples("guardian_release_status", release="ngf", status="deployed"))
            prometheus.wait_connected()

            any_helm.uninstall("ngf")
            [sent_directly] = wait_until(lambda: direct.alerts(alertname=name), what="the direct alert")
            [derived] = wait_until(lambda: scraped.alerts(alertname=name), what="Prometheus's alert")
            labels = {"alertname": name, "check": "ReleaseVanished", "severity": "critical", "team": "edge"}
            labels |= {"release_namespace": namespace, "release": "ngf"}
            assert sent_directly["labels"] == labels | {
                "namespace": namespace,
                "cluster_id": daemon.report()["cluster"],
            }
            assert derived["labels"] == labels | {"job": "guardian"}
            assert derived["annotations"]["summary"] == f"{namespace}/ngf is gone"
            assert_every_query_finds_its_series(prometheus)

            daemon.kill()
            wait_until(lambda: prometheus.query('ALERTS{alertname="GuardianDown"}'), what="the guardian to be missed")
            daemon.start()
            wait_until(lambda: not prometheus.query('ALERTS{alertname="GuardianDown"}'), what="its return")
            assert [alert["startsAt"] for alert in scraped.alerts(alertname=name)] == [derived["startsAt"]]
            assert direct.alerts(alertname=name)

            any_helm.install("ngf")
            wait_until(lambda: not direct.alerts(alertname=name), what="the direct alert to resolve")
            wait_until(lambda: not scraped.alerts(alertname=name), what="Prometheus's alert to resolve")
            assert {rule["health"] for rule in prometheus.rules()} == {"ok"}


@pytest.mark.usefixtures("needs_monitoring")
def test_the_dashboard_shows_a_fleet_or_one_of_its_clusters(
    plane: ControlPlane, any_helm: Helm, tmp_path: Path
) -> None:
    any_helm.install("ngf")
    flags = "-n", any_helm.namespace, "--state=none"
    eu, us = (Daemon(tmp_path, plane.kubeconfig(), *flags, f"--cluster-name={name}") for name in ("eu", "us"))
    panels = json.loads(DASHBOARD.read_text())["panels"]
    queries = {f"{p['title']} {p['type']} {t['refId']}": t["expr"] for p in panels for t in p["targets"]}
    with eu, us, Alertmanager(tmp_path) as pager, Prometheus(tmp_path, [eu.address, us.address], pager) as prometheus:
        wait_until(lambda: len(prometheus.query("guardian_release_status")) == 2, what="a scrape of each")

        def shown(name: str, cluster: str) -> list[dict[str, str]]:
            query = filled(queries[name], VARIABLES | {"$cluster": cluster})
            return [series["metric"] for series in prometheus.query(query)]

        assert choices(prometheus, "cluster", VARIABLES) == ["eu", "us"]
        for name in "Leaders stat A", "Releases table A":
            assert sorted(labels["cluster"] for labels in shown(name, ".*")) == ["eu", "us"]
            assert [labels["cluster"] for labels in shown(name, "eu")] == ["eu"]
        assert [labels["instance"] for labels in shown("Memory timeseries A", "us")] == [us.address]
        assert [name for name in queries if shown(name, "asia")] == ["Leaders stat A"]


def filled(query: str, variables: dict[str, str]) -> str:
    return re.sub(r"\$\w+", lambda variable: variables[variable[0]], query)


def choices(prometheus: Prometheus, name: str, variables: dict[str, str]) -> list[str]:
    """Returns the values that Grafana would offer for a variable."""
    [query] = (v["query"] for v in json.loads(DASHBOARD.read_text())["templating"]["list"] if v["name"] == name)
    [(series, label)] = re.findall(r"label_values\((.+), (\w+)\)", filled(query, variables))
    return prometheus.get(f"/api/v1/label/{label}/values", **{"match[]": series})["data"]


def assert_every_query_finds_its_series(prometheus: Prometheus) -> None:
    for panel in json.loads(DASHBOARD.read_text())["panels"]:
        for target in panel["targets"]:
            query = filled(target["expr"], VARIABLES)
            wait_until(lambda query=query: prometheus.query(query), 20, f"data in the panel {panel['title']!r}")
    for label in "job", "release_namespace":
        assert choices(prometheus, label, VARIABLES)

    exported = {series["metric"]["__name__"] for series in prometheus.query('{__name__=~"guardian_.+"}')}
    assert set(re.findall(r"guardian_\w+", ALERTS.read_text())) <= exported
    documented = set(re.findall(r"guardian_\w+", (ROOT / "docs" / "metrics.md").read_text()))
    assert documented - {"guardian_namespace"} == exported  # that one is a label
