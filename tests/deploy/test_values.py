"""What the chart renders for given values. No cluster is needed."""

import json
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
import yaml

from guardian import __version__
from guardian.commands.run import address
from guardian.rules.schema import Rules
from sandbox import tools
from sandbox.account import CHART
from sandbox.client import Json
from sandbox.monitoring import DASHBOARD

DOCKERFILE = CHART.parents[1] / "Dockerfile"
TOKEN = "0123456789abcdef"
OWN = {"enabled": True, "token": TOKEN, "existingSecret": "mine", "caBundle": "-----BEGIN CERTIFICATE-----"}
AUTO = {"token": TOKEN, "certManager": {"enabled": True}}
GKE = "v1.33.5-gke.1201000"


def template(values: Json, release: str = "guardian", *flags: str) -> subprocess.CompletedProcess[str]:
    command = [tools.install().helm[4], "template", release, CHART, "--namespace=ops", "--values=-", *flags]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, env={})


def rendered(values: Json, release: str = "guardian") -> dict[str, Json]:
    done = template(values, release)
    assert done.returncode == 0, done.stderr
    return {obj["kind"]: obj for obj in yaml.safe_load_all(done.stdout) if obj}


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"replica": 3}, "replica"),
        ({"interval": "0s"}, "interval"),
        ({"namespaces": ["dev-*"]}, "namespaces"),
        ({"rules": {"recievers": []}}, "recievers"),
        ({"rules": {"expect": []}, "rulesText": "apiVersion: guardian/v1"}, "not both"),
        ({"rulesText": "backup: [{namespace: edge}"}, "document 1 of rulesText is not valid YAML"),
        ({"rulesText": "---\nrules: []\n---\nbackup:\n\t- {}"}, "document 2 of rulesText is not valid YAML"),
        ({"rulesText": "rules.yaml"}, "--set-file"),
        ({"backups": {"enabled": False}, "rules": {"backup": [{"namespace": "edge"}]}}, "backups.enabled"),
        ({"backups": {"enabled": False}, "rulesText": "rules: [{repair: {action: restore}}]"}, "backups.enabled"),
        ({"prometheusRule": {"runbookBase": "docs/"}}, "runbookBase must be an http"),
        ({"prometheusRule": {"runbookBase": "https://wiki.invalid/?page=docs"}}, "runbookBase must be an http"),
        ({"serviceAccount": {"create": False}}, "serviceAccount.name"),
        ({"repairs": {"enabled": True}}, "say where"),
        ({"repairs": {"mode": "enforce"}}, "mode"),
        ({"repairs": {"apiGroups": ["*"]}}, "apiGroups"),
        ({"repairs": {"apiGroups": [""]}}, "apiGroups"),
        ({"namespaces": ["a"], "repairs": {"enabled": True, "namespaces": ["b"]}}, "add it to namespaces"),
        ({"namespaces": ["a"], "repairs": {"enabled": True, "clusterWide": True}}, "rbac.clusterWide"),
        ({"backups": {"budget": "1GB"}}, "budget"),
        ({"webhook": {"port": 9813}}, "port"),
        ({"webhook": {"port": "https"}}, "port"),
        ({"webhook": {"enabled": "false"}}, "enabled"),
        ({"rules": {"protect": [{"release": "edge"}]}}, "webhook.enabled=true"),
        ({"rulesText": "rules: []\n---\nprotect: {release: a}", "webhook": {"enabled": False}}, "protects nothing"),
        ({"webhook": {"certManager": {"issuerRef": {"kind": "ClusterIssuer"}}}}, "issuerRef"),
        ({"clusterName": 'a"b'}, "clusterName"),
        ({"webhook": {"token": "Upper-Case-Is-No-Path"}}, "token"),
        ({"webhook": OWN | {"token": ""}}, "give webhook.caBundle and webhook.token"),
        ({"webhook": OWN | {"caBundle": ""}}, "give webhook.caBundle and webhook.token"),
        ({"webhook": OWN | {"caBundle": "LS0tLS1CRUdJTg=="}}, "caBundle"),
        ({"webhook": OWN | {"existingSecret": ""}}, "set that too"),
        ({"webhook": OWN | {"existingSecret": "guardian-webhook"}}, "cannot be guardian-webhook"),
        ({"webhook": OWN | {"certManager": {"enabled": True}}}, "not both"),
    ],
)
def test_a_mistake_in_the_values_is_refused_by_name(values: Json, complaint: str) -> None:
    done = template(values)
    assert done.returncode and complaint in done.stderr


@pytest.mark.parametrize("as_text", [False, True], ids=["rules", "rulesText"])
def test_a_receivers_url_lands_only_in_a_secret(as_text: bool) -> None:
    rules = {"apiVersion": "guardian/v1", "receivers": [{"name": "a", "webhook": {"url": "https://a.invalid/hush"}}]}
    objects = rendered({"rulesText": yaml.safe_dump(rules)} if as_text else {"rules": rules})
    assert [kind for kind, obj in objects.items() if "hush" in json.dumps(obj)] == ["Secret"]
    assert yaml.safe_load(objects["Secret"]["stringData"]["rules.yaml"]) == rules


@pytest.mark.parametrize(
    "text",
    [
        "# none yet",
        "bakup: [{namespace: edge}]",
        "receivers: [{name: a, apprise: {url: slack://a/b/c?blocks=yes}}]\n---\n...\n",
        r'{"receivers": [{"name": "a", "webhook": {"url": "https:\/\/a.invalid"}}]}',
        "---\n# none\n---\nrules: []\n...\n--- # more\nbackup: {namespace: edge}\n",
        "\ufeff%YAML 1.1\r\n---\r\nbackup: {namespace: edge}\r\n",
    ],
)
def test_its_rights_at_home_do_not_depend_on_the_rules(text: str) -> None:
    role = rendered({"rulesText": text})["Role"]
    assert role == rendered({})["Role"]
    assert secret_verbs(role) == {"list", "watch", "create", "update", "delete"}


def test_with_backups_off_it_may_keep_no_secrets() -> None:
    rules = {"backup": [], "rules": [{"name": "restore", "repair": {"action": "unlock"}}]}
    assert secret_verbs(rendered({"backups": {"enabled": False}, "rules": rules})["Role"]) == set()


def secret_verbs(role: Json) -> set[str]:
    return {verb for rule in role["rules"] if rule["resources"] == ["secrets"] for verb in rule["verbs"]}


def test_the_refusal_of_rules_that_are_not_yaml_does_not_quote_them() -> None:
    done = template({"rulesText": "receivers: [{webhook: {{url: 'https://a.invalid/hush'}}}]"})
    assert "not valid YAML" in done.stderr and "hush" not in done.stderr


def test_nothing_links_to_a_runbook_until_a_base_is_set() -> None:
    assert "runbook" not in json.dumps(rendered({"prometheusRule": {"enabled": True}}))
    linked = rendered({"prometheusRule": {"enabled": True, "runbookBase": "https://wiki.invalid/docs/"}})
    assert "--runbook-base=https://wiki.invalid/docs/" in json.dumps(linked["Deployment"])
    assert '"runbook_url": "https://wiki.invalid/docs/checks.md#datalost"' in json.dumps(linked["PrometheusRule"])


def test_no_value_under_repairs_grants_anything_until_they_are_enabled() -> None:
    assert rendered({"repairs": {"namespaces": ["edge"], "clusterWide": True, "escalate": True}}) == rendered({})


def test_the_daemon_is_told_its_own_release_its_budget_and_its_cluster() -> None:
    objects = rendered({"backups": {"budget": "1Gi"}, "clusterName": "eu: prod"})
    [container] = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    wanted = {"--own-release=ops/guardian", "--backup-budget=1Gi", "--cluster-name=eu: prod"}
    assert wanted <= set(container["args"])


def test_declined_backups_and_an_exposed_page_reach_the_daemon() -> None:
    flags = {"--no-default-backups", "--page=all"}
    for values, expected in ({}, set()), ({"backups": {"enabled": False}, "page": {"expose": True}}, flags):
        [container] = rendered(values)["Deployment"]["spec"]["template"]["spec"]["containers"]
        assert flags & set(container["args"]) == expected


@pytest.mark.parametrize(
    ("values", "version", "port"),
    [
        ({}, "v1.34.0", None),
        ({"webhook": {"token": TOKEN}}, "v1.34.0", None),
        ({"webhook": AUTO}, "v1.34.0-eks-1", "9814"),
        ({"webhook": AUTO}, "v1.27.9", None),
        ({"webhook": AUTO, "namespaces": ["a"]}, "v1.34.0", None),
        ({"webhook": AUTO, "namespaces": ["a"], "rbac": {"clusterWide": True}}, "v1.34.0", "9814"),
        ({"webhook": AUTO, "rbac": {"create": False}}, "v1.34.0", None),
        ({"webhook": AUTO | {"enabled": False}}, "v1.34.0", None),
        ({"webhook": AUTO}, GKE, "10250"),
        ({"webhook": AUTO | {"port": 8443}}, GKE, "8443"),
        ({"webhook": {"enabled": True}}, GKE, "9814"),
    ],
)
def test_where_the_webhook_is_on_and_which_port_it_takes(values: Json, version: str, port: str | None) -> None:
    done = template(values, "guardian", f"--kube-version={version}")
    assert done.returncode == 0, done.stderr
    assert re.findall(r"--webhook-listen=:(\d+)", done.stdout) == ([port] if port else [])
    assert ("kind: ValidatingWebhookConfiguration" in done.stdout) == bool(port)


def test_the_chart_and_the_image_listen_on_ipv4_and_ipv6() -> None:
    [container] = rendered({"webhook": {"enabled": True}})["Deployment"]["spec"]["template"]["spec"]["containers"]
    given = re.findall(r'listen=([^\s"]+)', " ".join([*container["args"], DOCKERFILE.read_text()]))
    assert len(given) == 3
    for host, port in map(address, given):
        found = socket.getaddrinfo(host or None, port, flags=socket.AI_PASSIVE)  # as asyncio does
        assert {family for family, *_ in found} == {socket.AF_INET, socket.AF_INET6}


def test_the_user_and_group_come_from_the_image_so_that_openshift_can_pick_its_own() -> None:
    assert not re.search("runAsUser|runAsGroup|fsGroup", json.dumps(rendered({})["Deployment"]))
    [user] = re.findall(r"(?m)^USER ([1-9]\d*:[1-9]\d*)$", DOCKERFILE.read_text())
    assert re.search(f":x:{user}:.*>>/etc/passwd", DOCKERFILE.read_text())


@pytest.mark.parametrize(
    "webhook", [OWN, {"enabled": True, "token": TOKEN, "certManager": {"enabled": True}}], ids=["own", "cert-manager"]
)
def test_a_gitops_tool_renders_the_same_bytes_each_time(webhook: Json) -> None:
    values = {"webhook": webhook, "prometheusRule": {"enabled": True, "releaseNamespace": True}}
    first = template(values).stdout
    assert f"path: /admit/{TOKEN}\n" in first
    assert template(values).stdout == first


def test_the_schema_lets_through_every_section_of_the_rules() -> None:
    allowed = json.loads((CHART / "values.schema.json").read_text())["properties"]["rules"]["propertyNames"]["enum"]
    assert set(allowed) == {field.alias or name for name, field in Rules.model_fields.items()}


@pytest.mark.parametrize("issuer", [{}, {"kind": "ClusterIssuer", "name": "internal"}], ids=["own", "given"])
def test_with_cert_manager_the_pods_and_the_configuration_use_its_certificate(issuer: Json) -> None:
    done = template({"webhook": {"enabled": True, "certManager": {"enabled": True, "issuerRef": issuer}}})
    assert done.returncode == 0, done.stderr
    objects = {(obj["kind"], obj["metadata"]["name"]): obj for obj in yaml.safe_load_all(done.stdout) if obj}

    configuration = objects["ValidatingWebhookConfiguration", "guardian.ops"]
    assert configuration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"] == "ops/guardian-webhook"
    assert not any("caBundle" in webhook["clientConfig"] for webhook in configuration["webhooks"])
    certificate = objects["Certificate", "guardian-webhook"]["spec"]
    assert certificate["dnsNames"] == ["guardian.ops.svc"]
    if issuer:
        assert certificate["issuerRef"] == issuer and "Issuer" not in {kind for kind, _ in objects}
    else:
        authority = objects["Issuer", certificate["issuerRef"]["name"]]["spec"]["ca"]["secretName"]
        assert objects["Certificate", authority]["spec"]["secretName"] == authority
    assert list(objects["Secret", "guardian-webhook"]["data"]) == ["token"]

    pod = objects["Deployment", "guardian"]["spec"]["template"]["spec"]
    [volume] = (v["name"] for v in pod["volumes"] if v.get("secret") == {"secretName": certificate["secretName"]})
    [folder] = (mount["mountPath"] for mount in pod["containers"][0]["volumeMounts"] if mount["name"] == volume)
    assert {f"--webhook-cert={folder}/tls.crt", f"--webhook-key={folder}/tls.key"} <= set(pod["containers"][0]["args"])


def test_the_webhook_fails_open_and_its_service_reaches_the_port_that_the_daemon_opens() -> None:
    objects = rendered({"webhook": {"enabled": True, "port": 10250}})
    [container] = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    targets = {port["port"]: port["targetPort"] for port in objects["Service"]["spec"]["ports"]}
    assert "--webhook-listen=:10250" in container["args"]
    for webhook in objects["ValidatingWebhookConfiguration"]["webhooks"]:
        assert (webhook["failurePolicy"], webhook["timeoutSeconds"]) == ("Ignore", 3)
        assert webhook["sideEffects"] == "NoneOnDryRun"
        assert {"name": targets[webhook["clientConfig"]["service"]["port"]], "containerPort": 10250} in container[
            "ports"
        ]


def test_the_default_image_tag_is_this_version() -> None:
    assert rendered({})["Deployment"]["spec"]["template"]["spec"]["containers"][0]["image"].endswith(f":{__version__}")


def test_a_release_name_that_no_service_could_have_is_adapted() -> None:
    assert rendered({}, "1.prod")["Service"]["metadata"]["name"] == "g1-prod-guardian"


def test_the_dashboard_reaches_grafanas_sidecar_whole() -> None:
    config_map = rendered({"dashboard": {"enabled": True}})["ConfigMap"]
    assert config_map["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert json.loads(config_map["data"]["helm-guardian.json"]) == json.loads(DASHBOARD.read_text())


@pytest.mark.usefixtures("needs_monitoring")
def test_the_charts_alerts_concern_its_own_guardian_and_link_to_the_given_runbooks(tmp_path: Path) -> None:
    base = "https://wiki.invalid/guardian"
    values = {"serviceMonitor": {"enabled": True}, "prometheusRule": {"enabled": True, "runbookBase": base}}
    spec = rendered(values)["PrometheusRule"]["spec"]

    for rule in (rule for group in spec["groups"] for rule in group["rules"]):
        metrics = re.findall("guardian_(?!namespace)", rule["expr"])
        assert rule["expr"].count('{job="guardian", namespace="ops"') == len(metrics) > 0
        assert rule["annotations"]["runbook_url"].startswith((f"{base}/checks.md#", f"{base}/metrics.md#"))
    (file := tmp_path / "rules.yaml").write_text(json.dumps(spec))
    subprocess.run(["promtool", "check", "rules", file], check=True)


@pytest.mark.usefixtures("needs_monitoring")
def test_the_charts_alerts_can_carry_the_cluster_and_the_releases_namespace(tmp_path: Path) -> None:
    values = {"clusterName": "eu", "prometheusRule": {"enabled": True}}
    (tmp_path / "rules.yaml").write_text(json.dumps(rendered(values)["PrometheusRule"]["spec"]))
    cases = shutil.copy(Path(__file__).with_name("chart_alert_cases.yaml"), tmp_path)
    subprocess.run(["promtool", "test", "rules", cases], check=True)
