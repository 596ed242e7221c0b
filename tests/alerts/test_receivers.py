"""Which receivers are notified, how often, and what a notice must never contain."""

import base64
import json
from dataclasses import replace

from sandbox.client import path
from sandbox.helm import kubectl
from sandbox.waiting import wait_until
from tests.support.arrange import read_record, store_record


def test_a_dead_receiver_delays_no_other_and_gets_everything_later(any_helm, client, namespace, new_receiver, run):
    hung, failing, picky, unasked = (new_receiver() for _ in range(4))
    urls = {"hung": hung.url, "failing": failing.url, "picky": picky.url, "unasked": unasked.url}
    rule = {"name": "ours", "notify": ["hook", "hung", "failing", "picky"], "labels": {"team": "edge"}}
    any_helm.install("web")
    daemon = run(
        "--no-events", receivers=[{"name": n, "webhook": {"url": url}} for n, url in urls.items()], rules=[rule]
    )

    with hung.breaking("hang"), failing.breaking(503), picky.breaking(400):
        client.delete(path("services", namespace, "web"))
        daemon.wait_notified("firing ObjectMissing web")
        any_helm.upgrade("web")
        daemon.wait_notified("resolved ObjectMissing web")
        wait_until(lambda: daemon.metric("guardian_receiver_up", receiver="failing") == 0)
        wait_until(lambda: daemon.metric("guardian_notifications_total", receiver="picky", result="rejected") == 2)
        assert daemon.metric("guardian_notifications_pending", receiver="hung") == 2
    daemon.wait_delivered()

    assert hung.bodies == failing.bodies == daemon.hook.bodies
    assert [(body["status"], body["labels"]) for body in hung.bodies] == [
        ("firing", {"team": "edge"}),
        ("resolved", {"team": "edge"}),
    ]
    assert picky.posts == unasked.posts == []
    assert daemon.metric("guardian_receiver_up", receiver="failing") == 1
    assert not [e for e in client.items(path("events", namespace)) if e["metadata"]["name"].startswith("helm-guardian")]


def test_old_debris_and_a_mass_deletion_are_one_summary_each_in_chat(any_helm, client, namespace, new_receiver, run):
    chat = new_receiver()
    any_helm.install("web")
    body = read_record(any_helm, "web", 1)
    for number in range(20):
        store_record(any_helm, {**body, "name": f"failed-{number}", "manifest": ""}, 1, "failed")
        store_record(any_helm, {**body, "name": f"app-{number}"}, 1, "deployed")  # they share the objects of web
    daemon = run("--cluster-name=sandbox", receivers=[{"name": "chat", "apprise": {"url": f"json://{chat.address}"}}])
    daemon.settle()
    assert [message["title"] for message in chat.bodies] == ["[sandbox] 20 Helm releases: 20 ReleaseFailed firing"]

    client.delete(path("services", namespace, "web"))
    wait_until(lambda: len(daemon.notified()) == 41)
    daemon.wait_delivered()

    [_, message] = chat.bodies
    assert (message["title"], message["type"]) == ("[sandbox] 21 Helm releases: 21 ObjectMissing firing", "failure")
    assert "and 6 more" in message["message"]


def test_passwords_in_values_and_in_receivers_urls_show_nowhere(
    any_helm, client, namespace, home, laptop, new_receiver, run, tmp_path
):
    password, token = "hunter2-of-the-release", "t0ken-of-the-receiver"
    flaky, url_file = new_receiver(), tmp_path / "url"
    url_file.write_text(f"http://me:{token}@{flaky.address}/{token}?key={token}\n")
    receivers = [
        {"name": "webhook", "webhook": {"urlFile": str(url_file)}},
        {"name": "pager", "alertmanager": {"url": f"{flaky.url}/{token}"}},
        {"name": "chat", "apprise": {"url": f"json://me:{token}@{flaky.address}/{token}"}},
    ]
    daemon = run(receivers=receivers)
    any_helm.install("web", "--description", password, values={"password": password})
    daemon.wait_logged("web", "installed")
    with flaky.breaking(500):
        client.delete(path("secrets", namespace, "web"))
        wait_until(lambda: sum(not sample.value for sample in daemon.samples("guardian_receiver_up")) == 3)
    daemon.wait_delivered()
    daemon.write_rules({"receivers": [{"name": "typo", "webhook": {"url": f"htp://{flaky.address}/{token}"}}]})
    wait_until(lambda: daemon.metric("guardian_rules_reload_success") == 0)

    [post] = [post for post in flaky.posts if post.path == f"/{token}?key={token}"]
    assert {name.lower(): value for name, value in post.headers.items()}["authorization"] == (
        "Basic " + base64.b64encode(f"me:{token}".encode()).decode()
    )
    stored = [client.items(path(plural, place)) for plural in ("configmaps", "events") for place in (home, namespace)]
    shown = {
        "log": daemon.log,
        "trail": daemon.trail(),
        "metrics": daemon.get("/metrics").data.decode(),
        "report": daemon.report(),
        "cluster": stored,
        "messages": flaky.bodies + daemon.hook.bodies,
        "history": laptop.history(),
    }
    for place, content in shown.items():
        for secret in (password, base64.b64encode(password.encode()).decode(), token):
            assert secret not in json.dumps(content), place


def test_kubectl_describe_shows_the_events_on_a_record_and_on_a_memory(any_helm, plane, client, namespace, home, run):
    def described(place, *what):
        return kubectl(plane, "describe", "configmap", "-n", place, *what).partition("\nEvents:")[2]

    replace(any_helm, driver="configmap").install("web")
    run()
    client.delete(path("services", namespace, "web"))
    wait_until(lambda: "ObjectMissing" in described(namespace, "sh.helm.release.v1.web.v1"), what="the record's Event")

    client.delete(path("namespaces", name=namespace))  # A terminating namespace refuses Events.
    wait_until(lambda: "helm-guardian" in described(home, "-l", "helm-guardian/role=memory"), what="the memory's Event")
