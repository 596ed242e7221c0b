import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardian.runtime import Priority, WorkQueue
from tests.support.doubles import ManualClock
from tests.support.rig import named

A, B, C, ELSEWHERE = named("a"), named("b"), named("c"), named("a", "shop")


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def queue(clock):
    return WorkQueue(first_retry=1, longest_retry=8, monotonic=clock.monotonic)


def taken(queue, limit=10, lowest=Priority.ROUTINE):
    with queue.take(limit, 0, lowest) as batch:
        return batch


def test_duplicates_merge_at_the_earlier_time(queue, clock):
    queue.add([A], 5)
    queue.add([A], 2)
    assert taken(queue) == []
    clock.advance(2)
    assert taken(queue) == [A]
    clock.advance(10)
    assert taken(queue) == []


def test_the_depth_counts_each_release_that_is_due_or_held_once(queue, clock):
    queue.add([A, B], 5)
    assert queue.depth() == 0
    clock.advance(5)
    with queue.take(1, 0) as batch:
        assert queue.depth() == 2
        queue.add(batch)
        assert queue.depth() == 2
    taken(queue)
    assert queue.depth() == 0


def test_a_retry_is_not_urgent_until_the_releases_timer_has_run_out(queue, clock):
    queue.add([A], 100)
    queue.retry(A)
    clock.advance(1)
    assert taken(queue, lowest=Priority.URGENT) == []
    clock.advance(99)
    assert taken(queue, lowest=Priority.URGENT) == [A]
    assert taken(queue) == []


def test_a_deletion_goes_ahead_of_status_changes_that_came_first(queue):
    queue.add([A, B], priority=Priority.ROUTINE)
    queue.add([C])
    assert [taken(queue), taken(queue)] == [[C], [A, B]]


def test_an_urgent_worker_leaves_routine_work_alone(queue):
    queue.add([A], priority=Priority.ROUTINE)
    assert taken(queue, lowest=Priority.URGENT) == []


def test_a_batch_is_bounded_and_namespaces_take_turns(queue):
    queue.add([A, B, C, ELSEWHERE])
    assert [taken(queue, 2), taken(queue, 2), taken(queue, 2)] == [[A, B], [ELSEWHERE], [C]]


def test_a_release_that_is_added_while_held_waits_for_its_worker(queue):
    queue.add([A])
    with queue.take(10, 0):
        queue.add([A, B])
        assert taken(queue) == [B]
        assert taken(queue) == []
    assert taken(queue) == [A]


def test_retries_back_off_up_to_the_limit_and_a_success_resets_them(queue, clock):
    def delay():
        queue.retry(A)
        for seconds in range(1, 20):
            clock.advance(1)
            if taken(queue):
                return seconds
        return None

    assert [delay() for _ in range(5)] == [1, 2, 4, 8, 8]
    queue.forget(A)
    assert delay() == 1


def test_retries_end_once_they_are_as_far_apart_as_the_caller_says(queue, clock):
    results = []
    for _ in range(4):
        queue.retry(A, give_up_at=4)
        clock.advance(100)
        results.append(taken(queue))
    assert results == [[A], [A], [], []]


def test_a_scan_claims_only_what_no_worker_has_held_since_it_began(queue):
    queue.add([A])
    with queue.take(10, 0), queue.scanning():
        queue.add([B])
        taken(queue)
        with queue.claim(A) as busy, queue.claim(B) as overtaken, queue.claim(C) as free:
            assert (busy, overtaken, free) == (False, False, True)
    assert sorted(taken(queue)) == [A, B]


def test_a_claim_keeps_workers_away_and_loses_no_event(queue):
    queue.add([A])
    with queue.scanning(), queue.claim(A):
        assert taken(queue) == []
    assert taken(queue) == [A]


def test_a_repair_waits_for_the_worker_that_holds_its_release(queue):
    order, asking = [], threading.Event()

    def repair():
        asking.set()
        with queue.hold(A):
            order.append("repair")

    queue.add([A])
    thread = threading.Thread(target=repair)
    with queue.take(1, 0):
        thread.start()
        asking.wait()
        order.append("worker")
    thread.join()
    assert order == ["worker", "repair"]


STEPS = st.one_of(
    st.tuples(st.just("add"), st.sampled_from([A, B, C, ELSEWHERE]), st.integers(0, 3), st.sampled_from(Priority)),
    st.tuples(st.sampled_from(["take", "done", "tick"])),
)


@given(st.lists(STEPS, max_size=40))
@settings(derandomize=True, deadline=None, max_examples=200)
def test_no_release_has_two_workers_and_none_that_was_added_is_lost(steps):
    clock, open_batches, owed = ManualClock(), [], set()
    queue = WorkQueue(first_retry=1, longest_retry=8, monotonic=clock.monotonic)
    for step, *arguments in steps:
        if step == "add":
            queue.add([arguments[0]], *arguments[1:])
            owed.add(arguments[0])
        elif step == "take":
            block = queue.take(2, 0)
            batch = block.__enter__()
            assert not any(release in other for _, other in open_batches for release in batch)
            assert set(batch) <= owed
            owed -= set(batch)
            open_batches.append((block, batch))
        elif step == "done" and open_batches:
            open_batches.pop(0)[0].__exit__(None, None, None)
        else:
            clock.advance(1)
    for block, _ in open_batches:
        block.__exit__(None, None, None)
    clock.advance(3)
    assert sorted(release for _ in range(4) for release in taken(queue)) == sorted(owed)
