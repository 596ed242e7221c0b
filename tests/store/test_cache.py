"""The memory cache, against a store that fails and other writers that come at the worst moment."""

from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardian.store.base import StoreError
from guardian.store.cache import Listener, MemoryCache
from tests.support.doubles import FlakyStore, ManualClock
from tests.support.scenario import RELEASE


def entry(event):
    return lambda memory: memory.with_entry(0, event, "")


def events(memory):
    return [each.event for each in memory.trail]


class Keeper(Listener):
    def keeps_lost(self, memory):
        return True


@pytest.fixture
def store():
    return FlakyStore()


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def ours(store, clock):
    cache = MemoryCache(store, clock)
    cache.persist(RELEASE, entry("first"))
    return cache


@pytest.fixture
def theirs(ours, store, clock):
    return MemoryCache(store, clock)


def test_a_change_that_could_not_be_saved_is_replayed_on_someone_elses(ours, theirs, store):
    store.failing = {"write"}
    ours.update(RELEASE, entry("ours"))
    with pytest.raises(StoreError):
        ours.save(RELEASE)
    store.failing = set()
    theirs.persist(RELEASE, entry("theirs"))
    ours.save(RELEASE)
    assert events(store.memory(RELEASE)) == ["first", "theirs", "ours"]
    assert ours.unsaved() == []


def test_a_change_that_must_persist_is_not_made_if_it_cannot_be_saved(ours, store):
    store.failing = {"write"}
    with pytest.raises(StoreError):
        ours.persist(RELEASE, entry("intent"))
    assert (events(ours.get(RELEASE)), ours.unsaved()) == (["first"], [])


@pytest.mark.parametrize("written_over", [False, True])
def test_a_write_that_lands_without_an_answer_is_applied_once(ours, theirs, store, written_over):
    ours.update(RELEASE, entry("landed"))
    store.failing = {"answer"}
    with pytest.raises(StoreError):
        ours.save(RELEASE)
    store.failing = set()
    if written_over:
        theirs.persist(RELEASE, entry("theirs"))
    ours.update(RELEASE, entry("later"))
    ours.save(RELEASE)
    assert events(store.memory(RELEASE)) == ["first", "landed", *["theirs"] * written_over, "later"]


def test_a_reload_does_not_undo_a_write_that_came_during_it(ours, store):
    store.during("load", lambda: ours.persist(RELEASE, entry("during")))
    ours.reload()
    assert events(ours.get(RELEASE)) == ["first", "during"]


def test_a_reload_does_not_drop_a_release_that_was_first_saved_during_it(store, clock):
    cache = MemoryCache(store, clock)
    store.during("load", lambda: cache.persist(RELEASE, entry("during")))
    cache.reload()
    assert events(cache.get(RELEASE)) == ["during"]


@pytest.mark.parametrize("how", ["update", "persist"])
def test_a_change_during_a_write_is_neither_lost_nor_taken_for_saved(ours, store, how):
    store.during("write", lambda: ours.update(RELEASE, entry("during")))
    getattr(ours, how)(RELEASE, entry("before"))
    if how == "update":
        ours.save(RELEASE)
    assert events(ours.get(RELEASE)) == ["first", "before", "during"]
    assert events(ours.published(RELEASE)) == ["first", "before"]
    assert ours.unsaved() == [RELEASE]


@pytest.mark.parametrize("snapshot_has_it", [False, True])
def test_a_store_that_went_back_in_time_gets_what_the_process_remembers(ours, store, clock, snapshot_has_it):
    ours.listener, snapshot = Keeper(), dict(store.documents) if snapshot_has_it else {}
    clock.advance(60)
    ours.persist(RELEASE, entry("second"))
    store.documents = snapshot
    ours.reload()
    ours.save_all()
    assert events(store.memory(RELEASE)) == ["first", "second"]


def test_a_later_write_on_a_restored_store_is_not_taken_for_an_old_one(ours, store, clock):
    ours.listener, snapshot = Keeper(), dict(store.documents)
    for event in ("second", "third"):
        ours.persist(RELEASE, entry(event))
    store.documents = snapshot
    clock.advance(60)
    MemoryCache(store, clock).persist(RELEASE, entry("new leader"))
    ours.reload()
    assert events(ours.get(RELEASE)) == ["first", "new leader"]


def test_a_dropped_memory_leaves_the_store_and_every_cache(ours, theirs, store):
    ours.persist(RELEASE, lambda memory: None)
    theirs.reload()
    assert (store.documents, ours.memories(), theirs.memories()) == ({}, {}, {})


def test_a_change_that_changes_nothing_is_not_written(ours, store):
    ours.update(RELEASE, replace)
    ours.save_all()
    assert store.calls["write"] == 1


CALLS = st.sampled_from(["update", "update", "save", "refresh", "reload"])
FAULTS = st.sampled_from([set(), set(), {"write"}, {"answer"}, {"answer", "read"}, {"read", "load"}])


@given(st.lists(st.tuples(st.integers(0, 2), CALLS, FAULTS), max_size=40))
@settings(derandomize=True, deadline=None, max_examples=200)
def test_whatever_fails_each_change_of_three_writers_is_stored_exactly_once(steps):
    store, clock, made = FlakyStore(), ManualClock(), ["first"]
    MemoryCache(store, clock).persist(RELEASE, entry("first"))
    caches = [MemoryCache(store, clock) for _ in range(3)]
    for cache in caches:
        cache.listener = Keeper()
    for number, (writer, call, store.failing) in enumerate(steps):
        with suppress(StoreError):
            if call == "update":
                made.append(str(number))
                caches[writer].update(RELEASE, entry(str(number)))
            else:
                getattr(caches[writer], call)(*[RELEASE] * (call != "reload"))
    store.failing = set()
    for cache in caches:
        cache.save_all()
    assert sorted(events(store.memory(RELEASE))) == sorted(made)
