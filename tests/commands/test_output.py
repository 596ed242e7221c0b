import os
import pty
import subprocess
from contextlib import suppress

import yaml

from sandbox.client import Client, path
from sandbox.helm import Helm
from sandbox.proxy import Proxy
from tests.support.arrange import read_record, store_record
from tests.support.command import Guardian
from tests.support.rollouts import wait_for_rollouts

REPORT = {"apiVersion", "context", "time", "complete", "unknown", "skipped", "memory", "releases", "findings"}
FINDING = {"check", "severity", "state", "rule", "namespace", "release", "revision", "object", "since", "cause"}


def on_a_terminal(guardian: Guardian, *arguments: str) -> str:
    screen, terminal = pty.openpty()
    env = {**guardian.environment(), "TERM": "xterm-256color"}
    with subprocess.Popen(guardian.command(*arguments), env=env, stdin=terminal, stdout=terminal, stderr=terminal):
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while data := os.read(screen, 4096):
                shown += data
    os.close(screen)
    return shown.decode()


def test_the_report_has_the_contracts_fields_worst_first_and_colour_only_on_a_terminal(
    any_helm: Helm, guardian: Guardian, client: Client
) -> None:
    namespace = any_helm.namespace
    any_helm.install("api")
    any_helm.install("ngf")
    client.delete(any_helm.record_path("api", 1))
    client.delete(path("deployments", namespace, "ngf"))

    outcome = guardian.check()
    report = outcome.json
    assert report.keys() >= REPORT
    assert (report["apiVersion"], report["context"]) == ("guardian/v1", "sandbox")
    assert outcome.checks == ["ObjectMissing", "ReleaseOrphaned"]
    assert outcome.findings[0].keys() >= FINDING | {"down", "actor", "message", "hint"}
    summary = {"revision": 1, "status": "deployed", "chart": "gateway", "chartVersion": "1.1.0", "objects": 5}
    assert outcome.releases["ngf"].items() >= summary.items()
    assert yaml.safe_load(guardian.run("check", "-o", "yaml").stdout)["findings"] == outcome.findings

    piped = guardian.spawn("check")
    assert piped.code == 1
    assert "\x1b" not in piped.stdout + piped.stderr
    assert piped.stdout.index("ObjectMissing") < piped.stdout.index("ReleaseOrphaned")
    for words in ("sandbox", namespace, report["memory"]["store"], *outcome.findings[0]["hint"].splitlines()):
        assert words in piped.stdout + piped.stderr
    shown = on_a_terminal(guardian, "check")
    assert "ObjectMissing" in shown
    assert "\x1b[" in shown


def test_options_can_come_from_the_environment_and_rules_can_match_labels(
    any_helm: Helm, guardian: Guardian, client: Client
) -> None:
    namespace = any_helm.namespace
    any_helm.install("ngf")
    wait_for_rollouts(client, namespace)
    client.patch(path("namespaces", name=namespace), {"metadata": {"labels": {"env": "dev"}}})
    client.delete(path("services", namespace, "ngf"))
    lenient = {"name": "dev", "match": {"namespaceSelector": "env=dev", "kind": "Serv*"}, "severity": "info"}
    variables = {"GUARDIAN_KUBECONFIG": str(guardian.kubeconfig), "GUARDIAN_NAMESPACE": namespace}

    outcome = guardian.using(None).within().with_variables(**variables).with_rules(rules=[lenient]).check()

    finding = outcome.only("ObjectMissing")
    assert (outcome.code, finding["rule"], finding["severity"]) == (0, "dev", "info")
    assert guardian.check("--kube-context", "sandbox").code == 1
    assert {found["namespace"] for found in guardian.within().check("-A").findings} >= {namespace}


def test_requests_are_reads_and_do_not_grow_with_releases_or_revisions(
    any_helm: Helm, guardian: Guardian, proxy: Proxy
) -> None:
    guardian = guardian.using(proxy.kubeconfig()).with_variables(GUARDIAN_STATE="none")
    any_helm.install("ngf")
    body = read_record(any_helm, "ngf", 1)

    def requests_after_adding(names: range) -> int:
        for name in map("copy-{}".format, names):
            manifest = f"{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}"
            copy = {**body, "name": name, "manifest": manifest}
            for revision, status in enumerate(("superseded", "superseded", "deployed"), 1):
                store_record(any_helm, copy, revision, status)
        proxy.requests.clear()
        outcome = guardian.check()
        assert outcome.checks == ["ObjectMissing"] * names.stop
        assert {request.method for request in proxy.requests} == {"GET"}
        return len(proxy.requests)

    assert requests_after_adding(range(6)) >= requests_after_adding(range(6, 40))
