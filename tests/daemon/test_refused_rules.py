"""Rules that are refused, or that end all protection, while the daemon's pods are replaced."""

from sandbox.client import path
from sandbox.waiting import wait_until

REFUSED, ENDED = "RulesRefused helm-guardian", "ProtectionEnded helm-guardian"


def test_a_typo_is_announced_once_and_a_new_pod_guards_by_the_last_good_rules(any_helm, client, home, namespace, run):
    any_helm.install("web")
    good = {"rules": [{"name": "ours", "check": "ObjectMissing", "severity": "info"}]}
    daemon = run(**good)

    daemon.write_rules({**good, "protcet": []})
    message = daemon.wait_notified(f"firing {REFUSED}")["message"]
    assert "rules.yaml:1:" in message
    assert "did you mean 'protect'?" in message
    wait_until(lambda: [event for event in client.items(path("events", home)) if event["reason"] == "RulesRefused"])
    assert daemon.terminate() == 0
    daemon.start().wait_ready().wait_watching()

    assert daemon.metric("guardian_rules_reload_success") == 0
    client.delete(path("services", namespace, "web"))
    assert daemon.wait_notified("firing ObjectMissing web")["rule"] == "ours"
    daemon.write_rules(good)
    daemon.wait_notified(f"resolved {REFUSED}")
    assert daemon.notified() == [f"firing {REFUSED}", "firing ObjectMissing web", f"resolved {REFUSED}"]


def test_refused_rules_end_a_daemon_that_has_none_to_fall_back_on_or_was_told_not_to(run):
    first = run(protcet=[], ready=False)
    assert first.process.wait() == 2
    assert "did you mean 'protect'?" in first.log

    assert run().terminate() == 0
    assert run("--no-keep-last-rules", protcet=[], ready=False).process.wait() == 2


def test_an_emptied_file_is_announced_to_the_receivers_that_it_has_removed(namespace, run):
    guarding = {"protect": [{"namespace": namespace}], "backup": [{"namespace": namespace}]}
    daemon = run(**guarding)
    daemon.write_rules({**guarding, "protect": [{"namespace": "another"}]})
    daemon.settle()
    assert (daemon.notified(), daemon.metric("guardian_protection_ended")) == ([], 0)

    daemon.rules_file.write_text("")
    message = daemon.wait_notified(f"firing {ENDED}")["message"]
    assert "no longer protect any release or name any receiver" in message
    assert daemon.metric("guardian_protection_ended") == 1

    daemon.write_rules(guarding)
    daemon.wait_notified(f"resolved {ENDED}")


def test_protection_that_ends_while_no_daemon_runs_is_announced_too(namespace, run):
    daemon = run(protect=[{"namespace": namespace}])
    assert daemon.terminate() == 0
    daemon.write_rules({})
    assert daemon.start().wait_notified(f"firing {ENDED}")["cause"] == "protect"


def test_a_misspelt_receiver_gets_its_resolve_once_the_typo_is_fixed(any_helm, client, namespace, run):
    any_helm.install("web")
    daemon = run()
    client.delete(path("services", namespace, "web"))
    daemon.wait_notified("firing ObjectMissing web")
    daemon.wait_delivered()
    assert daemon.terminate() == 0
    daemon.rules_file.write_text(daemon.rules_file.read_text().replace("webhook", "webhok"))
    daemon.start().wait_ready().wait_watching()

    any_helm.upgrade("web")
    daemon.wait_logged("web", "resolved")
    daemon.write_rules({})

    daemon.wait_notified("resolved ObjectMissing web")
