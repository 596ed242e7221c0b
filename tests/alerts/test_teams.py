"""Each team gets its own findings and deploys, and one cause is one chat message."""

from sandbox.client import path
from sandbox.helm import kubectl
from sandbox.waiting import wait_until


def test_a_team_gets_its_own_labelled_findings_and_its_deploys(any_helm, client, namespace, new_receiver, run):
    team, deploys, other = new_receiver(), new_receiver(), new_receiver()
    client.patch(path("namespaces", name=namespace), {"metadata": {"labels": {"team": "shop"}}})
    any_helm.install("web", "--labels=example.com/owner=anna")
    receivers = [
        {
            "name": "team",
            "webhook": {"url": team.url},
            "match": {"namespaceSelector": "team=shop"},
            "minSeverity": "critical",
        },
        {"name": "other", "webhook": {"url": other.url}, "match": {"namespace": "elsewhere"}, "events": ["upgraded"]},
        {"name": "deploys", "webhook": {"url": deploys.url}, "events": ["upgraded", "silenced"], "findings": False},
    ]
    copied = {"namespace": ["team"], "release": ["example.com/owner"]}
    daemon = run(receivers=receivers, copyLabels=copied, rules=[{"check": "ObjectMissing", "for": "1s"}])
    client.delete(path("services", namespace, "web"))
    wait_until(lambda: team.bodies)
    labels = {"team": "shop", "example_com_owner": "anna"}
    assert daemon.metric("guardian_finding", **labels) == 1

    client.patch(path("namespaces", name=namespace), {"metadata": {"labels": {"team": "moved"}}})
    any_helm.upgrade("web")
    daemon.wait_notified("resolved ObjectMissing web")
    daemon.settle()
    assert [(body["status"], body["labels"]) for body in team.bodies] == [("firing", labels), ("resolved", labels)]
    [event] = deploys.bodies
    assert (event["status"], event["entry"]["event"], event["entry"]["revision"]) == ("event", "upgraded", 2)
    assert "finding" not in event
    assert other.bodies == []


def test_a_namespace_is_refused_for_all_its_releases_and_its_loss_is_one_message(
    any_helm, plane, namespace, laptop, new_receiver, guard
):
    names, chat = [f"app-{number}" for number in range(6)], new_receiver()
    for name in names:
        any_helm.install(name, values={"replicas": 0})
    receivers = [{"name": "chat", "apprise": {"url": f"json://{chat.address}"}}]
    daemon = guard(receivers=receivers, protect=[{"namespace": namespace}])
    refusal = kubectl(plane, "delete", "namespace", namespace, user="alice", check=False)
    assert f"protects {', '.join(f'{namespace}/{name}' for name in names)}." in refusal
    assert f"guardian silence {' '.join(names)} --allow-removal -n {namespace}" in refusal

    reloads = daemon.metric("guardian_rules_reloads_total")
    daemon.write_rules({"receivers": receivers})
    wait_until(lambda: daemon.metric("guardian_rules_reloads_total") != reloads)
    wait_until(lambda: chat.bodies)  # The end of all protection is an alert too.
    kubectl(plane, "delete", "namespace", namespace, "--wait=false", user="alice")
    for name in names:
        daemon.wait_notified(f"firing ReleaseVanished {name}")
    daemon.settle()
    [message] = [body["message"] for body in chat.bodies[1:]]
    assert message.startswith(f"The namespace {namespace} was deleted by alice, and took 6 releases with it.")
