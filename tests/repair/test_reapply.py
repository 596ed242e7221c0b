"""Drift as `guardian diff` shows it, and as a reapply or a rollback overwrites it."""

import json
from dataclasses import replace

import yaml

from sandbox.client import path
from sandbox.helm import GATEWAY, kubectl
from tests.support.incidents import (
    ENFORCE,
    assert_secret,
    fail_upgrade,
    let_a_daemon_see,
    password,
    refusal,
    repair,
    rule,
    settings,
)

IMAGE = ".spec.template.spec.containers[gateway].image"


def edit(helm, name, change, manager="kubectl-edit"):
    plural, _, name = name.partition("/")
    helm.plane.client.patch(f"{path(plural, helm.namespace, name)}?fieldManager={manager}", change)


def by_hand(helm, *arguments):
    kubectl(helm.plane, *arguments, f"--namespace={helm.namespace}")


def live(helm, plural, name="ngf"):
    return helm.plane.client.get(path(plural, helm.namespace, name))


def paths(diff):
    return {
        f"{each['object']['kind']}/{each['object']['name']}": [field["path"] for field in each["fields"]]
        for each in diff.json["objects"]
    }


def test_diff_shows_hand_edits_and_reapply_undoes_exactly_those(helm, guardian):
    helm.install("ngf", values=settings(gone="1", mine="1", stays="1") | {"extraConfigMap": True})
    secret = password(helm)
    guardian = guardian.with_rules(ignoreDrift=[{"match": {"kind": "ConfigMap"}, "paths": [".data.mine"]}])
    by_hand(helm, "scale", "deployment/ngf", "--replicas=4")
    by_hand(helm, "set", "image", "deployment/ngf", "gateway=example.invalid/gateway:hot")
    by_hand(helm, "set", "env", "deployment/ngf", "COPY=typed-by-hand", "LEVEL=verbose")
    edit(helm, "secrets/ngf", {"stringData": {"PASSWORD": "typed-by-hand"}})
    edit(helm, "services/ngf", {"spec": {"selector": {"tier": "none"}}})
    edit(helm, "configmaps/ngf-settings", {"data": {"gone": None, "mine": "2"}})
    taken = {"metadata": {"annotations": {"meta.helm.sh/release-name": "other"}}, "data": {"FEATURE": "theirs"}}
    edit(helm, "configmaps/ngf-extra", taken)

    diff, full = guardian.run("diff", "ngf", "-o", "json"), guardian.run("diff", "ngf", "--show-values")
    drifted = [finding for finding in guardian.check().findings if finding["check"] == "ObjectDrifted"]
    assert (diff.code, full.code) == (1, 1), (diff, full)
    assert paths(diff) == paths(replace(diff, stdout=json.dumps({"objects": drifted})))
    assert paths(diff)["ConfigMap/ngf-settings"] == [".data.gone"]
    assert "verbose" in full.stdout
    assert "verbose" not in diff.stdout

    done = guardian.run("repair", "ngf", "--yes")
    assert done.code == 1, done  # It is partial, since the other release keeps its ConfigMap.
    assert "Plan: reapply" in done.stdout
    assert ".spec.replicas (from 4 back to 1, undoing a change by kubectl" in done.stdout
    assert f"{IMAGE} (from example.invalid/gateway:hot back to example.invalid/gateway:1, " in done.stdout
    for value in (secret, "typed-by-hand"):
        assert_secret(value, diff, full, done, guardian.history())
    assert password(helm) == secret
    assert live(helm, "configmaps", "ngf-settings")["data"] == {"gone": "1", "mine": "2", "stays": "1"}
    assert live(helm, "configmaps", "ngf-extra")["data"] == {"FEATURE": "theirs"}
    assert live(helm, "services")["spec"]["selector"] == {"app": "ngf"}
    assert "env" not in live(helm, "deployments")["spec"]["template"]["spec"]["containers"][0]
    assert guardian.check("ngf").only("ObjectDrifted")["cause"] == "other-release"
    assert "another release has taken it" in refusal(guardian)

    helm.plane.client.delete(path("configmaps", helm.namespace, "ngf-extra"))
    assert [each["change"] for each in guardian.run("diff", "ngf", "-o", "json").json["objects"]] == ["missing"]
    assert "no object differs" in refusal(guardian, "--action=reapply")
    for count, upgrading in enumerate((replace(helm, major=4), replace(helm, major=3)), 2):
        values = {"replicas": count, "image": f"example.invalid/gateway:{count}", "password": f"password{count}"}
        upgrading.upgrade("ngf", values=values | settings(gone=str(count), mine="2"))
        assert (live(helm, "deployments")["spec"]["replicas"], password(helm)) == (count, f"password{count}")
    guardian.check("ngf").assert_quiet()
    assert guardian.run("diff", "ngf").code == 0

    revisions = guardian.run("diff", "ngf", "2", "--show-values", "-o", "yaml")
    keys = {each["path"]: each.get("to") for each in yaml.safe_load(revisions.stdout)["values"]}
    assert (revisions.code, keys[".replicas"], keys[".password"]) == (1, 3, None)
    assert_secret("password3", revisions)
    assert paths(guardian.run("diff", "ngf", "2", "3", "-o", "json"))["Deployment/ngf"] == [".spec.replicas", IMAGE]
    assert guardian.run("diff", "ngf", "3").code == 0
    assert "has no revision 9" in guardian.run("diff", "ngf", "9").error()


def test_a_rollbacks_plan_lists_the_fields_that_it_overwrites(helm, guardian):
    helm.install("ngf")
    if helm.major == 4:
        by_hand(helm, "scale", "deployment/ngf", "--replicas=4")
        helm.run("upgrade", "ngf", GATEWAY, "--disable-openapi-validation", check=False)
    else:
        edit(helm, "deployments/ngf/scale", {"spec": {"replicas": 4}}, "kube-controller-manager")
        fail_upgrade(helm)
    guardian = guardian.with_helm(helm)

    assert guardian.check().only("ReleaseFailed")["hint"].startswith("guardian repair ngf")
    plan = repair(guardian).stdout
    [field] = (line.strip() for line in plan.splitlines() if line.startswith("       "))
    assert field.startswith(f"Deployment {helm.namespace}/ngf: .spec.replicas (from 4 back to 1, undoing a change by ")
    assert live(helm, "deployments")["spec"]["replicas"] == 1


def test_a_reapply_spares_autoscalers_and_later_edits_and_a_rule_gives_up_a_fight(any_helm, guardian, proxy, run):
    helm = any_helm
    helm.install("ngf")
    edit(helm, "deployments/ngf/scale", {"spec": {"replicas": 3}}, "kube-controller-manager")
    let_a_daemon_see(run, helm)
    edit(helm, "configmaps/ngf", {"data": {"LISTEN": "first"}})

    def edit_again():
        edit(helm, "configmaps/ngf", {"data": {"LISTEN": "second"}})

    with proxy.overtaking(lambda request: request.method == "PUT", edit_again):
        assert "was edited again" in refusal(guardian.using(proxy.kubeconfig()))
    assert live(helm, "configmaps")["data"] == {"LISTEN": "second"}

    daemon = run(rules=[rule(helm.namespace, "reapply", "ObjectDrifted")], repairs=ENFORCE | {"perRelease": "2/1h"})
    assert ".data.LISTEN" in daemon.wait_repair("ngf", "done")
    by_hand(helm, "set", "image", "deployment/ngf", "gateway=example.invalid/gateway:hot")
    assert IMAGE in daemon.wait_repair("ngf", "done", times=2)
    assert live(helm, "deployments")["spec"]["replicas"] == 3
    assert live(helm, "configmaps")["data"] == {"LISTEN": ":8080"}
    edit_again()
    daemon.wait_repair("ngf", "held")
    assert live(helm, "configmaps")["data"] == {"LISTEN": "second"}
