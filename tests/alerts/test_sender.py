"""What a receiver gets after it has been down."""

import pytest

from guardian.core.notice import OUTBOX_LENGTH
from guardian.core.view import Unseen
from tests.support.rig import Rig, named
from tests.support.scenario import CONFIG, DECLARED, GONE, RELEASE, RUNNING, view

SOUND, FAILED, VANISHED = view("deployed"), view("deployed", "failed"), view(objects=GONE)
LACKING = view("deployed", objects=RUNNING | {CONFIG: Unseen.ABSENT})


def after(*steps):
    rig = Rig()
    for release, seen in steps:
        rig.see(release, seen)
    rig.save()
    return rig


def test_the_newest_critical_alert_goes_first_and_the_rest_keep_their_order():
    old, first, second, new = map(named, ("old", "first", "second", "new"))
    rig = after((old, LACKING), (first, FAILED), (second, FAILED), (new, LACKING))
    assert [line.split()[-1] for line in rig.heard()] == ["new", "old", "first", "second"]


@pytest.mark.parametrize(("changes", "statuses"), [(2, ["firing", "resolved"]), (7, ["firing"]), (8, ["resolved"])])
def test_a_flap_is_sent_as_its_last_state_and_a_single_incident_whole(changes, statuses):
    rig = after(*((RELEASE, SOUND if number % 2 else LACKING) for number in range(changes)))
    assert rig.heard() == [f"{status} ObjectMissing ngf" for status in statuses]
    assert (rig.sender.pending(), rig.sender.results["superseded"]) == (0, changes - len(statuses))


def test_a_flap_stays_in_the_outbox_until_its_last_state_is_delivered():
    rig = after((RELEASE, LACKING), (RELEASE, SOUND), (RELEASE, LACKING))
    rig.inbox.down = True
    assert (rig.heard(), rig.sender.pending()) == ([], 3)


def lacking_many(count):
    objects = {CONFIG._replace(name=f"settings-{number}"): DECLARED[CONFIG] for number in range(count)}
    return view(
        "deployed", declared=objects, last_deployed_declared=objects, objects=dict.fromkeys(objects, Unseen.ABSENT)
    )


def test_each_of_1200_findings_is_heard_to_begin_and_to_end_and_the_outbox_is_emptied_with_one_write():
    rig = after((RELEASE, lacking_many(1200)))
    assert rig.heard() == ["firing ObjectMissing ngf"] * 1200
    rig.save()
    assert rig.store.calls["write"] == 2
    rig.see(RELEASE, SOUND)
    rig.save()
    assert rig.heard()[1200:] == ["resolved ObjectMissing ngf"] * 1200
    assert rig.sender.results["dropped"] == 0


def test_a_full_outbox_counts_what_it_drops_and_keeps_the_end_of_every_alert():
    rig = after((RELEASE, lacking_many(OUTBOX_LENGTH + 30)), (RELEASE, SOUND))
    assert rig.heard().count("resolved ObjectMissing ngf") == OUTBOX_LENGTH + 30
    assert rig.sender.results["dropped"] == 30


def test_a_full_outbox_drops_the_oldest_flap_before_any_last_state():
    other_alert = view("deployed", "failed", objects=LACKING.objects)
    flaps = [(RELEASE, FAILED if number % 2 else other_alert) for number in range(OUTBOX_LENGTH + 1)]
    assert after(*flaps).heard() == ["firing ObjectMissing ngf", "firing ReleaseFailed ngf"]


def test_another_stuck_upgrade_is_announced_although_the_first_was_never_seen_to_end():
    rig, first = Rig("rules: [{check: ReleasePending, for: 0s}]"), ("deployed", "pending-upgrade")
    for statuses in (first, first, ("superseded", "failed", "deployed", "pending-upgrade")):
        rig.see(RELEASE, view(*statuses))
        rig.save()
        rig.heard()
    assert [(notice.status, notice.finding.revision) for notice in rig.inbox.notices] == [("firing", 2), ("firing", 4)]
