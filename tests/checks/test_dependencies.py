"""Dependencies, data and backends, when a read fails or another finding is near."""

from dataclasses import replace

import pytest

from guardian.checks.backends.check import WIRED
from guardian.checks.dependencies.check import without_explained
from guardian.checks.dependencies.needs import DEPENDENCY_MISSING
from guardian.checks.workloads.check import WORKLOAD_FAILING
from guardian.core import ids
from guardian.core.finding import Finding
from guardian.core.health import Health
from guardian.core.ids import ObjectId
from guardian.core.memory import Memory
from guardian.core.record import DeclaredObject
from guardian.core.repair import BackupNote
from guardian.core.view import (
    NO_SURROUNDINGS,
    ClaimSpec,
    Dependency,
    LiveObject,
    Need,
    PodTemplate,
    ServiceSpec,
    Unseen,
)
from guardian.page.explanation import dependency_states
from tests.support.scenario import APP, DECLARED, RELEASE, RUNNING, T0, Scenario, view

CLAIM = ObjectId(*ids.CLAIM, "edge", "ngf")
SECRET = ObjectId("", "Secret", "edge", "tls")
BOUND = LiveObject("claim", spec=ClaimSpec("pv-1", bound=True, prefilled=False))
TERMINATING = BOUND._replace(deleting=T0)


def workload(*required, pull_secrets=()):
    template = PodTemplate({"app": "ngf"}, required, pull_secrets, in_use=True)
    return LiveObject("app", health=Health(1, 1), spec=template)


def deployed(extra, **surroundings):
    """A deployed release whose manifest also lists the `extra` objects."""
    listed = {obj: DeclaredObject(f"{obj.group}/v1".lstrip("/"), obj.kind, "", obj.name) for obj in extra}
    base = view("deployed", objects=RUNNING | extra, surroundings=NO_SURROUNDINGS._replace(**surroundings))
    return replace(base, declared=DECLARED | listed, last_deployed_declared=DECLARED | listed)


def left_beside_failing_pods(obj, seen, app, cause):
    """Whether the finding on a dependency stays while the pods fail for this cause."""
    missing = Finding(DEPENDENCY_MISSING, RELEASE, "", "", T0, T0, 1, obj, "referenced")
    failing = Finding(WORKLOAD_FAILING, RELEASE, f"{APP} is failing.", "", T0, T0, 1, APP, cause)
    current = deployed({APP: app}, dependencies={obj: Dependency(Need.REFERENCED, (APP,))}, objects={obj: seen})
    return missing in without_explained([missing, failing], Memory(RELEASE), current)


def test_failing_pods_do_not_hide_how_to_save_a_claim():
    assert left_beside_failing_pods(CLAIM, TERMINATING, workload(CLAIM), "volume")


def test_a_failed_pull_explains_only_a_pull_secret():
    assert left_beside_failing_pods(SECRET, Unseen.ABSENT, workload(SECRET), "image-pull")
    assert not left_beside_failing_pods(SECRET, Unseen.ABSENT, workload(pull_secrets=(SECRET,)), "image-pull")


def test_a_failed_read_does_not_resolve_the_finding_on_a_dropped_claim():
    scenario = Scenario()
    scenario.see(deployed({CLAIM: BOUND}))
    assert scenario.see(deployed({}, objects={CLAIM: TERMINATING})) == {"DependencyMissing": "firing"}
    assert scenario.see(deployed({}, objects={CLAIM: Unseen.UNKNOWN})) == {"DependencyMissing": "firing"}


def needing(obj, seen):
    return deployed({APP: workload(obj)}, dependencies={obj: Dependency(Need.REFERENCED, (APP,))}, objects={obj: seen})


@pytest.mark.parametrize(
    ("statuses", "namespace", "flags"),
    [
        ("deployed", "edge", ""),
        ("deployed failed", "edge", "--action=restore "),
        ("deployed", "other", "--outside-namespace "),
    ],
)
def test_the_hint_restores_a_dependency_and_does_not_roll_back(statuses, namespace, flags):
    scenario, secret = Scenario(), SECRET._replace(namespace=namespace)
    scenario.see(needing(secret, LiveObject("secret")))
    scenario.memory = replace(scenario.memory, backup=BackupNote(1, "uid", "1", 100))
    scenario.see(replace(needing(secret, Unseen.ABSENT), records=view(*statuses.split()).records))
    assert scenario.memory.finding(DEPENDENCY_MISSING, secret).hint == f"guardian repair ngf {flags}-n edge"


def test_explain_says_nothing_of_the_past_of_a_dependency_that_is_not_remembered():
    crd = ObjectId(*ids.CRD, "", "widgets.example.io")
    seen = deployed({}, dependencies={crd: Dependency(Need.CRD, ())}, objects={crd: Unseen.ABSENT})
    (state,) = dependency_states(Memory(RELEASE), seen, T0)
    assert (state.state, state.detail) == ("absent", "")


OWNER = ObjectId("example.io", "Gateway", "edge", "main")
PROXY = ObjectId(*ids.DEPLOYMENT, "edge", "proxy")


def operated(secret):
    dependencies = {PROXY: Dependency(Need.OPERATOR_MADE, (OWNER,)), SECRET: Dependency(Need.REFERENCED, (PROXY,))}
    objects = {PROXY: workload(SECRET), SECRET: secret}
    return deployed({OWNER: LiveObject("owner")}, dependencies=dependencies, objects=objects)


def test_an_unread_owner_does_not_resolve_what_its_workload_lacks():
    scenario = Scenario()
    scenario.see(operated(LiveObject("secret")))
    scenario.see(operated(Unseen.ABSENT))
    assert scenario.see(operated(Unseen.ABSENT), after=61) == {"DependencyMissing": "firing"}
    unread = deployed({OWNER: Unseen.UNKNOWN}, objects={PROXY: workload(SECRET)})
    assert scenario.see(unread) == {"DependencyMissing": "firing"}


def test_an_operators_workload_that_could_not_be_read_is_not_missing():
    scenario = Scenario()
    scenario.see(operated(LiveObject("secret")))
    assert scenario.see(deployed({OWNER: LiveObject("owner")}, objects={PROXY: Unseen.UNKNOWN})) == {}


SERVICE = ObjectId(*ids.SERVICE, "edge", "ngf")
SELECTING = LiveObject("service", spec=ServiceSpec({"app": "ngf"}, external=False))


def test_the_service_of_a_job_may_outlive_the_jobs_pods():
    scenario, job = Scenario(), ObjectId(*ids.JOB, "edge", "train")
    scenario.see(deployed({SERVICE: SELECTING, job: workload()}))
    assert WIRED.of(scenario.memory) == ()


def test_a_service_without_pods_is_no_fault_while_its_workload_cannot_be_read():
    scenario = Scenario()
    scenario.see(deployed({SERVICE: SELECTING, APP: workload()}))
    assert scenario.see(deployed({SERVICE: SELECTING, APP: Unseen.UNKNOWN}, selects_pods={SERVICE: False})) == {}
