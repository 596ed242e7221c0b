"""A finding that another tells of, or whose object has gone, is not thereby over."""

from dataclasses import replace

from guardian.core import ids
from guardian.core.health import Diagnosis, Health
from guardian.core.ids import ObjectId
from guardian.core.repair import Action
from guardian.core.view import Dependency, LiveObject, Need, Unseen
from guardian.reconcile.accept import forget
from guardian.repair.choose import choose_repair
from tests.checks.test_dependencies import SECRET, deployed, workload
from tests.support.scenario import APP, T0, Scenario

JOB = ObjectId(*ids.JOB, "edge", "migrate")
RESTORING = "rules: {check: DependencyMissing, match: {namespace: edge}, repair: {action: restore, after: 0s}}"


def needing(secret, health):
    app = workload(SECRET)._replace(health=health)
    return deployed({APP: app}, dependencies={SECRET: Dependency(Need.REFERENCED, (APP,))}, objects={SECRET: secret})


def test_a_missing_dependency_is_repaired_although_the_failing_pods_tell_of_it():
    scenario = Scenario(RESTORING)
    scenario.see(needing(LiveObject("secret"), Health(1, 1)))
    failing = needing(
        Unseen.ABSENT,
        Health(1, 0, diagnoses=(Diagnosis("missing-config", "it cannot start", fatal=True, lacks=("Secret", "tls")),)),
    )
    scenario.see(failing)
    assert scenario.see(failing, after=600) == {"WorkloadFailing": "firing"}
    (candidate,) = choose_repair(scenario.memory, failing, scenario.rules, scenario.now).candidates
    assert (candidate.request.action, candidate.finding.object) == (Action.RESTORE, SECRET)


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
