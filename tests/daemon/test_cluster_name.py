"""Everything that a daemon says names its cluster."""

from sandbox.client import path
from sandbox.waiting import wait_until


def test_a_name_is_on_reports_metrics_the_trail_and_the_page_and_commands_learn_it(any_helm, client, laptop, run):
    any_helm.install("web")
    client.delete(path("services", any_helm.namespace, "web"))
    daemon = run("--cluster-name=prod-eu", rules=[{"check": "ObjectMissing", "labels": {"cluster": "ours"}}])
    daemon.wait_notified("firing ObjectMissing web")

    assert daemon.report()["cluster"] == "prod-eu"
    assert {entry["cluster"] for entry in wait_until(daemon.trail)} == {"prod-eu"}
    assert "<b>prod-eu</b>" in daemon.get("/").data.decode()
    labels = {(s.name == "guardian_finding", s.labels["cluster"]) for s in daemon.metrics() if "guardian" in s.name}
    assert labels == {(False, "prod-eu"), (True, "ours")}
    assert laptop.check().json["cluster"] == "prod-eu"
    assert laptop.check("--cluster-name=mine").json["cluster"] == "mine"
    assert laptop.run("history", "-o", "json").json["cluster"] == "prod-eu"
    assert "Cluster: prod-eu (context " in laptop.run("check").stdout


def test_without_a_name_the_short_identity_stands_in_but_never_on_metrics(client, guardian, run):
    short = client.get(path("namespaces", name="kube-system"))["metadata"]["uid"][:8]
    assert guardian.run("check").stdout.startswith("Context: ")
    daemon = run()

    assert daemon.report()["cluster"] == short
    assert [guardian.check(*flags).json["cluster"] for flags in ((), ("--state=none",))] == [short, short]
    assert not [sample for sample in daemon.metrics() if "cluster" in sample.labels]
    refused = guardian.run("check", "--cluster-name", "prod\nrm -rf")
    assert (refused.code, "a cluster's name has at most 100" in refused.stderr) == (2, True)
