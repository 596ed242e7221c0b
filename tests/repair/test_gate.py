"""The gate, the limits and the repairer. A scripted plan stands where a real repair's steps would."""

from dataclasses import replace
from unittest.mock import Mock

import pytest

from guardian.commands.repair import plan_lines
from guardian.core.memory import Memory, Silence
from guardian.core.repair import Action, Permit
from guardian.core.text import Passage
from guardian.core.times import HOUR, MINUTE
from guardian.helm.codec import BadRecord
from guardian.kube.errors import ApiError
from guardian.reconcile.silence import silence
from guardian.repair.choose import ByHand, choose_repair
from guardian.repair.plan import CannotRepair, Plan, Progress, RepairFailed, TryAgain
from guardian.store.cache import MemoryCache
from tests.support.rig import Rig, named
from tests.support.scenario import GONE, RELEASE, rules, view

SOUND, FAILED = view("deployed"), view("deployed", "failed")
ROLLED_BACK = view("superseded", "failed", "deployed")
A, B, C = named("a"), named("b"), named("c")


def repairing(limits="", after="0s"):
    rule = f"{{check: ReleaseFailed, match: {{namespace: edge}}, repair: {{action: rollback, after: {after}}}}}"
    return f"repairs: {{mode: enforce, {limits}}}\nrules: [{rule}]"


def broken(*releases, limits=""):
    rig = Rig(repairing(limits))
    for release in releases:
        rig.see(release, FAILED)
        rig.planner.acts[release] = lambda release=release: rig.show(release, ROLLED_BACK)
    rig.save()
    return rig


def outcomes(rig, release):
    return [event.removeprefix("repair-") for event in rig.events(release) if event.startswith("repair-")]


def last_message(rig, release):
    return rig.cache.get(release).trail[-1].message


def proposal_for(rig, release):
    seen = rig.views.get(release)
    (candidate,) = choose_repair(rig.cache.get(release), seen, rig.rules, rig.clock.now()).candidates
    return rig.gate.propose(seen, candidate)


def test_the_intent_is_in_the_store_before_the_first_step():
    rig, intents = broken(A), []
    rig.planner.acts[A] = lambda: intents.append(rig.store.memory(A).repairs.intent)
    rig.repairer.work()
    assert intents[0].request.action == "rollback"
    assert outcomes(rig, A) == ["started", "done"]


def test_nothing_is_touched_while_the_intent_cannot_be_saved():
    rig = broken(A)
    rig.store.failing = {"write"}
    rig.repairer.work()
    assert rig.planner.acted == []

    rig.store.failing = set()
    rig.clock.advance(1)
    rig.controller.work()
    rig.repairer.work()
    assert rig.planner.acted == ["a"]


def test_a_silence_that_only_the_store_knows_of_stops_the_repair():
    rig = broken(A)
    MemoryCache(rig.store, rig.clock).persist(A, lambda m: silence(m, Silence(rig.clock.now() + HOUR), 0))
    rig.repairer.work()
    assert rig.planner.acted == []


def test_another_releases_repair_runs_while_one_is_under_way_but_not_its_own():
    rig = broken(A, B)

    def meanwhile():
        rig.repairer.submit([A])
        rig.repairer.work()
        rig.repairer.work()
        assert (outcomes(rig, A), outcomes(rig, B)) == (["started"], ["started", "done"])
        rig.show(A, ROLLED_BACK)

    rig.planner.acts[A] = meanwhile
    rig.repairer.work()
    assert (rig.planner.acted, outcomes(rig, A)) == (["a", "b"], ["started", "done"])


def test_the_finding_that_has_waited_longest_is_repaired_first():
    rig = broken(C, A, B)
    for _ in range(3):
        rig.repairer.work()
    assert rig.planner.acted == ["c", "a", "b"]


def test_two_repairs_that_were_planned_at_once_cannot_both_take_the_last_of_the_total():
    rig = broken(A, B, limits="total: 1/1h")
    first, second = proposal_for(rig, A), proposal_for(rig, B)
    assert first.holds == second.holds == ()

    rig.store.during("write", lambda: rig.gate.carry_out(second))  # while the first intent is still being saved
    rig.gate.carry_out(first)
    assert rig.planner.acted == ["a"]
    assert "'total' on repairs is reached" in last_message(rig, B)


def test_an_intent_whose_write_got_no_answer_counts_once_against_the_total():
    rig = broken(A, B, limits="total: 1/1h")
    rig.store.failing = {"answer"}
    rig.repairer.work()
    rig.store.failing = set()
    rig.repairer.work()
    assert "'total' on repairs is reached" in last_message(rig, B)

    rig.clock.advance(1)
    rig.controller.work()
    rig.repairer.work()
    assert (rig.planner.acted, len(rig.cache.get(A).repairs.started)) == (["a"], 1)


def test_an_intent_that_the_store_refused_takes_nothing_from_the_total():
    rig = broken(A, B, limits="total: 1/1h")
    rig.store.refused = {A}
    rig.repairer.work()
    rig.repairer.work()
    assert rig.planner.acted == ["b"]


def test_a_repair_that_is_interrupted_every_time_is_given_up():
    def crash():
        raise MemoryError

    rig = broken(A, limits="perRelease: 1/24h")
    for _ in range(20):
        rig.planner.acts[A] = crash
        rig.scan()
        rig.repairer.work()
    assert outcomes(rig, A) == ["started"] * 10 + ["failed"]


@pytest.mark.parametrize(("force", "expected"), [(False, ["held", "done"]), (True, ["failed", "started", "done"])])
def test_a_repair_by_hand_needs_force_while_a_rules_is_under_way(force, expected):
    rig = broken(A)
    by_hand = replace(rig.gate, limits=None)

    def meanwhile():
        rig.clock.advance(1)
        seen = rig.views.get(A)
        (candidate,) = choose_repair(rig.cache.get(A), seen, ByHand(None, {"force": force}), 0).candidates
        by_hand.carry_out(by_hand.propose(seen, candidate))

    rig.planner.acts[A] = meanwhile
    rig.repairer.work()
    assert outcomes(rig, A) == ["started", *expected]


def test_a_limit_frees_up_when_its_window_has_passed():
    rig = broken(A, B, limits="total: 1/1h")
    rig.repairer.work()
    rig.repairer.work()
    rig.clock.advance(HOUR)
    rig.scan()
    rig.repairer.work()
    assert rig.planner.acted == ["a", "b"]


@pytest.mark.parametrize(("halt_above", "acted"), [(2, []), (3, ["a", "b", "c"])])
def test_halt_above_counts_everything_that_a_scan_found_before_any_repair_begins(halt_above, acted):
    rig = Rig(repairing(f"haltAbove: {halt_above}"))
    for release in (A, B, C):
        rig.show(release, FAILED)
    rig.controller.scan((), progress=rig.repairer.work)
    for _ in range(3):
        rig.repairer.work()
    assert rig.planner.acted == acted


def test_halt_above_is_counted_again_between_the_plan_and_its_first_step():
    rig = broken(A, limits="haltAbove: 1")
    proposal = proposal_for(rig, A)
    rig.see(B, FAILED)
    assert "haltAbove" in rig.gate.carry_out(proposal).message


def test_asking_the_limits_reads_no_other_releases_rules(monkeypatch):
    rig, asked = broken(*(named(f"app-{number}") for number in range(50))), []
    monkeypatch.setattr("guardian.repair.holds.repair_rule", lambda *arguments: asked.append(arguments))
    assert "haltAbove" in rig.limits.holds(rig.cache.get(A), rig.clock.now())[0]
    assert asked == []


def test_a_failed_repair_rests_for_a_minute():
    def fail():
        raise RepairFailed("no")

    rig = broken(A)
    rig.planner.acts[A] = fail
    tries = []
    for seconds in (0, 1, MINUTE):
        rig.clock.advance(seconds)
        rig.controller.work()
        rig.repairer.work()
        tries.append(len(rig.planner.acted))
    assert tries == [1, 1, 2]


@pytest.mark.parametrize("leads_again", [False, True])
def test_a_repair_that_another_leader_took_over_has_one_outcome(leads_again):
    rig = broken(A)

    def pause():
        rig.clock.advance(30)
        successor = Rig(repairing(), beside=rig)
        successor.planner.state = Progress.DONE
        successor.see(A, ROLLED_BACK)
        successor.repairer.work()
        successor.save()
        rig.leads = leads_again

    rig.planner.acts[A] = pause
    rig.repairer.work()
    rig.save()
    assert [entry.event for entry in rig.store.memory(A).trail if entry.action] == ["repair-started", "repair-done"]


@pytest.mark.parametrize(
    ("progress", "text", "expected"),
    [
        (Progress.UNFINISHED, repairing("perRelease: 1/1h"), ["started", "started", "done"]),
        (Progress.UNFINISHED, "", ["started", "failed"]),
        (Progress.UNFINISHED, repairing().replace("edge", "elsewhere"), ["started", "failed"]),
        (Progress.OVERTAKEN, repairing(), ["started", "failed"]),
        (Progress.RUNNING, repairing(), ["started"]),
    ],
)
def test_the_next_leader_finishes_an_interrupted_repair_only_if_it_still_applies(progress, text, expected):
    rig = broken(A)
    rig.planner.acts[A] = lambda: setattr(rig, "leads", False)
    rig.repairer.work()

    successor = Rig(text, beside=rig)
    successor.planner.state = progress
    successor.see(A, FAILED)
    successor.repairer.work()
    assert outcomes(successor, A) == expected


@pytest.mark.parametrize(
    ("seen", "actions"),
    [
        (view("deployed", "pending-upgrade"), ["rollback"]),
        (view("pending-install"), ["unlock"]),
        (FAILED, ["rollback"]),
        (view("uninstalling"), ["restore", "finish-uninstall"]),
        (view(objects=GONE), ["restore"]),
    ],
)
def test_by_hand_the_action_is_the_one_that_fits_unless_one_is_named(seen, actions):
    def chosen(action):
        choice = choose_repair(Memory(RELEASE), seen, ByHand(action, {"force": True}), 0)
        return [(each.request.action, each.request.force) for each in choice.candidates]

    assert chosen(None) == [(action, True) for action in actions]
    assert chosen(Action.UNLOCK) == [("unlock", True)]


def test_by_rule_the_choice_says_when_a_repair_falls_due():
    rig = Rig()
    rig.see(A, FAILED)
    memory, now, wanted = rig.cache.get(A), rig.clock.now(), rules(repairing(after="5m"))
    early, due = (choose_repair(memory, FAILED, wanted, time) for time in (now, now + 5 * MINUTE))
    assert (early.is_due, early.next_at) == (False, now + 5 * MINUTE)
    assert due.candidates[0].request.action == "rollback"


def held_with_remedies():
    remedies = Passage("run the hooks:", "helm get all a"), Passage("upgrade:", "helm upgrade a")
    rig = broken(A)
    rig.planner.plan = lambda context: Plan((), "", left=("x",), remedies=remedies, needs_permits=(Permit.VOLUMES,))
    rig.repairer.work()
    return rig


def test_a_hold_keeps_its_commands_and_what_lifts_it_beside_its_message():
    memory = held_with_remedies().cache.get(A)
    text = "The rollback is held: nothing is missing that this repair may create; x."
    outcome, entry = memory.repairs.last_outcome, memory.trail[-1]
    assert outcome.message == f"{text} To finish, run the hooks: helm get all a ; then upgrade: helm upgrade a ."
    assert outcome.lifted_by == (Permit.VOLUMES,)
    assert entry.passages == (
        (f"{text} (Rule {outcome.rule}.)", ""),
        ("To finish, run the hooks:", "helm get all a"),
        ("Then upgrade:", "helm upgrade a"),
    )


def test_a_hold_that_an_older_version_stored_gains_its_commands_and_is_not_announced_again():
    rig = held_with_remedies()
    before = rig.cache.get(A)
    as_stored = replace(before.repairs.last_outcome, lifted_by=(), passages=())
    rig.cache.update(A, lambda memory: replace(memory, repairs=replace(memory.repairs, last_outcome=as_stored)))
    rig.gate.carry_out(proposal_for(rig, A))
    assert rig.cache.get(A) == before


@pytest.mark.parametrize(
    ("planned", "word"),
    [
        (CannotRepair("x"), "refused"),
        (BadRecord("x"), "refused"),
        (Plan((), ""), "refused"),
        (CannotRepair("x", Permit.FORCE), "held"),
        (TryAgain("x"), "held"),
        (ApiError("x"), "held"),
    ],
)
def test_a_repair_that_no_flag_or_wait_allows_is_refused_and_its_result_is_still_held(planned, word):
    rig = broken(A)
    rig.planner.plan = Mock(side_effect=[planned])
    proposal = proposal_for(rig, A)
    outcome = rig.gate.carry_out(proposal)
    assert f"{word.title()}:" in plan_lines(proposal)[-2]
    assert outcome.message.startswith(f"The rollback is {word}: ")
    assert (outcome.word, outcome.result, outcomes(rig, A)) == (word, "held", ["held"])
