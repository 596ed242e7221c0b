"""What time does to a loss that nobody accepted."""

from dataclasses import replace

import pytest

from guardian.checks.data.state import HELD_DATA
from guardian.checks.upgrades import UPGRADES
from guardian.core.memory import Memory
from guardian.core.repair import Action, RepairRequest
from guardian.core.times import DAY
from guardian.core.view import Unseen
from guardian.reconcile.accept import forget
from guardian.reconcile.judge import next_change
from guardian.repair.choose import ByHand, calls_for_repair, choose_repair, is_needed, replaced_revision
from tests.checks.test_upgrades import DATA, OTHER, WRONG, deployed, harmful, running
from tests.support.scenario import APP, GONE, RELEASE, view

DROPPED = deployed(3, gone=[DATA])
LOSSES = {"ReleaseVanished": view(objects=GONE), "ReleaseReplaced": WRONG, "DataLost": DROPPED}
each_loss = pytest.mark.parametrize("check", LOSSES)


def after_loss(check, text=""):
    scenario = running(text, has=[APP, DATA] if check == "DataLost" else [APP])
    scenario.see(LOSSES[check])
    return scenario


@each_loss
def test_a_loss_lasts_until_it_is_accepted(check):
    scenario, seen = after_loss(check), LOSSES[check]
    assert scenario.see(seen, after=400 * DAY) == {check: "firing"}
    assert scenario.events[0] == "upgraded"
    assert not seen.records or harmful(scenario, seen)
    scenario.memory = forget(scenario.memory, scenario.now)
    assert scenario.see(seen) == {}
    assert not (seen.records and harmful(scenario, seen))


@each_loss
def test_a_loss_that_a_rule_ignores_is_not_remembered_for_ever(check):
    scenario = after_loss(check, f"rules: [{{check: {check}, ignore: true}}]")
    assert scenario.see(LOSSES[check], after=30 * DAY) == {}
    assert not (UPGRADES.of(scenario.memory).replacement or HELD_DATA.of(scenario.memory).losses)
    assert (scenario.memory == Memory(RELEASE)) == (check == "ReleaseVanished")


@each_loss
@pytest.mark.parametrize(
    ("text", "fades"),
    [
        ("", True),
        ("rules: [{match: {release: ngf}, for: 0s}]", True),
        ("rules: [{match: {release: other}, severity: critical}]\nprotect: {release: other}", True),
        ("rules: [{match: {release: ngf}, severity: critical}]", False),
        ("protect: {chart: gateway}", False),
        ("expect: [{namespace: edge, release: ngf}]", False),
    ],
)
def test_a_loss_fades_after_a_day_unless_the_rules_say_that_it_matters(check, text, fades):
    scenario, seen = after_loss(check, text), LOSSES[check]
    severity = scenario.finding.severity
    assert next_change(scenario.memory, seen, scenario.rules, scenario.now) == scenario.now + DAY
    scenario.see(seen, after=DAY - 1)
    assert scenario.finding.severity == severity != "info"
    scenario.see(seen)
    assert scenario.finding.severity == ("info" if fades else severity)


def test_a_faded_replacement_does_not_hide_a_loss_of_data_that_a_rule_calls_critical():
    scenario = running("rules: [{check: DataLost, severity: critical}]", has=[APP, DATA])
    wrong = deployed(3, "other", has=[OTHER], gone=[DATA])
    assert list(scenario.see(wrong)) == ["ReleaseReplaced"]
    assert set(scenario.see(wrong, after=DAY)) == {"ReleaseReplaced", "DataLost"}


@pytest.mark.parametrize(
    ("check", "action", "expect", "days", "repairs"),
    [
        ("ReleaseReplaced", "rollback", False, 0.9, True),
        ("ReleaseReplaced", "rollback", True, 1, False),
        ("ReleaseVanished", "restore", False, 29, True),
        ("ReleaseVanished", "restore", False, 30, False),
        ("ReleaseVanished", "restore", True, 400, True),
    ],
)
def test_an_old_loss_is_repaired_only_by_a_person_who_names_the_release(check, action, expect, days, repairs):
    text = f"rules: [{{check: {check}, match: {{release: ngf}}, severity: critical, repair: {{action: {action}}}}}]"
    scenario = after_loss(check, text + "\nexpect: [{namespace: edge, release: ngf}]" * expect)
    seen = LOSSES[check]
    scenario.see(seen, after=days * DAY)
    assert choose_repair(scenario.memory, seen, scenario.rules, scenario.now).is_due == repairs
    assert calls_for_repair(scenario.finding, None, checks_age=False) == repairs
    assert by_hand(scenario, seen) == [action]


def by_hand(scenario, seen):
    choice = choose_repair(scenario.memory, seen, ByHand(None, {}), scenario.now)
    return [each.request.action for each in choice.candidates]


@pytest.mark.parametrize(("days", "undone"), [(0.5, True), (20, False)])
def test_the_repair_of_a_later_fault_does_not_undo_an_old_replacement(days, undone):
    scenario, later = after_loss("ReleaseReplaced"), deployed(4, "other", "0.2.0", has=[OTHER])
    scenario.see(later, after=days * DAY)
    assert is_needed(Action.ROLLBACK, scenario.memory, later) == undone

    broken = replace(later, objects={OTHER: Unseen.ABSENT})
    scenario.see(broken)
    assert by_hand(scenario, broken) == ["rollback" if undone else "restore"]

    failed = replace(later, records=view(*["superseded"] * 3, "deployed", "failed").records)
    scenario.see(failed)
    assert bool(replaced_revision(scenario.memory, failed, RepairRequest(Action.ROLLBACK, None))) == undone
