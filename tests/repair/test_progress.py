"""What the next leader makes of a release whose repair was interrupted."""

from dataclasses import replace

import pytest

from guardian.core.repair import Action, Intent, RepairRequest
from guardian.repair.plan import Progress, planner_of
from tests.support.scenario import CONFIG, GONE, T0, view

DONE, UNFINISHED, RUNNING, OVERTAKEN = Progress
SECOND = f"{T0}-2"  # the UID of revision 2


def ending_in(*statuses, **body):
    seen = view(*statuses)
    return replace(seen, body=replace(seen.body, **body))


@pytest.mark.parametrize(
    ("seen", "began", "now", "expected"),
    [
        (ending_in("deployed", "failed"), 0, 60, UNFINISHED),
        (ending_in("deployed", "failed"), 0, 5, RUNNING),
        (ending_in("deployed", "failed", "failed", failed_by_guardian=True), 0, 60, UNFINISHED),
        (ending_in("deployed", "failed", "pending-rollback", rollback=True, rollback_to=1), 0, 60, UNFINISHED),
        (ending_in("superseded", "failed", "deployed", rollback=True, rollback_to=1), 0, 5, DONE),
        (ending_in("deployed", "failed", "pending-rollback", rollback=True, rollback_to=2), 0, 60, OVERTAKEN),
        (ending_in("deployed", "failed", "pending-rollback", rollback=True, rollback_to=1), -900, 4, OVERTAKEN),
        (ending_in("deployed", "failed", "pending-upgrade"), 0, 60, OVERTAKEN),
        (ending_in("superseded", "failed", "deployed"), 0, 60, OVERTAKEN),
        (view(objects=GONE), 0, 60, OVERTAKEN),
    ],
)
def test_a_rollback_goes_on_only_from_its_own_records(seen, began, now, expected):
    intent = Intent(RepairRequest(Action.ROLLBACK), T0 + began, SECOND, revision=1)
    assert planner_of(Action.ROLLBACK).progress(seen, intent, T0 + now) is expected


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        (ending_in("deployed", "pending-upgrade"), UNFINISHED),
        (ending_in("deployed", "failed", failed_by_guardian=True), DONE),
        (ending_in("deployed", "failed", "pending-upgrade"), OVERTAKEN),
    ],
)
def test_an_unlock_goes_on_only_at_the_revision_that_it_was_for(seen, expected):
    assert planner_of(Action.UNLOCK).progress(seen, Intent(RepairRequest(Action.UNLOCK), T0, SECOND), T0) is expected


@pytest.mark.parametrize(
    ("planned_on", "only", "seen", "expected"),
    [
        ("", None, view(objects=GONE), UNFINISHED),
        ("", None, ending_in("deployed", restored=True), UNFINISHED),
        ("", None, view("pending-install"), OVERTAKEN),
        (SECOND, (CONFIG,), view("superseded", "deployed"), UNFINISHED),
        (SECOND, (CONFIG,), view("superseded", "uninstalled"), OVERTAKEN),
        (SECOND, (CONFIG,), view(objects=GONE), OVERTAKEN),
    ],
)
def test_a_restore_does_not_undo_what_someone_did_after_it_began(planned_on, only, seen, expected):
    intent = Intent(RepairRequest(Action.RESTORE, only=only), T0, planned_on)
    assert planner_of(Action.RESTORE).progress(seen, intent, T0) is expected
