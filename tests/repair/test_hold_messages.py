"""What a hold says when the release could not be read in full."""

from guardian.core.memory import Memory
from guardian.core.repair import Action, RepairRequest
from guardian.core.view import Gap, Unseen
from guardian.repair.holds import by_state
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
