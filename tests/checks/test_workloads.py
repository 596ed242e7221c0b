import json
import time
from pathlib import Path

import pytest
import yaml

from guardian.core.times import format_time
from sandbox.client import path
from sandbox.helm import GATEWAY
from sandbox.kubelet import HOLD, pod_status
from sandbox.waiting import wait_until
from tests.support.arrange import define_kind

STATES = Path(__file__).parents[1] / "data/pod-states"


@pytest.fixture
def guardian(guardian):
    return guardian.with_rules(rules=[{"name": "at-once", "for": "0s"}])


def captured(state):
    status = json.loads((STATES / f"{state}.json").read_text())["status"]
    return {
        key: status[key]
        for key in status.keys() & {"phase", "conditions", "containerStatuses", "initContainerStatuses"}
    }


def workload(kind, name, restart="Always", **spec):
    metadata = {"labels": {"app": name, HOLD: "yes"}}
    pod = {"restartPolicy": restart, "containers": [{"name": "app", "image": "example.invalid/app:1"}]}
    if kind == "Pod":
        return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, **metadata}, "spec": pod}
    spec |= {} if kind == "Job" else {"selector": {"matchLabels": {"app": name}}}
    spec["template"] = {"metadata": metadata, "spec": pod}
    return {
        "apiVersion": "batch/v1" if kind == "Job" else "apps/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": spec,
    }


def write_pods(helm, name, count, status):
    client = helm.plane.client
    pods = wait_until(
        lambda: len(found := client.items(path("pods", helm.namespace), f"app={name}")) >= count and found
    )
    for pod in pods:
        client.write_status(
            path("pods", helm.namespace, pod["metadata"]["name"]), status(pod) if callable(status) else status
        )
    return pods


def by_name(outcome):
    assert outcome.json["complete"], outcome.stdout
    return {f["object"]["name"]: f for f in outcome.findings if f["object"]}


def test_each_kind_is_diagnosed_and_fifty_pods_with_one_cause_are_one_finding(any_helm, guardian, proxy):
    objects = [
        workload("Deployment", "many", replicas=50),
        workload("StatefulSet", "db", serviceName="db"),
        workload("ReplicaSet", "plain"),
        workload("Pod", "bare"),
        workload("Job", "once", "Never", backoffLimit=0),
        workload("Deployment", "idle", replicas=0),
    ]
    any_helm.install("app", values={"extraObjects": objects})
    write_pods(any_helm, "many", 50, captured("crashloop.waiting-CrashLoopBackOff"))
    write_pods(any_helm, "db", 1, captured("image-notfound.waiting-ImagePullBackOff"))
    write_pods(any_helm, "plain", 1, captured("unschedulable.no-container-status"))
    write_pods(any_helm, "bare", 1, captured("config-missing-secret.waiting-CreateContainerConfigError"))
    write_pods(any_helm, "once", 1, lambda pod: pod_status(pod, "Failed"))
    wait_until(lambda: "BackoffLimit" in by_name(guardian.check()).get("once", {}).get("message", ""))

    found = by_name(guardian.using(proxy.kubeconfig()).check())
    assert {name: (f["check"], f["cause"], f["severity"]) for name, f in found.items()} == {
        "many": ("WorkloadFailing", "crash-loop", "critical"),
        "db": ("WorkloadFailing", "image-not-found", "critical"),
        "plain": ("WorkloadUnavailable", "unschedulable", "critical"),
        "bare": ("WorkloadFailing", "missing-config", "critical"),
        "once": ("WorkloadFailing", "job-failed", "warning"),
    }
    assert "exit code 3, in 50 pods" in found["many"]["message"]
    assert found["many"]["hint"].startswith("kubectl logs pod/many-")
    assert "exit code 1" in found["once"]["message"]
    assert sum(request.path.endswith("/events") for request in proxy.requests) == 1


def test_pods_and_events_are_not_read_for_healthy_workloads(any_helm, guardian, proxy):
    any_helm.install("app", "--wait")
    guardian.using(proxy.kubeconfig()).check().assert_quiet()
    assert [request for request in proxy.requests if request.path.endswith(("/pods", "/events"))] == []


def test_a_stuck_upgrade_says_what_its_pods_do_and_a_failed_read_of_them_changes_nothing(helm, guardian, client, proxy):
    helm.install("app", "--wait")
    slow = workload("Deployment", "slow")
    slow["spec"]["template"]["spec"]["containers"][0]["readinessProbe"] = {
        "httpGet": {"path": "/ready?key=hunter2", "port": 80}
    }
    with helm.start("upgrade", "app", GATEWAY, "--wait", values={"extraObjects": [slow]}):
        (pod,) = write_pods(helm, "slow", 1, captured("readiness-fails.running-notready"))
    event = {
        "metadata": {"name": "probe"},
        "involvedObject": {"kind": "Pod", "fieldPath": "spec.containers{app}"}
        | {k: pod["metadata"][k] for k in ("name", "namespace", "uid")},
        "type": "Warning",
        "reason": "Unhealthy",
        "message": "Readiness probe failed: HTTP probe failed with statuscode: 503",
    }
    client.create(path("events", helm.namespace), event)
    outcome = guardian.check()
    (stuck,) = (f for f in outcome.findings if f["check"] == "ReleasePending")
    assert "container app fails its readiness probe on /ready (statuscode: 503)" in stuck["message"]
    assert "hunter2" not in outcome.stdout

    with proxy.breaking(500, lambda request: request.path.endswith("/pods")):
        partial_scan = guardian.using(proxy.kubeconfig()).check()
    assert not partial_scan.json["complete"]
    assert [f["cause"] for f in partial_scan.findings if f["object"]] == ["readiness-probe"]


def test_pods_refused_by_policy_and_claims_are_told_by_their_events(any_helm, guardian, client, namespace):
    guardian = guardian.without_waiting()  # A StatefulSet's status does not say that its pods are refused.

    def claim(name, storage):
        spec = {
            "storageClassName": storage,
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
        }
        return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}

    late = {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": namespace},
        "provisioner": "example.invalid/disks",
        "volumeBindingMode": "WaitForFirstConsumer",
    }
    client.patch(
        path("namespaces", name=namespace),
        {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}},
    )
    client.create(path("storageclasses", api_version="storage.k8s.io/v1"), late)
    objects = [workload("StatefulSet", "db", serviceName="db"), claim("waits", namespace), claim("typo", "absent")]
    any_helm.install("app", values={"extraObjects": objects})
    wanted = {"app": "pods-refused", "db": "pods-refused", "typo": "provisioning-failed"}
    wait_until(lambda: {name: f["cause"] for name, f in by_name(guardian.check()).items()} == wanted)
    assert "Pod Security (restricted:latest)" in by_name(guardian.check())["db"]["message"]


def test_a_daemon_sets_pod_on_a_cordoned_node_is_not_a_failure(any_helm, guardian, client, namespace):
    node = path("nodes", name=namespace)
    client.create(path("nodes"), {"metadata": {"name": namespace, "labels": {"for": namespace}}})
    try:
        client.write_status(
            node, {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": format_time(time.time())}]}
        )
        agent = workload("DaemonSet", "agent")
        agent["spec"]["template"]["spec"] |= {"nodeName": namespace, "tolerations": [{"operator": "Exists"}]}
        any_helm.install("app", values={"replicas": 0, "extraObjects": [agent]})
        write_pods(any_helm, "agent", 1, captured("crashloop.waiting-CrashLoopBackOff"))
        wait_until(lambda: guardian.check().checks == ["WorkloadFailing"])
        client.patch(node, {"spec": {"unschedulable": True}})
        wait_until(lambda: guardian.check("--state=none").checks == ["WorkloadUnavailable"])
        assert guardian.check().checks == ["WorkloadFailing"]  # an incident that was open before the cordon stays open
    finally:
        client.delete(node)


def test_argo_rollouts_and_custom_resources_are_judged_by_what_they_report(any_helm, guardian, client, namespace):
    well = {
        "observedGeneration": "1",
        "readyReplicas": 2,
        "availableReplicas": 2,
        "stableRS": "a",
        "currentPodHash": "b",
    }
    rollouts = {
        "healthy": (2, well | {"phase": "Healthy"}),
        "paused": (2, well | {"phase": "Paused", "pauseConditions": [{"reason": "CanaryPauseStep"}]}),
        "aborted": (2, well | {"phase": "Degraded", "abort": True}),
        "degraded": (2, well | {"phase": "Degraded"}),
        "zero": (0, well | {"phase": "Progressing", "promoteFull": True, "readyReplicas": 0, "availableReplicas": 0}),
        "garbled": (
            0,
            {"phase": 7, "conditions": "none", "readyReplicas": [], "observedGeneration": None, "canary": 1},
        ),
    }
    gadgets = {
        "silent": (0, {"size": 3}),
        "unready": (
            0,
            {"conditions": [{"type": "Ready", "status": "False", "reason": "NoIssuer", "message": "hunter2"}]},
        ),
        "stalled": (0, {"conditions": [{"type": "Stalled", "status": "True"}]}),
        "behind": (0, {"observedGeneration": 0}),
    }
    kinds = {("argoproj.io", "Rollout"): rollouts, ("health.example.com", "Gadget"): gadgets}
    objects = [
        define_kind(client, *kind) | {"metadata": {"name": name}, "spec": {"replicas": replicas}}
        for kind, cases in kinds.items()
        for name, (replicas, _) in cases.items()
    ]
    any_helm.install("app", values={"replicas": 0, "extraObjects": objects})
    for (group, kind), cases in kinds.items():
        for name, (_, status) in cases.items():
            client.write_status(path(f"{kind.lower()}s", namespace, name, api_version=f"{group}/v1"), status)

    outcome = guardian.check()
    assert {name: (f["check"], f["cause"]) for name, f in by_name(outcome).items()} == {
        "aborted": ("RolloutStalled", "aborted"),
        "degraded": ("RolloutStalled", "degraded"),
        "zero": ("RolloutStalled", "promotion-stuck"),
        "unready": ("WorkloadUnavailable", "not-ready"),
        "stalled": ("RolloutStalled", "stalled"),
        "behind": ("RolloutStalled", "not-observed"),
    }
    assert "hunter2" not in outcome.stdout


def test_explain_tells_a_releases_story_also_after_it_has_vanished(any_helm, guardian):
    flux = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "x", "labels": {"helm.toolkit.fluxcd.io/name": "x"}},
    }
    any_helm.install("app", "--wait")
    any_helm.upgrade("app", "--wait", values={"extraObjects": [flux]})
    explanation = guardian.run("explain", "app", "-o", "json").json
    assert [(r["revision"], r["status"], r["chart"]) for r in explanation["revisions"]] == [
        (1, "superseded", "gateway"),
        (2, "deployed", "gateway"),
    ]
    assert {o["kind"]: o["state"] for o in explanation["objects"]}["Deployment"] == "healthy"
    assert (explanation["manager"], explanation["findings"], explanation["next"]) == ("Flux", [], [])

    any_helm.uninstall("app")
    guardian.check()
    explanation = yaml.safe_load(guardian.run("explain", "app", "-o", "yaml").stdout)
    assert (explanation["status"], {o["state"] for o in explanation["objects"]}) == ("vanished", {"missing"})
    assert [entry["event"] for entry in explanation["timeline"]] == ["upgraded", "removed", "firing"]
    explained = guardian.run("explain", "app")
    assert explained.code == 0
    assert all(words in explained.stdout for words in ("ReleaseVanished", "Managed by: Flux", "guardian forget app"))
    assert "no release named typo" in guardian.run("explain", "typo").error()
