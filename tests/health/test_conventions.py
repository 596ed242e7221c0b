import pytest

from guardian.checks.workloads.check import judge_workload
from guardian.core.view import LiveObject
from guardian.health.custom import custom_resource
from tests.support.scenario import APP, RUNNING, T0, Scenario, view

GATEWAY, ROUTE = "Gateway.gateway.networking.k8s.io", "HTTPRoute.gateway.networking.k8s.io"
PROMETHEUS, KAFKA = "Prometheus.monitoring.coreos.com", "Kafka.kafka.strimzi.io"
CONFIG, OTHER = "DeploymentConfig.apps.openshift.io", "Widget.example.com"
INGRESS, RABBIT = "IngressController.operator.openshift.io", "RabbitmqCluster.rabbitmq.com"
PROVIDER, MACHINE = "Provider.pkg.crossplane.io", "VirtualMachine.kubevirt.io"
MONITOR, LISTENERS = "ServiceMonitor.monitoring.coreos.com", "XListenerSet.gateway.networking.x-k8s.io"


def says(*conditions, generation=2, **more):
    """Each condition is its type, its status and perhaps a reason."""
    fields = [dict(zip(("type", "status", "reason"), each.split(), strict=False)) for each in conditions]
    return {"conditions": [each | {"observedGeneration": generation} for each in fields], **more}


def behind(*conditions, **more):
    """A status whose own generation is behind, and whose conditions have none."""
    return says(*conditions, generation=None, observedGeneration=1, **more)


def health_of(kind, status, metadata=(), **spec):
    name, _, group = kind.partition(".")
    metadata = {"generation": 2, "managedFields": [{"subresource": "status"}], **dict(metadata)}
    return custom_resource(
        {"apiVersion": f"{group}/v1", "kind": name, "metadata": metadata, "spec": spec, "status": status}
    )


def state_of(health):
    if verdict := health and judge_workload(health, T0):
        return verdict.check.object_state
    return "present" if health is None or health.unproven else "healthy"


@pytest.mark.parametrize(
    ("kind", "status", "words"),
    [
        (GATEWAY, says("Accepted True", "Programmed False Invalid"), "Programmed=False (Invalid)"),
        (GATEWAY, says("Programmed True", listeners=[says("ResolvedRefs False", name="tls")]), "its listener tls"),
        (ROUTE, {"parents": [says("Accepted True"), says("ResolvedRefs False", parentRef={"name": "a"})]}, "parent a"),
        (ROUTE, {"parents": [says("Accepted False", parentRef={"name": "no name!"})]}, "for one parent"),
        (PROMETHEUS, says("Available False NoPodReady"), "Available=False (NoPodReady)"),
        (CONFIG, says("Available False", generation=None, observedGeneration=2), "Available=False"),
        (KAFKA, says("NotReady True TimeoutException"), "NotReady=True"),
        ("Route.route.openshift.io", {"ingress": [says("Admitted False", routerName="default")]}, "router default"),
        ("RabbitmqCluster.rabbitmq.com", says("ClusterAvailable False"), "ClusterAvailable=False"),
        ("Provider.pkg.crossplane.io", says("Healthy False"), "Healthy=False"),
        ("SealedSecret.bitnami.com", says("Synced False"), "Synced=False"),
        (OTHER, says("Ready False", generation=None, observedGeneration=1), "it is not Ready"),
        (OTHER, says("Ready False", generation=0), "it is not Ready"),
    ],
)
def test_a_condition_that_marks_an_outage_is_named(kind, status, words):
    verdict = judge_workload(health_of(kind, status), T0)
    assert (verdict.check, verdict.diagnosis.cause) == ("WorkloadUnavailable", "not-ready")
    assert words in verdict.summary


@pytest.mark.parametrize(
    ("kind", "status", "spec", "state"),
    [
        (GATEWAY, says("Accepted True", "Programmed True"), {}, "healthy"),
        (GATEWAY, says("Accepted Unknown Pending", generation=None), {}, "present"),
        (GATEWAY, says("Accepted True", "Programmed False Pending"), {}, "present"),
        (GATEWAY, says("Programmed False Invalid", generation=1), {}, "present"),
        (GATEWAY, says("Programmed True", generation=1), {}, "present"),
        (ROUTE, {"parents": [says("Accepted False", generation=1), says("Accepted True")]}, {}, "healthy"),
        (ROUTE, {"parents": [7, {"conditions": "none"}]}, {}, "present"),
        (PROMETHEUS, says("Available Degraded"), {}, "present"),
        (PROMETHEUS, says("Available False"), {"paused": True}, "present"),
        (CONFIG, says("Available False"), {"replicas": 0}, "present"),
        (CONFIG, says("Available False"), {"test": True}, "present"),
        (KAFKA, says("Ready True", "Warning True"), {}, "healthy"),
        (KAFKA, says("NotReady True Creating"), {}, "present"),
        ("KafkaRebalance.kafka.strimzi.io", says("NotReady True"), {}, "present"),
        (OTHER, says("Ready False", generation=1), {}, "present"),
        (OTHER, says("Available False", observedGeneration=2), {}, "present"),
        (OTHER, says("Broken True", observedGeneration=2), {"suspend": True}, "present"),
    ],
)
def test_idle_starting_outdated_and_unknown_conditions_raise_nothing(kind, status, spec, state):
    assert state_of(health_of(kind, status, **spec)) == state


def outcome(health):
    """Returns the finding's cause, or else what `wait` makes of the resource."""
    if verdict := health and judge_workload(health, T0):
        assert verdict.check == ("WorkloadUnavailable" if verdict.diagnosis.cause == "not-ready" else "RolloutStalled")
        return verdict.diagnosis.cause
    if health and not health.is_current:
        return "unsettled"
    return (health and health.note) or "unchecked"


@pytest.mark.parametrize(
    ("kind", "place", "others", "bad", "expected", "twin"),
    [
        (GATEWAY, "", [], "Accepted False InvalidParameters", "not-ready", "Accepted True ListenersNotValid"),
        (GATEWAY, "listeners", ["Accepted True"], "Conflicted True", "not-ready", "Conflicted False NoConflicts"),
        (ROUTE, "parents", ["Accepted True"], "PartiallyInvalid True", "not-ready", "ResolvedRefs True"),
        ("BackendTLSPolicy.gateway.networking.k8s.io", "ancestors", [], "Accepted False", "not-ready", "Accepted True"),
        (LISTENERS, "", [], "Accepted False NotAllowed", "not-ready", "Accepted True"),
        (LISTENERS, "listeners", ["Accepted True"], "Conflicted True", "not-ready", "Conflicted False"),
        (PROMETHEUS, "", ["Available True"], "Reconciled False", "reconcile-failed", "Reconciled True IgnoredFields"),
        (PROMETHEUS, "", ["Reconciled True"], "Available False", "not-ready", "Available True"),
        (PROMETHEUS, "", ["Reconciled True"], "Available Degraded", "unsettled", "Available True"),
        (MONITOR, "bindings", [], "Accepted False", "not-ready", "Accepted True"),
        (CONFIG, "", ["Available True"], "Progressing False ProgressDeadlineExceeded", "stalled", "Progressing True"),
        (CONFIG, "", ["Available True"], "Progressing False RolloutCancelled", "unsettled", "Progressing True"),
        (
            CONFIG,
            "",
            ["Available True"],
            "Progressing True ReplicationControllerUpdated",
            "unsettled",
            "Progressing True NewReplicationControllerAvailable",
        ),
        (INGRESS, "", [], "Admitted False", "not-ready", "Admitted True"),
        (INGRESS, "", ["Degraded False"], "Available False", "not-ready", "Available True"),
        (INGRESS, "", ["Available True"], "Degraded True", "not-ready", "Degraded False"),
        (INGRESS, "", ["Available True"], "Progressing True", "unsettled", "Progressing False"),
        ("Route.route.openshift.io", "ingress", [], "Admitted False", "not-ready", "Admitted True"),
        (KAFKA, "", ["Warning True"], "NotReady True TimeoutException", "not-ready", "Ready True"),
        ("KafkaRebalance.kafka.strimzi.io", "", [], "NotReady True", "unchecked", "Ready True"),
        (RABBIT, "", ["NoWarnings False"], "ClusterAvailable False", "not-ready", "ClusterAvailable True"),
        (RABBIT, "", ["ClusterAvailable True"], "ReconcileSuccess False", "reconcile-failed", "ReconcileSuccess True"),
        (PROVIDER, "", ["Healthy True"], "Installed False UnpackingPackage", "reconcile-failed", "Installed True"),
        (PROVIDER, "", ["Healthy True"], "Installed False InactivePackageRevision", "unsettled", "Installed True"),
        ("Function.pkg.crossplane.io", "", ["Installed True"], "Healthy False", "not-ready", "Healthy True"),
        ("Configuration.pkg.crossplane.io", "", ["Installed True"], "Healthy Unknown", "unsettled", "Healthy True"),
        ("Bucket.s3.aws.upbound.io", "", ["Ready True"], "Synced False", "reconcile-failed", "Synced True"),
        ("Release.helm.crossplane.io", "", ["Ready True"], "Synced False", "reconcile-failed", "Synced True"),
        ("SealedSecret.bitnami.com", "", [], "Synced False", "not-ready", "Synced True"),
        (OTHER, "", ["Ready True"], "Reconciling True", "unsettled", "Reconciling False"),
        (OTHER, "", ["Ready True"], "Stalled True", "stalled", "Stalled False"),
        (OTHER, "", [], "Ready False", "not-ready", "Ready True"),
    ],
)
def test_each_condition_and_its_harmless_twin(kind, place, others, bad, expected, twin):
    statuses = (says(*others, each) for each in (bad, twin))
    found = [outcome(health_of(kind, {place: [status]} if place else status)) for status in statuses]
    assert found == [expected, "ready"]


@pytest.mark.parametrize(
    ("kind", "status", "expected"),
    [
        (RABBIT, behind("ClusterAvailable False", "ReconcileSuccess False"), "not-ready"),
        (RABBIT, behind("ClusterAvailable True", "ReconcileSuccess False"), "reconcile-failed"),
        (RABBIT, behind("ClusterAvailable True", "ReconcileSuccess True"), "not-observed"),
        (KAFKA, behind("NotReady True"), "not-ready"),
        (KAFKA, behind("ReconciliationPaused True"), "suspended"),
        (CONFIG, behind("Available True", "Progressing False ProgressDeadlineExceeded"), "not-observed"),
        (OTHER, behind(phase="Failed"), "not-ready"),
        (OTHER, behind(phase="Completed"), "not-observed"),
        (OTHER, says("Ready False", phase="Succeeded"), "complete"),
        (OTHER, says("Completed True", phase="Failed"), "not-ready"),
        (OTHER, says("Complete True"), "complete"),
        (OTHER, says("Complete True", generation=1), "unchecked"),
        (OTHER, says("Complete False"), "unchecked"),
        (OTHER, says("Ready True", "Synced False", "Degraded True"), "ready"),
        (OTHER, says("Reconciling True"), "unsettled"),
        (OTHER, says("Reconciling False"), "unchecked"),
        (OTHER, {"phase": "Ready"}, "ready"),
        (OTHER, says("Ready False", phase="Ready"), "not-ready"),
        (MACHINE, behind("Ready False VMINotExists", printableStatus="Stopped"), "suspended"),
        (MACHINE, says("Ready False", printableStatus="CrashLoopBackOff"), "not-ready"),
        (MACHINE, says("Ready False", "Paused True PausedByUser", printableStatus="Paused"), "suspended"),
        (MACHINE, says("Ready False", "Paused True PausedIOError", printableStatus="Paused"), "not-ready"),
        (MACHINE, behind("Ready True", "RestartRequired True", desiredGeneration=2), "ready"),
        (MACHINE, behind("Ready True", desiredGeneration=1), "not-observed"),
    ],
)
def test_generations_phases_and_stops(kind, status, expected):
    assert outcome(health_of(kind, status)) == expected


@pytest.mark.parametrize(
    ("kind", "place", "key", "on", "off"),
    [
        (KAFKA, "annotations", "strimzi.io/pause-reconciliation", "true", "false"),
        (PROVIDER, "annotations", "crossplane.io/paused", "true", "false"),
        ("Cluster.postgresql.cnpg.io", "annotations", "cnpg.io/hibernation", "on", "off"),
        ("Kibana.kibana.k8s.elastic.co", "annotations", "eck.k8s.elastic.co/managed", "false", "true"),
        (RABBIT, "labels", "rabbitmq.com/pauseReconciliation", "true", "false"),
    ],
)
def test_a_resource_that_is_paused_by_its_metadata_is_no_fault(kind, place, key, on, off):
    found = [outcome(health_of(kind, behind(), {place: {key: value}})) for value in (on, off)]
    assert found == ["suspended", "not-observed"]


def test_a_complete_resource_is_still_missed_and_a_failure_of_an_older_spec_is_not_final():
    assert not health_of(OTHER, {"phase": "Succeeded"}).finished
    assert health_of(OTHER, {"phase": "Failed"}).failed
    assert not health_of(OTHER, behind(phase="Failed")).failed


@pytest.mark.parametrize(("replicas", "is_current"), [(0, True), (1, False)])
def test_a_resource_that_is_not_available_has_rolled_out_only_if_it_wants_no_pods(replicas, is_current):
    assert health_of(CONFIG, says("Available False"), replicas=replicas).is_current is is_current


def test_an_edit_does_not_end_an_incident_before_the_controller_has_reported_on_it():
    scenario = Scenario("rules: [{name: at-once, for: 0s}]")

    def see(status):
        return scenario.see(
            view("deployed", objects=RUNNING | {APP: LiveObject("app", health=health_of(GATEWAY, status))})
        )

    assert see(says("Programmed False")) == {"WorkloadUnavailable": "firing"}
    assert see(says("Programmed False", generation=1)) == {"WorkloadUnavailable": "firing"}
    assert see(says("Programmed True")) == {}
