"""Which releases have a backup, and for how long."""

import secrets
import sqlite3
import stat
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from sandbox.client import Client, path
from sandbox.helm import Helm
from sandbox.waiting import wait_until
from tests.support.command import Guardian
from tests.support.daemon import DaemonFixture
from tests.support.dependencies import add_volumes, bound, claim, only
from tests.support.incidents import ABSENCES, backing_up, refusal, repair, rule, settings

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


def backups_in(client: Client, home: str) -> dict[str, dict]:
    secrets = client.items(path("secrets", home), "helm-guardian/role=backup")
    return {secret["metadata"]["labels"]["helm-guardian/release"]: secret for secret in secrets}


def test_a_backup_that_is_deleted_or_damaged_is_taken_again_and_one_that_is_relabelled_is_not(
    any_helm, run, client, home, namespace
):
    for release in ("deleted", "damaged", "labelled", "gone"):
        any_helm.install(release)
    daemon = run(backup=[{"namespace": namespace}])
    any_helm.uninstall("gone")
    assert daemon.wait_notified("firing ReleaseVanished gone")["hint"].startswith("guardian repair")
    daemon.settle()
    before = backups_in(client, home)
    paths = {release: path("secrets", home, secret["metadata"]["name"]) for release, secret in before.items()}

    client.patch(paths["labelled"], {"metadata": {"labels": {"team": "edge"}}})
    client.patch(paths["damaged"], {"data": {"record.gz": before["damaged"]["data"]["record.gz"][:400]}})
    client.delete(paths["deleted"])
    client.delete(paths["gone"])

    for release in ("deleted", "damaged", "gone"):
        daemon.wait_logged(release, "backup-lost")
    after = backups_in(client, home)
    assert {r: secret["data"] for r, secret in after.items()} == {
        r: before[r]["data"] for r in before.keys() - {"gone"}
    }
    assert "backup-lost" not in daemon.events("labelled")
    assert [finding["hint"].split()[1] for finding in daemon.report()["findings"]] == ["install"]

    daemon.wait_delivered()
    daemon.kill()
    client.delete(paths["deleted"])
    daemon.start().wait_ready()
    assert "deleted" in backups_in(client, home)


def test_check_takes_a_backup_again_that_its_file_has_lost(any_helm, guardian, tmp_path):
    file = tmp_path / "state.db"
    guardian = backing_up(guardian.with_variables(GUARDIAN_STATE=str(file)))
    any_helm.install("ngf")
    guardian.check().assert_quiet()
    with closing(sqlite3.connect(file, isolation_level=None)) as store:
        store.execute("DELETE FROM backups")
        guardian.check().assert_quiet()
        assert store.execute("SELECT name FROM backups").fetchall() == [("ngf",)]


@pytest.mark.parametrize("fits_the_budget", [True, False])
def test_a_revision_that_came_and_went_during_a_pause_is_never_mistaken_for_the_older(
    fits_the_budget, any_helm, run, laptop, client, namespace
):
    any_helm.install("ngf")
    daemon = run("--backup-budget=30Ki", backup=[{"namespace": namespace}])
    daemon.settle()
    with daemon.process.paused():
        ballast = {} if fits_the_budget else {"ballast": secrets.token_hex(40_000)}
        any_helm.upgrade("ngf", values=settings(colour="green") | ballast)
        any_helm.uninstall("ngf")
    daemon.wait_notified("firing ReleaseVanished ngf")
    daemon.settle()

    assert "It last ran revision 2" in daemon.report()["findings"][0]["message"]
    if fits_the_budget:
        assert "Revision 2 is restored" in repair(laptop).stdout
        assert client.get(path("configmaps", namespace, "ngf-settings"))["data"] == {"colour": "green"}
    else:
        assert "its backup is of revision 1, older than what last ran" in refusal(laptop)


def test_a_label_that_ends_protection_and_backups_leaves_the_backup_and_a_trace(any_helm, run, client, home, namespace):
    def label(value):
        client.patch(path("namespaces", name=namespace), {"metadata": {"labels": {"env": value}}})

    label("prod")
    any_helm.install("ngf")
    selected = [{"namespaceSelector": "env=prod"}]
    daemon = run(backup=selected, protect=selected)
    daemon.settle()

    label(None)
    daemon.wait_logged("ngf", "backup-stopped")
    daemon.settle()
    assert list(backups_in(client, home)) == ["ngf"]
    label("prod")
    daemon.wait_logged("ngf", "backup-started")

    assert daemon.events("ngf") == ["installed", "unprotected", "backup-stopped", "protected", "backup-started"]


@pytest.mark.parametrize(("removal", "days"), [("accepted", 7), ("unexplained", None)])
def test_a_removed_releases_backup_lasts_its_time(
    removal: str, days: int | None, any_helm: Helm, guardian: Guardian, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    file = tmp_path / "state.db"
    guardian = backing_up(guardian.with_variables(GUARDIAN_STATE=str(file)))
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


def test_the_wrong_chart_is_still_a_finding_and_no_backup_weeks_later(any_helm, guardian, tmp_path, monkeypatch):
    guardian = backing_up(guardian.with_variables(GUARDIAN_STATE=str(tmp_path / "state.db")))
    (wrong := tmp_path / "wrong").mkdir()
    (wrong / "Chart.yaml").write_text("{apiVersion: v2, name: wrong, version: 1.0.0}")
    any_helm.install("ngf")
    guardian.check().assert_quiet()
    any_helm.upgrade("ngf", chart=wrong)
    assert guardian.check().only("ReleaseReplaced")["severity"] == "critical"

    monkeypatch.setattr(time, "time", lambda clock=time.time: clock() + 40 * DAY)
    finding = guardian.check().only("ReleaseReplaced")
    assert finding["severity"] == "info"
    assert "--action=rollback" in finding["hint"]
    assert guardian.with_helm(any_helm).run("repair", "ngf", "--action=rollback", "--dry-run").code == 0
    any_helm.uninstall("ngf")
    assert "Create the record of revision 1 from its backup" in guardian.run("repair", "ngf", "--dry-run").stdout


def test_a_backup_that_the_store_refuses_is_counted_until_it_is_taken(any_helm, run, client, home, namespace):
    daemon, hard = run(backup=[{"namespace": namespace}]), {"secrets": "0"}
    client.create(path("resourcequotas", home), {"metadata": {"name": "full"}, "spec": {"hard": hard}})
    wait_until(lambda: client.get(path("resourcequotas", home, "full"))["status"].get("used") == hard)
    any_helm.install("ngf")
    wait_until(lambda: daemon.metric("guardian_backups_missing") == 1)
    client.delete(path("resourcequotas", home, "full"))
    wait_until(lambda: backups_in(client, home) and daemon.metric("guardian_backups_missing") == 0)


def test_an_older_record_that_helm_left_deployed_does_not_replace_the_backup(helm, run, laptop, client, namespace):
    helm.install("ngf")
    helm.upgrade("ngf", values=settings(colour="green"))
    daemon = run(backup=[{"namespace": namespace}])
    daemon.settle()
    with daemon.process.paused():
        older = path("secrets", namespace, "sh.helm.release.v1.ngf.v1")
        client.patch(older, {"metadata": {"labels": {"status": "deployed"}}})
        helm.uninstall("ngf")
    daemon.wait_notified("firing ReleaseVanished ngf")
    daemon.settle()

    assert "Revision 2 is restored" in repair(laptop).stdout


def test_a_reinstall_beside_a_surviving_claim_can_be_undone(any_helm, guardian, client, namespace, tmp_path):
    helm = any_helm
    guardian = backing_up(guardian.with_variables(GUARDIAN_STATE=str(tmp_path / "state.db")))
    add_volumes(client, namespace, 1)
    data = claim("data", storageClassName=namespace)
    data["metadata"]["annotations"] = {"helm.sh/resource-policy": "keep"}
    helm.install("ngf", values=only(data, *settings(password="first")["extraObjects"]))
    bound(client, namespace, "data")
    guardian.check().assert_quiet()

    helm.uninstall("ngf")
    helm.install("ngf", values=only(data, *settings(password="second")["extraObjects"]))
    assert f"Claim {namespace}/data" in guardian.check().only("ReleaseReinstalled")["message"]

    helm.uninstall("ngf")
    repair(guardian)
    assert client.get(path("configmaps", namespace, "ngf-settings"))["data"] == {"password": "first"}
    assert not any("earlier installation" in finding["message"] for finding in guardian.check().findings)


def test_check_is_incomplete_if_it_cannot_take_a_backup(any_helm, guardian, proxy, tmp_path):
    guardian = replace(guardian, kubeconfig=proxy.kubeconfig())
    guardian = backing_up(guardian.with_variables(GUARDIAN_STATE=str(tmp_path / "state.db")))
    any_helm.install("ngf")
    reads = count()  # The first read of the record is the scan's.
    with proxy.breaking(500, lambda request: request.query.get("fieldSelector", "").endswith("ngf.v1") and next(reads)):
        outcome = guardian.check()
    assert (outcome.code, outcome.json["unknown"][0]["what"]) == (2, f"the backup of {any_helm.namespace}/ngf")
    guardian.check().assert_quiet()
