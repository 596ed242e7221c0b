"""What the daemon does when its store fails."""

import sqlite3
from contextlib import closing

import pytest

from guardian.core.hints import Hints
from guardian.core.memory import Silence
from guardian.core.times import HOUR
from guardian.kube.identity import ClusterId
from guardian.reconcile.judge import judge
from guardian.reconcile.silence import silence
from guardian.store.base import StoreError
from guardian.store.cache import MemoryCache
from guardian.store.file import FileStore
from guardian.store.sync import RELOAD_EVERY, WAIT_FOR_STORE, StoreSync
from tests.support.doubles import ManualClock
from tests.support.rig import Rig, named
from tests.support.scenario import RELEASE, view

SOUND, FAILED = view("deployed"), view("deployed", "failed")
ALERT = "firing ReleaseFailed ngf"


def silence_by_hand(rig):
    command, now = MemoryCache(rig.store, rig.clock), rig.clock.now()
    command.persist(RELEASE, lambda memory: silence(memory, Silence(now + HOUR), now))
    return command.version(RELEASE)


def test_a_change_in_the_store_is_read_again_until_a_read_succeeds(rig):
    rig.sync.changed_in_store(RELEASE, silence_by_hand(rig))
    rig.store.failing = {"read"}
    rig.save()
    rig.store.failing = set()
    rig.clock.advance(1)
    rig.save()
    assert rig.cache.get(RELEASE).silence


def test_the_echo_of_its_own_write_costs_no_read(rig):
    rig.sync.changed_in_store(RELEASE, rig.cache.version(RELEASE))
    rig.save()
    assert rig.store.calls["read"] == 0


def test_a_change_that_no_watch_told_of_is_found_by_the_next_reload_that_succeeds(rig):
    silence_by_hand(rig)
    rig.sync.reload_if_due()
    assert not rig.cache.get(RELEASE).silence

    rig.clock.advance(RELOAD_EVERY)
    rig.store.failing = {"load"}
    with pytest.raises(StoreError):
        rig.sync.reload_if_due()
    rig.store.failing = set()
    rig.sync.reload_if_due()
    assert rig.cache.get(RELEASE).silence


def test_an_alert_is_sent_only_once_it_is_saved(rig):
    rig.see(RELEASE, FAILED)
    assert rig.heard() == []
    rig.save()
    assert rig.heard() == [ALERT]


def test_a_refused_document_delays_neither_another_release_nor_its_own_alert(rig):
    refused = named("refused")
    rig.store.refused = {refused}
    rig.see(refused, FAILED)
    rig.see(RELEASE, FAILED)
    rig.save()
    assert rig.store.memory(RELEASE).findings
    assert sorted(rig.heard()) == [ALERT, "firing ReleaseFailed refused"]


def test_a_refused_write_is_tried_again_only_after_its_backoff(rig):
    rig.store.refused = {RELEASE}
    rig.see(RELEASE, FAILED)
    tries = []
    for seconds in (0, 0, 0.5, 0.5, 0.5):
        rig.store.calls.clear()
        rig.clock.advance(seconds)
        rig.save()
        tries.append(rig.store.calls["write"])
    assert tries == [1, 0, 1, 0, 1]


def test_many_refused_changes_are_saved_soon_after_the_store_is_back(rig):
    rig.store.refused = {RELEASE}
    for seen in (FAILED, SOUND) * 5:
        rig.see(RELEASE, seen)
        rig.save()
    rig.store.refused = set()
    rig.clock.advance(2)
    rig.save()
    assert rig.cache.unsaved() == []


def test_the_end_of_an_alert_waits_for_a_refused_write_but_not_for_long(rig):
    rig.see(RELEASE, FAILED)
    rig.save()
    assert rig.heard() == [ALERT]
    rig.store.refused = {RELEASE}
    rig.see(RELEASE, SOUND)
    rig.save()
    assert rig.heard() == [ALERT]
    rig.clock.advance(WAIT_FOR_STORE)
    rig.sync.publish_overdue()
    assert rig.heard() == [ALERT, "resolved ReleaseFailed ngf"]


def test_an_alert_goes_ahead_of_the_writes_of_a_first_start():
    rig = Rig()
    for number in range(100):
        rig.show(named(f"app-{number}"), SOUND)
    rig.show(RELEASE, FAILED)
    rig.scan()
    rig.sync.work()
    assert (rig.heard(), rig.store.calls["write"]) == ([ALERT], 1)


def test_an_alert_waits_for_a_store_that_is_away_but_not_for_long(rig):
    rig.store.failing = {"read", "write"}
    rig.see(RELEASE, FAILED)
    rig.save()
    rig.sync.publish_overdue()
    assert rig.heard() == []
    rig.clock.advance(WAIT_FOR_STORE)
    rig.sync.publish_overdue()
    assert rig.heard() == [ALERT]

    rig.store.failing = set()
    rig.save()
    assert (rig.heard(), rig.store.memory(RELEASE).delivery.outbox) == ([ALERT], ())


@pytest.mark.parametrize("failing", [set(), {"write"}])
def test_a_silence_that_only_the_store_knew_of_stops_the_alert(rig, failing):
    silence_by_hand(rig)
    rig.store.failing = failing
    rig.see(RELEASE, FAILED)
    rig.save()
    assert rig.heard() == []
    assert rig.cache.get(RELEASE).findings[0].state == "silenced"


@pytest.mark.parametrize("command", ["silence", "check", "repair"])
def test_an_alert_that_went_out_unsaved_is_sent_and_resolved_once_whoever_writes_first(rig, command):
    rig.store.refused = {RELEASE}
    rig.see(RELEASE, FAILED)
    rig.save()
    assert rig.heard() == [ALERT]

    rig.store.refused, fixed = set(), view("superseded", "failed", "deployed")
    if command == "silence":
        silence_by_hand(rig)
    else:
        seen, now = FAILED if command == "check" else fixed, rig.clock.now() + 1
        MemoryCache(rig.store, rig.clock).persist(RELEASE, lambda memory: judge(memory, seen, rig.rules, Hints(), now))
    for seen in (FAILED if command == "check" else fixed, fixed):
        rig.see(RELEASE, seen)
        rig.save()
        rig.scan()
        rig.save()
    assert rig.heard() == [ALERT, "resolved ReleaseFailed ngf"]


def test_a_write_that_lands_without_an_answer_gives_one_alert_and_one_entry(rig):
    rig.store.failing = {"answer"}
    rig.see(RELEASE, FAILED)
    rig.save()
    rig.store.failing = set()
    rig.clock.advance(1)
    rig.save()
    assert rig.heard() == [ALERT]
    assert rig.events(RELEASE).count("firing") == 1


def test_a_locked_state_file_costs_neither_the_alert_nor_the_memory(rig, tmp_path, monkeypatch):
    rig.see(RELEASE, FAILED)
    alerting = rig.cache.get(RELEASE)
    monkeypatch.setattr("guardian.store.file._LOCK_WAIT", 0)
    path, clock = tmp_path / "state.db", ManualClock()
    cache = MemoryCache(FileStore(path, ClusterId("uid", "print")), clock)
    sync = StoreSync(cache, clock.monotonic)
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        sync.save_soon(cache.update(RELEASE, lambda memory: alerting))
        sync.work()
        clock.advance(WAIT_FOR_STORE)
        sync.publish_overdue()
        assert cache.published(RELEASE).delivery.outbox
    sync.work()
    assert FileStore(path, None).read(RELEASE).memory == alerting
