"""A workload's incident stays open until the workload is healthy, whatever a node drain does to its pods."""

from dataclasses import replace

import pytest

from guardian.core.health import Diagnosis, Health
from guardian.core.times import HOUR, MINUTE
from guardian.core.view import LiveObject
from guardian.reconcile.judge import next_change
from tests.support.scenario import APP, RUNNING, T0, Scenario, view

LONG_AGO = T0 - HOUR
CRASH = Diagnosis("crash-loop", "it crashes", fatal=True, since=LONG_AGO)
STALL = Diagnosis("deadline-exceeded", "its rollout has passed its deadline", since=LONG_AGO)
INCIDENTS = {
    "crash": Health(1, 0, diagnoses=(CRASH,), stage="1/1"),
    "image": Health(1, 0, diagnoses=(CRASH._replace(cause="image-pull"),), stage="1/1"),
    "probe": Health(2, 1, short_since=LONG_AGO, diagnoses=(Diagnosis("readiness-probe", "unready"),), stage="1/2"),
    "stall": Health(1, 1, stall=STALL, stage="1/1"),
}


def seeing(health):
    return view("deployed", objects=RUNNING | {APP: LiveObject("app", health=health)})


def drain(wanted, now):
    """The pods are evicted, wait for a node, are created, and count as a rollout's progress."""
    evicted = Health(wanted, 0, changed=now, short_since=now, flapped=now, stage="1/0")
    yield evicted
    yield replace(evicted, stage="1/1", diagnoses=(Diagnosis("unschedulable", "no node can take the pod", since=now),))
    yield Health(wanted, wanted, changed=now, rolling="1 of 1 pods updated", progress=now, deadline=True, stage="1/1")


@pytest.mark.parametrize("health", INCIDENTS.values(), ids=INCIDENTS)
def test_a_drain_neither_resolves_nor_renames_an_incident(health):
    scenario = Scenario()
    ((check, state),) = scenario.see(seeing(health)).items()
    assert state == "firing"
    for step in (*drain(health.wanted, scenario.now), health):
        found = scenario.see(seeing(step), after=70)
        assert [name for name, state in found.items() if state == "firing"] == [check]
    assert "resolved" not in scenario.events

    assert scenario.see(seeing(Health(health.wanted, health.wanted, stage="2/1"))) == {}


def test_a_drain_of_a_healthy_workload_fires_nothing():
    scenario = Scenario()
    for step in (Health(1, 1), *drain(1, scenario.now)):
        assert "firing" not in scenario.see(seeing(step), after=70).values()


def test_a_stalled_rollout_that_stays_down_gives_way_to_the_outage():
    scenario = Scenario()
    scenario.see(seeing(INCIDENTS["stall"]))
    down = seeing(Health(1, 0, short_since=scenario.now, stall=STALL, stage="1/1"))
    assert scenario.see(down) == {"RolloutStalled": "firing", "WorkloadUnavailable": "waiting"}
    assert scenario.see(down, after=10 * MINUTE) == {"WorkloadUnavailable": "firing"}
    assert scenario.finding.severity == "critical"


def test_a_crash_loopers_replacement_must_outlast_its_first_run():
    scenario = Scenario()
    scenario.see(seeing(INCIDENTS["crash"]))
    fresh = seeing(Health(1, 1, changed=scenario.now + 5, newest_pod=scenario.now + 4, stage="1/1"))
    assert scenario.see(fresh, after=5) == {"WorkloadFailing": "firing"}
    assert next_change(scenario.memory, fresh, scenario.rules, scenario.now) == scenario.now + 30
    assert scenario.see(fresh, after=30) == {}


def test_a_new_version_of_a_crash_looper_is_healthy_as_soon_as_it_is_ready():
    scenario = Scenario()
    scenario.see(seeing(INCIDENTS["crash"]))
    fixed = Health(1, 1, changed=scenario.now + 5, newest_pod=scenario.now + 4, stage="2/1", generation=2)
    assert scenario.see(seeing(fixed), after=5) == {}
