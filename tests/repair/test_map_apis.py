"""Releases whose manifest has an API that the cluster no longer serves."""

import json
import shutil

import pytest

from guardian.helm.apis import map_manifest, map_record
from guardian.helm.objects import manifest_objects
from sandbox.client import path
from sandbox.helm import CommandFailed
from sandbox.waiting import wait_until
from tests.support.arrange import append_to_manifest, define_kind, edit_record, read_record, remove_widgets
from tests.support.command import paste_hint
from tests.support.incidents import fail_upgrade, history, refusal, repair, untouched

POLICY = {"apiVersion": "policy/v1beta1", "kind": "PodSecurityPolicy", "metadata": {"name": "restricted"}}
BUDGET = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "ngf"}}
OLD_BUDGET = BUDGET | {"apiVersion": "policy/v1beta1"}
VERSIONS = {
    ("policy/v1beta1", "PodSecurityPolicy"): None,
    ("policy/v1beta1", "PodDisruptionBudget"): "policy/v1",
    ("extensions/v1beta1", "Ingress"): "networking.k8s.io/v1",
}


def ingress(host="a.example.com"):
    backend = {"service": {"name": "ngf", "port": {"number": 80}}}
    rule = {"host": host, "http": {"paths": [{"path": "/", "pathType": "ImplementationSpecific", "backend": backend}]}}
    spec = {"defaultBackend": {"service": {"name": "ngf", "port": {"name": "http"}}}, "rules": [rule]}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": "ngf"}, "spec": spec}


def old_ingress():
    paths = [{"path": "/", "backend": {"serviceName": "ngf", "servicePort": 80}}]
    rules = [{"host": "a.example.com", "http": {"paths": paths}}]
    spec = {"backend": {"serviceName": "ngf", "servicePort": "http"}, "rules": rules}
    return ingress() | {"apiVersion": "extensions/v1beta1", "spec": spec}


ODD = {"spec": dict(enumerate(["y", "1e3", "010", "a\n---\nb", "\x85\u2028\x7f é 🙂", 1.5, None, True]))}
ODD = json.loads(json.dumps(ODD))


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (json.dumps(POLICY), []),
        (json.dumps(old_ingress()), [ingress()]),
        (json.dumps(OLD_BUDGET | ODD).replace(r"\ud83d\ude42", "🙂"), [BUDGET | ODD]),
        ("kind: 'PodDisruptionBudget'\nmetadata: {name: ngf}\n\"apiVersion\": policy/v1beta1 # old", [BUDGET]),
        (
            json.dumps({"apiVersion": "v1", "kind": "List", "items": [POLICY, OLD_BUDGET, ingress()]}),
            [BUDGET, ingress()],
        ),
    ],
)
def test_only_the_unserved_objects_are_rewritten(written, expected):
    other = "---\n# Source: a\napiVersion: v1\nkind: Secret\nmetadata: {name: a}\ndata:\n  a: |\n    policy/v1beta1\n"
    mapped = map_manifest(f"{other}---\n{written}\n{other}", VERSIONS)
    assert mapped.startswith(other) and mapped.endswith(other)
    assert [item.body for item in manifest_objects(mapped) if item.declared.kind != "Secret"] == expected


def hook(body, event):
    return {"name": "a", "kind": body["kind"], "path": "a.yaml", "manifest": json.dumps(body), "events": [event]}


def test_only_the_hooks_that_helm_runs_from_a_record_are_mapped():
    same = [hook(POLICY, "pre-install"), hook(BUDGET, "test"), hook(POLICY, "pre-delete") | {"manifest": "a: [b"}]
    record = {"manifest": "", "hooks": [*same, hook(POLICY, "post-delete"), hook(OLD_BUDGET, "post-rollback")]}
    *kept, mapped = map_record(record, VERSIONS)["hooks"]
    assert (kept, [item.body for item in manifest_objects(mapped["manifest"])]) == (same, [BUDGET])


def test_a_hook_with_a_removed_api_blocks_helm_until_it_is_mapped(helm, guardian, client, namespace):
    helm.install("ngf", values={"replicas": 0})
    hooks = [hook(body, event) for body in (POLICY, OLD_BUDGET) for event in ("pre-rollback", "pre-delete")]
    edit_record(helm, "ngf", 1, lambda body: body.update(hooks=hooks))
    with pytest.raises(CommandFailed, match="no matches for kind"):
        helm.uninstall("ngf")

    assert "PodSecurityPolicy restricted (policy/v1beta1) is left out" in repair(guardian, "--action=map-apis").stdout

    helm.run("rollback", "ngf", "2")
    assert client.find(f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets/ngf")
    helm.uninstall("ngf")


def forget_apis(helm):
    shutil.rmtree(helm.plane.folder / "home" / ".kube", ignore_errors=True)


def test_after_the_hint_an_upgrade_works_and_no_object_has_changed(helm, guardian, client, namespace):
    group = f"{namespace}.example.com"
    widget, crd = define_kind(client, group), path("customresourcedefinitions", name=f"widgets.{group}")
    helm.install("ngf", "--labels=team=shop", values={"extraObjects": [ingress(), BUDGET, widget]})
    assert "serves every API" in refusal(guardian, "--action=map-apis")

    def age(body):
        documents = [item.body for item in manifest_objects(body["manifest"])]
        old = {"Ingress": old_ingress(), "PodDisruptionBudget": OLD_BUDGET}
        body["manifest"] = "".join(f"---\n{json.dumps(old.get(each['kind'], each))}\n" for each in [*documents, POLICY])

    edit_record(helm, "ngf", 1, age)
    (v1,) = client.get(crd)["spec"]["versions"]
    client.patch(crd, {"spec": {"versions": [v1 | {"served": False}, v1 | {"name": "v2", "storage": False}]}})
    wait_until(lambda: client.answers(f"/apis/{group}/v2") and not client.answers(f"/apis/{group}/v1"))
    forget_apis(helm)
    budget, widget = BUDGET | {"spec": {"minAvailable": 1}}, widget | {"apiVersion": f"{group}/v2", "spec": {"a": 1}}
    values = {"extraObjects": [ingress("b.example.com"), budget, widget]}
    with pytest.raises(CommandFailed, match="no matches for kind"):
        helm.upgrade("ngf", values=values)
    places = [
        f"/apis/{each['apiVersion']}/namespaces/{namespace}/{plural}/{each['metadata']['name']}"
        for each, plural in ((ingress(), "ingresses"), (budget, "poddisruptionbudgets"), (widget, "widgets"))
    ]

    def live():
        return [(each["metadata"]["uid"], each["metadata"]["generation"]) for each in map(client.get, places)]

    client.patch(path("configmaps", namespace, "ngf"), {"data": {"LISTEN": None}})
    before, first = live(), read_record(helm, "ngf", 1)
    guardian = guardian.without_waiting()
    findings = sorted(guardian.check().findings, key=lambda each: each["check"])
    assert [each["check"] for each in findings] == [*["ApiRemoved"] * 4, "ObjectDrifted"]
    with untouched(client, namespace):
        assert (
            "Ingress ngf goes from extensions/v1beta1 to networking.k8s.io/v1" in repair(guardian, "--dry-run").stdout
        )

    paste_hint(helm, guardian, findings[0])

    assert (live(), history(helm)) == (before, ["superseded", "deployed"])
    assert read_record(helm, "ngf", 1)["manifest"] == first["manifest"]
    copy = read_record(helm, "ngf", 2)
    assert {key for key in first | copy if first.get(key) != copy.get(key)} == {"info", "manifest", "version"}
    assert helm.records("ngf")[-1]["metadata"]["labels"]["team"] == "shop"
    guardian.check().only("ObjectDrifted")
    assert "upgraded" not in [entry["event"] for entry in guardian.history("ngf")]
    helm.upgrade("ngf", values=values)
    assert live() == [(uid, generation + 1) for uid, generation in before]
    helm.run("rollback", "ngf", "2")
    assert client.get(places[0])["spec"] == ingress()["spec"]


def test_a_failed_release_stays_failed_and_a_lost_crds_objects_go_only_by_force(any_helm, guardian, client, namespace):
    helm, group = any_helm, f"{namespace}.example.com"
    helm.install("ngf", values={"extraObjects": [define_kind(client, group)]})
    fail_upgrade(helm)
    append_to_manifest(helm, "ngf", 1, json.dumps(POLICY))
    remove_widgets(client, group)
    forget_apis(helm)
    with untouched(client, namespace):
        assert "the CRD of Widget" in refusal(guardian, "--action=map-apis")

    repair(guardian, "--action=map-apis", "--force")

    assert history(helm) == ["superseded", "failed", "deployed", "failed"]
    assert guardian.check().only("ReleaseFailed")["cause"] == "refused"
    repair(guardian.with_helm(helm))
    helm.upgrade("ngf", "--reset-values")


def test_a_mapped_rollback_to_a_failed_upgrade_is_still_held(any_helm, guardian):
    helm = any_helm
    helm.install("ngf")
    fail_upgrade(helm)
    helm.run("rollback", "ngf", "2", check=False)
    for revision in (1, 2, 3):
        append_to_manifest(helm, "ngf", revision, json.dumps(POLICY))
        edit_record(helm, "ngf", revision, lambda body: body.update(hooks=[hook(OLD_BUDGET, "pre-delete")]))

    repair(guardian, "--action=map-apis")

    assert "going to revision 2, which had failed" in refusal(guardian.with_helm(helm))


def test_a_plain_repair_restores_what_is_missing_and_then_maps(any_helm, guardian, client, namespace):
    any_helm.install("ngf", values={"extraObjects": [BUDGET]})
    append_to_manifest(any_helm, "ngf", 1, json.dumps(POLICY))
    service = path("services", namespace, "ngf")
    client.delete(service)

    guardian.run("repair", "ngf", "--yes")
    assert client.find(service) and history(any_helm) == ["deployed"]
    assert "has only APIs that the cluster serves" in repair(guardian).stdout
    guardian.check().assert_quiet()
