"""Which rollbacks count as replacing a protected release."""

from dataclasses import replace

import pytest

from guardian.admission.protection import DeployedRelease
from guardian.admission.request import AdmissionRequest
from guardian.admission.revisions import may_refuse, why_refused
from guardian.core.finding import Actor
from guardian.core.memory import Memory
from guardian.core.record import Body, DeclaredObject
from tests.support.scenario import APP, DECLARED, RELEASE, T0, rules, view

GATEWAY = Body(100, namespace="edge", chart="gateway", objects=(DECLARED[APP],))
OTHER = replace(GATEWAY, chart="other", objects=(DeclaredObject("apps/v1", "Deployment", "", "other"),))
ENTRIES = rules("protect: {namespace: edge, refuse: replace}").protect


def refusal(memory, statuses, newest, target, revision):
    seen = view(*statuses, "pending-rollback")
    *_, last, pending = seen.records
    body = replace(target, rollback=True, rollback_to=revision)
    alice = Actor(user="alice", source="admission")
    request = AdmissionRequest(
        None, APP, "uid", alice, dry_run=False, collection=False, record=pending, read_body=lambda: body
    )
    deployed = DeployedRelease(memory, last, newest, seen.last_deployed, GATEWAY, {APP})
    assert may_refuse(request, ENTRIES)
    return why_refused(request, ENTRIES, deployed, None, T0)


@pytest.mark.parametrize(
    ("statuses", "newest", "target", "revision", "is_refused"),
    [
        pytest.param(("superseded", "deployed"), GATEWAY, OTHER, 1, True, id="to another chart"),
        pytest.param(("superseded", "deployed", "failed"), GATEWAY, OTHER, 1, True, id="past a failure"),
        pytest.param(("superseded", "deployed"), GATEWAY, replace(OTHER, chart="gateway"), 1, False, id="same chart"),
        pytest.param(("superseded", "deployed"), GATEWAY, replace(GATEWAY, chart="old"), 1, False, id="same workload"),
        pytest.param(("deployed", "failed"), OTHER, GATEWAY, 1, False, id="undoes a failed replacement"),
    ],
)
def test_a_rollback_is_refused_only_if_it_replaces_the_release(statuses, newest, target, revision, is_refused):
    reason = "it would replace the chart gateway with other, and delete Deployment edge/ngf"
    assert refusal(Memory(RELEASE), statuses, newest, target, revision) == (reason if is_refused else None)
