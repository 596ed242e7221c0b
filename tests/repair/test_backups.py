"""Which releases have a backup, and for how long."""

import secrets
import sqlite3
import stat
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import pytest

from sandbox.client import Client, path
from sandbox.helm import Helm
from sandbox.waiting import wait_until
from tests.cluster.command import Guardian
from tests.daemon.fixture import DaemonFixture
from tests.repair.incidents import ABSENCES, backing_up, refusal, rule

DAY = 24 * 3600


def test_only_selected_releases_are_backed_up_out_of_helms_sight_and_within_the_budget(
    any_helm: Helm, run: Callable[..., DaemonFixture], client: Client, laptop: Guardian, home: str
) -> None:
    helm, namespace = any_helm, any_helm.namespace

    def backups() -> list[str]:
        return [secret["type"] for secret in client.items(path("secrets", home))]

    for release in ("listed", "ruled", "other"):
        helm.install(release)
    selected = [{"release": ["listed", "large"]}]
    daemon = run("--backup-budget=30Ki", backup=selected, rules=[rule(namespace, "restore", ABSENCES, "ruled")])
    assert backups() == ["helm-guardian/backup"] * 2
    for major in (3, 4):
        assert Helm(helm.plane, major, home).run("list", "--short", *["--all"] * (major == 3)) == ""

    helm.install("large", values={"ballast": secrets.token_hex(40_000)})
    wait_until(lambda: daemon.metric("guardian_backups_missing") == 1)
    daemon.settle()
    assert len(backups()) == 2
    assert 0 < daemon.metric("guardian_backup_bytes") <= daemon.metric("guardian_backup_budget_bytes") == 30 << 10

    helm.uninstall("listed")
    daemon.wait_notified("firing ReleaseVanished listed")
    assert "stays until" in laptop.run("forget", "listed").stdout
    assert laptop.run("repair", "listed", "--dry-run").code == 0
    assert laptop.run("forget", "listed", "--drop-backup").code == 0
    assert len(backups()) == 1
    assert "there is no backup" in refusal(laptop, release="listed")

    daemon.write_rules({})
    wait_until(lambda: (backups(), daemon.metric("guardian_backup_bytes")) == ([], 0))


@pytest.mark.parametrize(("removal", "days"), [("accepted", 7), ("unexplained", 30), ("expected", None)])
def test_a_removed_releases_backup_lasts_its_time(
    removal: str, days: int | None, any_helm: Helm, guardian: Guardian, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    file, namespace = tmp_path / "state.db", any_helm.namespace
    guardian = backing_up(guardian.with_variables(GUARDIAN_STATE=str(file)))
    if removal == "expected":
        guardian = guardian.with_rules(backup=[{"release": "ngf"}], expect=[{"namespace": namespace, "release": "ngf"}])
    any_helm.install("ngf")
    guardian.check().assert_quiet()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    any_helm.uninstall("ngf")
    guardian.check().only("ReleaseVanished")
    if removal == "accepted":
        assert guardian.run("forget", "ngf").code == 0

    def backups_after(days: float, clock: Callable[[], float] = time.time) -> int:
        monkeypatch.setattr(time, "time", lambda: clock() + days * DAY)
        guardian.check()
        with closing(sqlite3.connect(file)) as store:
            return store.execute("SELECT count(*) FROM backups").fetchone()[0]

    assert backups_after((days or 90) - 0.1) == 1
    assert backups_after((days or 90) + 0.1) == (0 if days else 1)
