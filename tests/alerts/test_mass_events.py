"""What each kind of receiver hears of a release with very many findings."""

import base64
import gzip
from dataclasses import replace

import pytest

from guardian.alerts.announce import announce
from guardian.alerts.receivers.base import NotifierContext
from guardian.alerts.senders import Senders
from guardian.core.notice import OUTBOX_LENGTH, Delivery, RepairNotice, Status
from guardian.core.repair import Outcome, Result
from guardian.store.base import Stored
from guardian.store.cluster import ClusterStore, ever_smaller
from guardian.store.document import decode
from sandbox.receiver import RecordingReceiver
from tests.alerts.test_sender import SOUND, lacking_many
from tests.support.rig import Inbox, NoThreads, Rig
from tests.support.scenario import CLUSTER, RELEASE, firing_notice

MANY = 1200


@pytest.mark.parametrize(
    ("kind", "scheme", "count"),
    [
        ("webhook", "http", len),
        ("alertmanager", "http", lambda bodies: len({str(alert["labels"]) for body in bodies for alert in body})),
        ("apprise", "json", lambda bodies: sum(int(body["title"].split()[-3]) for body in bodies)),
    ],
)
def test_a_receiver_hears_that_all_began_and_that_all_ended(kind, scheme, count):
    with RecordingReceiver() as receiver:
        rig = Rig(f"receivers: [{{name: ours, {kind}: {{url: '{scheme}://{receiver.address}'}}}}]")
        for seen in lacking_many(MANY), SOUND:
            rig.see(RELEASE, seen)
            rig.save()
            senders = Senders(rig.outboxes, Inbox(), NoThreads(), NotifierContext(CLUSTER, ""), lambda: True)
            senders.configure(rig.rules)
            earlier = len(receiver.bodies)
            while not senders.by_name["ours"].send_round():
                assert senders.by_name["ours"].up
            assert count(receiver.bodies[earlier:]) == MANY


def test_notices_of_repairs_neither_pile_up_nor_push_out_the_end_of_an_alert():
    firing, outcome = firing_notice(), Outcome("rollback", Result.HELD, "It is held.")
    resolved = replace(firing, status=Status.RESOLVED)
    repairs = [RepairNotice(firing.finding, outcome, time=time) for time in range(OUTBOX_LENGTH + 5)]
    assert Delivery().with_notices(resolved, *repairs).outbox == (resolved, *repairs[5:])


def test_a_restart_from_a_memory_that_was_cut_to_fit_still_announces_every_finding():
    rig = Rig()
    rig.see(RELEASE, lacking_many(40))
    whole = rig.cache.get(RELEASE)
    for cut in ever_smaller(whole):
        again = announce(replace(cut, findings=whole.findings), rig.rules, rig.clock.now(), CLUSTER)
        assert sorted(notice.finding.key for notice in again.delivery.outbox) == sorted(f.key for f in whole.findings)


def test_what_is_owed_of_all_findings_is_stored_whole_and_fits_a_config_map():
    rig = Rig()
    for seen in lacking_many(MANY), SOUND:
        rig.see(RELEASE, seen)
        contents = ClusterStore._contents(None, Stored(rig.cache.get(RELEASE)))
        packed = base64.b64decode(contents["binaryData"]["memory.json.gz"])
        assert len(packed) < 1 << 20
        assert decode(gzip.decompress(packed), "").memory.delivery == rig.cache.get(RELEASE).delivery
