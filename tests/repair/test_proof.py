"""What a proof lets a rule write. tests/repair/test_forged_records.py tries forgeries on a real API server."""

import json
from types import SimpleNamespace

import pytest

from guardian.core.ids import ObjectId, namespace_id
from guardian.core.repair import Action, Proof, RepairRequest
from guardian.repair.holds import holds_by_proof
from guardian.repair.plan import Plan
from guardian.repair.proof import checksum_of
from tests.support.scenario import view

VIEW = view("deployed")
HOME = VIEW.release.namespace
SETTINGS = ObjectId("", "ConfigMap", HOME, "settings")
DEPLOYMENT = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": {"name": "web"},
    "spec": {
        "template": {"spec": {"containers": [{"name": "app", "envFrom": [{"configMapRef": {"name": "settings"}}]}]}}
    },
}


@pytest.mark.parametrize("needed", [namespace_id(HOME), SETTINGS], ids=str)
@pytest.mark.parametrize(
    ("action", "is_forged"), [(Action.REAPPLY, True), (Action.RESTORE, True), (Action.RESTORE, False)]
)
def test_what_a_proven_object_needs_is_never_written_from_an_unproven_document(needed, action, is_forged):
    forged = [{"apiVersion": "v1", "kind": needed.kind, "metadata": {"name": needed.name}}] * is_forged
    record = {"version": 1, "manifest": "\n---\n".join(map(json.dumps, [DEPLOYMENT, *forged]))}
    proof = Proof(VIEW.records[-1].uid, "1", checksum_of(record), 0, (needed._replace(namespace=HOME),) * is_forged)
    backup = SimpleNamespace(dependencies=[SimpleNamespace(id=SETTINGS)])
    memory = SimpleNamespace(proof=proof, backup=backup, checks={})
    context = SimpleNamespace(request=RepairRequest(action, "a-rule"), view=VIEW, memory=memory)

    holds = list(holds_by_proof(context, Plan((), "", (needed,), source=record)))
    assert [f"has not seen {needed} live" in hold for hold in holds] == [True] * is_forged
