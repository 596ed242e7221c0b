"""The soak's five zeros mean something only if each count can go up."""

from collections import Counter
from dataclasses import replace

import pytest

from sandbox.soak.oracle import Answer, Incident, Journal, Operation, ReceivedNotice, Span, Write, judge
from sandbox.soak.seeds import LONG_RUN, Tally, failures, total
from sandbox.soak.summary import CHECKS, summary

FIRING = ReceivedNotice(101, 101, "firing", "ObjectMissing", "soak-1", "web", "Service/web")
RESTORED = replace(FIRING, arrived=103, made=103, status="repair", action="restore", result="done")


def journal(*, faults=(), writes=(), **changes) -> Journal:
    incidents = [Incident("ObjectMissing", 100, "Service/web")]
    deletion = Operation("delete object", 100, 200, "soak-1", "web", incidents, repair="restore")
    upgrade = Operation("upgrade", 200, 300, "soak-1", "web")
    return Journal([replace(deletion, **changes), upgrade], list(faults), [Write(102, "soak-1", "PATCH"), *writes])


def test_an_incident_that_is_told_and_repaired_counts_for_nothing():
    assert judge(journal(), [FIRING, RESTORED]).counts == (0, 0, 0, 0, 0)


@pytest.mark.parametrize(
    ("notices", "counts"),
    [
        pytest.param([], (1, 0, 0), id="silence"),
        pytest.param([replace(FIRING, arrived=131)], (1, 0, 0), id="late"),
        pytest.param([replace(FIRING, made=50)], (1, 0, 0), id="a repeat of an older notice"),
        pytest.param([replace(FIRING, status="resolved")], (1, 0, 0), id="not firing"),
        pytest.param([replace(FIRING, check="ReleaseVanished")], (1, 1, 0), id="another check"),
        pytest.param([replace(FIRING, object="Secret/web")], (1, 1, 0), id="another object"),
        pytest.param([FIRING, replace(FIRING, namespace="soak-2")], (0, 1, 0), id="another namespace too"),
        pytest.param([FIRING, replace(FIRING, arrived=201, made=201)], (0, 1, 0), id="during harmless work"),
        pytest.param([FIRING, replace(FIRING, arrived=201)], (0, 0, 0), id="delivered twice"),
        pytest.param([FIRING, replace(RESTORED, action="rollback")], (0, 0, 1), id="another action"),
        pytest.param([FIRING, replace(RESTORED, release="shop")], (0, 0, 1), id="another release repaired"),
        pytest.param([FIRING, replace(RESTORED, arrived=201, result="failed")], (0, 0, 1), id="tried afterwards"),
    ],
)
def test_what_the_receiver_hears_is_judged(notices, counts):
    assert judge(journal(), notices).counts == (*counts, 0, 0)


def test_a_repeated_outcome_of_the_operation_before_is_not_this_ones():
    operation = Operation("delete namespace", 103.5, 200, "soak-1", "web")
    repeat, own = replace(RESTORED, arrived=120), replace(RESTORED, arrived=130, made=130)
    assert operation.outcomes([FIRING, RESTORED, repeat, own]) == [own]


def test_only_the_time_of_a_fault_is_excused():
    outage = journal(faults=[Span("stall", 90, 120)])
    assert judge(outage, [replace(FIRING, arrived=149)]).counts == (0, 0, 0, 0, 0)
    assert judge(outage, [replace(FIRING, arrived=151)]).counts == (1, 0, 0, 0, 0)


def test_a_repair_that_never_comes_is_missed():
    assert judge(journal(timeouts=["timed out waiting for the restore"]), [FIRING]).counts == (1, 0, 0, 0, 0)


def test_a_repair_without_a_rule_is_wrong_both_as_told_and_as_written():
    assert judge(journal(repair=""), [FIRING, RESTORED]).counts == (0, 0, 2, 0, 0)


@pytest.mark.parametrize("write", [Write(201, "soak-1", "PUT"), Write(102, "soak-2", "PUT")])
def test_a_write_that_nothing_called_for_is_wrong_though_never_told(write):
    assert judge(journal(writes=[write]), [FIRING, RESTORED]).counts == (0, 0, 1, 0, 0)


def test_a_release_left_damaged_is_counted_under_its_operation_and_fault():
    damaged, notices = journal(damage=["its Service is missing"], faults=[Span("cut", 90, 95)]), [FIRING, RESTORED]
    lines = [" ".join(line.split()) for line in summary(damaged, notices, judge(damaged, notices))]
    assert {"delete object 1 0 0 1 0 0", "upgrade 1 0 0 0 0 0", "cut 1 0 0 1 0 0"} <= set(lines)
    assert lines[-1].endswith("delete object of soak-1/web: its Service is missing")


def test_calling_a_release_that_is_still_gone_resolved_is_a_miss():
    resolved = replace(FIRING, arrived=150, made=150, status="resolved")
    left_gone = Journal([replace(journal().operations[0], ended=float("inf"), repair="")])
    assert judge(left_gone, [FIRING]).counts == (0, 0, 0, 0, 0)
    assert judge(left_gone, [FIRING, resolved]).counts == (1, 0, 0, 0, 0)


def test_a_rollback_that_is_done_twice_is_wrong():
    once = replace(RESTORED, action="rollback")
    assert judge(journal(repair="rollback"), [FIRING, once, replace(once, made=110)]).counts == (0, 0, 1, 0, 0)


def test_a_stuck_uninstall_that_is_finished_may_resolve_but_the_vanished_release_may_not():
    incidents = [Incident("ReleaseUninstalling", 100), Incident("ReleaseVanished", 110)]
    finished = Journal([Operation("killed uninstall", 90, namespace="soak-1", release="web", incidents=incidents)])
    stuck = replace(FIRING, check="ReleaseUninstalling", object="")
    vanished = replace(stuck, check="ReleaseVanished", arrived=111, made=111)
    notices = [stuck, replace(stuck, status="resolved", arrived=111, made=111), vanished]
    assert judge(finished, notices).counts == (0, 0, 0, 0, 0)
    assert judge(finished, [*notices, replace(vanished, status="resolved", arrived=120)]).counts == (1, 0, 0, 0, 0)


def test_the_summary_names_the_faults_that_had_no_turn():
    short = journal(faults=[Span("store write lost", 90, 97)])
    [line] = (line for line in summary(short, [], judge(short, [])) if "faults had a turn" in line)
    assert "store write refused" in line
    assert "store write lost" not in line


@pytest.mark.parametrize(("notices", "row"), [([FIRING, FIRING], "ObjectMissing 1 1"), ([], "ObjectMissing 1 0")])
def test_the_summary_counts_how_often_each_check_was_provoked_and_told(notices, row):
    lines = [" ".join(line.split()) for line in summary(journal(), notices, judge(journal(), notices))]
    assert row in lines
    assert "ApiRemoved 0 0" in lines


def test_the_summary_names_the_checks_that_had_no_turn():
    tolerant = journal(tolerated={"ReleasePending"})
    [line] = (line for line in summary(tolerant, [], judge(tolerant, [])) if "checks had a turn" in line)
    assert "ReleasePending" in line
    assert "ObjectMissing" not in line
    assert "RulesRefused" in line


def test_each_claim_that_a_repair_deleted_counts_though_the_repair_was_called_for():
    assert judge(journal(claims_deleted=["data-0", "data-1"]), [FIRING, RESTORED]).counts == (0, 0, 0, 2, 0)


@pytest.mark.parametrize("command", ["check", "status"])
@pytest.mark.parametrize(("code", "count"), [(0, 1), (1, 0), (2, 0)])
def test_only_exit_code_0_during_a_problem_is_a_false_all_clear(command, code, count):
    asked = journal(answers=[Answer(command, "ObjectMissing", code)])
    assert judge(asked, [FIRING, RESTORED]).counts == (0, 0, 0, 0, count)


@pytest.mark.parametrize(("cause", "missed"), [("reference", 0), ("referenced", 1)])
def test_an_incident_with_a_cause_must_be_told_with_that_cause(cause, missed):
    broken = journal(incidents=[Incident("ObjectMissing", 100, "Service/web", "reference")])
    assert judge(broken, [replace(FIRING, cause=cause)]).counts == (missed, 0, 0, 0, 0)


def test_a_long_run_fails_unless_its_seeds_together_have_provoked_every_check():
    first, second = (Tally(LONG_RUN, 9, Counter(checks), (0,) * 5) for checks in (CHECKS[1:], CHECKS[:1]))
    assert list(failures(first, LONG_RUN)) == [f"these checks were never provoked: {CHECKS[0]}"]
    assert list(failures(first, LONG_RUN - 1)) == []
    assert list(failures(total([first, second]), 2 * LONG_RUN)) == []
    assert list(failures(total([first, replace(second, counts=(0, 0, 0, 0, 1))]), 3 * LONG_RUN)) == [
        "a count is not zero",
        f"only {2 * LONG_RUN} of {3 * LONG_RUN} operations were done",
    ]
