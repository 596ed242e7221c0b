"""A command does what was typed, where it was meant to, and exits 0 only if it looked."""

import json

import pytest

from sandbox.client import path
from tests.support.arrange import grant, user
from tests.support.command import Guardian

DROP = "forget", "--drop-backup"


@pytest.fixture
def vanished(any_helm, guardian):
    """A guardian that remembers the vanished release web, and has its backup."""
    any_helm.install("web", "--labels=team=x", values={"replicas": 0})
    guardian = guardian.with_rules(backup=[{"release": "web"}])
    guardian.check()
    any_helm.uninstall("web")
    guardian.check().only("ReleaseVanished")
    return guardian


def backups(guardian):
    return [each["release"] for each in guardian.run("backup", "list", "-o", "json").json["backups"]]


def test_a_variable_can_hold_a_command_back_and_never_widens_it(vanished, new_namespace):
    assert "Nothing was changed" in vanished.with_variables(GUARDIAN_DRY_RUN="true").run(*DROP, "web").stdout
    assert "needs --yes" in vanished.within().run("forget", "--all", "-A").stderr
    elsewhere = vanished.with_variables(GUARDIAN_ALL_NAMESPACES="true").within(new_namespace())
    assert "no release is known" in elsewhere.run(*DROP, "--all", "--yes").error()
    assert "--all needs -n" in elsewhere.within().run(*DROP, "--all", "--yes").stderr
    others, ours = (vanished.with_variables(GUARDIAN_SELECTOR=f"team={team}") for team in "yx")
    assert "no release matches" in others.run(*DROP, "--all", "--yes").error()
    assert "name a release" in ours.run(*DROP, "--yes").stderr
    assert "absent" in vanished.with_variables(GUARDIAN_KUBE_CONTEXT="absent").run(*DROP, "web").error()
    assert backups(vanished) == ["web"]

    file, fresh = vanished.home / "export", vanished.with_variables(GUARDIAN_STATE=str(vanished.home / "fresh.db"))
    assert vanished.run("backup", "export", file).code == 0
    assert fresh.with_variables(GUARDIAN_DRY_RUN="true").run("backup", "import", file).code == 0
    assert backups(fresh) == []

    done = ours.with_variables(GUARDIAN_DRY_RUN="false", GUARDIAN_YES="false").run(*DROP, "web")
    assert (done.code, "No daemon uses this store" in done.stderr, backups(vanished)) == (0, True, [])
    assert "accepted already" in vanished.run("forget", "web").stdout


@pytest.mark.parametrize(
    ("command", "name", "value"),
    [
        ("forget", "DROP_BACKUP", "true"),
        ("forget", "YES", "1"),
        ("silence", "ALLOW_REMOVAL", "true"),
        ("silence", "LIFT", "true"),
        ("diff", "SHOW_VALUES", "true"),
        ("repair", "ACTION", "finish-uninstall"),
        *(("repair", name, "true") for name in ("YES", "FORCE", "VOLUMES", "OUTSIDE_NAMESPACE", "NO_HOOKS")),
    ],
)
def test_a_flag_that_can_do_harm_must_be_typed(command, name, value, tmp_path):
    guardian = Guardian(tmp_path / "no-kubeconfig", (), tmp_path, {f"GUARDIAN_{name}": value})
    assert f"GUARDIAN_{name} is set" in guardian.run(command, "web").error()
    flag = f"--{name.lower().replace('_', '-')}" + f"={value}" * (name == "ACTION")
    assert "kubeconfig" in guardian.run(command, "web", flag).error()


def test_every_command_fails_on_a_namespace_that_neither_exists_nor_is_remembered(any_helm, namespace, guardian):
    any_helm.install("web", values={"replicas": 0})
    guardian.check()
    typo, file = guardian.within(namespace, "prdo").without_waiting(), guardian.home / "export"
    lines = "check", "list", "history", "backup list", f"backup export {file}", "silence --list", "silence --all"
    named = (f"{command} web" for command in ("check", "explain", "diff", "wait", "history", "silence", "repair"))
    for line in (*lines, "forget --all --yes", "repair --all", *named):
        result = typo.run(*line.split())
        assert (line, result.code, "There is no namespace prdo." in result.stderr) == (line, 2, True)
    assert (typo.check().json["complete"], file.exists()) == (False, False)
    for which in ("web", "--all"):
        assert typo.run("repair", which, "--if-needed").code == 0
        assert typo.within("prdo").run("repair", which, "--if-needed").code == 0
    assert guardian.run("backup", "export", file).code == 0
    assert "no release in prdo" in typo.run("backup", "import", file).error()


def test_a_deleted_namespace_that_is_remembered_is_no_mistake(vanished, client, namespace):
    client.delete(path("namespaces", name=namespace))
    client.request("PUT", path("namespaces", name=namespace) + "/finalize", {"metadata": {"name": namespace}})
    assert client.find(path("namespaces", name=namespace)) is None
    assert [vanished.run(*line.split()).code for line in ("history", "list", "backup list", "forget web")] == [0] * 4


def test_an_export_names_a_backup_that_is_outdated(any_helm, guardian):
    any_helm.install("web", values={"replicas": 0})
    guardian = guardian.with_rules(backup=[{"release": "web"}])
    guardian.check()
    assert "is of revision" not in guardian.run("backup", "export", guardian.home / "export").stderr
    any_helm.upgrade("web")
    guardian.run("list")  # It notes the new revision, and takes no backup.
    exported = guardian.run("backup", "export", guardian.home / "export")
    assert (exported.code, "is of revision 1, but 2 was deployed" in exported.stderr) == (0, True)


def test_a_check_of_nothing_says_so(namespace, guardian):
    nothing, table = f"Nothing was checked: there is no release in namespace {namespace}.", guardian.run("check")
    assert (table.code, nothing in table.stdout, "no findings" in table.stdout) == (0, True, False)
    assert nothing in guardian.check().stderr


def test_a_date_as_the_end_of_a_period_includes_that_day(vanished):
    entries = vanished.history()
    first, last = entries[0]["time"][:10], entries[-1]["time"][:10]
    assert vanished.history("--since", first, "--until", last) == entries
    assert vanished.history("--until", "2020-01-01") == []
    midnight = f"{first}T00:00:00Z"
    assert vanished.history("--until", midnight) == [entry for entry in entries if entry["time"] == midnight]


def test_a_command_with_the_id_of_another_cluster_does_nothing(vanished, plane, client, namespace):
    own = client.get(path("namespaces", name="kube-system"))["metadata"]["uid"][:8]
    assert f"leads to {own}" in vanished.run(*DROP, "web", "--cluster-id=0badc0de").error()
    assert backups(vanished) == ["web"]
    assert vanished.run("forget", "web", f"--cluster-id={own}").code == 0

    grant(client, namespace, user("dave"), ("*", "list"))
    dave = vanished.using(plane.kubeconfig("dave"))
    assert "cannot confirm" in dave.run("check", f"--cluster-id={own}").error()
    about = {"format": "2", "cluster": own, "settings": json.dumps({"cluster_id": own})}
    client.create(path("configmaps", namespace), {"metadata": {"name": "guardian-store"}, "data": about})
    assert dave.run("history", f"--cluster-id={own}", f"--state=cluster:{namespace}").code == 0


def test_a_user_who_may_not_look_for_the_daemon_gets_no_answer_from_a_file(any_helm, plane, namespace, guardian):
    any_helm.install("web", values={"replicas": 0})
    grant(plane.client, namespace, user("dave"), ("*", "list"))
    dave = guardian.using(plane.kubeconfig("dave"))
    assert "may not read the daemon's store" in dave.check().stderr
    for line in ("history", "history web", "silence --list", "backup list", "list -o json", "silence web"):
        result = dave.run(*line.split())
        assert (line, result.code, "may not read the daemon's store" in result.stderr) == (line, 2, True)
    assert dave.run("list", "--state=none").code == 0


def test_explain_does_not_call_a_release_well_whose_fault_a_rule_ignores(any_helm, guardian, client):
    any_helm.install("ngf")
    guardian = guardian.with_rules(rules=[{"check": "ObjectMissing", "ignore": True}])
    guardian.check().assert_quiet()
    assert guardian.run("explain", "ngf").stdout.endswith("Nothing needs doing.\n")
    client.delete(path("services", any_helm.namespace, "ngf"))
    said = guardian.run("explain", "ngf").stdout
    assert said.endswith(f"No finding is open, but Service {any_helm.namespace}/ngf is missing.\n")
