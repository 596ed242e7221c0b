"""What a proof lets a rule write. tests/repair/test_forged_records.py tries forgeries on a real API server."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from guardian.core.ids import ObjectId, namespace_id
from guardian.core.repair import Action, Proof, RepairRequest
from guardian.repair.holds import holds_by_proof
from guardian.repair.plan import Plan
from guardian.repair.proof import checksum_of
from tests.support.arrange import read_record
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


def test_a_proof_outlives_the_other_helms_rewriting_of_its_record(helm):
    """Each rollback marks its target as superseded, and may be interrupted just after that."""
    helm.install("ngf", values={"hooks": {"pre-rollback": "run"}})
    proven = checksum_of(read_record(helm, "ngf", 1))

    replace(helm, major=4 if helm.major == 3 else 3).upgrade("ngf")

    rewritten = read_record(helm, "ngf", 1)
    assert (rewritten["info"]["status"], checksum_of(rewritten)) == ("superseded", proven)
