"""A restore of what serves the whole cluster: CRDs, webhooks and APIServices."""

import json
import shutil

import pytest

from sandbox.client import path
from sandbox.helm import GATEWAY
from sandbox.waiting import wait_until
from tests.support.arrange import config_map, edit_record, remove_widgets
from tests.support.command import paste_hint
from tests.support.incidents import (
    ENFORCE,
    HOOKED,
    backing_up,
    fail_upgrade,
    make_secret,
    partly,
    paste_remedy,
    refusal,
    repair,
    rule,
)

BUNDLE = "bm90IGEgcmVhbCBidW5kbGU="


def crd(group, kind, *versions, **spec):
    schema, plural = {"openAPIV3Schema": {"type": "object"}}, f"{kind.lower()}s"
    served = [{"name": v, "served": True, "storage": v == "v1", "schema": schema} for v in ("v1", *versions)]
    spec |= {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": served}
    heading = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return heading | {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}


def widget(group, name):
    return {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": name}}


def chart_with(folder, *crds):
    chart = shutil.copytree(GATEWAY, folder / "chart")
    (chart / "crds").mkdir()
    for each in crds:
        (chart / "crds" / f"{each['metadata']['name']}.json").write_text(json.dumps(each))
    return chart


def webhook(namespace, name, *, bundle="", policy="Fail", **annotations):
    """Its rule matches no resource that exists, and its Service has no endpoints."""
    client = {"service": {"namespace": namespace, "name": "ngf"}, **({"caBundle": bundle} if bundle else {})}
    rules = [{"apiGroups": ["none.example.com"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["x"]}]
    hook = {"name": "check.example.com", "clientConfig": client, "rules": rules, "failurePolicy": policy}
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": f"{namespace}-{name}", "annotations": annotations},
        "webhooks": [hook | {"sideEffects": "None", "admissionReviewVersions": ["v1"]}],
    }


@pytest.fixture
def webhooks(client, namespace):
    def names():
        found = (each["metadata"]["name"] for each in client.items(path("validatingwebhookconfigurations")))
        return {name.removeprefix(f"{namespace}-") for name in found if name.startswith(namespace)}

    yield names
    for name in names():
        client.delete(path("validatingwebhookconfigurations", name=f"{namespace}-{name}"))


def test_a_deleted_crd_comes_back_from_the_record_before_its_instances(any_helm, guardian, client, namespace, tmp_path):
    helm = any_helm
    group = f"{namespace}.example.com"
    chart = chart_with(tmp_path, crd(group, "Widget"), crd(group, "Gadget"))
    helm.install("ngf", chart=chart, values={"extraObjects": [widget(group, "knob")]})
    guardian.check().assert_quiet()
    client.delete(path("customresourcedefinitions", name=f"gadgets.{group}"))
    remove_widgets(client, group)
    assert sorted(guardian.check().checks) == ["ApiRemoved", "DependencyMissing"]
    assert "--outside-namespace creates it" in refusal(guardian)

    said = repair(guardian, "--outside-namespace").stdout

    assert "are lost" in said.partition("is restored")[2]
    assert client.find(path("widgets", namespace, "knob", api_version=f"{group}/v1"))
    assert "annotations" not in client.get(path("customresourcedefinitions", name=f"gadgets.{group}"))["metadata"]
    guardian.check().assert_quiet()


def test_a_crd_that_moves_to_crds_comes_back_and_its_instances_stay_lost(helm, guardian, client, namespace, tmp_path):
    group, other = f"{namespace}.example.com", {"apiVersion": "v1", "kind": "Namespace"}
    moved, dropped, kept = (crd(group, kind) for kind in ("Widget", "Gadget", "Lever"))
    kept["metadata"]["annotations"] = {"helm.sh/resource-policy": "keep"}
    other["metadata"] = {"name": f"{namespace}-other"}
    helm.install("ngf", values={"extraObjects": [moved, dropped, kept, other]})
    guardian.check().assert_quiet()

    helm.upgrade("ngf", "--reset-values", chart=chart_with(tmp_path, moved, kept, crd(group, "Skipped")))

    lost = {each["object"]["name"]: each for each in guardian.check().findings if each["check"] == "DataLost"}
    assert lost.keys() == {f"widgets.{group}", f"gadgets.{group}", f"{namespace}-other"}
    assert not any("volume" in each["message"] for each in lost.values())
    assert "instances, in every namespace, are lost. Install the CRD again" in lost[f"gadgets.{group}"]["message"]
    paste_hint(helm, guardian, lost[f"widgets.{group}"])
    names = {each["metadata"]["name"] for each in client.items(path("customresourcedefinitions"))}
    assert {name for name in names if name.endswith(group)} - {f"gadgets.{group}"} == {
        f"widgets.{group}",
        f"levers.{group}",
    }
    assert guardian.check().checks == ["DataLost"] * 3
    guardian.run("forget", "ngf")
    guardian.check().assert_quiet()


def test_a_crd_that_was_skipped_stays_away(any_helm, guardian, client, namespace, tmp_path):
    any_helm.install("ngf", "--skip-crds", chart=chart_with(tmp_path, crd(f"{namespace}.example.com", "Widget")))
    guardian.check().assert_quiet()
    any_helm.uninstall("ngf", "--keep-history")
    assert "widgets" not in repair(guardian, "--outside-namespace").stdout


def test_a_rule_for_a_deleted_crd_brings_back_all_its_instances(any_helm, run, client, namespace, tmp_path):
    group = f"{namespace}.example.com"
    values = {"extraObjects": [widget(group, "knob"), widget(group, "dial")]}
    any_helm.install("ngf", chart=chart_with(tmp_path, crd(group, "Widget")), values=values)
    daemon = run(repairs=ENFORCE, rules=[rule(namespace, "restore", "ApiRemoved", outsideNamespace=True)])
    daemon.settle()
    client.delete(path("customresourcedefinitions", name=f"widgets.{group}"))
    daemon.wait_repair("ngf", "done")
    assert len(client.items(path("widgets", namespace, api_version=f"{group}/v1"))) == 2


def test_a_webhook_comes_back_only_if_it_can_answer(any_helm, guardian, client, namespace, webhooks, tmp_path):
    helm = any_helm
    guardian = backing_up(guardian)
    objects = [
        webhook(namespace, "patched"),
        webhook(namespace, "bundled", bundle=BUNDLE),
        webhook(namespace, "injected", **{"cert-manager.io/inject-ca-from": f"{namespace}/ngf"}),
        webhook(namespace, "open", policy="Ignore"),
    ]
    make_secret(client, namespace)
    helm.install("ngf", values={**HOOKED, "extraObjects": objects})
    guardian.check()
    helm.uninstall("ngf")
    client.delete(path("secrets", namespace, "ngf-tls"))

    plan, _, outcome = partly(guardian, "--outside-namespace").partition("is restored")

    assert webhooks() == {"open"}
    assert f"{namespace}-patched: the record lacks its CA bundle" in outcome
    assert f"{namespace}-bundled: its backend Deployment {namespace}/ngf cannot start" in outcome
    assert "helm upgrade ngf CHART" in outcome
    make_secret(client, namespace)
    partly(guardian, "--outside-namespace")
    assert webhooks() == {"open", "bundled", "injected"}
    client.delete(hook := path("pods", namespace, "ngf-certgen"))
    paste_remedy(helm, plan, tmp_path)
    assert client.find(hook)
    assert "patched" in webhooks()


def test_an_api_service_and_a_conversion_webhook_without_their_bundles_are_withheld(any_helm, guardian, namespace):
    group, service = f"{namespace}.example.com", {"service": {"namespace": namespace, "name": "absent"}}
    conversion = {"strategy": "Webhook", "webhook": {"clientConfig": service, "conversionReviewVersions": ["v1"]}}
    api = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": f"v1.api.{group}"}}
    objects = [api | {"spec": service}, crd(group, "Widget", "v2", conversion=conversion), widget(group, "knob")]
    any_helm.install("ngf")
    any_helm.uninstall("ngf", "--keep-history")
    # Installing these would break discovery for other tests.
    added = "".join(f"\n---\n{json.dumps(obj)}\n" for obj in objects)
    edit_record(any_helm, "ngf", 1, lambda body: body.update(manifest=body["manifest"] + added))

    plan = guardian.run("repair", "ngf", "--dry-run", "--outside-namespace").stdout

    assert f"Not restored: APIService v1.api.{group}: the record lacks its CA bundle" in plan
    assert f"Not restored: CustomResourceDefinition widgets.{group}: the record lacks its CA bundle" in plan
    assert f"Not restored: Widget {namespace}/knob" in plan


def test_what_has_done_its_work_is_neither_created_nor_named(any_helm, guardian, client, namespace):
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "example.invalid/main:1"}]}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate"}}
    once = config_map("once", annotations={"werf.io/delete-policy": "succeeded"})
    any_helm.install("ngf", values={"extraObjects": [job | {"spec": {"template": {"spec": pod}}}, once]})
    wait_until(lambda: client.get(path("jobs", namespace, "migrate"))["status"].get("completionTime"))
    guardian.check().assert_quiet()
    any_helm.uninstall("ngf", "--keep-history")

    said = repair(guardian).stdout

    assert "migrate" not in said
    assert "/once" not in said


def test_a_rollback_names_exactly_the_edits_that_it_undoes_in_a_custom_resource(helm, guardian, client, tmp_path):
    group = f"{helm.namespace}.example.com"
    definition = crd(group, "Widget")
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-preserve-unknown-fields"] = True
    client_side = ["--server-side=false"] if helm.major == 4 else []

    def values(**spec):
        return {"extraObjects": [widget(group, "w") | {"spec": {"same": 1, "upgraded": 1} | spec}]}

    helm.install("ngf", *client_side, chart=chart_with(tmp_path, definition), values=values())
    fail_upgrade(helm, values=values(upgraded=2))
    address = path("widgets", helm.namespace, "w", api_version=f"{group}/v1")
    taken = {"annotations": {"meta.helm.sh/release-name": "other"}}
    client.patch(f"{address}?fieldManager=kubectl-edit", {"metadata": taken, "spec": {"same": 3, "upgraded": 3}})

    output = repair(guardian.with_helm(helm)).stdout

    assert client.get(address)["spec"] == {"same": 3, "upgraded": 1}
    assert client.get(address)["metadata"]["annotations"]["meta.helm.sh/release-name"] == "ngf"
    assert ".spec.upgraded" in output
    assert "meta.helm.sh/release-name" in output
    assert ".spec.same" not in output
