import pytest

from guardian.checks.workloads.check import judge_workload
from guardian.core.view import LiveObject
from guardian.health.custom import custom_resource
from tests.support.scenario import APP, RUNNING, T0, Scenario, view

GATEWAY, ROUTE = "Gateway.gateway.networking.k8s.io", "HTTPRoute.gateway.networking.k8s.io"
PROMETHEUS, KAFKA = "Prometheus.monitoring.coreos.com", "Kafka.kafka.strimzi.io"
CONFIG, OTHER = "DeploymentConfig.apps.openshift.io", "Widget.example.com"


def says(*conditions, generation=2, **more):
    """Each condition is its type, its status and perhaps a reason."""
    fields = [dict(zip(("type", "status", "reason"), each.split(), strict=False)) for each in conditions]
    return {"conditions": [each | {"observedGeneration": generation} for each in fields], **more}


def health_of(kind, status, **spec):
    name, _, group = kind.partition(".")
    metadata = {"generation": 2, "managedFields": [{"subresource": "status"}]}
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
        (PROMETHEUS, says("Available False"), {"paused": True}, "healthy"),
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
