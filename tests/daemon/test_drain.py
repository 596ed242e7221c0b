"""A node drain under a workload that is already failing."""

from sandbox.client import path
from sandbox.kubelet import pod_status
from sandbox.waiting import wait_until
from tests.checks.test_workloads import captured, workload, write_pods


def test_a_drain_sends_no_notice_on_a_workload_that_was_already_failing(any_helm, client, namespace, run):
    any_helm.install("app", values={"replicas": 0, "extraObjects": [workload("Deployment", "api")]})
    broken = captured("image-notfound.waiting-ImagePullBackOff")
    (pod,) = write_pods(any_helm, "api", 1, broken)
    daemon = run(rules=[{"name": "at-once", "check": "WorkloadFailing", "for": "0s"}])
    daemon.wait_notified("firing WorkloadFailing app")

    def says(words):
        daemon.settle()
        return [words in finding["message"] for finding in daemon.report()["findings"]] == [True]

    client.delete(path("pods", namespace, pod["metadata"]["name"]))
    write_pods(any_helm, "api", 1, captured("unschedulable.no-container-status"))
    wait_until(lambda: says("no node can take the pod"))
    write_pods(any_helm, "api", 1, broken)
    wait_until(lambda: says("which is not found"))
    assert daemon.notified() == ["firing WorkloadFailing app"]

    write_pods(any_helm, "api", 1, lambda pod: pod_status(pod, "Running"))
    daemon.wait_notified("resolved WorkloadFailing app")
