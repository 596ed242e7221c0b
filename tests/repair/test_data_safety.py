"""No repair deletes data without --volumes, directly or through a controller.

SANDBOX_SEEDS=FIRST-LAST runs the generated cases on other seeds.
"""

import os
import random
import re
import uuid

import pytest

from sandbox.client import path
from sandbox.helm import Helm, kubectl
from sandbox.waiting import wait_until
from tests.support.arrange import config_map, define_kind, grant, user
from tests.support.dependencies import claim, create_owned, database, hook_claim, hook_mounting, only
from tests.support.incidents import ENFORCE, fail_upgrade, kill_in_hook, refusal, repair, rule

FIRST_SEED, LAST_SEED = map(int, os.environ.get("SANDBOX_SEEDS", "0-7").split("-"))


def stateful_set(replicas, name="db", **policy):
    return database("", replicas, name, persistentVolumeClaimRetentionPolicy=policy, podManagementPolicy="Parallel")


def scale(helm, replicas, name="db"):
    kubectl(helm.plane, "scale", f"statefulset/{name}", f"--replicas={replicas}", "-n", helm.namespace)


def settled_claims(helm):
    """Returns the UIDs of the claims that are left once the StatefulSets and the garbage collector have caught up."""
    client, namespace = helm.plane.client, helm.namespace

    def pods_are_as_asked():
        sets = client.items(path("statefulsets", namespace))
        wanted = {f"{each['metadata']['name']}-{n}" for each in sets for n in range(each["spec"]["replicas"])}
        pods = [pod["metadata"] for pod in client.items(path("pods", namespace))]
        is_observed = all(each["status"].get("observedGeneration") == each["metadata"]["generation"] for each in sets)
        return is_observed and wanted == {pod["name"] for pod in pods if pod.get("ownerReferences")}

    wait_until(pods_are_as_asked, what="the StatefulSets' pods")
    # The collector gets to the end of this chain after it has been through any shorter one.
    chain = [client.create(path("configmaps", namespace), config_map(uuid.uuid4().hex))]
    for _ in range(4):
        chain.append(create_owned(client, "configmaps", config_map(uuid.uuid4().hex), chain[-1]))
    first, last = (path("configmaps", namespace, each["metadata"]["name"]) for each in (chain[0], chain[-1]))
    client.delete(first)
    wait_until(lambda: not client.find(last), what="the garbage collector")
    claims = (each["metadata"] for each in client.items(path("persistentvolumeclaims", namespace)))
    return {each["name"]: each["uid"] for each in claims if "deletionTimestamp" not in each}


def named_in_plan(output):
    return set(re.findall(r"Deletes data: PersistentVolumeClaim [\w-]+/([\w-]+)", output))


def test_undoing_a_scaling_is_held_if_the_stateful_set_would_delete_claims(any_helm, guardian):
    any_helm.install("ngf", values=only(stateful_set(1, whenScaled="Delete"), stateful_set(1, "safe")))
    guardian.check()
    scale(any_helm, 3, "safe")
    repair(guardian)

    scale(any_helm, 3)
    before = settled_claims(any_helm)
    held = refusal(guardian)
    assert named_in_plan(held) == {"data-db-1", "data-db-2"}
    assert "allow it with --volumes" in held
    assert settled_claims(any_helm) == before

    repair(guardian, "--volumes")
    assert before.keys() - settled_claims(any_helm).keys() == {"data-db-1", "data-db-2"}


def test_a_rule_does_not_undo_such_a_scaling_either(any_helm, namespace, run):
    any_helm.install("ngf", values=only(stateful_set(1, whenScaled="Delete")))
    daemon = run(repairs=ENFORCE, rules=[rule(namespace, "reapply", "ObjectDrifted")])
    daemon.settle()
    with daemon.process.paused():  # Until the controller has made the claims, there is no data to lose.
        scale(any_helm, 3)
        settled_claims(any_helm)
    assert "data-db-" in daemon.wait_repair("ngf", "held", "'volumes: true'")
    assert len(settled_claims(any_helm)) == 3


def test_a_rollback_is_held_for_each_claim_that_would_go_indirectly(helm, guardian, client, namespace):
    widget = define_kind(client, "owners.example.com")
    widgets = path("widgets", namespace, api_version=widget["apiVersion"])
    hooks = [hook_claim("scratch", "pre-install,pre-rollback"), hook_mounting("Pod", "renewed")]
    hooks.append(hook_claim("renewed", "pre-install,pre-upgrade,pre-rollback"))  # though DataLost passes it over
    helm.install("ngf", values=only(*hooks))
    fail_upgrade(helm, values=only(*hooks, widget, stateful_set(1, whenDeleted="Delete"), stateful_set(1, "safe")))
    create_owned(client, "persistentvolumeclaims", claim("owned"), client.get(f"{widgets}/knob"))
    before = settled_claims(helm)

    assert named_in_plan(refusal(guardian.with_helm(helm))) == {"scratch", "renewed", "owned", "data-db-0"}
    assert settled_claims(helm) == before


def test_a_rollback_is_held_if_an_operator_or_a_missing_right_leaves_it_in_doubt(any_helm, guardian, client, plane):
    widget, namespace = define_kind(client, "owners.example.com"), any_helm.namespace
    knob, guardian = path("widgets", namespace, "knob", api_version=widget["apiVersion"]), guardian.with_helm(any_helm)
    any_helm.install("ngf")
    fail_upgrade(any_helm, values={"extraObjects": [widget]})
    assert guardian.run("repair", "ngf", "--dry-run").code == 0

    kinds = "secrets configmaps services serviceaccounts deployments statefulsets daemonsets cronjobs widgets"
    grant(client, namespace, user("nobody"), (f"{kinds} pods events namespaces", "list get"))
    assert "may not list persistentvolumeclaims" in refusal(guardian.using(plane.kubeconfig("nobody")))

    client.patch(knob, {"metadata": {"finalizers": ["example.com/drop-the-database"]}})
    assert f"Widget {namespace}/knob, whose operator may then delete data" in refusal(guardian)


def generate(rng):
    """Returns the objects of two revisions, and the names of the ConfigMaps that will own claims."""

    def policy():
        return {when: rng.choice(["Delete", "Retain"]) for when in ("whenScaled", "whenDeleted") if rng.random() < 0.7}

    first, second, owners = [], [], []
    for name in ("a", "b")[: rng.randint(1, 2)]:
        old = policy()
        first += [stateful_set(rng.choice([0, 1, 2]), name, **old)] * (rng.random() < 0.7)
        second.append(stateful_set(rng.choice([1, 2, 3]), name, **(old if rng.random() < 0.7 else policy())))
    if rng.random() < 0.3:
        annotations = {"helm.sh/resource-policy": rng.choice(["keep", "keep", "Keep"])} if rng.random() < 0.7 else {}
        second.append(claim("listed") | {"metadata": {"name": "listed", "annotations": annotations}})
    if rng.random() < 0.4:
        first.append(config_map("stays"))
        second += [config_map("stays"), config_map("goes")]
        owners = rng.choice([["goes"], ["stays"], ["goes", "stays"]])
    if rng.random() < 0.3:
        event = rng.choice(["pre-rollback", "post-rollback", "post-delete", "test"])
        first.append(hook := hook_claim("hook", f"pre-install,{event}", rng.choice(["", "before-hook-creation"])))
        second.append(hook)
    return first, second, owners


@pytest.mark.parametrize("seed", range(FIRST_SEED, LAST_SEED + 1))
def test_a_repair_loses_exactly_the_claims_that_it_was_held_for(seed, plane, guardian, client, namespace):
    rng, action = random.Random(seed), ("rollback", "reapply", "rollback", "finish-uninstall", "restore")[seed % 5]
    helm = Helm(plane, rng.choice([3, 4]), namespace)
    guardian, (first, second, owners) = guardian.with_helm(helm), generate(rng)
    helm.install("ngf", values=only(*first))
    if action == "rollback":
        fail_upgrade(helm, values=only(*second))
    else:
        helm.upgrade("ngf", values=only(*second) | {"hooks": {"pre-delete": "hold"}})
    if owners:
        live = [client.get(path("configmaps", namespace, name)) for name in owners]
        between = [create_owned(client, "configmaps", config_map("between"), *live)] if rng.random() < 0.5 else live
        create_owned(client, "persistentvolumeclaims", claim("owned"), *between)
    if action in ("reapply", "restore") or rng.random() < 0.3:
        scale(helm, 4, "a")
    settled_claims(helm)
    if action == "restore":
        kubectl(plane, "delete", "statefulset/a", "--cascade=orphan", "-n", namespace)
    elif action == "finish-uninstall":
        client.delete(kill_in_hook(helm, "pre-delete", "uninstall", "ngf"))
    flags, before = [f"--action={action}", "--older-than=0s", "--no-hooks"], settled_claims(helm)

    outcome = guardian.run("repair", "ngf", "--yes", *flags)
    named = named_in_plan(outcome.stdout)
    assert outcome.code == (1 if named else 0), outcome
    if named:
        assert settled_claims(helm) == before
        repair(guardian, *flags, "--volumes")
    after = settled_claims(helm)
    assert {name for name, uid in before.items() if after.get(name) != uid} == named
