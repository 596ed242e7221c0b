"""What `backup verify` says before a loss, and what the alert says after it."""

import pytest

from guardian.checks.data.check import describe_data_gone
from guardian.checks.data.state import HELD_DATA, DataHolder, HeldData
from guardian.core.ids import CLAIM, STATEFUL_SET, ObjectId, ReleaseId
from guardian.core.lifecycle import Observed, Removal, TrackedObject
from guardian.core.memory import Memory
from sandbox.client import path
from sandbox.waiting import wait_until
from tests.support.dependencies import add_volumes, bound, claim, mounting, only
from tests.support.incidents import assert_secret, password, untouched


def test_a_default_daemon_backs_up_everything_and_verify_names_what_would_not_come_back(
    any_helm, client, home, laptop, namespace, run
):
    def verify(*arguments):
        result = laptop.run("backup", "verify", *arguments, "-o", "json")
        found = {
            name: (each["verdict"], {left["object"]["name"]: left["effect"] for left in each["left"]})
            for name, each in result.releases.items()
        }
        return result.code, found

    def secret(name):
        return {"secret": {"secretName": name}}

    add_volumes(client, namespace, 2)
    client.create(path("secrets", namespace), {"metadata": {"name": "by-hand"}})
    kept = claim("kept", storageClassName=namespace)
    kept["metadata"]["annotations"] = {"helm.sh/resource-policy": "keep"}
    any_helm.install("db", values=only(claim("files", storageClassName=namespace), kept, claim("unbound")))
    any_helm.install("needy", values=only(mounting("app", secret("by-hand"), secret("db"))))
    for name in ("files", "kept"):
        bound(client, namespace, name)
    daemon = run()
    daemon.settle()

    code, found = verify()
    assert (code, found["db"]) == (1, ("restorable", {"files": "data", "kept": "data"}))
    verdict, left = found["needy"]
    assert (verdict, left["by-hand"], left["db"]) == ("pods-blocked", "blocks-pods", "note")
    with untouched(client, namespace):
        shown = laptop.run("backup", "verify")
    assert "add 'dependencies: true'" in shown.stdout
    assert_secret(password(any_helm, "db"), shown)
    assert verify("db")[0] == 0
    assert "no release named bd" in laptop.run("backup", "verify", "bd").error()

    daemon.write_rules({"backup": [{"namespace": namespace, "dependencies": True}]})
    wait_until(lambda: verify("needy") == (0, {"needy": ("restorable", {})}))

    any_helm.uninstall("db")
    message = daemon.wait_notified("firing ReleaseVanished db")["message"]
    assert f"the data in PersistentVolumeClaim {namespace}/files, which" in message
    assert ("kept" in message, "unbound" in message) == (False, False)

    daemon.kill()
    any_helm.upgrade("needy", values=only())
    assert verify("needy") == (1, {"needy": ("outdated", {})})
    client.delete(path("secrets", home) + "?labelSelector=helm-guardian/role=backup")
    assert verify() == (1, {"db": ("no-backup", {}), "needy": ("no-backup", {})})


def test_the_default_can_be_declined_and_commands_agree_with_the_daemon(any_helm, client, home, laptop, run):
    def shown(guardian):
        return next(line for line in guardian.run("list").stdout.splitlines() if " web " in line).split()[-3]

    any_helm.install("web", values={"replicas": 0})
    daemon = run("--no-default-backups")
    daemon.settle()
    assert (client.items(path("secrets", home)), shown(laptop)) == ([], "no")
    daemon.terminate()

    daemon = run("--backup-budget=1Ki")
    daemon.settle()
    assert (daemon.metric("guardian_backups_missing"), shown(laptop)) == (1, "missing")
    assert shown(laptop.with_rules(rules=[])) == "missing"
    daemon.write_rules({"backup": []})
    wait_until(lambda: shown(laptop) == "no")


@pytest.mark.parametrize(
    ("cause", "named"),
    [
        ("uninstalled", {"listed", "owned"}),
        ("namespace-deleted", {"listed", "owned", "foreign", "spared"}),
        ("imported", set()),
    ],
)
def test_a_removal_names_only_the_data_that_went_with_it(cause, named):
    def holder(name, *, declared=False, used=True, goes_with=None):
        return DataHolder(ObjectId(*CLAIM, "shop", name), "", declared, used, goes_with=goes_with)

    owner = ObjectId(*STATEFUL_SET, "shop", "db")
    listed, spared, empty = (
        holder(name, declared=True, used=name != "empty") for name in ("listed", "spared", "empty")
    )
    holders = listed, spared, empty, holder("owned", goes_with=owner), holder("foreign")
    objects = [TrackedObject(obj, "v1", obj != spared.id, None) for obj in (owner, listed.id, spared.id, empty.id)]
    memory = Memory(ReleaseId("shop", "db"), observed=Observed(objects=tuple(objects)))

    said = describe_data_gone(HELD_DATA.put(memory, HeldData(holders)), Removal(0, cause))

    assert {each.id.name for each in holders if str(each.id) in said} == named
