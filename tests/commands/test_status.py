"""Whether the cluster is guarded, as the commands, the page, the metrics and the receivers tell it."""

import signal

from sandbox.admission import address
from sandbox.client import path
from sandbox.waiting import wait_until


def causes(user):
    result = user.run("status", "-o", "json")
    assert result.code == (1 if result.json["problems"] else 0)
    return [problem["cause"] for problem in result.json["problems"]]


def is_protected(user):
    return user.run("list", "-o", "json").releases["web"]["protected"]


def test_protection_counts_only_while_a_daemon_is_up_and_its_webhook_is_reached(
    any_helm, admission, browser, client, guard, laptop
):
    any_helm.install("web", values={"replicas": 0})
    rules = {"protect": [{"release": "web"}], "rules": [{"check": "WebhookUnreached", "for": "0s"}]}
    leader = guard(served=False, **rules)
    assert not is_protected(laptop)
    standby = guard(**rules)  # Only the standby is called.
    wait_until(lambda: is_protected(laptop), what="the probe to reach the standby")
    assert causes(laptop) == []
    assert "1 release: 1 protected, 1 backed up." in laptop.run("status").stdout

    configuration = path("validatingwebhookconfigurations", name=admission.name)
    webhooks = client.get(configuration)["webhooks"]
    for webhook in webhooks:
        del webhook["clientConfig"]["caBundle"]
    client.patch(configuration, {"webhooks": webhooks})
    leader.write_rules(rules | {"backup": [{"namespace": "prdo"}]})

    def is_unreached():
        leader.process.signal(signal.SIGHUP)  # for a scan
        return leader.metric("guardian_problem", cause="webhook-unreached")

    wait_until(is_unreached, what="the probe to fail")
    told = leader.wait_notified("firing WebhookUnreached helm-guardian")
    assert f"port {address(leader).partition(':')[2]}" in told["message"]
    wait_until(lambda: causes(laptop) == ["webhook-unreached", "matches-nothing"])
    assert not is_protected(laptop)
    for replica in (leader, standby):
        wait_until(lambda replica=replica: b"problem-webhook-unreached" in replica.get("/").data)
        assert b"Nothing is wrong" not in replica.get("/").data
        assert not replica.report()["releases"][0]["protected"]
    browser.open(leader.url)
    problems = laptop.run("status", "-o", "json").json["problems"]
    assert [text.partition(":")[0] for text in browser.texts(".problem")] == [each["cause"] for each in problems]

    standby.kill()
    leader.process.signal(signal.SIGTERM)
    wait_until(lambda: causes(laptop) == ["daemon-down"])
    for line in ("list", "check", "history", "explain web", "repair web --dry-run", "backup list"):
        assert "has been down since 20" in laptop.run(*line.split()).stderr, line


def test_a_check_does_not_wait_for_a_daemon_that_is_down(any_helm, client, laptop, namespace, run):
    any_helm.install("web", values={"replicas": 0})
    daemon = run(rules=[{"check": "ObjectMissing", "for": "1s"}])
    daemon.settle()
    daemon.terminate()
    client.delete(path("services", namespace, "web"))
    wait_until(lambda: laptop.check().code == 1, 20, what="a check that saves nothing to stop waiting")


def test_a_state_file_tells_whether_its_daemon_runs(guardian, run, tmp_path):
    file = tmp_path / "shared.db"
    user = guardian.with_variables(GUARDIAN_STATE=str(file))
    user.run("check")
    assert causes(user) == ["no-daemon"]
    daemon = run(f"--state={file}")
    assert causes(user) == []
    daemon.terminate()
    assert causes(user) == ["daemon-down"]


def test_an_installed_chart_whose_daemon_has_not_started_points_at_its_pods(guardian, installation):
    def hints(*flags):
        result = guardian.run("status", "-o", "json", *flags)
        assert result.code == 1
        return [problem["hint"] for problem in result.json["problems"] if problem["cause"] == "no-daemon"]

    assert "holds no store" in guardian.run("status", installation.state).error()
    installation.install()
    for flags in ((), (installation.state,)):
        assert any(hint.startswith(f"kubectl get pods -n {installation.namespace} ") for hint in hints(*flags))
    assert hints("--state=none") == ["guardian run --help"]
