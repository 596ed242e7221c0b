"""A repair finishes the rollback that a person began, and never returns to the revision that they were leaving."""

import json
from dataclasses import replace

import pytest

from guardian.helm.codec import digest
from guardian.read.rollbacks import Opened, find_unfinished
from sandbox.client import path
from sandbox.waiting import wait_until
from tests.checks.test_failure_causes import chart
from tests.checks.test_workloads import workload
from tests.support.arrange import config_map
from tests.support.command import paste_hint
from tests.support.incidents import ENFORCE, history, refusal, repair, rule
from tests.support.scenario import view

KEEP = {"helm.sh/resource-policy": "keep"}
DESCRIPTIONS = {
    "ok": "Upgrade complete",
    "upgrade": 'Upgrade "ngf" failed: no',
    "rollback": 'Rollback "ngf" failed: no',
    "timeout": 'Release "ngf" failed: context deadline exceeded',
    "to-1": "Rollback to 1",
    "unlocked": "Unlocked by helm-guardian; it was pending-rollback",
    "added": "Added by helm-guardian, to roll back from",
}


@pytest.mark.parametrize(
    ("revisions", "expected"),
    [
        ("superseded ok a, superseded ok b, failed rollback a", (1, 2)),
        ("superseded ok a, deployed ok b, failed timeout a", (1, 2)),
        ("superseded ok a, deployed ok b, failed unlocked a", (1, 2)),
        ("superseded ok a, superseded ok a, deployed ok b, pending-rollback to-1 a", (1, 3)),
        ("superseded ok a, superseded ok b, superseded rollback a, failed rollback a", (1, 2)),
        ("superseded ok a, superseded ok b, failed rollback a, failed upgrade c", (1, 2)),
        ("superseded ok a, superseded ok b, failed rollback a, failed added d", (1, 2)),
        ("superseded ok a, deployed ok b, superseded upgrade c, failed rollback a", (1, 2)),
        ("superseded ok b, failed rollback pruned", (2, 1)),
        ("superseded ok a, deployed ok b, superseded to-1 a, failed rollback a", (1, 2)),
        ("superseded ok a, failed upgrade b, superseded ok c, failed rollback b", (2, 3)),
        # map-apis has stored a copy, with another manifest. A copy of what never worked is no target.
        ("superseded ok a, superseded ok b, failed rollback a, failed rollback a'", (4, 2)),
        ("superseded ok a, failed upgrade a, superseded ok b, failed rollback a, failed rollback a'", (5, 3)),
        ("superseded ok a, failed upgrade b, superseded ok c, failed rollback b, failed rollback b'", (2, 3)),
        ("superseded ok a, failed upgrade b, failed rollback b, deployed ok a', failed rollback b'", (2, 4)),
        ("superseded ok a, failed upgrade b, failed rollback b, failed rollback b'", None),
        # A change of mind, and the undoing of a failed upgrade.
        ("superseded ok a, superseded ok b, superseded rollback a, failed rollback b", (2, 2)),
        ("superseded ok a, deployed ok a, superseded upgrade c, failed rollback a", (2, 2)),
        # A rollback to what never worked, one that a deploy has followed, and none.
        ("deployed ok a, failed upgrade b, superseded upgrade c, failed rollback b", None),
        ("superseded ok a, superseded ok b, failed rollback a, deployed ok c, failed upgrade a", None),
        ("superseded ok a, deployed ok b, failed upgrade c, failed upgrade a", None),
        ("superseded upgrade a, failed rollback a", None),
    ],
)
def test_where_a_rollback_was_going_and_what_it_was_leaving(revisions, expected):
    rows = [each.split() for each in revisions.split(", ")]

    def opened(record):
        status, how, content = rows[record.revision - 1]
        times = {"first_deployed": "2030-01-01T00:00:00Z", "last_deployed": "2030-01-02T00:00:00Z"}
        body = digest({"info": {"status": status, "description": DESCRIPTIONS[how], **times}})
        return Opened(body, content, (how, content.rstrip("'")))

    found = find_unfinished(view(*(row[0] for row in rows)).records, opened)
    assert (found and (found.target.revision, found.left.revision)) == expected


def test_an_install_that_times_out_is_no_rollback():
    times = dict.fromkeys(("first_deployed", "last_deployed"), "2030-01-01T00:00:00Z")
    assert not digest({"info": {"description": DESCRIPTIONS["timeout"], **times}}).rollback


def holding(name, annotations=None, **data):
    return config_map(name, annotations=annotations or {}) | {"data": data}


def data_of(helm):
    found = helm.plane.client.items(path("configmaps", helm.namespace))
    return {each["metadata"]["name"]: each["data"] for each in found if each["metadata"]["name"] != "kube-root-ca.crt"}


def deploy_twice(helm, folder, name, *only_in_first):
    helm.install(name, chart=chart(folder, name, *only_in_first, holding(name, v="1")))
    helm.upgrade(name, chart=chart(folder, name, holding(name, v="2", bad="2"), holding(f"{name}-new", v="2")))


def test_a_rollback_that_stops_at_a_kept_object_is_finished(helm, guardian, client, namespace, tmp_path):
    old, kept = replace(helm, major=3), path("configmaps", namespace, "kept")  # Helm 4 does not stop there.
    guardian = guardian.with_helm(helm)
    deploy_twice(old, tmp_path, "web", holding("kept", KEEP, a="1"))
    uid = client.patch(kept, {"data": {"written": "since"}})["metadata"]["uid"]
    old.run("rollback", "web", "1", check=False)

    finding = guardian.check().only("ReleaseFailed")
    assert finding["cause"] == "kept-object"
    assert f"ConfigMap {namespace}/kept had left" in finding["message"]
    assert "from revision 2 to revision 1" in finding["message"]
    client.patch(kept, {"metadata": {"annotations": {"meta.helm.sh/release-name": "another"}}})
    assert f"take over ConfigMap {namespace}/kept" in refusal(guardian, release="web")
    client.patch(kept, {"metadata": {"annotations": {"meta.helm.sh/release-name": "web"}}})

    paste_hint(helm, guardian, finding)

    assert data_of(helm) == {"web": {"v": "1"}, "kept": {"a": "1", "written": "since"}}
    assert (client.get(kept)["metadata"]["uid"], helm.status("web")) == (uid, "deployed")
    client.patch(kept, {"data": {"written": None}})  # It counts as drift.
    guardian.check().assert_quiet()


def test_a_rollback_is_finished_however_it_stopped(helm, guardian, client, namespace, tmp_path):
    guardian, slow = guardian.with_helm(helm), workload("Pod", "slow")
    deploy_twice(helm, tmp_path, "timeout", slow)
    helm.run("rollback", "timeout", "1", "--wait", "--timeout=1s", check=False)
    client.delete(helm.record_path("timeout", 1))  # as --history-max does

    deploy_twice(helm, tmp_path, "killed", workload("Pod", "stuck"))
    with helm.start("rollback", "killed", "1", "--wait"):
        wait_until(lambda: "killed-new" not in data_of(helm))
    assert (helm.status("timeout"), helm.status("killed")) == ("failed", "pending-rollback")
    client.delete(path("configmaps", namespace, "killed"))
    assert "Revision 1 is restored" in repair(guardian, "--action=restore", release="killed").stdout

    assert "rolled back to revision 1" in repair(guardian, release="killed").stdout
    assert "rolled back to revision 3" in repair(guardian, release="timeout").stdout
    assert data_of(helm) == {"timeout": {"v": "1"}, "killed": {"v": "1"}}


def test_a_revision_that_failed_is_not_taken_for_a_good_one(any_helm, guardian, client, namespace, tmp_path):
    helm, kept = replace(any_helm, major=3), holding("kept", KEEP, a="1")
    guardian = guardian.with_helm(helm)
    helm.install("web", chart=chart(tmp_path, "web", kept, holding("web", v="1")))
    helm.run("upgrade", "web", chart(tmp_path, "web", kept, holding("web", **{"no key": "2"})), check=False)
    helm.upgrade("web", chart=chart(tmp_path, "web", holding("web", v="3"), holding("new", v="3")))
    guardian.check()
    for _ in range(2):
        helm.run("rollback", "web", "2", check=False)
    assert history(helm, "web") == ["superseded", "failed", "superseded", "superseded", "failed"]

    client.delete(path("configmaps", namespace, "web"))
    (missing,) = (each for each in guardian.check().findings if each["check"] == "ObjectMissing")
    assert "manifest of revision 3" in missing["message"]
    entries = json.loads(guardian.run("history", "web", "-o", "json").stdout)["entries"]
    assert [each["revision"] for each in entries if each["event"] == "failed"] == [4, 5]
    assert "going to revision 2, which had failed" in refusal(guardian, release="web")


def test_a_rule_leaves_a_persons_rollback_to_a_person(any_helm, guardian, client, namespace, run, tmp_path):
    helm, claim = replace(any_helm, major=3), {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    helm.install("web", chart=chart(tmp_path, "web", holding("kept", KEEP, a="1")))
    helm.upgrade("web", chart=chart(tmp_path, "web", claim | {"metadata": {"name": "data"}, "spec": spec}))
    daemon = run(helm=helm, repairs=ENFORCE, rules=[rule(namespace, "rollback", "ReleaseFailed", volumes=True)])
    daemon.wait_delivered()

    helm.run("rollback", "web", "1", check=False)

    daemon.wait_repair("web", "held", "has not seen revision 1 take effect")
    assert "would delete PersistentVolumeClaim" in refusal(guardian.with_helm(helm), release="web")
    assert len(helm.records("web")) == 3
