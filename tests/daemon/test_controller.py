"""The controller and the reconciler, with the interleaving chosen by the test."""

import pytest

from guardian.core.memory import Silence
from guardian.core.times import HOUR, MINUTE
from guardian.core.view import ReleaseView
from guardian.reconcile.lifecycle import Tombstone
from guardian.reconcile.silence import silence
from tests.support.rig import Rig, named
from tests.support.scenario import GONE, RELEASE, rules, view

SOUND, FAILED, VANISHED = view("deployed"), view("deployed", "failed"), view(objects=GONE)
OTHER = named("other")


def test_a_scan_that_a_worker_has_overtaken_publishes_nothing_and_queues_the_release(rig):
    rig.show(RELEASE, view("deployed", namespace_labels={"changed": "yes"}))
    rig.collector.after_next_read(lambda: rig.see(RELEASE, VANISHED))
    rig.scan()
    assert rig.checks(RELEASE) == ["ReleaseVanished"]
    assert rig.views.get(RELEASE).records == ()

    rig.collector.reads.clear()
    rig.controller.work()
    assert rig.collector.reads == [[RELEASE]]


def test_a_verdict_that_another_process_saved_during_the_read_is_not_overwritten(rig):
    command = Rig(beside=rig)

    def overtake():
        command.see(RELEASE, VANISHED)
        command.save()

    rig.collector.after_next_read(overtake)
    rig.see(RELEASE, view("superseded", "deployed"))
    rig.save()
    assert [finding.check for finding in rig.store.memory(RELEASE).findings] == ["ReleaseVanished"]
    assert "reinstalled" not in rig.events(RELEASE)


def test_a_write_conflict_keeps_what_a_watch_saw_of_an_uninstall(rig):
    command = Rig(beside=rig)
    command.see(RELEASE, VANISHED)
    command.save()

    rig.reconciler.add_tombstone(Tombstone(view("uninstalled").records[0], was_deployed=True))
    rig.see(RELEASE, VANISHED)
    rig.save()
    assert rig.store.memory(RELEASE).lifecycle.removal.cause == "uninstalled"


def test_a_tombstone_outlasts_a_read_that_failed_or_that_still_shows_its_record(rig):
    rig.reconciler.add_tombstone(Tombstone(view("uninstalled").records[0], was_deployed=True))
    for seen in (SOUND, ReleaseView(RELEASE), VANISHED):
        rig.see(RELEASE, seen)
    assert rig.cache.get(RELEASE).lifecycle.removal.cause == "uninstalled"


def test_an_exception_requeues_its_release_and_touches_no_other(rig):
    rig.collector.views[OTHER] = ValueError("a bug")
    rig.show(RELEASE, FAILED)
    rig.queue.add([OTHER, RELEASE])
    rig.controller.work()
    assert rig.checks(RELEASE) == ["ReleaseFailed"]

    rig.show(OTHER, FAILED)
    rig.collector.reads.clear()
    rig.clock.advance(1)
    rig.controller.work()
    assert (rig.collector.reads, rig.checks(OTHER)) == ([[OTHER]], ["ReleaseFailed"])


def test_an_event_does_not_go_through_the_other_releases(rig, monkeypatch):
    monkeypatch.setattr(rig.cache, "memories", None)
    rig.see(RELEASE, FAILED)
    assert rig.checks(RELEASE) == ["ReleaseFailed"]


def test_a_waiting_finding_comes_back_when_its_time_is_up_and_not_before(rig):
    rig.see(RELEASE, view("deployed", "pending-upgrade"))
    due = rig.cache.get(RELEASE).findings[0].since + 15 * MINUTE
    rig.collector.reads.clear()

    rig.clock.advance(due - rig.clock.now() - 1)
    rig.controller.work()
    assert rig.collector.reads == []
    rig.clock.advance(1)
    rig.controller.work()
    assert rig.cache.get(RELEASE).findings[0].state == "firing"


def test_a_replica_that_loses_the_lead_during_a_read_publishes_nothing(rig):
    rig.collector.after_next_read(lambda: setattr(rig, "leads", False))
    rig.see(RELEASE, FAILED)
    assert rig.checks(RELEASE) == []


@pytest.mark.parametrize("change", ["memory", "rules"])
def test_a_release_is_quiet_only_until_its_memory_or_the_rules_change(rig, change):
    assert rig.reconciler.is_quiet(RELEASE)
    if change == "rules":
        rig.rules = rules("rules: [{severity: info}]")
    else:
        rig.cache.update(RELEASE, lambda memory: silence(memory, Silence(rig.clock.now() + HOUR), 0))
    assert not rig.reconciler.is_quiet(RELEASE)


def test_a_release_with_a_finding_is_never_quiet(rig):
    rig.see(RELEASE, FAILED)
    assert not rig.reconciler.is_quiet(RELEASE)


@pytest.mark.parametrize(("lacking", "calls"), [(200, 0), (1000, 1)])
def test_a_scan_with_very_many_backups_to_take_says_when_only_those_are_left(rig, lacking, calls):
    said = []
    rig.controller.scan([RELEASE, *(named(f"r{n}") for n in range(lacking - 1))], lambda: None, lambda: said.append(1))
    assert len(said) == calls
