"""A finding that another tells of, or whose object has gone, is not thereby over."""

from dataclasses import replace

import pytest

from guardian.core import ids
from guardian.core.health import Diagnosis, Health
from guardian.core.ids import ObjectId
from guardian.core.repair import Action
from guardian.core.view import Dependency, LiveObject, Need, ReleaseView, Unseen
from guardian.reconcile.accept import forget
from guardian.repair.choose import choose_repair
from tests.checks.test_dependencies import SECRET, deployed, workload
from tests.support.scenario import APP, RELEASE, T0, Scenario

JOB = ObjectId(*ids.JOB, "edge", "migrate")
RESTORING = "rules: {check: DependencyMissing, match: {namespace: edge}, repair: {action: restore, after: 0s}}"


def needing(secret, health):
    app = workload(SECRET)._replace(health=health)
    return deployed({APP: app}, dependencies={SECRET: Dependency(Need.REFERENCED, (APP,))}, objects={SECRET: secret})


LACKING = Diagnosis("missing-config", "it cannot start", fatal=True, lacks=("Secret", "tls"))
FAILING = needing(Unseen.ABSENT, Health(1, 0, diagnoses=(LACKING,)))


def with_failing_pods():
    scenario = Scenario(RESTORING)
    scenario.see(needing(LiveObject("secret"), Health(1, 1)))
    scenario.see(FAILING)
    assert scenario.see(FAILING, after=600) == {"WorkloadFailing": "firing"}
    return scenario


def test_a_missing_dependency_is_repaired_although_the_failing_pods_tell_of_it():
    scenario = with_failing_pods()
    (candidate,) = choose_repair(scenario.memory, FAILING, scenario.rules, scenario.now).candidates
    assert (candidate.request.action, candidate.finding.object) == (Action.RESTORE, SECRET)


@pytest.mark.parametrize("unread", [ReleaseView(RELEASE), deployed({APP: Unseen.UNKNOWN})], ids=["records", "workload"])
def test_a_failed_read_neither_opens_nor_ends_a_finding_that_yields(unread):
    scenario = with_failing_pods()
    before = scenario.memory
    assert scenario.see(unread) == {"WorkloadFailing": "firing"}
    assert (scenario.memory.yielded, scenario.memory.trail) == (before.yielded, before.trail)


@pytest.mark.parametrize(
    ("then", "how"), [(FAILING, "replaced by another finding"), (needing(LiveObject("new"), Health(1, 1)), "resolved")]
)
def test_the_trail_calls_resolved_only_a_dependency_that_is_back(then, how):
    scenario = Scenario("rules: {check: WorkloadFailing, for: 0s}")
    scenario.see(needing(LiveObject("secret"), Health(1, 1)))
    scenario.see(needing(Unseen.ABSENT, Health(1, 1)))
    assert scenario.see(needing(Unseen.ABSENT, Health(1, 1)), after=600) == {"DependencyMissing": "firing"}
    scenario.see(then)
    assert scenario.memory.trail[-1].message == f"DependencyMissing on {SECRET} is {how}."


def with_job(seen):
    base = deployed({JOB: seen})
    listed = base.declared | {JOB: base.declared[JOB]._replace(transient=True)}
    return replace(base, declared=listed, last_deployed_declared=listed)


def test_a_failed_job_stays_reported_when_its_time_to_live_removes_it():
    scenario = Scenario()
    failed = Health(finished=True, trouble=Diagnosis("job-failed", "it failed", fatal=True, since=T0))
    scenario.see(with_job(LiveObject("job", health=failed)), after=600)
    assert scenario.see(with_job(Unseen.ABSENT), after=600) == {"WorkloadFailing": "firing"}
    scenario.memory = forget(scenario.memory, scenario.now)
    assert scenario.see(with_job(Unseen.ABSENT)) == {}


def test_a_job_that_succeeded_goes_in_silence():
    scenario = Scenario()
    scenario.see(with_job(LiveObject("job", health=Health(1, 1, finished=True))))
    assert scenario.see(with_job(Unseen.ABSENT), after=600) == {}
