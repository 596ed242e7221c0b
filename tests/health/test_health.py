import copy
import json
from dataclasses import replace
from pathlib import Path

import pytest

from guardian.checks.workloads.check import judge_workload
from guardian.core import ids
from guardian.core.health import Diagnosis, Health
from guardian.core.times import MINUTE, format_time, parse_time
from guardian.core.view import LiveObject
from guardian.health.pods import Event, diagnose_claim, diagnose_pod, read_event, refusal
from guardian.health.workloads import assess
from tests.support.scenario import APP, RUNNING, T0, Scenario, view

STATES = Path(__file__).parents[1] / "data/pod-states"
FAILING, UNAVAILABLE, STALLED = "WorkloadFailing", "WorkloadUnavailable", "RolloutStalled"
SCENARIOS = {
    "bad-command": (FAILING, "bad-command", "container app cannot start its command /no/such/binary"),
    "config-missing-secret": (FAILING, "missing-config", "container app needs the Secret absent"),
    "config-runasnonroot": (FAILING, "bad-config", "runAsNonRoot"),
    "crashloop": (FAILING, "crash-loop", "container app is in a crash loop with exit code 3"),
    "crashloop-exit0": (FAILING, "crash-loop", "exit code 0"),
    "healthy": None,
    "image-invalid-name": (FAILING, "image-invalid", "has an invalid image name"),
    "image-never-pull": (FAILING, "image-not-found", "may never pull localhost/absent:1"),
    "image-notfound": (FAILING, "image-not-found", "localhost:5998/nope:1"),
    "image-unreachable": (FAILING, "image-pull", "cannot pull the image localhost:5999/nope:1"),
    "init-fails": (FAILING, "crash-loop", "init container migrate is in a crash loop with exit code 1"),
    "init-fails.running-notready": (
        UNAVAILABLE,
        "init-running",
        "init container migrate has not finished",
    ),  # its first run, which may yet succeed
    "liveness-fails": (FAILING, "liveness-probe", "liveness probe"),
    "readiness-fails": (UNAVAILABLE, "readiness-probe", "readiness probe on /ready (connection refused)"),
    "unschedulable": (UNAVAILABLE, "unschedulable", "0/1 nodes are available: 1 Insufficient cpu"),
    "volume-missing": (FAILING, "volume", "the volume v will not mount, as the ConfigMap absent does not exist"),
}
CAPTURED = parse_time("2026-12-25T03:47:15Z")


def load(name):
    return json.loads((STATES / f"{name}.json").read_text())


def events_of(pod):
    return [
        read_event(e) for e in load("all-events")["items"] if e["involvedObject"].get("uid") == pod["metadata"]["uid"]
    ]


def with_pod(pod, events=()):
    return replace(assess(ids.POD, pod), diagnoses=tuple(filter(None, [diagnose_pod(pod, events)])))


@pytest.mark.parametrize("state", sorted(path.stem for path in STATES.glob("*.*.json")))
def test_every_state_that_a_real_kubelet_wrote_gets_its_verdict_and_cause(state):
    pod = load(state)
    verdict = judge_workload(with_pod(pod, events_of(pod)), CAPTURED)
    wanted = SCENARIOS.get(state) or SCENARIOS[state.partition(".")[0]]
    assert (verdict and (verdict.check, verdict.diagnosis and verdict.diagnosis.cause)) == (wanted and wanted[:2])
    assert wanted is None or wanted[2] in verdict.summary
    assert "boom" not in str(verdict)  # a termination message is the application's own text


def edited(state, edit):
    pod = load(state)
    edit(pod, pod["status"]["containerStatuses"][0])
    return pod


def test_out_of_memory_is_told_from_a_crash_and_a_sidecar_from_an_init_container():
    def edit(pod, status):
        status["lastState"]["terminated"].update(reason="OOMKilled", exitCode=137)
        pod["spec"]["initContainers"] = [
            {"name": "app", "restartPolicy": "Always", "resources": {"limits": {"memory": "64Mi"}}}
        ]
        pod["status"]["initContainerStatuses"] = pod["status"].pop("containerStatuses")

    pod = edited("crashloop.waiting-CrashLoopBackOff", edit)
    assert diagnose_pod(pod, ()).text == "sidecar app runs out of memory (limit 64Mi)"


@pytest.mark.parametrize(
    "edit",
    [
        lambda pod, status: pod["status"].update(phase="Failed", reason="Evicted"),
        lambda pod, status: pod["status"]["conditions"].append({"type": "DisruptionTarget", "status": "True"}),
        lambda pod, status: pod["metadata"].update(deletionTimestamp="2026-12-25T03:47:00Z"),
        lambda pod, status: status["state"]["waiting"].update(message="failed to sync secret cache: timed out"),
    ],
)
def test_what_the_cluster_did_to_a_pod_is_not_the_workloads_failure(edit):
    assert diagnose_pod(edited("config-missing-secret.waiting-CreateContainerConfigError", edit), ()) is None


def seeing(health):
    return view("deployed", objects=RUNNING | {APP: LiveObject("app", health=health)})


def test_a_finding_holds_steady_while_a_crash_looper_flickers_and_ends_once_it_stays_up():
    scenario = Scenario()
    scenario.now = CAPTURED
    states = ["waiting-CrashLoopBackOff", "running-ready", "terminated-Error", "waiting-CrashLoopBackOff"]
    for state in states:
        assert scenario.see(seeing(with_pod(load(f"crashloop.{state}")))) == {FAILING: "firing"}
    assert scenario.see(seeing(with_pod(load("crashloop.running-ready"))), after=2 * MINUTE) == {}
    assert scenario.events == ["installed", "firing", "resolved"]


def test_a_container_that_stumbles_and_recovers_never_fires():
    scenario = Scenario()
    crash = Diagnosis("crash-loop", "it crashes", fatal=True, since=scenario.now, recovery_time=5 * MINUTE)
    assert scenario.see(seeing(Health(1, 0, diagnoses=(crash,))), after=30) == {FAILING: "waiting"}
    up = Health(1, 1, diagnoses=(crash._replace(running=scenario.now),))
    assert scenario.see(seeing(up), after=4 * MINUTE) == {FAILING: "waiting"}
    assert scenario.see(seeing(up), after=2 * MINUTE) == {}


def test_a_slow_rollout_is_no_alarm_until_it_stops():
    scenario = Scenario()
    for step in range(6):
        rolling = Health(
            9, 8, scenario.now, stage=str(step), rolling="some pods updated", progress=scenario.now, deadline=True
        )
        assert scenario.see(seeing(rolling), after=5 * MINUTE) == {UNAVAILABLE: "waiting"}
    assert scenario.see(seeing(rolling), after=6 * MINUTE) == {UNAVAILABLE: "firing"}


def test_pods_that_could_not_be_read_leave_a_finding_as_it_was():
    scenario, crash = Scenario(), Diagnosis("crash-loop", "it crashes", fatal=True, since=T0 - 600)
    scenario.see(seeing(Health(1, 0, diagnoses=(crash,))))
    assert scenario.see(seeing(Health(1, 1, diagnoses=None))) == {FAILING: "firing"}


def workload(spec, **status):
    written = [{"time": format_time(T0), "subresource": "status"}]
    return {
        "metadata": {"generation": 2, "managedFields": written},
        "spec": spec,
        "status": {"observedGeneration": 2} | status,
    }


def says(kind, status, reason=""):
    return [{"type": kind, "status": status, "reason": reason, "message": "hunter2", "lastUpdateTime": format_time(T0)}]


WIDGET = ids.Kind("example.com", "Widget")
UPDATING = {"readyReplicas": 3, "updatedReplicas": 1, "currentRevision": "a", "updateRevision": "b"}
LATE = says("Progressing", "False", "ProgressDeadlineExceeded")
DAEMONS = {"desiredNumberScheduled": 3, "numberReady": 3, "updatedNumberScheduled": 1}
CASES = [
    (ids.DEPLOYMENT, workload({"replicas": 0}, conditions=LATE), None),
    (
        ids.DEPLOYMENT,
        workload({"replicas": 3}, readyReplicas=2, conditions=says("Progressing", "True", "NewReplicaSetAvailable")),
        UNAVAILABLE,
    ),
    (ids.DEPLOYMENT, workload({"replicas": 3}, readyReplicas=3, conditions=LATE), STALLED),
    (ids.DEPLOYMENT, workload({"replicas": 3}, conditions=LATE), UNAVAILABLE),
    (ids.DEPLOYMENT, workload({"replicas": 3, "paused": True}, readyReplicas=3, conditions=LATE), None),
    (ids.DEPLOYMENT, workload({"replicas": 3, "paused": True}, readyReplicas=2), UNAVAILABLE),
    (
        ids.DEPLOYMENT,
        workload({"replicas": 3}, readyReplicas=3, conditions=says("Progressing", "True", "ReplicaSetUpdated")),
        None,
    ),
    (ids.DEPLOYMENT, workload({"replicas": 3}, readyReplicas=3, observedGeneration=1), STALLED),
    (ids.REPLICA_SET, workload({"replicas": 1}, conditions=says("ReplicaFailure", "True", "FailedCreate")), FAILING),
    (ids.STATEFUL_SET, workload({"replicas": 3}, **UPDATING), STALLED),
    (
        ids.STATEFUL_SET,
        workload({"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 2}}}, **UPDATING),
        None,
    ),
    (ids.STATEFUL_SET, workload({"replicas": 3, "updateStrategy": {"type": "OnDelete"}}, **UPDATING), None),
    (ids.DAEMON_SET, workload({}, **DAEMONS), STALLED),
    (ids.DAEMON_SET, workload({"updateStrategy": {"type": "OnDelete"}}, **DAEMONS), None),
    (ids.JOB, workload({}, conditions=says("Failed", "True", "BackoffLimitExceeded")), FAILING),
    (ids.JOB, workload({}, active=1, failed=2), None),
    (ids.POD, workload({}, phase="Succeeded"), None),
    (ids.POD, workload({}, phase="Failed"), FAILING),
    (ids.POD, workload({}, phase="Failed", reason="Evicted"), UNAVAILABLE),
    (ids.CLAIM, workload({}, phase="Lost"), FAILING),
    (ids.CLAIM, workload({}, phase="Pending"), None),
    (ids.CLAIM, workload({"volumeName": "absent"}, phase="Pending"), UNAVAILABLE),
    (ids.ROLLOUT, workload({"replicas": 3}, readyReplicas=3, phase="Progressing"), STALLED),
    (
        ids.ROLLOUT,
        workload(
            {"replicas": 3},
            readyReplicas=3,
            phase="Progressing",
            canary={"currentStepAnalysisRunStatus": {"status": "Running"}},
        ),
        None,
    ),
    (ids.ROLLOUT, workload({"replicas": 0}, phase="Healthy", observedGeneration="7d9f8b"), None),
    (WIDGET, workload({}, conditions=says("Ready", "False")), UNAVAILABLE),
    (WIDGET, workload({"suspend": True}, conditions=says("Ready", "False")), None),
    (WIDGET, workload({}, conditions=says("Stalled", "True")), STALLED),
    (WIDGET, workload({}, observedGeneration=1), STALLED),
    (WIDGET, workload({}, observedGeneration=1) | {"metadata": {"generation": 2}}, None),
]


@pytest.mark.parametrize(("kind", "obj", "check"), CASES)
def test_a_status_that_has_stood_for_an_hour(kind, obj, check):
    verdict = judge_workload(assess(kind, obj), T0 + 3600)
    assert (verdict and verdict.check) == check
    assert "hunter2" not in str(verdict)


def mutations(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        original = node[key]
        if isinstance(original, dict | list):
            yield from mutations(original)
        for wrong in (None, "x", -1, 1.5, True, [], [None], {}, {"a": []}):
            node[key] = wrong
            yield
        node[key] = original


def test_no_wrongly_typed_field_breaks_a_verdict():
    tried = 0
    pods = [
        load(name)
        for name in (
            "liveness-fails.running-ready",
            "readiness-fails.running-notready",
            "image-notfound.waiting-ErrImagePull",
        )
    ]
    for kind, obj in [*((kind, copy.deepcopy(obj)) for kind, obj, _ in CASES), *((ids.POD, pod) for pod in pods)]:
        for _ in mutations(obj):
            health = assess(kind, obj) or Health()
            judge_workload(replace(health, diagnoses=tuple(filter(None, [diagnose_pod(obj, ())]))), CAPTURED)
            tried += 1
    assert tried > 5000


@pytest.mark.parametrize(
    ("message", "said"),
    [
        ('pods "a" is forbidden: exceeded quota: compute, requested: pods=1', "the quota compute"),
        (
            'pods "a" is forbidden: violates PodSecurity "restricted:latest": hunter2',
            "Pod Security (restricted:latest)",
        ),
        ('admission webhook "policy.example.com" denied the request: hunter2', "webhook policy.example.com"),
        ('Pod "a" is invalid: spec.env: Invalid value: "hunter2"', "refuses its pods"),
    ],
)
def test_a_refusal_is_named_without_quoting_it(message, said):
    assert said in refusal(message, None).text
    assert "hunter2" not in str(refusal(message, None))


def test_a_claim_that_waits_for_its_first_consumer_is_well():
    failed, waits = Event("ProvisioningFailed", "", "", 1, 1), Event("WaitForFirstConsumer", "", "", 2, 2)
    assert diagnose_claim([failed, waits]) is None
    assert diagnose_claim([failed, Event("ExternalProvisioning", "", "", 3, 3)]).fatal


def test_an_outage_that_gets_worse_goes_on_firing():
    scenario = Scenario()
    assert scenario.see(seeing(Health(1, 0, short_since=T0 - 3600))) == {UNAVAILABLE: "firing"}
    crash = Diagnosis("crash-loop", "it crashes", fatal=True, since=scenario.now)
    assert scenario.see(seeing(Health(1, 0, diagnoses=(crash,)))) == {FAILING: "firing"}
    assert "is replaced by the finding WorkloadFailing" in scenario.memory.trail[-1].message
    assert Scenario().see(seeing(Health(1, 0, short_since=T0 - 3600, diagnoses=(crash,)))) == {FAILING: "firing"}


def test_two_blips_do_not_add_up_to_an_alarm():
    scenario = Scenario()
    for _ in range(2):
        scenario.now += 3600
        assert scenario.see(seeing(Health(1, 0, short_since=scenario.now, flapped=scenario.now))) == {
            UNAVAILABLE: "waiting"
        }


def test_a_stuck_upgrade_names_the_new_pods_trouble_while_the_old_one_serves():
    scenario, waiting = Scenario(), Diagnosis("unschedulable", "no node can take the pod")
    health = Health(1, 1, rolling="1 of 1 pods updated", deadline=True, diagnoses=(waiting,))
    scenario.see(view("deployed", "pending-upgrade", objects=RUNNING | {APP: LiveObject("app", health=health)}))
    assert "no node can take the pod" in scenario.finding.message


def test_a_mount_that_has_worked_since_is_no_cause():
    pod = load("volume-missing.waiting-ContainerCreating")
    assert diagnose_pod(pod, [*events_of(pod), Event("Pulling", "", "app", CAPTURED, CAPTURED)]) is None
