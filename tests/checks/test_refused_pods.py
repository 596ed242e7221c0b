import shlex

from sandbox.client import Refused, path
from sandbox.helm import kubectl
from sandbox.waiting import wait_until
from tests.checks.test_workloads import workload


def test_the_hint_shows_why_a_webhook_refuses_a_deployments_pods(any_helm, guardian, client, namespace, dead_server):
    webhook = {
        "name": "pods.example.com",
        "clientConfig": {"url": dead_server.replace("http", "https")},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }

    def refuses():
        try:
            client.create(path("pods", namespace) + "?dryRun=All", workload("Pod", "probe"))
        except Refused as error:
            return "pods.example.com" in str(error)
        return False

    client.create(path("validatingwebhookconfigurations"), {"metadata": {"name": namespace}, "webhooks": [webhook]})
    try:
        wait_until(refuses)
        any_helm.install("app")
        wait_until(lambda: guardian.without_waiting().check().checks == ["WorkloadFailing"])
        finding = guardian.without_waiting().check().only("WorkloadFailing")
        shown = kubectl(any_helm.plane, *shlex.split(finding["hint"], comments=True)[1:])
    finally:
        client.delete(path("validatingwebhookconfigurations", name=namespace))
    assert 'failed calling webhook "pods.example.com"' in shown
    assert shown.endswith("connection refused\n")
