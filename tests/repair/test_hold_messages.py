"""What a hold says when the release could not be read in full, or a claim is gone."""

from unittest.mock import Mock

import pytest

from guardian.core.ids import CLAIM, STATEFUL_SET, ObjectId
from guardian.core.memory import Memory
from guardian.core.repair import Action, RepairRequest
from guardian.core.view import Gap, Unseen
from guardian.kube.errors import ApiError, Forbidden
from guardian.repair.actions.inventory import CLAIMS, why_withheld
from guardian.repair.holds import by_state
from guardian.repair.plan import RepairContext
from tests.support.dependencies import database
from tests.support.scenario import CONFIG, RELEASE, RUNNING, T0, view

TIMED_OUT = Gap("configmaps in edge", "the server did not answer within 12s")


def hold(*gaps, rule=None):
    partly_read = view("deployed", objects=RUNNING | {CONFIG: Unseen.UNKNOWN}, gaps=gaps)
    (held,) = by_state(RepairRequest(Action.RESTORE, rule), Memory(RELEASE), partly_read, T0)
    return held.reason


def test_a_repair_by_hand_is_told_which_read_failed_and_why():
    assert hold(TIMED_OUT) == (
        "configmaps in edge could not be read (the server did not answer within 12s),"
        " so the check was incomplete; try again"
    )


def test_a_rules_hold_names_the_read_and_stays_the_same_when_the_error_changes():
    first = hold(TIMED_OUT, rule="restore")
    assert first.startswith("configmaps in edge could not be read, so the check was incomplete")
    assert hold(Gap("services in edge", "failed (500)"), TIMED_OUT._replace(reason="failed"), rule="restore") == first


def test_with_no_failed_read_the_hold_says_that_the_records_changed():
    assert hold().startswith("Helm's records changed while they were read")


def volume(policy="Retain", **claim):
    reference = {"namespace": "edge", "name": "data-db-1", "uid": "gone"} | claim
    return {"metadata": {"name": "pv-7"}, "spec": {"persistentVolumeReclaimPolicy": policy, "claimRef": reference}}


@pytest.mark.parametrize("obj", [ObjectId(*CLAIM, "edge", "data-db-1"), ObjectId(*STATEFUL_SET, "edge", "db")])
@pytest.mark.parametrize(
    ("listed", "advice"),
    [
        (volume(), "the retained PersistentVolume pv-7"),
        (Forbidden("403"), "a retained volume"),
        (ApiError("500"), "a retained volume"),
        (volume("Delete"), ""),
        (volume(namespace="shop"), ""),
        (volume(name="data-db-0"), ""),
        (volume(uid=""), ""),
    ],
)
def test_the_hold_on_an_empty_claim_points_to_a_volume_that_may_have_its_data(obj, listed, advice):
    def items(resource, namespace, each=None, **options):
        if resource == CLAIMS:
            return [{"metadata": {"name": "data-db-0"}}]
        if isinstance(listed, ApiError):
            raise listed
        return [each(Mock(item=lambda: listed))]

    context = RepairContext(Mock(items=items), RepairRequest(Action.RESTORE), view(), Memory(RELEASE), Mock(), Mock())
    why, _, rest = why_withheld(context, obj, database("fast", 2)).partition("; ")
    assert "--volumes" in why
    assert rest.partition(" may still have the data")[0] == advice
