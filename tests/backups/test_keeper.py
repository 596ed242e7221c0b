"""How long backups last, which are counted as missing, and what they cost when none can be taken."""

from contextlib import suppress
from dataclasses import replace

import pytest

from guardian.backups.decision import is_harmful
from guardian.backups.keeper import Backups
from guardian.checks.upgrades import UPGRADES
from guardian.core.ids import ObjectId
from guardian.core.repair import Backup, BackupNote
from guardian.core.times import DAY
from guardian.core.view import ClaimSpec, Gap, LiveObject
from guardian.kube.errors import ApiError
from guardian.reconcile.accept import forget
from guardian.store.base import StoreError
from tests.checks.test_upgrades import DATA, OTHER, WRONG, deployed
from tests.support.rig import Rig, named
from tests.support.scenario import APP, GONE, T0, rules, view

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
    backups.budget.track(replace(large, backup=BackupNote(1, "uid", "1", 26)))
    backups.keep(waiting, rig.views.get(waiting))
    assert (backups.lacking, backups.to_retry()) == ({waiting}, set())
    backups.budget.track(replace(large, backup=BackupNote(1, "uid", "1", 25)))  # The record needs 75 bytes.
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


class Shelf:
    """A replica with a store that takes backups, and with records that need no API server."""

    def __init__(self, monkeypatch, text="backup: {namespace: edge}", budget=1 << 20):
        self.rig, self.saved, self.refuses = Rig(text), {}, False
        rig = self.rig
        rig.store.save_backup, rig.store.drop_backup, rig.store.backup_versions = self._save, self.saved.pop, dict
        monkeypatch.setattr("guardian.backups.keeper.copy_record", lambda api, record: copy_of(record))
        self.backups = Backups(
            None, rig.cache, rules=lambda: rig.rules, clock=rig.clock, budget=budget, owns_the_store=True
        )

    def _save(self, release, backup):
        if self.refuses:
            raise StoreError("no Secrets here")
        self.saved[release] = backup.revision
        return "1"

    def see(self, release, seen, after=0):
        self.rig.clock.advance(after)
        self.rig.see(release, seen)
        self.backups.budget.track(self.rig.cache.get(release))
        with suppress(StoreError):
            self.backups.keep(release, self.rig.views.get(release))


def copy_of(record):
    return Backup(revision=record.revision, uid=record.uid, driver="secret", labels={}, packed=b"x" * 75)


FIRST, SECOND, THIRD = FLEET[:3]
DEPLOYED = view("deployed")


@pytest.mark.parametrize("loss", [view(objects=GONE), view(), WRONG, deployed(3, gone=[DATA])])
@pytest.mark.parametrize("stays_selected", [True, False])
def test_time_deletes_no_backup_of_a_loss_that_nobody_accepted(monkeypatch, loss, stays_selected):
    shelf = Shelf(monkeypatch)
    shelf.see(FIRST, deployed(2, has=[APP, DATA] if DATA in loss.surroundings.objects else [APP]))
    shelf.see(FIRST, loss)
    shelf.rig.rules = shelf.rig.rules if stays_selected else rules()
    for _ in range(3):
        shelf.see(FIRST, loss, after=100 * DAY)
    assert (shelf.saved, shelf.backups.lacking) == ({FIRST: 2}, set())
    assert shelf.rig.events(FIRST)[0] == "upgraded"

    shelf.rig.cache.update(FIRST, lambda memory: forget(memory, shelf.rig.clock.now()))
    shelf.see(FIRST, loss, after=7 * DAY)
    assert shelf.saved == ({FIRST: 3} if stays_selected and loss.records else {})


def test_a_held_backup_is_outdated_once_people_go_on_deploying(monkeypatch):
    shelf, later = Shelf(monkeypatch), deployed(4, "other", has=[OTHER])
    shelf.see(FIRST, deployed(2))
    shelf.see(FIRST, WRONG)
    record = later.last_deployed._replace(created=shelf.rig.clock.now() + 2 * DAY)
    shelf.see(FIRST, replace(later, records=(*later.records[:-1], record), last_deployed=record), after=2 * DAY)
    assert (shelf.saved, shelf.backups.lacking) == ({FIRST: 2}, {FIRST})
    assert UPGRADES.of(shelf.rig.cache.get(FIRST)).not_backed_up != record.uid


@pytest.mark.parametrize(
    ("days", "text", "refuses", "kept"),
    [
        (31, "", False, {FIRST, THIRD}),
        (31, "expect: [{namespace: edge, release: app-1}]", False, {SECOND, THIRD}),
        (29, "", False, {FIRST, SECOND}),
        (31, "", True, {FIRST, SECOND}),
    ],
)
def test_after_the_retention_the_oldest_loss_makes_room_for_a_living_release(monkeypatch, days, text, refuses, kept):
    shelf = Shelf(monkeypatch, f"backup: {{namespace: edge}}\n{text}", budget=160)
    for release, seen in (
        (FIRST, DEPLOYED),
        (SECOND, DEPLOYED),
        (SECOND, view(objects=GONE)),
        (FIRST, view(objects=GONE)),
    ):
        shelf.see(release, seen)
    shelf.refuses = refuses
    shelf.see(THIRD, DEPLOYED, after=days * DAY)
    assert (set(shelf.saved), shelf.backups.lacking, shelf.backups.budget.used) == (kept, {THIRD} - kept, 150)
    for release in FIRST, SECOND:
        assert ("backup-dropped" in shelf.rig.events(release)) == (release not in kept)
        assert shelf.rig.checks(release) == ["ReleaseVanished"]


def test_no_backup_makes_room_for_one_that_would_still_not_fit(monkeypatch):
    shelf, large = Shelf(monkeypatch, budget=160), replace(DEPLOYED.body, size=1000)
    shelf.see(FIRST, DEPLOYED)
    shelf.see(FIRST, view(objects=GONE))
    shelf.see(SECOND, replace(DEPLOYED, last_deployed_body=large), after=31 * DAY)
    assert (set(shelf.saved), shelf.backups.lacking) == ({FIRST}, {SECOND})


def test_a_record_that_a_watch_offered_and_the_store_refuses_is_counted(monkeypatch):
    shelf, record = Shelf(monkeypatch), DEPLOYED.last_deployed._replace(release=FIRST)
    monkeypatch.setattr("guardian.backups.keeper.read_header", lambda obj, driver: record)
    monkeypatch.setattr("guardian.backups.keeper.as_backup", lambda record, obj: copy_of(record))
    shelf.refuses = True
    assert shelf.backups.offer({}, "secret") == FIRST
    shelf.see(FIRST, DEPLOYED)
    assert shelf.backups.lacking == {FIRST}
    shelf.refuses = False
    shelf.see(FIRST, DEPLOYED)
    assert (shelf.saved, shelf.backups.lacking) == ({FIRST: 1}, set())


@pytest.mark.parametrize(
    ("seen", "is_counted"),
    [
        (replace(DEPLOYED, last_deployed_body=replace(DEPLOYED.body, problem="it is cut short")), True),
        (view("superseded"), True),
        (view("pending-install"), False),
        (view("failed"), False),
    ],
)
def test_a_release_is_counted_if_what_it_deployed_cannot_be_copied(monkeypatch, seen, is_counted):
    shelf = Shelf(monkeypatch)
    shelf.see(FIRST, seen)
    assert (shelf.saved, FIRST in shelf.backups.lacking) == ({}, is_counted)


def test_a_command_is_told_of_each_backup_that_it_could_not_take(monkeypatch):
    def copy(api, record):
        if record.release == FIRST:
            raise ApiError("it is forbidden")
        return copy_of(record)

    shelf = Shelf(monkeypatch, budget=100)
    monkeypatch.setattr("guardian.backups.keeper.copy_record", copy)
    for release in FIRST, SECOND, THIRD:
        shelf.rig.see(release, DEPLOYED)
    assert shelf.backups.keep_all(shelf.rig.views.all()) == [
        Gap(f"the backup of {FIRST}", "it is forbidden"),
        Gap(f"the backup of {THIRD}", "it does not fit the budget for backups"),
    ]
    assert set(shelf.saved) == {SECOND}


CLAIM = ObjectId("", "PersistentVolumeClaim", "edge", "data")


def with_claim(uid, revision=1, **more):
    seen = deployed(revision, has=[APP, CLAIM], install=revision == 1, **more)
    return replace(seen, objects=seen.objects | {CLAIM: LiveObject(uid, spec=ClaimSpec("volume", True, False))})


def reinstalled(monkeypatch, between, claim, text=""):
    shelf = Shelf(monkeypatch, f"backup: {{namespace: edge}}\n{text}")
    shelf.see(FIRST, with_claim("old", 2))
    if between:
        shelf.see(FIRST, between)
    again = with_claim(claim, installed=shelf.rig.clock.now())
    shelf.see(FIRST, again)
    return shelf, again


@pytest.mark.parametrize("between", [view(objects=GONE), view(), None], ids=["vanished", "orphaned", "unseen"])
def test_a_new_installation_leaves_the_backup_that_fits_a_surviving_claim(monkeypatch, between):
    shelf, again = reinstalled(monkeypatch, between, "old")
    shelf.see(FIRST, again, after=100 * DAY)
    assert (shelf.saved, shelf.backups.lacking) == ({FIRST: 2}, {FIRST})
    assert str(CLAIM) in shelf.rig.cache.get(FIRST).finding("ReleaseReinstalled").message

    shelf.rig.cache.update(FIRST, lambda memory: forget(memory, shelf.rig.clock.now()))
    shelf.see(FIRST, again)
    assert (shelf.saved, shelf.backups.lacking, shelf.rig.checks(FIRST)) == ({FIRST: 1}, set(), [])


@pytest.mark.parametrize(
    ("claim", "text"), [("new", ""), ("old", "rules: [{check: ReleaseReinstalled, ignore: true}]")]
)
def test_a_new_installation_is_backed_up_if_no_data_survives_or_a_rule_ignores_it(monkeypatch, claim, text):
    shelf, again = reinstalled(monkeypatch, view(objects=GONE), claim, text)
    assert (shelf.saved, shelf.backups.lacking) == ({FIRST: 1}, set())
    shelf.see(FIRST, again, after=DAY)
    assert "ReleaseReinstalled" not in shelf.rig.checks(FIRST)


def test_restoring_the_earlier_installation_ends_the_hold(monkeypatch):
    shelf, _ = reinstalled(monkeypatch, view(objects=GONE), "old")
    shelf.see(FIRST, view(objects=GONE))
    shelf.see(FIRST, with_claim("old", 3, restored=True), after=DAY)
    assert (shelf.saved, shelf.rig.checks(FIRST)) == ({FIRST: 3}, [])


@pytest.mark.parametrize("offered", [with_claim("old", installed=T0 + 50), with_claim("old")])
def test_a_record_that_is_not_judged_yet_does_not_replace_what_may_have_to_stay(monkeypatch, offered):
    shelf = Shelf(monkeypatch)
    shelf.see(FIRST, with_claim("old", 2))
    assert is_harmful(offered.last_deployed, offered.body, shelf.rig.cache.get(FIRST), shelf.rig.rules, T0)


def test_a_history_that_went_back_leaves_the_later_backup_until_the_next_deploy(monkeypatch):
    shelf = Shelf(monkeypatch)
    shelf.see(FIRST, deployed(5))
    for _ in range(2):
        shelf.see(FIRST, deployed(2), after=100 * DAY)
    assert (shelf.saved, shelf.backups.lacking) == ({FIRST: 5}, {FIRST})
    shelf.see(FIRST, deployed(3))
    assert (shelf.saved, shelf.backups.lacking) == ({FIRST: 3}, set())


def test_offered_records_take_only_so_much_memory_and_give_it_back(monkeypatch):
    shelf, records = Shelf(monkeypatch), {each: DEPLOYED.last_deployed._replace(release=each) for each in FLEET}
    monkeypatch.setattr("guardian.backups.keeper._OFFERED_BYTES", 100)
    monkeypatch.setattr("guardian.backups.keeper.read_header", lambda obj, driver: records[obj["of"]])
    monkeypatch.setattr("guardian.backups.keeper.as_backup", lambda record, obj: replace(copy_of(record), revision=7))

    def offer(release):
        assert shelf.backups.offer({"of": release, "data": {"release": "x" * 60}}, "secret") == release

    offer(FIRST)
    offer(SECOND)
    shelf.see(FIRST, DEPLOYED)
    offer(THIRD)
    shelf.see(SECOND, DEPLOYED)
    shelf.see(THIRD, DEPLOYED)
    assert shelf.saved == {FIRST: 7, SECOND: 1, THIRD: 7}  # The second was copied from the cluster.
