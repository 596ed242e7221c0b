"""Claims that a deploy has left behind, and the deploys that only look like that."""

import time

import pytest

from guardian.core.view import Unseen
from sandbox.client import path
from sandbox.waiting import wait_until
from tests.support.arrange import grant, user
from tests.support.dependencies import add_volumes, bound, claim, database, found, mounting, only
from tests.support.revisions import DATA, db, harms, made, rev, told
from tests.support.rollouts import wait_for_rollouts
from tests.support.scenario import T0, Scenario, view

ALL_BUT_PODS = "secrets configmaps services deployments statefulsets daemonsets cronjobs persistentvolumeclaims"


def app(claim_name, name="app"):
    return mounting(name, {"persistentVolumeClaim": {"claimName": claim_name}})


def pod(label, claim_name):
    spec = {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": claim_name}}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "labels": {"app": label}}, "spec": spec}


RENAMED, FRESH, STRANDED = [rev(db()), rev(db("pg"))], made("data-pg-0", 2), [("data-db-0", 1, 2)]
OTHER_TEMPLATE = db(container={"volumeMounts": [{"name": "disk", "mountPath": "/d"}]})
OTHER_TEMPLATE["spec"]["volumeClaimTemplates"] = [claim("disk")]
CLAIMS = {
    "a StatefulSet is renamed": (RENAMED, [FRESH], STRANDED),
    "its old pod has yet to go": (RENAMED, [FRESH, pod("db", "data-db-0")], STRANDED),
    "an unrelated deploy follows": ([*RENAMED, rev(db("pg"))], [FRESH], STRANDED),
    "its claim template is renamed": (
        [rev(db(container={"volumeMounts": [{"name": "data", "mountPath": "/d"}]})), rev(OTHER_TEMPLATE)],
        [made("disk-db-0", 2)],
        STRANDED,
    ),
    "a Deployment gets another claim": ([rev(app("data-db-0")), rev(app("data-pg-0"))], [FRESH], STRANDED),
    "renamed twice": (
        [*RENAMED, rev(db("sql"))],
        [FRESH, made("data-sql-0", 3)],
        [("data-pg-0", 2, 3), *STRANDED],
    ),
    "scaled down": ([rev(db(replicas=2)), rev(db(replicas=1))], [made("data-db-1")], []),
    "scaled to zero": ([rev(db()), rev(db(replicas=0))], [], []),
    "removed": ([rev(db()), rev()], [], []),
    "another program takes its place": ([rev(db()), rev(db("pg", container={"image": "other:1"}))], [FRESH], []),
    "its twin stays": ([rev(db(), db("pg")), rev(db("pg"))], [made("data-pg-0")], []),
    "rolled back": ([*RENAMED, rev(db(), rollback_to=1)], [FRESH], []),
    "renamed, with its claim": ([rev(db()), rev(app("data-db-0"))], [], []),
    "the new claim was prepared": (RENAMED, [made("data-pg-0", 1)], []),
    "the new claim is a clone": (RENAMED, [made("data-pg-0", 2, dataSource={"name": "data-db-0"})], []),
    "the old claim was never bound": (RENAMED, [FRESH, made("data-db-0", phase="Pending")], []),
    "the old workload is kept": (RENAMED, [FRESH, db()], []),
    "another release has taken it": (RENAMED, [FRESH, pod("other", "data-db-0")], []),
}


@pytest.mark.parametrize("case", CLAIMS)
def test_a_claim_is_stranded_only_if_its_program_now_runs_on_a_new_one(case):
    records, live, expected = CLAIMS[case]
    assert told(harms(records, DATA, *live)) == expected


def test_a_claim_that_a_failed_attempt_made_was_not_prepared():
    assert told(harms(RENAMED, DATA, made("data-pg-0", 1.5), failures=[(T0 + 150, T0 + 200)])) == STRANDED


@pytest.mark.parametrize(("last", "lasts"), [(rev(db("pg")), True), (rev(db()), False)])
def test_the_harm_outlasts_the_sound_revisions_record_until_it_is_undone(last, lasts):
    before = harms(RENAMED, DATA, FRESH)
    assert len(before) == 1
    assert harms([*RENAMED, last], DATA, FRESH, pruned=1, known=before) == (before if lasts else ())


@pytest.mark.parametrize("unread", [Unseen.UNKNOWN, Unseen.SKIPPED])
def test_a_comparison_that_could_not_be_made_resolves_nothing(unread):
    scenario, harm = Scenario(), harms(RENAMED, DATA, FRESH)
    for outcome in (harm, unread):
        assert scenario.see(view("superseded", "deployed", harms={"cutoff": outcome})) == {"DataCutOff": "firing"}
    assert scenario.see(view("superseded", "deployed", harms={"cutoff": ()})) == {}


def test_a_stranded_claim_stays_in_sight_until_it_is_used_again_or_accepted(
    any_helm, guardian, client, plane, namespace
):
    def deploy(name, *flags):
        any_helm.upgrade("app", "--install", *flags, values=only(database(namespace, 1, name)))
        bound(client, namespace, f"data-{name}-0")

    add_volumes(client, namespace, 3)
    stranded = {("DataCutOff", "data-db-0", "claim-stranded")}
    deploy("db")
    installed = time.time()
    deploy("pg")
    assert found(guardian.check()) == stranded
    listed = guardian.run("explain", "app", "-o", "json").json["dependencies"]
    assert {each["name"]: each["state"] for each in listed} == {"data-db-0": "stranded", "data-pg-0": "healthy"}

    grant(client, namespace, user("carol"), (ALL_BUT_PODS, "list"))
    blind = guardian.using(plane.kubeconfig("carol")).check()
    assert ("pods", ["DataCutOff"]) in [(g["missingRight"]["resource"], g["checks"]) for g in blind.json["unknown"]]

    deploy("pg", "--history-max=2")
    assert len(any_helm.records("app")) == 2
    assert found(guardian.check()) == stranded
    wait_until(lambda: time.time() >= int(installed) + 1)  # Creation times are whole seconds.
    deploy("db")
    guardian.check().assert_quiet()

    deploy("sql")
    assert found(guardian.check()) == stranded
    assert guardian.run("forget", "app").stdout.startswith(f"Accepted DataCutOff of {namespace}/app.")
    accepted = [entry["message"] for entry in guardian.history("app") if entry["event"] == "accepted"]
    assert accepted == [f"DataCutOff on PersistentVolumeClaim {namespace}/data-db-0 was accepted."]
    guardian.check().assert_quiet()


def test_a_daemon_sees_the_harm_and_its_end_without_a_scan(any_helm, client, namespace, proxy, run):
    add_volumes(client, namespace, 2)
    any_helm.install("app", values=only(database(namespace, 1)))
    bound(client, namespace, "data-db-0")
    daemon = run(kubeconfig=proxy.kubeconfig())
    any_helm.upgrade("app", values=only(database(namespace, 1, "pg")))
    wait_until(lambda: [each["check"] for each in daemon.report()["findings"]] == ["DataCutOff"])
    bound(client, namespace, "data-pg-0")
    wait_for_rollouts(client, namespace)
    daemon.settle()

    proxy.requests.clear()
    daemon.settle()
    assert proxy.requests
    assert [each for each in proxy.requests if "version in" in str(each.query)] == []  # No history is read again.

    client.delete(path("persistentvolumeclaims", namespace, "data-db-0"))
    wait_until(lambda: not daemon.report()["findings"])
