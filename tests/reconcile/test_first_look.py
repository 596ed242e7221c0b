"""How old a problem is when nothing says when it began."""

from dataclasses import replace

import pytest

from guardian.core.health import Health
from guardian.core.ids import ObjectId
from guardian.core.times import DAY
from guardian.core.view import NO_SURROUNDINGS, Dependency, LiveObject, Need, Unseen
from tests.support.scenario import APP, CONFIG, RUNNING, T0, Scenario, view

SECRET = ObjectId("", "Secret", "edge", "tls")
NEEDED = {SECRET: Dependency(Need.REFERENCED, (APP,), proven=True)}
RULES = "rules: [{check: ObjectMissing, for: 5m}]"


def with_health(health):
    return view("deployed", objects=RUNNING | {APP: LiveObject("app", health=health)})


PROBLEMS = {
    "DependencyMissing": view(
        "deployed", surroundings=NO_SURROUNDINGS._replace(dependencies=NEEDED, objects={SECRET: Unseen.ABSENT})
    ),
    "ObjectMissing": view("deployed", objects=RUNNING | {CONFIG: Unseen.ABSENT}),
    "WorkloadUnavailable": with_health(Health(2, 1)),
}


@pytest.mark.parametrize("check", PROBLEMS)
def test_on_a_first_look_it_is_as_old_as_the_last_deploy(check):
    scenario = Scenario(RULES)
    scenario.see(replace(PROBLEMS[check], known=False))  # A failed read is no look.
    for _ in range(2):
        assert scenario.see(PROBLEMS[check], after=DAY) == {check: "firing"}
        assert scenario.finding.since == T0 + 1


@pytest.mark.parametrize("check", PROBLEMS)
def test_it_waits_just_after_a_deploy_and_in_a_release_that_was_seen_well(check):
    assert Scenario(RULES).see(PROBLEMS[check]) == {check: "waiting"}
    scenario = Scenario(RULES)
    scenario.see(view("deployed"))
    assert scenario.see(PROBLEMS[check], after=DAY) == {check: "waiting"}


@pytest.mark.parametrize("health", [Health(2, 1, rolling="1 of 2 updated"), Health(2, 1, changed=T0 + DAY)])
def test_a_rollout_that_is_under_way_waits_even_on_a_first_look(health):
    assert Scenario().see(with_health(health), after=DAY) == {"WorkloadUnavailable": "waiting"}
