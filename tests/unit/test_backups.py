"""What backups cost when none can be taken."""

from contextlib import suppress
from dataclasses import replace

from guardian.engine.backups import Backups
from guardian.model.repair import BackupNote
from guardian.model.times import DAY
from guardian.store.base import StoreError
from tests.unit.rig import Rig, named
from tests.unit.scenario import rules, view

FLEET = [named(f"app-{number}") for number in range(20)]


def selected(budget):
    rig = Rig("backup: {namespace: edge}")
    for release in FLEET:
        rig.see(release, view("deployed"))
    return rig, Backups(None, rig.cache, rules=lambda: rig.rules, clock=rig.clock, budget=budget)


def test_a_spent_budget_is_known_without_going_through_the_other_releases(monkeypatch):
    rig, backups = selected(budget=10)
    monkeypatch.setattr(rig.cache, "memories", None)
    assert all(backups.keep(release, rig.views.get(release)) for release in FLEET)
    assert (backups.lacking, rig.store.calls["write"]) == (set(FLEET), 0)


def test_a_first_backup_that_does_not_fit_is_tried_again_only_once_there_is_room():
    rig, backups = selected(budget=100)
    large, waiting = rig.cache.get(FLEET[0]), FLEET[1]
    backups.track(replace(large, backup=BackupNote(1, "uid", "1", 26)))
    backups.keep(waiting, rig.views.get(waiting))
    assert (backups.lacking, backups.to_retry()) == ({waiting}, set())
    backups.track(replace(large, backup=BackupNote(1, "uid", "1", 25)))  # The record needs 75 bytes.
    assert backups.to_retry() == {waiting}


def test_an_outdated_backup_is_tried_again_although_the_budget_is_spent():
    rig, backups = selected(budget=10)
    release = FLEET[0]
    backups.keep(release, rig.views.get(release))
    rig.cache.update(release, lambda memory: replace(memory, backup=BackupNote(0, "older", "0", 10)))
    backups.keep(release, rig.views.get(release))
    assert backups.to_retry() == {release}


def test_a_store_that_is_away_is_not_tried_once_for_every_release():
    rig, backups = selected(budget=1 << 20)
    rig.store.failing = {"write"}

    def tries():
        for release in FLEET:
            with suppress(StoreError):
                assert not backups.keep(release, rig.views.get(release))
        return rig.store.calls["write"]

    assert tries() == 3
    rig.clock.advance(5)
    assert tries() == 4


def test_a_backup_that_no_rule_selects_stays_for_seven_days():
    rig = Rig("backup: {namespace: edge}")
    release = FLEET[0]
    rig.see(release, view("deployed"))
    rig.cache.update(release, lambda memory: replace(memory, backup=BackupNote(1, "uid", "1", 100)))
    backups = Backups(None, rig.cache, rules=lambda: rig.rules, clock=rig.clock, owns_the_store=True)
    rig.rules = rules()

    def backup_after(seconds):
        rig.clock.advance(seconds)
        rig.scan()
        assert not rig.reconciler.is_quiet(release)  # a scan does not look at a quiet release's backup
        backups.keep(release, rig.views.get(release))
        return rig.cache.get(release).backup

    assert backup_after(0)
    assert backup_after(7 * DAY - 1)
    assert not backup_after(1)
    assert rig.events(release) == ["installed", "backup-stopped", "backup-dropped"]


def test_a_release_that_an_older_version_remembered_has_not_gained_its_coverage():
    rig, release = Rig("protect: {namespace: edge}"), FLEET[0]
    rig.see(release, view("deployed"))
    rig.cache.update(release, lambda memory: replace(memory, coverage=None))
    rig.see(release, view("deployed"))
    assert (rig.events(release), rig.cache.get(release).coverage.protected) == (["installed"], True)
