import threading
import time
from email.utils import formatdate

import pytest

from guardian.kube.clock import ClusterClock
from guardian.runtime import HUNG_AFTER, Loops
from tests.support.doubles import ManualClock


def stop(loops):
    """The daemon never stops its loops, since its process ends."""
    loops.stopped.set()
    loops._scheduler.remove_all_jobs()  # A shutdown just as a job is handed out would end in a traceback.
    loops._scheduler.shutdown(wait=False)


@pytest.mark.parametrize(("beats", "hung"), [(False, ["a receiver"]), (True, [])])
def test_any_loop_that_stops_making_progress_is_hung(beats, hung):
    clock, stuck, freed = ManualClock(), threading.Event(), threading.Event()
    loops = Loops(clock.monotonic)

    def step():
        clock.advance(HUNG_AFTER + 1)
        if beats:
            loops.beat()
        stuck.set()
        freed.wait()

    loops.start("a receiver", step)
    stuck.wait()
    assert loops.hung() == hung
    loops.stopped.set()
    freed.set()


@pytest.mark.parametrize(
    ("ahead", "round_trip", "correction"),
    [(0, 0.1, 0), (2, 0.1, 0), (1200, 0.1, -1200), (-1200, 0.1, 1200), (0, 30, 0)],
)
def test_the_cluster_clock_corrects_real_skew_and_ignores_noise(ahead, round_trip, correction, monkeypatch):
    server, clock = 1_800_000_000.5, ClusterClock()
    monkeypatch.setattr(time, "time", lambda: server + ahead)
    clock.learn(formatdate(server, usegmt=True), time.time(), time.time() + round_trip)
    clock.learn("not a date", time.time(), time.time())
    assert clock.now() - time.time() == pytest.approx(correction, abs=0.1)


def test_a_job_that_hangs_is_noticed_and_delays_no_other():
    clock, stuck, freed, ran = ManualClock(), threading.Event(), threading.Event(), threading.Event()
    loops = Loops(clock.monotonic)
    loops.every(0.01, "the rules", lambda: (stuck.set(), freed.wait()))
    loops.start_jobs()
    stuck.wait()
    clock.advance(HUNG_AFTER + 1)
    loops.once(0, "the scan", ran.set)
    ran.wait()
    hung = loops.hung()
    stop(loops)
    freed.set()
    assert "the rules" in hung
    assert "the scan" not in hung


def test_a_scheduler_that_runs_nothing_is_hung():
    clock = ManualClock()
    loops = Loops(clock.monotonic)
    loops.start_jobs()
    stop(loops)
    assert loops.hung() == []
    clock.advance(HUNG_AFTER + 1)
    assert loops.hung() == ["the scheduler"]


def test_no_job_waits_for_a_wall_clock_that_was_set_back(monkeypatch):
    loops, repeated, ran, wall_clock = Loops(), threading.Event(), threading.Event(), time.time
    # After the jump, jobs that were nearly due are an hour away.
    loops.every(3600, "asking for a scan", repeated.set)
    loops.once(3600, "the scan", ran.set)
    loops.start_jobs()
    monkeypatch.setattr(time, "time", lambda: wall_clock() - 3600)
    try:
        assert repeated.wait(30)
        assert ran.wait(30)
    finally:
        stop(loops)
