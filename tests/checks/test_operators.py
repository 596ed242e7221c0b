"""Workloads that an operator made from one of a release's custom resources."""

from sandbox.client import path
from sandbox.helm import GATEWAY
from sandbox.kubelet import HOLD
from sandbox.waiting import wait_until
from tests.checks.test_workloads import captured, write_pods
from tests.support.arrange import define_kind
from tests.support.dependencies import found, only, workload

AT_ONCE = [{"name": "at-once", "check": ["DependencyMissing", "WorkloadFailing"], "for": "0s"}]


def install_widget(helm, client, **spec):
    widget = define_kind(client, "operators.example.com") | {"spec": spec}
    helm.run("upgrade", "--install", "app", GATEWAY, "--disable-openapi-validation", values=only(widget))
    return client.get(path("widgets", helm.namespace, "knob", api_version=widget["apiVersion"]))


def operate(client, widget, name, *labels):
    """Creates a Deployment as the Widget's operator would."""
    owner = {key: widget[key] for key in ("apiVersion", "kind")} | {k: widget["metadata"][k] for k in ("name", "uid")}
    deployment = workload("Deployment", name)
    deployment["metadata"]["ownerReferences"] = [owner]
    deployment["spec"]["template"]["metadata"]["labels"] |= dict.fromkeys(labels, "yes")
    client.create(path("deployments", widget["metadata"]["namespace"]), deployment)


def test_the_daemon_follows_a_workload_that_appears_later_and_misses_it(any_helm, client, namespace, run):
    widget = install_widget(any_helm, client)
    daemon = run(rules=AT_ONCE)
    daemon.settle()
    assert daemon.states() == []

    operate(client, widget, "data-plane", HOLD)
    write_pods(any_helm, "data-plane", 1, captured("crashloop.waiting-CrashLoopBackOff"))
    failing = daemon.wait_notified("firing WorkloadFailing app")
    assert (failing["object"]["name"], failing["cause"]) == ("data-plane", "crash-loop")

    client.delete(path("deployments", namespace, "data-plane"))
    missing = daemon.wait_notified("firing DependencyMissing app")
    assert (missing["object"]["name"], missing["cause"], missing["down"]) == ("data-plane", "operator-made", True)

    operate(client, widget, "data-plane-v2")
    daemon.wait_notified("resolved DependencyMissing app")


def test_a_workload_that_goes_because_its_owner_was_changed_is_not_missed(any_helm, guardian, client, namespace):
    operate(client, install_widget(any_helm, client, enabled=True), "first")
    guardian.check().assert_quiet()

    widget = install_widget(any_helm, client, enabled=False)
    guardian.check().assert_quiet()
    client.delete(path("deployments", namespace, "first"))
    guardian.check().assert_quiet()

    operate(client, widget, "second")
    guardian.check().assert_quiet()
    client.delete(path("deployments", namespace, "second"))
    wait_until(lambda: found(guardian.check()) == {("DependencyMissing", "second", "operator-made")})


def test_a_workload_is_not_missed_while_its_owner_is_well_or_complete(any_helm, guardian, client, namespace):
    widget = install_widget(any_helm, client)
    address = path("widgets", namespace, "knob", api_version=widget["apiVersion"])

    def found_with(status):
        client.write_status(address, status)
        return found(guardian.check())

    operate(client, widget, "worker")
    assert found_with({"conditions": [{"type": "Ready", "status": "True"}]}) == set()
    client.delete(path("deployments", namespace, "worker"))
    guardian.check().assert_quiet()

    assert found_with({"readyReplicas": 1}) == {("DependencyMissing", "worker", "operator-made")}
    assert found_with({"readyReplicas": 0}) == set()
    assert found_with({"conditions": None}) == {("DependencyMissing", "worker", "operator-made")}
    assert found_with({"phase": "Completed"}) == set()
    assert found_with({"phase": None}) == set()  # What a finished run had is not expected of the next.
