"""Rollbacks past what the newest manifest does not tell."""

from dataclasses import replace

from sandbox.client import path
from tests.support.arrange import config_map, define_kind
from tests.support.command import paste_hint
from tests.support.incidents import (
    assert_upgrades_cleanly,
    cluster_role,
    fail_upgrade,
    history,
    refusal,
    repair,
    untouched,
)


def holding(name, **data):
    return config_map(f"x-{name}") | {"data": data}


def having(*objects):
    return {"extraObjects": list(objects)}


def held(helm):
    found = {obj["metadata"]["name"]: obj for obj in helm.plane.client.items(path("configmaps", helm.namespace))}
    return {name[2:]: obj["data"] for name, obj in found.items() if name.startswith("x-")}


def test_an_item_of_a_list_that_a_failed_upgrade_dropped_is_rolled_back_by_the_other_helm(helm, guardian):
    helm = replace(helm, driver="configmap")
    items = [holding("dropped", a="1"), holding("changed", a="1")]
    helm.install("ngf", "--labels=team=shop", values=having({"apiVersion": "v1", "kind": "List", "items": items}))
    fail_upgrade(helm, values=having(holding("changed", a="2", dead="1"), holding("added", a="1")))
    assert guardian.check().findings[0]["hint"].startswith("guardian repair ngf")

    repair(guardian.with_helm(replace(helm, major=7 - helm.major)))

    assert held(helm) == {"dropped": {"a": "1"}, "changed": {"a": "1"}}
    assert history(helm) == ["superseded", "failed", "failed", "deployed"]
    assert {record["metadata"]["labels"]["team"] for record in helm.records("ngf")} == {"shop"}
    guardian.check().assert_quiet()
    assert_upgrades_cleanly(helm)


def test_what_the_first_of_two_failed_upgrades_did_is_undone_too(helm, guardian, client):
    group = f"{helm.namespace}.example.com"
    widget = define_kind(client, group)
    helm.install("ngf", values=having(widget | {"spec": {"a": "good"}}, holding("changed", a="1")))
    added = holding("added", a="1"), holding("adopted", a="1")
    fail_upgrade(helm, values=having(widget | {"spec": {"a": "bad"}}, holding("changed", a="2", dead="1"), *added))
    fail_upgrade(helm)
    another = {"metadata": {"annotations": {"meta.helm.sh/release-name": "another"}}}
    client.patch(path("configmaps", helm.namespace, "x-adopted"), another)

    assert guardian.check().findings[0]["hint"].startswith("guardian repair ngf")
    said = " ".join(repair(guardian.with_helm(helm)).stdout.split())

    assert f"which deletes ConfigMap {helm.namespace}/x-added;" in said
    assert held(helm) == {"changed": {"a": "1"}, "adopted": {"a": "1"}}
    assert client.get(f"/apis/{group}/v1/namespaces/{helm.namespace}/widgets/knob")["spec"] == {"a": "good"}


def test_a_rollback_that_failed_halfway_is_finished_by_the_next(helm, guardian, proxy):
    helm.install("ngf", values=having(holding("dropped", a="1"), holding("changed", a="1")))
    fail_upgrade(helm, values=having(holding("changed", a="2", dead="1"), holding("added", a="1")))
    with proxy.breaking(403, lambda request: request.method == "PATCH" and "/x-changed" in request.path):
        assert "rollback failed" in refusal(guardian.using(proxy.kubeconfig()).with_helm(helm))

    repair(guardian.with_helm(helm))

    assert held(helm) == {"dropped": {"a": "1"}, "changed": {"a": "1"}}
    assert_upgrades_cleanly(helm)


def test_a_dropped_object_is_taken_back_from_a_hook_but_from_a_stranger_only_by_force(helm, guardian, client):
    guardian = guardian.with_helm(helm)
    helm.install("ngf", values=having(holding("hook", a="1"), holding("taken", a="1")))
    fail_upgrade(helm, values=having(config_map("x-hook", annotations={"helm.sh/hook": "pre-upgrade"})))
    client.patch(path("configmaps", helm.namespace, "x-taken"), {"metadata": {"annotations": None}, "data": {"a": "2"}})
    with untouched(client, helm.namespace):
        assert f"take over ConfigMap {helm.namespace}/x-taken, which" in refusal(guardian)

    repair(guardian, "--force")

    assert held(helm) == {"hook": {"a": "1"}, "taken": {"a": "1"}}


def test_what_an_earlier_failed_upgrade_left_is_guarded_like_the_rest(any_helm, guardian, client):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec}
    any_helm.install("ngf")
    fail_upgrade(any_helm, values=having(claim, cluster_role(any_helm.namespace)))
    fail_upgrade(any_helm)

    with untouched(client, any_helm.namespace):
        assert "would delete PersistentVolumeClaim" in refusal(guardian.with_helm(any_helm))
        assert "would touch ClusterRole" in refusal(guardian.with_helm(any_helm), "--volumes")


def test_the_fields_of_every_failed_upgrade_go(helm, guardian):
    helm.install("ngf", values=having(holding("changed", a="1")))
    fail_upgrade(helm, values=having(holding("changed", a="1", first="1")))
    fail_upgrade(helm, values=having(holding("changed", a="1", second="1")))
    paste_hint(helm, guardian, guardian.check().findings[0])
    assert held(helm) == {"changed": {"a": "1"}}


def test_a_rollback_is_not_done_if_helm_was_refused_a_deletion(any_helm, guardian, proxy):
    helm = any_helm
    helm.install("ngf")
    fail_upgrade(helm, values=having(holding("added", a="1")))
    with proxy.breaking(403, lambda request: request.method == "DELETE" and "/x-added" in request.path):
        assert "rollback failed" in refusal(guardian.using(proxy.kubeconfig()).with_helm(helm))


def test_the_hint_has_the_flag_that_the_rollback_needs(any_helm, guardian):
    any_helm.install("ngf")
    fail_upgrade(any_helm, values=having(cluster_role(any_helm.namespace)))
    paste_hint(any_helm, guardian, guardian.check().findings[0])
    guardian.check().assert_quiet()
