from dataclasses import replace

import pytest

from guardian.core.errors import GuardianError
from guardian.core.hints import Hints
from guardian.core.ids import ObjectId
from guardian.core.lifecycle import Observed
from guardian.core.memory import Memory
from guardian.core.record import DeclaredObject, Hook
from guardian.core.repair import Action, Intent, Permit, RepairRequest
from guardian.core.times import DAY, HOUR, MINUTE
from guardian.core.view import LiveObject, ReleaseView, Unseen
from guardian.reconcile.accept import forget
from guardian.rules.decide import repair_due
from tests.support.scenario import APP, CONFIG, GONE, RELEASE, RUNNING, T0, Scenario, rules, view

EXPECT = "expect: [{namespace: edge, release: ngf}]"
UNREAD = ReleaseView(RELEASE)


@pytest.mark.parametrize(
    ("later", "check", "cause"),
    [
        ([view(objects=GONE)], "ReleaseVanished", "unknown"),
        ([view("uninstalling"), view(objects=GONE)], "ReleaseVanished", "uninstalled"),
        ([view("uninstalled", objects=GONE)], "ReleaseVanished", "uninstalled"),
        ([view("deployed", namespace=LiveObject("ns", deleting=T0))], "ReleaseVanished", "namespace-deleted"),
        ([view(objects=GONE, namespace=Unseen.ABSENT)], "ReleaseVanished", "namespace-deleted"),
        ([view(objects=RUNNING | {APP: Unseen.ABSENT})], "ReleaseVanished", "unknown"),
        ([view(objects=RUNNING | {CONFIG: Unseen.ABSENT})], "ReleaseOrphaned", None),
        ([view()], "ReleaseOrphaned", None),
        ([view("deployed", objects=RUNNING | {APP: Unseen.ABSENT})], "ObjectMissing", None),
        ([view("deployed", objects=RUNNING | {CONFIG: LiveObject("another")})], "ObjectRecreated", None),
        ([view("deployed", "failed")], "ReleaseFailed", None),
        ([view("superseded")], "ReleaseFailed", None),
    ],
)
def test_one_cause_gives_one_finding(later, check, cause):
    scenario = Scenario()
    assert scenario.see(view("deployed")) == {}
    for seen in later:
        scenario.see(seen)
    assert (scenario.finding.check, scenario.finding.cause, scenario.finding.state) == (check, cause, "firing")


@pytest.mark.parametrize(
    "views",
    [
        [view("pending-install"), view("uninstalling"), view(objects=GONE)],
        [view("deployed", "uninstalled", objects=GONE)],
        [view("deployed"), view("superseded", "deployed", objects=RUNNING | {CONFIG: LiveObject("replaced by Helm")})],
        [view("deployed"), view(objects=dict.fromkeys(RUNNING, Unseen.UNKNOWN))],
        [view("deployed"), view(objects={APP: Unseen.UNKNOWN, CONFIG: Unseen.ABSENT})],
        [view("deployed"), UNREAD],
    ],
)
def test_what_was_never_deployed_or_could_not_be_read_has_not_vanished(views):
    scenario = Scenario()
    assert [scenario.see(seen) for seen in views][-1] == {}


def test_a_failed_read_neither_opens_nor_closes_a_finding():
    scenario = Scenario()
    stuck = view("deployed", "pending-upgrade")
    assert scenario.see(stuck) == {"ReleasePending": "waiting"}
    assert scenario.see(UNREAD, after=HOUR) == {"ReleasePending": "waiting"}
    assert scenario.see(stuck) == {"ReleasePending": "firing"}
    assert scenario.see(UNREAD) == {"ReleasePending": "firing"}


def test_a_rollback_may_still_create_what_the_failed_revision_dropped():
    scenario, lacking = Scenario(), RUNNING | {CONFIG: Unseen.ABSENT}
    assert "ObjectMissing" not in scenario.see(view("deployed", "failed", "pending-rollback", objects=lacking))
    assert "ObjectMissing" in scenario.see(view("deployed", "failed", "pending-rollback", objects=lacking), 6 * MINUTE)


def test_a_vanished_release_fades_after_a_day_and_expires_thirty_days_after_it_is_accepted():
    scenario = Scenario()
    scenario.see(view("deployed"))
    scenario.see(view(objects=GONE))
    scenario.see(view(objects={}), after=DAY)
    assert scenario.finding.severity == "info"
    assert "still gone" in scenario.finding.message
    scenario.memory = forget(scenario.memory, scenario.now)
    assert scenario.see(view(objects={}), after=30 * DAY) == {}
    assert scenario.memory == Memory(RELEASE)


def test_an_expected_release_needs_no_memory_and_never_fades():
    scenario = Scenario(EXPECT)
    scenario.see(view(objects={}))
    scenario.see(view(objects={}), after=40 * DAY)
    assert (scenario.finding.cause, scenario.finding.severity) == ("never-seen", "critical")
    assert scenario.see(view("deployed")) == {}


def test_reinstalls_are_counted_in_one_finding_that_is_held_for_an_hour():
    scenario = Scenario()
    for time in range(4):
        scenario.see(view("deployed", installed=T0 + 1200 * time), after=1200)
    assert "3 times" in scenario.finding.message
    assert scenario.see(view("deployed", installed=T0 + 3600), after=HOUR) == {}


def test_an_accepted_removal_stays_resolved_and_its_return_is_no_reinstall():
    scenario = Scenario(EXPECT)
    scenario.see(view("deployed"))
    with pytest.raises(GuardianError, match="has not vanished"):
        forget(scenario.memory, scenario.now)
    scenario.see(view(objects=GONE))
    scenario.memory = forget(scenario.memory, scenario.now)
    assert scenario.see(view(objects={}), after=40 * DAY) == {}
    assert scenario.see(view("deployed", installed=scenario.now)) == {}
    assert scenario.events == ["installed", "removed", "firing", "accepted", "resolved", "installed"]
    assert scenario.see(view(objects=GONE)) == {"ReleaseVanished": "firing"}


def test_each_revision_is_one_entry_and_a_quiet_release_changes_nothing():
    scenario = Scenario()
    scenario.see(view("deployed"))
    scenario.see(view("superseded", "superseded", "pending-rollback"))
    scenario.see(view("superseded", "superseded", "deployed"))
    assert scenario.events == ["installed", "upgraded", "rolled-back"]
    before = scenario.memory
    scenario.see(view("superseded", "superseded", "deployed"), after=DAY)
    assert scenario.memory is before


def test_a_hint_keeps_cluster_text_as_text_and_names_the_cluster():
    hints = Hints("prod cluster")
    role = ObjectId("rbac.authorization.k8s.io", "Role", "edge", "a'; reboot #\n")
    assert hints.kubectl("get", role) == """kubectl get 'role/a'"'"'; reboot #\\n' -n edge --context 'prod cluster'"""
    assert (
        hints.helm(Memory(RELEASE, Observed(driver="configmap")), "history")
        == "HELM_DRIVER=configmap helm history ngf -n edge --kube-context 'prod cluster'"
    )


def test_an_uninstall_is_not_hidden_by_an_install_that_sticks():
    scenario = Scenario()
    scenario.see(view("deployed"))
    stuck = view("pending-install", objects=GONE, installed=scenario.now)
    assert scenario.see(stuck) == {"ReleaseVanished": "firing", "ReleasePending": "waiting"}
    assert scenario.see(view("deployed", installed=scenario.now)) == {"ReleaseReinstalled": "firing"}
    scenario.memory = forget(scenario.memory, scenario.now)
    assert (scenario.memory.findings, scenario.memory.lifecycle.accepted_at) == ((), None)


@pytest.mark.parametrize(("was_reported", "severity"), [(True, "info"), (False, "warning")])
def test_a_reinstall_is_no_news_after_a_reported_removal(was_reported, severity):
    scenario = Scenario()
    scenario.see(view("deployed"))
    if was_reported:
        scenario.see(view(objects=GONE))
    again = view("deployed", installed=scenario.now + 1)
    records = (again.records[0]._replace(uid="another"),)
    scenario.see(replace(again, records=records, last_deployed=records[0]))
    assert (scenario.finding.check, scenario.finding.severity) == ("ReleaseReinstalled", severity)
    messages = [entry.message for entry in forget(scenario.memory, scenario.now).trail if entry.event == "accepted"]
    assert messages == ["The reinstall was accepted."]


def test_objects_that_may_not_be_read_are_not_taken_for_gone():
    scenario = Scenario()
    scenario.see(view("deployed"))
    assert scenario.see(view(objects=dict.fromkeys(RUNNING, Unseen.SKIPPED))) == {"ReleaseOrphaned": "firing"}


@pytest.mark.parametrize("unread", [Unseen.UNKNOWN, Unseen.SKIPPED])
def test_a_terminating_namespace_that_could_not_be_read_has_not_come_back(unread):
    scenario = Scenario()
    scenario.see(view("deployed"))
    scenario.see(view("deployed", namespace=LiveObject("ns", deleting=T0)))
    assert scenario.see(view("deployed", namespace=unread)) == {"ReleaseVanished": "firing"}
    assert scenario.see(view("deployed", namespace=unread, installed=scenario.now)) == {"ReleaseReinstalled": "firing"}


def test_adopting_orphans_is_no_reinstall():
    scenario = Scenario()
    scenario.see(view("deployed"))
    scenario.see(view())
    began = scenario.now
    scenario.see(view("pending-install", installed=began))
    assert scenario.see(view("deployed", installed=began)) == {}


def test_a_hook_may_delete_what_its_upgrade_will_create_anew():
    hooks = {ObjectId("batch", "Job", "edge", "hook"): Hook(DeclaredObject("batch/v1", "Job", "", "hook"), (), True)}
    scenario, upgrading = (
        Scenario(),
        view("deployed", "pending-upgrade", objects=RUNNING | {APP: Unseen.ABSENT}, hooks=hooks),
    )
    assert scenario.see(upgrading)["ObjectMissing"] == "waiting"
    assert scenario.see(upgrading, after=6 * MINUTE)["ObjectMissing"] == "firing"


def test_an_ignored_finding_is_not_called_resolved():
    scenario, failed = Scenario(), view("deployed", "failed")
    scenario.see(failed)
    scenario.rules = rules("rules: [{ignore: true}]")
    assert (scenario.see(failed), scenario.events[-1]) == ({}, "ignored")


def test_each_try_at_installing_it_again_puts_off_a_rules_restore():
    scenario = Scenario(
        "rules: [{check: ReleaseVanished, match: {release: ngf}, repair: {action: restore, after: 1m}}]"
    )
    scenario.see(view("deployed"))
    scenario.see(view(objects=GONE))
    scenario.see(view("pending-install", objects=GONE, installed=scenario.now), after=50)
    scenario.see(view(objects=GONE), after=50)
    assert repair_due(scenario.rules, scenario.finding, scenario.memory) == scenario.now + MINUTE


def test_the_hint_of_an_unfinished_rollback_keeps_the_flag_that_it_needs():
    scenario, far = Scenario(), CONFIG._replace(namespace="other")
    declared, objects = {far: DeclaredObject("v1", "ConfigMap", "other", "ngf")}, RUNNING | {far: LiveObject("far")}
    failed = view("deployed", "failed", objects=objects, declared=declared)
    scenario.see(failed)
    repairs = replace(scenario.memory.repairs, intent=Intent(RepairRequest(Action.ROLLBACK), scenario.now, ""))
    scenario.memory = replace(scenario.memory, repairs=repairs)
    records = view("deployed", "failed", "pending-rollback").records
    scenario.see(replace(failed, records=records, body=replace(failed.body, rollback=True)))
    assert "the rollback has not finished" in scenario.finding.message
    assert scenario.finding.hint == "guardian repair ngf --outside-namespace -n edge"
    assert scenario.finding.hint_permits == (Permit.OUTSIDE_NAMESPACE,)
