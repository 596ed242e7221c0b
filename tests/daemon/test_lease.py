"""The Lease on a real API server, with clocks that the test moves."""

import pytest

from guardian.daemon.leadership import DURATION, LEADS_FOR, Leadership, Lease
from guardian.kube.api import Api
from guardian.kube.errors import ApiError
from guardian.kube.login import log_in
from tests.support.doubles import ManualClock


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def first(proxy, home, clock):
    lease = Lease(Api(log_in(str(proxy.kubeconfig()), None)), home, "first", clock.monotonic)
    lease.renew()
    return lease


@pytest.fixture
def second(first, plane, home, clock):
    lease = Lease(Api(log_in(str(plane.kubeconfig()), None)), home, "second", clock.monotonic)
    lease.renew()
    return lease


def test_a_holder_that_renews_keeps_the_lease_and_its_term(first, second, clock):
    term = first.term
    for _ in range(4):
        clock.advance(LEADS_FOR - 1)
        first.renew()
        second.renew()
    assert term is not None
    assert (first.term, second.term) == (term, None)


def test_a_silent_holder_stops_leading_before_the_other_may_begin(first, second, clock):
    clock.advance(DURATION - 1)
    second.renew()
    assert (first.term, second.term) == (None, None)
    clock.advance(1)
    second.renew()
    first.renew()
    assert first.term is None
    assert second.term is not None


def test_a_failed_renewal_prolongs_nothing(first, proxy, clock):
    clock.advance(LEADS_FOR - 1)
    with proxy.breaking(500, lambda request: request.method == "PUT"), pytest.raises(ApiError):
        first.renew()
    assert first.term is not None
    clock.advance(1)
    assert first.term is None


def test_a_slow_renewal_counts_from_when_it_was_sent(first, proxy, clock):
    with proxy.overtaking(lambda request: request.method == "PUT", lambda: clock.advance(LEADS_FOR)):
        first.renew()
    assert first.term is None


def test_a_renewal_that_the_other_overtakes_wins_nothing(first, second, proxy, clock):
    clock.advance(DURATION)
    with proxy.overtaking(lambda request: request.method == "PUT", second.renew):
        first.renew()
    assert first.term is None
    assert second.term is not None


def test_resigning_hands_over_at_once(first, second):
    first.resign()
    second.renew()
    assert first.term is None
    assert second.term is not None


def test_a_leader_that_was_paused_takes_over_anew_even_if_it_never_saw_the_lapse(first, clock):
    leadership, calls = Leadership(first), []

    def sync():
        leadership.sync(lambda: calls.append("reload"), lambda: calls.append("stop"), lambda: calls.append("scan"))

    sync()
    clock.advance(30)
    first.renew()
    assert not leadership.leading()
    sync()
    assert calls == ["reload", "scan", "stop", "reload", "scan"]
