"""A failed read keeps the findings of the check that needed it, and no others."""

from dataclasses import replace

import pytest

from guardian.checks.workloads.check import WORKLOAD_FAILING
from guardian.core.finding import Finding, FindingType
from guardian.core.ids import ObjectId
from guardian.core.record import DeclaredObject
from guardian.core.view import NO_SURROUNDINGS, LiveObject, Unseen, Webhook, WebhooksSpec
from tests.checks.test_dependencies import OWNER, PROXY, SECRET, deployed, operated
from tests.support.scenario import APP, DECLARED, RELEASE, RUNNING, T0, Scenario, view

SERVICE = ObjectId("", "Service", "edge", "ngf")
HOOKS = ObjectId("admissionregistration.k8s.io", "ValidatingWebhookConfiguration", "", "ngf")
WEBHOOKS = LiveObject("hooks", spec=WebhooksSpec((Webhook(name="check", service=SERVICE, has_ca=True),)))


def with_object(obj, seen, **surroundings):
    declared = DECLARED | {obj: DeclaredObject("v1", obj.kind, "", obj.name)}
    around = NO_SURROUNDINGS._replace(**surroundings)
    objects = RUNNING | {obj: seen}
    return view("deployed", objects=objects, declared=declared, last_deployed_declared=declared, surroundings=around)


def left_of(checks, obj, seen):
    scenario = Scenario()
    scenario.see(view("deployed"))
    findings = tuple(
        Finding(FindingType.named(check), RELEASE, "", "", T0, T0, 1, obj, state="firing") for check in checks
    )
    scenario.memory = replace(scenario.memory, findings=findings)
    return set(scenario.see(seen))


@pytest.mark.parametrize(
    ("obj", "seen"),
    [
        (HOOKS, with_object(HOOKS, WEBHOOKS, has_endpoints={SERVICE: None})),
        (SERVICE, with_object(SERVICE, LiveObject("service"), selects_pods={SERVICE: None})),
    ],
)
def test_an_object_that_is_back_is_not_missing_because_its_backend_cannot_be_read(obj, seen):
    assert left_of(["ObjectMissing", "ObjectDrifted", "BackendMissing"], obj, seen) == {"BackendMissing"}


@pytest.mark.parametrize("check", ["ObjectMissing", "ObjectDrifted", "BackendMissing", "WorkloadFailing"])
def test_an_object_that_cannot_be_read_keeps_its_finding(check):
    assert left_of([check], APP, with_object(APP, Unseen.UNKNOWN)) == {check}


def test_an_operators_workload_keeps_its_finding_while_its_owner_cannot_be_read():
    scenario, unread = Scenario(), deployed({OWNER: Unseen.UNKNOWN}, objects={PROXY: LiveObject("proxy")})
    scenario.see(operated(LiveObject("secret")))
    failing = Finding(WORKLOAD_FAILING, RELEASE, "", "", T0 - 600, T0, 1, PROXY, state="firing")
    scenario.memory = replace(scenario.memory, findings=(failing,))
    assert scenario.see(unread) == {"WorkloadFailing": "firing"}
    assert scenario.see(operated(LiveObject("secret"))) == {}


def test_an_object_that_left_the_manifest_is_not_missing_because_pods_need_it_and_it_cannot_be_read():
    assert left_of(["ObjectMissing", "DependencyMissing"], SECRET, operated(Unseen.UNKNOWN)) == {"DependencyMissing"}
