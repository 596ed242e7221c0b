"""`guardian wait` is the gate after a deploy."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest

from sandbox.client import path
from sandbox.helm import GATEWAY
from sandbox.kubelet import HOLD, pod_status
from sandbox.process import Process
from sandbox.waiting import wait_until
from tests.support.arrange import define_kind, grant, user
from tests.support.dependencies import only, workload
from tests.support.incidents import cluster_role, fail_upgrade
from tests.support.rollouts import wait_for_rollouts

STATES = Path(__file__).parents[1] / "data/pod-states"
CRASHING, NO_IMAGE = "crashloop.waiting-CrashLoopBackOff", "image-notfound.waiting-ImagePullBackOff"


def held_pod(helm, image):
    def find():
        pods = helm.plane.client.items(path("pods", helm.namespace), HOLD)
        return [pod for pod in pods if pod["spec"]["containers"][0]["image"] == image]

    return wait_until(find)[0]


def put_in_state(helm, pod, state):
    status = json.loads((STATES / f"{state}.json").read_text())["status"] if state else pod_status(pod, "Running")
    kept = {key: status[key] for key in ("phase", "conditions", "containerStatuses")}
    helm.plane.client.write_status(path("pods", helm.namespace, pod["metadata"]["name"]), kept)


@pytest.fixture
def guardian(guardian):
    """The chart's container has no readiness probe, and only one test has the time for that."""
    return guardian.with_variables(GUARDIAN_STABLE_FOR="0s")


def roll_out(helm, image="example.invalid/gateway:2"):
    """Upgrades a running release, and returns its new pod, which stays Pending."""
    if not helm.records("web"):
        helm.install("web")
        wait_for_rollouts(helm.plane.client, helm.namespace)
    helm.upgrade("web", values={"holdPods": True, "image": image})

    def counts_both_pods():
        status = helm.plane.client.get(path("deployments", helm.namespace, "web"))["status"]
        return (status.get("replicas"), status.get("updatedReplicas")) == (2, 1)

    wait_until(counts_both_pods)
    return held_pod(helm, image)


@contextmanager
def waiting(guardian, *flags):
    with Process(
        guardian.command("wait", "web", *flags), guardian.home / "wait.log", guardian.environment()
    ) as process:
        yield process


def test_a_rollout_passes_only_once_its_new_pod_is_ready_and_needs_only_the_namespace(any_helm, plane, guardian):
    pod = roll_out(any_helm)
    grant(plane.client, any_helm.namespace, user("carol"), ("*", "list"))
    explained = guardian.run("explain", "web", "-o", "json").json
    assert [each["state"] for each in explained["objects"] if each["kind"] == "Deployment"] == ["progressing"]
    assert explained["next"][0].startswith("guardian wait web")

    with waiting(guardian.using(plane.kubeconfig("carol"))) as process:
        wait_until(lambda: "pods updated" in process.output)
        put_in_state(any_helm, pod, None)
        assert process.wait() == 0
    assert f"Revision 2 of {any_helm.namespace}/web is deployed and has rolled out." in process.output


@pytest.mark.parametrize(
    ("state", "diagnosis", "hint"),
    [
        (CRASHING, "is in a crash loop with exit code 3", "kubectl logs"),
        (NO_IMAGE, "which is not found", "kubectl describe"),
    ],
)
def test_a_pod_that_cannot_recover_fails_it_before_the_timeout(any_helm, guardian, state, diagnosis, hint):
    pod = roll_out(any_helm)
    put_in_state(any_helm, pod, state)
    result = guardian.run("wait", "web", "--grace=1s", "--timeout=1m")
    assert result.code == 1
    assert diagnosis in result.stdout
    assert f"{hint} pod/{pod['metadata']['name']}" in result.stdout
    assert "cannot roll out" in result.stdout


def test_a_fault_that_passes_within_the_grace_fails_nothing(any_helm, guardian):
    pod = roll_out(any_helm)
    put_in_state(any_helm, pod, NO_IMAGE)
    with waiting(guardian, "--grace=1m") as process:
        wait_until(lambda: "not found" in process.output)
        put_in_state(any_helm, pod, None)
        assert process.wait() == 0


def test_the_upgrade_that_fixes_a_crash_loop_is_not_blamed_for_the_old_pods(any_helm, guardian):
    any_helm.install("web", values={"holdPods": True})
    put_in_state(any_helm, held_pod(any_helm, "example.invalid/gateway:1"), CRASHING)
    pod = roll_out(any_helm)
    assert "has not rolled out after 1s" in guardian.run("wait", "web", "--grace=0s", "--timeout=1s").stdout
    put_in_state(any_helm, pod, None)
    assert guardian.run("wait", "web", "--grace=0s").code == 0


def test_an_unready_pod_is_waited_for_and_then_named(any_helm, guardian):
    pod = roll_out(any_helm)
    put_in_state(any_helm, pod, "readiness-fails.running-notready")
    result = guardian.run("wait", "web", "--grace=0s", "--timeout=1s")
    assert result.code == 1
    assert f"Deployment {any_helm.namespace}/web has 1 of 1 pods ready, 1 of 1 pods updated" in result.stdout
    assert "has not rolled out after 1s" in result.stdout


def test_a_hook_that_still_runs_is_waited_for(any_helm, client, guardian):
    helm = any_helm
    helm.install("web")
    hook = path("pods", helm.namespace, "web-pre-upgrade")
    with helm.start(
        "upgrade", "web", GATEWAY, "--disable-openapi-validation", values={"hooks": {"pre-upgrade": "hold"}}
    ):
        pod = wait_until(lambda: client.find(hook))
        result = guardian.run("wait", "web", "--timeout=0s")
        assert result.code == 1
        assert "web-pre-upgrade (the pre-upgrade hook) is still running" in result.stdout
        assert "is still pending-upgrade" in result.stdout
        client.write_status(hook, pod_status(pod, "Succeeded"))
        assert guardian.run("wait", "web").code == 0


def test_a_failed_revision_fails_it_at_once_although_the_old_pods_are_ready(helm, guardian):
    helm.install("web", values={"password": "hunter2"})
    fail_upgrade(helm, "web", values={"password": "hunter2"})
    result = guardian.run("wait", "web")
    assert result.code == 1
    assert "Revision 2 failed" in result.stdout
    assert "hunter2" not in result.stdout + result.stderr
    assert not list(guardian.home.rglob("*.db"))


def test_it_cannot_pass_what_it_may_not_read_or_what_is_not_there(any_helm, plane, guardian):
    any_helm.install("web")
    grant(plane.client, any_helm.namespace, user("dave"), ("secrets configmaps services serviceaccounts", "list"))
    result = guardian.using(plane.kubeconfig("dave")).run("wait", "web")
    assert result.code == 2
    assert "cannot read deployments.apps" in result.stdout
    assert "no release named wbe" in guardian.run("wait", "wbe").error()


def states(result):
    return {each["object"]["name"]: each["state"] for each in result.json["objects"]}


def test_a_deploy_that_was_rolled_back_passes_only_if_the_rollback_is_named(helm, guardian):
    helm.install("web", values=only())
    flags = "--set=replicas=-1", "--disable-openapi-validation", helm.atomic
    helm.run("upgrade", "web", GATEWAY, *flags, check=False)
    assert helm.status("web") == "deployed"

    result = guardian.run("wait", "web", "-o", "json")
    assert (result.code, result.json["result"], result.json["revision"]) == (1, "failed", 3)
    assert result.json["message"].endswith("revision 3 is a rollback. To wait for that, add --revision 3.")
    assert guardian.run("wait", "web", "--revision=3").code == 0
    early = guardian.run("wait", "web", "--revision=4", "--timeout=0s")
    assert (early.code, "does not exist after 0s; the newest is 3" in early.stdout) == (1, True)

    helm.run("rollback", "web", "1")
    assert guardian.run("wait", "web").code == 0


def test_only_a_container_without_a_probe_must_stay_up(any_helm, client, guardian):
    probed = workload("Deployment", "probed", container={"readinessProbe": {"tcpSocket": {"port": 80}}})
    any_helm.install("web", values={"holdPods": True, "extraObjects": [probed]})
    pod = held_pod(any_helm, "example.invalid/gateway:1")
    put_in_state(any_helm, pod, None)
    with waiting(guardian, "--stable-for=1h", "--grace=0s") as process:
        wait_until(lambda: "/probed is ready\n" in process.output)
        wait_until(lambda: "/web is ready, and must stay so for 1h, as a container has no readiness" in process.output)
        put_in_state(any_helm, pod, CRASHING)
        assert process.wait() == 1
    assert "is in a crash loop" in process.output


def test_a_failed_resource_fails_it_and_what_it_cannot_judge_is_named(any_helm, client, plane, guardian):
    widget, role = define_kind(client, "wait.example.com"), cluster_role(any_helm.namespace)
    any_helm.install("web", values=only(widget, role))
    grant(client, any_helm.namespace, user("carol"), ("*", "list"))
    result = guardian.using(plane.kubeconfig("carol")).run("wait", "web", "-o", "json")
    assert (result.code, states(result)) == (
        0,
        {"web": "current", "knob": "unchecked", any_helm.namespace: "unchecked"},
    )
    assert "Unchecked: " in result.json["message"]

    knob = path("widgets", any_helm.namespace, "knob", api_version=widget["apiVersion"])
    client.write_status(knob, {"phase": "Failed"})
    failed = guardian.run("wait", "web", "--grace=0s")
    assert (failed.code, "its phase is Failed" in failed.stdout) == (1, True)
    client.write_status(knob, {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})
    ready = guardian.run("wait", "web", "-o", "json")
    assert (ready.code, states(ready)) == (0, {"web": "current", "knob": "current"})


@pytest.mark.parametrize(("phase", "code", "state"), [("Failed", 1, "failed"), ("Succeeded", 0, "current")])
def test_a_job_that_its_time_to_live_removed_counts_as_it_ended(any_helm, client, guardian, phase, code, state):
    pod = {"restartPolicy": "Never", "containers": [{"name": "app", "image": "example.invalid/migrate:1"}]}
    template = {"metadata": {"labels": {HOLD: "true"}}, "spec": pod}
    spec = {"ttlSecondsAfterFinished": 0, "backoffLimit": 0, "template": template}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate"}, "spec": spec}
    any_helm.install("web", values=only(job))
    pod = held_pod(any_helm, "example.invalid/migrate:1")
    client.write_status(path("pods", any_helm.namespace, pod["metadata"]["name"]), pod_status(pod, phase))
    wait_until(lambda: not client.find(path("jobs", any_helm.namespace, "migrate")))

    result = guardian.run("wait", "web", "-o", "json")
    assert (result.code, states(result)["migrate"]) == (code, state)
