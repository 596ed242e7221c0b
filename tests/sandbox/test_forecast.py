"""`guardian plan` beside the real Helm, and the judge that compares them."""

import subprocess
import sys
from dataclasses import replace

import pytest

from sandbox.forecast.generate import CHANGES, generate
from sandbox.forecast.run import forecast
from sandbox.forecast.score import CAUSES, Outcome, rows
from sandbox.forecast.site import Data

# Operations of seed 1. After a change to the generator, choose them again with `make forecast ARGS='--only N'`.
EACH_CAUSE = [6, 7, 13, 37, 55, 75, 77, 78, 82, 91, 96, 109, 113, 114, 118, 123, 137]
HARMLESS = [35, 88, 99, 136]
SAFE = Outcome(1, "", {"verdict": "safe", "risks": []}, False, False, failed=False, error="", lost=frozenset())
FILES = frozenset({Data("claim", "files", "uid", "tenant")})


def says(verdict, *destroyed):
    risks = [
        {"effect": "destroys", "cause": cause, "object": {"name": name}, "message": ""} for cause, name in destroyed
    ]
    return {"verdict": verdict, "risks": risks}


@pytest.mark.cluster
@pytest.mark.slow
def test_the_plan_foretells_what_helm_does():
    outcomes = forecast(seed=1, numbers=EACH_CAUSE + HARMLESS)
    assert not "\n".join(line for each in outcomes if each.disagreements() for line in each.details())
    named = {risk["cause"] for each in outcomes for risk in each.plan["risks"]}
    assert named >= set(" ".join(CAUSES.values()).split())
    assert not any(each.failed or each.lost for each in outcomes if each.number in HARMLESS)
    assert any(each.dry_runs for each in outcomes), "the audit log must see the plan's requests"


@pytest.mark.parametrize(
    ("changed", "missed"),
    [
        ({}, []),
        ({"failed": True, "plan": says("fails")}, []),
        ({"failed": True, "plan": says("unknown")}, ["failures foretold"]),
        ({"plan": says("fails")}, ["false `fails`"]),
        ({"lost": FILES, "plan": says("destroys", ("claim", "files"))}, []),
        ({"lost": FILES, "plan": says("destroys", ("namespace", "tenant"))}, []),
        ({"lost": FILES, "plan": says("unknown")}, ["lost claims foretold"]),
        ({"lost": FILES, "plan": says("fails"), "failed": True}, ["lost claims foretold"]),
        (
            {"lost": FILES, "plan": says("destroys", ("claim", "files-2"))},
            ["lost claims foretold", "false `destroys`"],
        ),
        ({"failed": True, "plan": says("fails", ("claim", "files"))}, []),
        ({"lost": frozenset({Data("crd", "a.b", "uid")})}, ["lost volumes, namespaces, CRDs foretold"]),
        ({"writes": 1}, ["plans that wrote"]),
        ({"leaked": True}, ["plans that showed a value"]),
        ({"plan": says("error")}, ["plans without a verdict"]),
    ],
)
def test_each_kind_of_wrong_plan_misses_its_target(changed, missed):
    outcome = replace(SAFE, **changed)
    assert [row.title for row in rows([outcome]) if not row.met] == missed
    assert len(outcome.disagreements()) == len(missed)


@pytest.mark.parametrize(("foretold", "met"), [(99, True), (98, False)])
def test_one_failure_in_a_hundred_may_go_unforetold(foretold, met):
    outcomes = [replace(SAFE, failed=True, plan=says("fails" if n < foretold else "safe")) for n in range(100)]
    assert rows(outcomes)[0].met is met


def test_a_run_has_each_change_and_its_twin_on_both_helms():
    cases = [generate(1, number) for number in range(1, 501)]
    made = {(change, case.major) for case in cases for change in case.changes}
    assert made == {(c.make.__name__ + twin, major) for c in CHANGES for twin in ("", " (twin)") for major in (3, 4)}


def test_a_case_can_be_replayed():
    first, again, other = (generate(seed, 7) for seed in (1, 1, 2))
    assert (first.target, first.flags, first.password) == (again.target, again.flags, again.password)
    assert first.password != other.password


def test_the_judge_uses_none_of_the_guardians_code():
    program = "import sys, sandbox.forecast.__main__; sys.exit('guardian' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
