"""Receivers choose their own findings and events, and whoever was told of a finding is told of its end."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from guardian.alerts.announce import announce
from guardian.alerts.messages import message
from guardian.alerts.receivers.alertmanager import alert_labels
from guardian.core.finding import Actor
from guardian.core.ids import Cluster, ReleaseId
from guardian.core.memory import Silence
from guardian.core.times import DAY, HOUR
from guardian.reconcile.silence import silence
from guardian.rules.sources import RulesError
from guardian.store.document import decode, encode
from tests.alerts.test_announce import announced, new_notices
from tests.support.scenario import GONE, T0, Scenario, firing_notice, rules, view

HOOK = "webhook: {url: 'http://127.0.0.1:1'}"
FAILED, FIXED = view("deployed", "failed"), view("superseded", "failed", "deployed")


@pytest.mark.parametrize(
    ("options", "is_told"),
    [
        ("minSeverity: warning", True),
        ("minSeverity: critical", False),
        ("match: {namespace: edge}", True),
        ("match: {namespace: shop}", False),
        ("match: {down: true}", False),
        ("findings: false, events: refused", False),
    ],
)
def test_a_receiver_chooses_its_findings(options, is_told):
    scenario = Scenario(f"receivers: [{{name: hook, {HOOK}, {options}}}]")
    assert new_notices(scenario, FAILED) == [("firing", *["hook"] * is_told, "events")]


def test_a_receiver_is_told_of_the_end_of_a_finding_that_has_dropped_below_its_severity():
    scenario = Scenario(f"receivers: [{{name: hook, {HOOK}, minSeverity: critical}}]")
    new_notices(scenario, view("deployed"))
    assert new_notices(scenario, view(objects=GONE)) == [("firing", "hook", "events")]
    assert new_notices(scenario, view(objects={}), after=DAY) == [("firing", "events")]
    assert ("resolved", "events", "hook") in new_notices(scenario, view("deployed"))


def test_a_receiver_that_stopped_matching_during_a_silence_is_told_of_the_end():
    scenario = Scenario(f"receivers: [{{name: hook, {HOOK}}}]")
    new_notices(scenario, FAILED)
    scenario.memory = silence(scenario.memory, Silence(scenario.now + HOUR), scenario.now)
    new_notices(scenario, FAILED)
    scenario.rules = rules(f"receivers: [{{name: hook, {HOOK}, match: {{namespace: shop}}}}]")
    assert new_notices(scenario, FAILED, after=HOUR) == [("firing", "events")]
    assert new_notices(scenario, FIXED) == [("resolved", "events", "hook")]


@pytest.mark.parametrize(("rule", "team"), [("{for: 0s}", "net"), ("{labels: {team: own}}", "own")])
def test_a_copied_label_is_on_the_alert_whichever_rule_decides_and_stays_until_it_ends(rule, team):
    scenario = Scenario(f"copyLabels: {{namespace: [team, absent]}}\nrules: [{rule}]")
    notices = ()
    for seen, label in ((FAILED, "net"), (FAILED, "moved"), (FIXED, "moved")):
        scenario.see(replace(seen, namespace_labels={"team": label}))
        notices += announced(scenario, Cluster())
    assert [(notice.status, alert_labels(notice)["team"]) for notice in notices] == [
        ("firing", team),
        ("resolved", team),
    ]
    assert "absent" not in alert_labels(notices[0])


@pytest.mark.parametrize(("guarded_since", "events"), [(T0 - HOUR, ["installed"]), (T0 + 5, [])])
def test_an_install_from_before_the_first_daemon_is_no_event(guarded_since, events):
    scenario = Scenario(f"receivers: [{{name: hook, {HOOK}, events: [installed], match: {{kind: Job}}}}]")
    scenario.see(view("deployed"))
    memory = announce(scenario.memory, scenario.rules, scenario.now, Cluster(), guarded_since)
    assert [notice.entry.event for notice in memory.delivery.outbox] == events
    assert announce(memory, scenario.rules, scenario.now + 1, Cluster()) == memory
    for notice in memory.delivery.outbox:
        assert message([notice], Cluster("prod"))[0] == "[prod] INSTALLED edge/ngf"


@pytest.mark.parametrize(
    ("users", "first_line"),
    [
        ("aaaa", "4 findings of ReleaseFailed in 4 releases have the user a in common."),
        ("abcd", "WARNING ReleaseFailed edge/r0"),
    ],
)
def test_a_message_names_only_a_cause_that_findings_share(users, first_line):
    notice = firing_notice()
    findings = (
        replace(notice.finding, release=ReleaseId("edge", f"r{n}"), actor=Actor(user, "webhook"))
        for n, user in enumerate(users)
    )
    assert message([replace(notice, finding=each) for each in findings], Cluster())[1].splitlines()[0] == first_line


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f"receivers: [{{name: a, {HOOK}, events: upgrade}}]", "did you mean 'upgraded'"),
        ("receivers: [{name: a, alertmanager: {url: 'http://a'}, events: upgraded}]", "Alertmanager takes only alerts"),
        ("receivers: [{name: a, minSeverity: info}]", "exactly one of"),
        ("copyLabels: {release: [severity]}", "the guardian's own"),
        ("copyLabels: {namespace: 'team, owner'}", "write several as"),
        ("copyLabels: {}\n---\napiVersion: guardian/v1\ncopyLabels: {}", "given twice"),
        ("rules:\n  - check:\xa0ReleaseFailed\n    for: 1m", r"3:11: .*no-break space"),
        ("rules:\n  - for: 1m\n    check:\xa0ReleaseFailed\n\n    severity: info", r"4:11: .*no-break space"),
        ("rules:\n  - check:\u202fReleaseFailed", r"3:11: .*narrow no-break space"),
        ("rules:\n\xa0\xa0- for: 1m\n    check: ReleaseFailed", r"3:1: .*no-break space"),
    ],
)
def test_a_mistake_is_named(text, said):
    with pytest.raises(RulesError, match=said):
        rules(text)


def test_a_no_break_space_in_a_comment_is_blamed_for_nothing():
    with pytest.raises(RulesError) as caught:
        rules("rules: # see:\xa0this\n  - for: 1m\n   check: x")
    assert "no-break" not in str(caught.value)


def test_an_event_that_waits_in_a_store_of_format_2_keeps_its_release_and_its_receiver():
    sample = json.loads((Path(__file__).parents[1] / "data/memory/format-2-notices.json").read_text())
    memory = decode(json.dumps(sample["release"]).encode(), "the sample").memory
    [notice] = memory.delivery.outbox
    assert (notice.to, notice.entry) == (("hook",), memory.trail[0])
    assert message([notice], Cluster("prod"))[0] == "[prod] INSTALLED edge/ngf"
    assert decode(encode(memory), "the store").memory == memory
