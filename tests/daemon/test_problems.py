"""Which symptoms become problems, and when."""

from dataclasses import replace

import pytest

from guardian.core.guard import Pulse
from guardian.core.hints import Hints
from guardian.core.memory import Memory
from guardian.core.view import Gap
from guardian.daemon.problems import GRACE, Problems, Symptoms
from tests.support.doubles import ManualClock
from tests.support.scenario import RELEASE, rules

WELL = Symptoms(rules(f"protect: {{namespace: {RELEASE.namespace}}}"))
UNREACHED = replace(WELL, reached=False, probe_failure="It is not reached.")


class Leader:
    def __init__(self, before=None, age=0):
        self.clock = ManualClock()
        self.problems = Problems(self.clock, lambda: [Memory(RELEASE)], Hints(), "home")
        self.problems.take_over(before and Pulse(self.clock.now() - age, before.problems.guard))

    def sees(self, symptoms, seconds=1):
        """Returns the causes, and whether it protects."""
        for _ in range(seconds):
            guard = self.problems.assess(symptoms)
            self.clock.advance(1)
        return [problem.cause for problem in guard.problems], guard.protecting


@pytest.mark.parametrize(
    ("symptoms", "cause"),
    [
        (replace(WELL, stale="it cannot list"), "blind"),
        (replace(WELL, gaps=[Gap("pods", "forbidden")]), "blind"),
        (UNREACHED, "webhook-unreached"),
        (replace(WELL, has_webhook=False, reached=False), "webhook-unreached"),
        (replace(WELL, unsaved=True), "store-unwritable"),
        (replace(WELL, failing_receivers=["chat"]), "receiver-failing"),
        (replace(WELL, lacking_backups=[RELEASE]), "backups-missing"),
        (Symptoms(rules("protect: {namespace: prdo}")), "matches-nothing"),
        (Symptoms(rules("backup: {release: wbe}")), "matches-nothing"),
    ],
)
def test_a_symptom_is_a_problem_only_while_it_lasts(symptoms, cause):
    leader = Leader()
    assert leader.sees(symptoms, GRACE)[0] == []
    assert leader.sees(WELL) == ([], True)
    assert leader.sees(symptoms, 2 * GRACE) == ([cause], cause != "webhook-unreached")
    assert leader.sees(WELL) == ([], True)


def test_refused_rules_show_at_once():
    assert Leader().sees(replace(WELL, refusal="line 1: no such key")) == (["rules-refused"], True)


def test_no_webhook_is_no_problem_without_protect():
    assert Leader().sees(Symptoms(rules(""), has_webhook=False, reached=False), 2 * GRACE) == ([], False)


def test_a_slow_start_raises_nothing_and_promises_nothing():
    assert Leader().sees(replace(UNREACHED, has_scanned=False), 10 * GRACE) == ([], False)


def test_backups_that_are_taken_in_turn_are_not_missing():
    leader = Leader()
    for number in range(3 * GRACE):
        assert leader.sees(replace(WELL, lacking_backups=[RELEASE._replace(name=f"r{number}")]))[0] == []


def test_a_new_leader_goes_on_protecting_unless_there_was_a_gap():
    first, starting = Leader(), replace(WELL, has_scanned=False, reached=False)
    first.sees(WELL)
    assert Leader(first).sees(starting) == ([], True)
    assert Leader(first, age=3600).sees(starting) == ([], False)


def test_a_new_leader_resolves_a_problem_only_once_it_could_have_found_it():
    first, failing = Leader(), replace(WELL, failing_receivers=["chat"])
    first.sees(failing, 2 * GRACE)
    second = Leader(first)
    assert second.sees(replace(WELL, has_scanned=False), 2 * GRACE)[0] == ["receiver-failing"]
    assert second.sees(WELL, 2 * GRACE)[0] == []


@pytest.mark.parametrize(
    ("symptoms", "seconds", "undecided"),
    [
        (WELL, 1, False),
        (Symptoms(rules(""), has_webhook=False, reached=False), 1, False),
        (replace(WELL, has_scanned=False), 10 * GRACE, True),
        (UNREACHED, GRACE, True),
        (UNREACHED, 2 * GRACE, False),
    ],
)
def test_a_start_is_undecided_until_the_scan_and_the_probe_have_told(symptoms, seconds, undecided):
    leader = Leader()
    leader.sees(symptoms, seconds)
    assert leader.problems.guard.undecided is undecided


def test_a_change_of_leader_is_decided_unless_there_was_a_gap():
    first, starting = Leader(), replace(WELL, has_scanned=False, reached=False)
    first.sees(WELL)
    assert not Leader(first).problems.assess(starting).undecided
    assert Leader(first, age=3600).problems.assess(starting).undecided


def test_no_release_in_the_guardians_own_namespace_counts_as_protected():
    guard = Leader().problems.assess(WELL)
    assert guard.protects(RELEASE)
    assert guard.protects(RELEASE._replace(namespace="home")) is False
