import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from sandbox.client import Client, path
from sandbox.control_plane import ControlPlane
from sandbox.helm import Helm
from tests.support.command import Guardian


def test_checks_at_the_same_moment_share_one_file_and_record_a_finding_once(
    any_helm: Helm, guardian: Guardian, client: Client, tmp_path: Path
) -> None:
    state = tmp_path / "new" / "state.db"
    guardian = guardian.with_variables(GUARDIAN_STATE=str(state))
    any_helm.install("ngf")
    client.delete(path("deployments", any_helm.namespace, "ngf"))

    with ThreadPoolExecutor(3) as pool:
        outcomes = list(pool.map(lambda _: guardian.spawn("check", "-o", "json"), range(3)))

    assert [(outcome.code, outcome.checks) for outcome in outcomes] == [(1, ["ObjectMissing"])] * 3
    assert [entry["check"] for entry in guardian.history()].count("ObjectMissing") == 1
    with closing(sqlite3.connect(state)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    any_helm.uninstall("ngf")
    guardian.check().only("ReleaseVanished")


def test_a_damaged_or_newer_state_file_is_refused_by_name_and_left_as_it_is(guardian: Guardian, tmp_path: Path) -> None:
    newer, garbage, truncated = (tmp_path / name for name in ("newer.db", "garbage.db", "truncated.db"))
    guardian.check("--state", newer).assert_quiet()
    truncated.write_bytes(newer.read_bytes()[:1000])
    garbage.write_text("These are my notes, not a database.\n" * 20)
    with closing(sqlite3.connect(newer)) as database:
        database.execute("PRAGMA user_version = 999")

    for file in (newer, garbage, truncated):
        before = file.read_bytes()
        for command in (("check",), ("history",), ("forget", "ngf")):
            assert str(file) in guardian.run(*command, "--state", file).error()
        assert file.read_bytes() == before


def test_a_narrower_check_does_not_take_the_rest_for_gone_and_a_shared_name_must_be_qualified(
    any_helm: Helm, guardian: Guardian, new_namespace: Callable[[], str]
) -> None:
    here, there = any_helm.namespace, new_namespace()
    any_helm.install("ngf", "--labels=tier=edge")
    any_helm.install("shop")
    any_helm.within(there).install("ngf")
    both = guardian.within(here, there)
    both.check().assert_quiet()

    for narrower, names in (
        (guardian.check(), ["ngf", "shop"]),
        (guardian.check("shop"), ["shop"]),
        (guardian.check("-l", "tier=edge"), ["ngf"]),
    ):
        narrower.assert_quiet()
        assert sorted(narrower.releases) == names
    both.check().assert_quiet()
    assert {entry["release"] for entry in both.history("shop")} == {"shop"}

    for command in ("check", "history", "forget"):
        refused = both.run(command, "ngf")
        assert refused.code == 2
        assert ", ".join(sorted((here, there))) in refused.stderr
    assert "nope" in guardian.run("check", "nope").error()

    any_helm.within(there).uninstall("ngf")
    guardian.check().assert_quiet()
    assert both.check().only("ReleaseVanished")["namespace"] == there


def test_memory_of_one_cluster_is_never_applied_to_another(any_helm: Helm, guardian: Guardian, tmp_path: Path) -> None:
    state = tmp_path / "shared.db"
    any_helm.install("ngf")
    guardian.check().assert_quiet()
    guardian.check("--state", state).assert_quiet()

    with ControlPlane() as other:
        elsewhere = guardian.using(other.kubeconfig())
        elsewhere.within().check().assert_quiet()
        assert str(state) in elsewhere.run("check", "--state", state).error()
