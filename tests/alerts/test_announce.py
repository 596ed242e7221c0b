from dataclasses import replace

import pytest

from guardian.alerts.announce import announce
from guardian.alerts.messages import message
from guardian.core.finding import Actor
from guardian.core.ids import Cluster
from guardian.core.memory import Silence
from guardian.core.notice import superseded
from guardian.core.times import DAY, HOUR
from guardian.reconcile.silence import silence
from guardian.rules.load import saved_rules
from guardian.rules.sources import RulesError
from tests.support.scenario import GONE, RELEASE, Scenario, rules, view

RECEIVERS = """
receivers:
  - {name: pager, alertmanager: {url: "http://127.0.0.1:1"}}
  - {name: hook, webhook: {url: "http://127.0.0.1:1/s3cret"}}
"""


def announced(scenario, cluster):
    """Returns the notices that the last reconcile adds, after all earlier notices have been delivered."""
    memory = announce(scenario.memory, scenario.rules, scenario.now, cluster)
    scenario.memory = replace(memory, delivery=replace(memory.delivery, outbox=()))
    return memory.delivery.outbox


def new_notices(scenario, seen, after=1):
    scenario.see(seen, after)
    return [(notice.status, *notice.to) for notice in announced(scenario, Cluster())]


def test_a_finding_is_announced_once_again_when_it_fades_and_once_when_it_ends():
    scenario, everyone = Scenario(RECEIVERS), ("pager", "hook", "events")
    assert new_notices(scenario, view("deployed")) == []
    assert new_notices(scenario, view(objects=GONE)) == [("firing", *everyone)]
    assert new_notices(scenario, view(objects={})) == []
    assert new_notices(scenario, view(objects={}), after=DAY) == [("withdrawn", "pager"), ("firing", *everyone)]
    assert ("resolved", *everyone) in new_notices(scenario, view("deployed"))


def test_a_silence_withdraws_an_alert_and_its_end_brings_it_back():
    scenario, failed = Scenario(RECEIVERS + "rules: [{notify: pager}]"), view("deployed", "failed")
    assert new_notices(scenario, failed) == [("firing", "pager", "events")]
    scenario.memory = silence(scenario.memory, Silence(scenario.now + HOUR), scenario.now)
    assert new_notices(scenario, failed) == [("withdrawn", "pager")]
    assert new_notices(scenario, failed, after=HOUR) == [("firing", "pager", "events")]


def test_a_new_receiver_hears_of_what_is_already_firing():
    scenario, failed = Scenario(), view("deployed", "failed")
    new_notices(scenario, failed)
    scenario.rules = rules(RECEIVERS)
    assert new_notices(scenario, failed) == [("firing", "pager", "hook")]


@pytest.mark.parametrize(("allowed", "left"), [(True, {}), (False, {"ReleaseVanished": "firing"})])
def test_only_an_allowed_removal_stays_quiet_after_its_silence(allowed, left):
    scenario = Scenario()
    scenario.see(view("deployed"))
    scenario.memory = silence(scenario.memory, Silence(scenario.now + HOUR, allow_removal=allowed), scenario.now)
    assert "firing" not in scenario.see(view(objects=GONE)).values()
    assert scenario.see(view(objects={}), after=HOUR) == left


def test_many_notices_are_one_short_summary():
    scenario = Scenario()
    scenario.see(view("deployed", "failed"))
    (notice,) = announce(scenario.memory, scenario.rules, scenario.now, Cluster()).delivery.outbox
    many = [
        replace(notice, finding=replace(notice.finding, release=RELEASE._replace(name=f"r{n}"))) for n in range(300)
    ]
    title, body = message(many, Cluster("prod"))
    assert (title, len(body.splitlines())) == ("[prod] 300 Helm releases: 300 ReleaseFailed firing", 17)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (RECEIVERS + "rules: [{notify: pagr}]", "did you mean 'pager'"),
        ("receivers: [{name: a}]", "exactly one of: alertmanager"),
        ("receivers: [{name: a, webhook: {url: 'http://s3cret', urlFile: /a}}]", "exactly one of: url"),
        ("receivers: [{name: a, webhook: {url: 'slack://s3cret'}}]", "must start with http"),
        ("receivers: [{name: a, webhook: {url: s3cret}}]", "must be a URL"),
        ("receivers: [{name: a, alertmanager: {url: ['http://a', 'am://s3cret']}}]", ":56: 'url' must start with http"),
        ("receivers: [{name: a, alertmanager: {url: []}}]", "needs at least one value"),
        ("receivers: [{name: a, webhook: {url: ['http://s3cret']}}]", "must be a URL.*not a list"),
        ("rules: [{labels: {severity: x}}]", "the guardian's own"),
        ("rules: [{labels: {my-team: x}}]", "bad label name"),
    ],
)
def test_a_mistake_about_receivers_is_named_without_the_url(text, said):
    with pytest.raises(RulesError, match=said) as caught:
        rules(text)
    assert "s3cret" not in str(caught.value)


def test_saved_rules_read_back_the_same():
    given = rules("rules: [{notify: [], labels: {team: a}, for: 90s}]")
    assert saved_rules(given.model_dump(mode="json", by_alias=True), "a store").rules == given.rules


def test_whoever_heard_that_it_fired_hears_that_it_ended():
    scenario, failed = Scenario(RECEIVERS), view("deployed", "failed")
    new_notices(scenario, failed)
    scenario.rules = rules(RECEIVERS + "rules: [{notify: []}]")
    assert new_notices(scenario, failed) == []
    assert new_notices(scenario, view("superseded", "failed", "deployed")) == [("resolved", "pager", "hook", "events")]


def test_an_alert_keeps_its_cluster_until_it_ends_even_for_a_new_receiver_and_with_news():
    scenario, renamed = Scenario(), Cluster("new", "1234")
    scenario.see(view("deployed", "failed"))
    notices = announced(scenario, Cluster("old", "1234"))
    scenario.rules = rules(RECEIVERS)
    notices += announced(scenario, renamed)
    [finding] = scenario.memory.findings
    scenario.memory = replace(scenario.memory, findings=(replace(finding, actor=Actor("alice", "audit")),))
    notices += announced(scenario, renamed)
    scenario.see(view("superseded", "failed", "deployed"))
    notices += announced(scenario, renamed)

    assert [notice.status for notice in notices] == ["firing", "firing", "firing", "resolved"]
    for notice in notices:
        assert notice.origin == {"cluster": "old", "cluster_id": "1234", "namespace": "edge"}
        assert notice.labels == {}


def test_an_alert_under_the_new_cluster_name_does_not_supersede_the_end_of_one_under_the_old():
    scenario, notices = Scenario(RECEIVERS), ()
    failed, fixed = view("deployed", "failed"), view("deployed")
    for seen, name in [(failed, "old"), (fixed, "new"), (failed, "new"), (fixed, "new")]:
        scenario.see(seen)
        notices += announced(scenario, Cluster(name, "1234"))
    assert [notice.origin["cluster"] for notice in notices] == ["old", "old", "new", "new"]
    assert superseded(notices) == set()


def test_an_apprise_receiver_gets_both_the_withdrawal_for_a_pager_and_the_resolution_for_chat():
    scenario, failed = Scenario("receivers: [{name: any, apprise: {urlFile: /url}}]"), view("deployed", "failed")
    new_notices(scenario, failed)
    scenario.memory = silence(scenario.memory, Silence(scenario.now + HOUR), scenario.now)
    assert new_notices(scenario, failed) == [("withdrawn", "any")]
    assert new_notices(scenario, view("superseded", "failed", "deployed")) == [("resolved", "any", "events")]


def owed(scenario, seen, after=1):
    """Returns the notices that wait for the receivers of the rules, none of which takes any."""
    scenario.see(seen, after)
    scenario.memory = announce(scenario.memory, scenario.rules, scenario.now, Cluster())
    outbox = scenario.memory.delivery.outbox
    return [(notice.status, name) for notice in outbox for name in notice.to if name != "events"]


@pytest.mark.parametrize(("away", "left"), [(29 * DAY, [("resolved", "pager"), ("resolved", "hook")]), (31 * DAY, [])])
def test_a_resolve_waits_a_month_for_a_receiver_that_the_rules_lack(away, left):
    scenario, healed = Scenario(RECEIVERS), view("superseded", "failed", "deployed")
    new_notices(scenario, view("deployed", "failed"))
    scenario.rules = rules("")
    owed(scenario, healed)
    owed(scenario, healed, after=away)
    scenario.rules = rules(RECEIVERS)
    assert owed(scenario, healed) == left


def test_an_alert_that_changes_while_its_receivers_are_missing_is_replaced_when_they_are_back():
    scenario, failed, worse = Scenario(RECEIVERS), view("deployed", "failed"), "rules: [{severity: critical}]"
    new_notices(scenario, failed)
    scenario.rules = rules(worse)
    owed(scenario, failed)
    scenario.rules = rules(RECEIVERS + worse)
    assert owed(scenario, failed) == [("withdrawn", "pager"), ("firing", "pager"), ("firing", "hook")]
