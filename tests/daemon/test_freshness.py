"""Whether a replica calls its picture current, at times that the test chooses."""

import pytest

from guardian.daemon.problems import FreshnessTracker, Role
from guardian.kube.errors import Unreachable
from tests.support.doubles import ManualClock


class Replica:
    def __init__(self):
        self.clock, self.role, self.scans_requested = ManualClock(), Role(leading=True), 0
        self.tracker = FreshnessTracker(self.clock, 60, lambda: self.role, self.request_scan)

    def request_scan(self):
        self.scans_requested += 1

    def scan(self, began=None):
        self.role = Role(True, scan_began=began or self.clock.monotonic(), scan_ended=self.clock.now())

    def probe(self, error=None, after=2):
        self.clock.advance(after)
        self.tracker.probed(error)
        return self.tracker.current()


@pytest.fixture
def replica():
    replica = Replica()
    assert "first scan" in replica.probe().problem
    replica.scan()
    assert replica.probe().is_current
    return replica


def test_an_outage_shows_at_the_first_failed_probe_and_ends_only_with_a_later_scan(replica):
    last_answer = replica.clock.now()
    assert replica.probe(Unreachable("refused"))[:2] == ("the guardian cannot see the cluster: refused", last_answer)
    during_the_outage = replica.clock.monotonic()
    assert replica.probe().as_of == last_answer
    replica.scan(began=during_the_outage)
    assert not replica.probe().is_current
    replica.scan()
    assert (replica.probe().is_current, replica.scans_requested) == (True, 1)


def test_a_process_that_was_paused_is_stale_before_any_probe_has_failed(replica):
    replica.clock.advance(9)
    assert replica.tracker.current().is_current
    replica.clock.advance(2)
    assert "has not answered" in replica.tracker.current().problem


def test_the_scan_of_an_earlier_term_does_not_count(replica):
    replica.tracker.needs_scan()
    assert "scanning the cluster again" in replica.probe().problem


@pytest.mark.parametrize(
    ("trouble", "is_current"),
    [({"unwatched_for": 1}, True), ({"unwatched_for": 4}, False), ({"scan_failed": True}, False)],
)
def test_a_leader_that_cannot_read_the_records_is_stale_although_its_probes_succeed(replica, trouble, is_current):
    replica.role = replica.role._replace(**trouble)
    assert replica.probe().is_current == is_current


def test_scans_that_have_stopped_make_it_stale(replica):
    assert [replica.probe(after=10).is_current for _ in range(24)] == [True] * 23 + [False]


@pytest.mark.parametrize(
    ("role", "error", "expected"),
    [
        (Role(False, "other"), None, (True, True)),
        (Role(False, "other", leaders_problem="it cannot save"), None, (False, True)),
        (Role(False, ""), None, (False, False)),
        (Role(False, "other", follows_store=False), None, (False, True)),
        (Role(False, "other"), Unreachable("refused"), (False, False)),
    ],
)
def test_only_a_replica_that_sees_a_leader_calls_itself_a_standby(replica, role, error, expected):
    replica.role = role
    freshness = replica.probe(error)
    assert (freshness.is_current, freshness.standby) == expected
