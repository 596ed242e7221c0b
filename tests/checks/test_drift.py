"""Edits that are drift, and changes that are not."""

import random
from pathlib import Path

from guardian.checks.read import stages
from guardian.core.view import Scope
from guardian.helm.document import MAX_DEPTH
from guardian.kube.api import Api
from guardian.kube.login import log_in
from guardian.read.reader import FEW
from guardian.read.scan import Collector
from sandbox.client import path
from sandbox.helm import GATEWAY, Helm, kubectl
from sandbox.kubelet import pod_status
from sandbox.waiting import wait_until
from tests.support.arrange import config_map, define_kind
from tests.support.dependencies import only, workload
from tests.support.incidents import assert_secret, cluster_role, repair

IMAGE = ".spec.template.spec.containers[gateway].image"


def drift(guardian):
    """Returns the cause and the fields of each drifted object."""
    outcome = guardian.check()
    assert outcome.json["complete"], outcome.stdout
    return {
        f"{f['object']['kind']}/{f['object']['name']}": (f["cause"], *(tuple(each.values()) for each in f["fields"]))
        for f in outcome.findings
        if f["check"] == "ObjectDrifted"
    }


def wait_for_schema(client, obj):
    """A removed field is drift only if the schema has it, and a new group's schema is published up to a second late."""
    wait_until(lambda: client.answers(f"/openapi/v3/apis/{obj['apiVersion']}"))


def collector_of(plane, namespace, before_read=lambda what: None):
    return Collector(Api(log_in(str(plane.kubeconfig()), None)), Scope((namespace,)), stages(), before_read)


def drifted_paths(view):
    return [each.field.path for differences in view.drift.values() for each in differences]


def patch(client, url, change, manager="kubectl-patch"):
    """Sends what `kubectl patch --type=json` would, without the cost of starting kubectl."""
    kind = "json-patch" if isinstance(change, list) else "merge-patch"
    client.request("PATCH", f"{url}?fieldManager={manager}", change, f"application/{kind}+json")


def test_each_edit_is_found_with_its_path_and_its_program(helm, guardian, client, plane, namespace, tmp_path):
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
    widget = define_kind(client, "drift.example.com") | {"spec": {"size": 1, "colour": "red"}}
    extra = (
        config_map("emptied") | {"data": {"a": "1"}},
        config_map("taken"),
        cluster_role(namespace) | {"rules": rules},
    )
    helm.install("b", values=only())
    helm.install("app", values={"password": "hunter2", "extraObjects": [*extra, widget]})
    guardian.check().assert_quiet()

    kubectl(plane, "set", "image", "deployment/app", "gateway=example.invalid/gateway:2", "-n", namespace)
    kubectl(plane, "scale", "deployment/app", "--replicas=0", "-n", namespace)
    patch(client, path("services", namespace, "app"), {"spec": {"selector": {"app": "other"}}})
    patch(client, path("secrets", namespace, "app"), {"stringData": {"PASSWORD": "swordfish"}})
    patch(client, path("serviceaccounts", namespace, "app"), {"metadata": {"labels": {"team": "a"}}}, "k9s")
    patch(client, path("configmaps", namespace, "emptied"), {"data": None})
    patch(
        client,
        path("configmaps", namespace, "taken"),
        {"metadata": {"annotations": {"meta.helm.sh/release-name": "b"}}},
    )
    patch(client, path("clusterroles", name=namespace), {"rules": []})
    patch(
        client,
        path("widgets", namespace, "knob", api_version=widget["apiVersion"]),
        {"spec": {"size": 2, "colour": None}},
    )

    wait_for_schema(client, widget)
    assert drift(guardian) == {
        "Deployment/app": ("by-hand", (".spec.replicas", "changed", None), (IMAGE, "changed", "kubectl-set")),
        "Service/app": ("by-hand", (".spec.selector.app", "changed", "kubectl-patch")),
        "Secret/app": ("by-hand", (".data.PASSWORD", "changed", "kubectl-patch")),
        "ServiceAccount/app": ("by-hand", (".metadata.labels.team", "added", "k9s")),
        "ConfigMap/emptied": ("removed", (".data.a", "removed", None)),
        "ConfigMap/taken": (
            "other-release",
            (".metadata.annotations.meta.helm.sh/release-name", "changed", "kubectl-patch"),
        ),
        f"ClusterRole/{namespace}": ("by-hand", (".rules", "removed", "kubectl-patch")),
        "Widget/knob": ("by-hand", (".spec.colour", "removed", None), (".spec.size", "changed", "kubectl-patch")),
    }
    outcome = guardian.check()
    serious = [
        finding for finding in outcome.findings if finding["severity"] != "info" and finding["state"] == "firing"
    ]
    assert [finding["check"] for finding in serious] == ["ObjectDrifted"], outcome.stdout
    warning = serious[0]
    assert (outcome.code, warning["down"]) == (1, True)
    assert ".spec.replicas (1 -> 0) was changed" in warning["message"]
    explained = guardian.run("explain", "app").stdout
    assert "drifted" in explained
    stored = [file.read_bytes() for file in Path(tmp_path, "state").rglob("*.db")]
    for password in ("hunter2", "swordfish"):
        assert_secret(password, outcome, explained, stored)

    ignoring = guardian.with_rules(ignoreDrift=[{"match": {"kind": "Deployment"}, "paths": [".spec.*containers[*]"]}])
    assert drift(ignoring)["Deployment/app"] == ("by-hand", (".spec.replicas", "changed", None))


def test_harmless_changes_are_no_drift(helm, guardian, client, plane, namespace):
    container = {"resources": {"limits": {"cpu": "1000m"}}, "ports": [{"containerPort": 80}], "workingDir": ""}
    web = workload("Deployment", "web", container=container, replicas=1)
    if helm.major == 3:  # Helm 4 refuses a field that the API does not have.
        web["spec"]["noSuchField"] = "x"
    placeholder = config_map("placeholder") | {"kind": "Secret", "stringData": {"token": "", "user": "a"}}
    switched_off = config_map("off", annotations={"helm.toolkit.fluxcd.io/driftDetection": "disabled"})
    extra = [web, placeholder, switched_off | {"data": {"a": "1"}}, config_map("tuned") | {"data": {"a": "1"}}]
    helm.install("app", values={"extraObjects": extra})
    widget = define_kind(client, "drift.example.com", "ScaledObject")
    owner = client.create(path("scaledobjects", namespace, api_version=widget["apiVersion"]), widget)["metadata"]
    reference = {"apiVersion": widget["apiVersion"], "kind": "ScaledObject", "name": "knob", "uid": owner["uid"]}
    spec = {"maxReplicas": 1, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "app"}}
    autoscaler = {"metadata": {"name": "keda-hpa", "ownerReferences": [reference]}, "spec": spec}
    client.create(path("horizontalpodautoscalers", namespace, api_version="autoscaling/v2"), autoscaler)
    patch(client, path("deployments", namespace, "app") + "/scale", {"spec": {"replicas": 0}}, "keda")

    kubectl(plane, "rollout", "restart", "deployment/web", "-n", namespace)
    patch(
        client, path("deployments", namespace, "web") + "/scale", {"spec": {"replicas": 2}}, "kube-controller-manager"
    )
    selector = {"spec": {"selector": {"rollouts-pod-template-hash": "abc"}}}
    patch(client, path("services", namespace, "app"), selector, "rollouts-controller")
    patch(client, path("secrets", namespace, "placeholder"), {"stringData": {"token": "filled"}})
    patch(client, path("configmaps", namespace, "off"), {"data": {"a": "2"}})
    patch(client, path("configmaps", namespace, "tuned"), {"data": {"a": "2", "b": "3"}}, "tuner")

    assert drift(guardian) == drift(guardian.with_rules(rules=[{"severity": "critical"}])) == {}
    asking = guardian.with_rules(rules=[{"check": "ObjectDrifted", "match": {"cause": "by-program"}}])
    assert drift(asking) == {"ConfigMap/tuned": ("by-program", (".data.a", "changed", "tuner"))}


def test_what_stays_drift_after_a_client_side_upgrade_and_what_never_was(guardian, client, plane, namespace):
    helm, widget = Helm(plane, 3, namespace), define_kind(client, "drift.example.com")
    widgets = [widget | {"metadata": {"name": name}, "spec": {"size": 1, "on": False}} for name in ("cut", "operated")]
    env = [{"name": name, "value": "1"} for name in "ABC"]

    def values(**container):
        return only(*widgets, workload("Deployment", "web", container=container, replicas=0))

    helm.install("app", values=values(env=env))
    cut, operated = (path("widgets", namespace, n, api_version=widget["apiVersion"]) for n in ("cut", "operated"))
    patch(client, cut, {"spec": {"size": None}})
    patch(client, operated, {"metadata": {"labels": {"seen": "yes"}}, "spec": {"on": None}}, "operator")

    # The first write gives helm-dashboard the probe's defaults, as its own upgrade would.
    web, probe = path("deployments", namespace, "web"), {"tcpSocket": {"port": 80}}
    adding = [{"op": "add", "path": "/spec/template/spec/containers/0/readinessProbe", "value": probe}]
    patch(client, web, adding, "helm-dashboard")
    helm.upgrade("app", values=values(env=env[::-1], readinessProbe=probe))
    image = [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "example.invalid/x"}]
    patch(client, web, image, "OpenAPI-Generator")

    wait_for_schema(client, widget)
    assert drift(guardian) == {
        "Widget/cut": ("removed", (".spec.size", "removed", None)),
        "Deployment/web": ("by-hand", (".spec.template.spec.containers[app].image", "changed", "OpenAPI-Generator")),
    }


def test_what_a_hook_patches_during_the_deploy_is_no_drift_and_a_later_patch_is(helm, guardian, client, namespace):
    hook, settings = path("pods", namespace, "app-post-install"), path("configmaps", namespace, "app")
    with helm.start("install", "app", GATEWAY, values={"hooks": {"post-install": "hold"}, "replicas": 0}) as installing:
        pod = wait_until(lambda: client.find(hook))
        patch(client, settings, {"data": dict.fromkeys(["by-hook", *client.get(settings)["data"]], "patched")})
        client.write_status(hook, pod_status(pod, "Succeeded"))
        assert installing.wait() == 0
    guardian.check().assert_quiet()

    patch(client, path("secrets", namespace, "app"), {"stringData": {"by-hand": "1"}})
    assert list(drift(guardian)) == ["Secret/app"]


def test_editing_one_field_of_a_real_object_gives_exactly_that_path(any_helm, guardian, client, namespace):
    container = {
        "args": ["serve"],
        "env": [{"name": "MODE", "value": "a"}, {"name": "LEVEL", "value": "b"}],
        "ports": [{"containerPort": 80, "name": "http"}],
        "resources": {"limits": {"cpu": "500m", "memory": "1Gi"}},
        "securityContext": {"runAsUser": 1000, "readOnlyRootFilesystem": True},
    }
    app = "/spec/template/spec/containers/0", ".spec.template.spec.containers[app]"
    # Each is a JSON pointer, its path in a finding, another value, and whether it can be removed.
    fields = [
        ("/metadata/labels/tier", ".metadata.labels.tier", "x", True),
        ("/spec/minReadySeconds", ".spec.minReadySeconds", 9, True),
        ("/spec/revisionHistoryLimit", ".spec.revisionHistoryLimit", 1, False),
        ("/spec/template/spec/nodeSelector/disk", ".spec.template.spec.nodeSelector.disk", "x", True),
        (f"{app[0]}/image", f"{app[1]}.image", "example.invalid/x", False),
        (f"{app[0]}/args", f"{app[1]}.args", ["x"], True),
        (f"{app[0]}/env/1/value", f"{app[1]}.env[LEVEL].value", "x", True),
        (f"{app[0]}/env/0", f"{app[1]}.env[MODE]", None, True),
        (f"{app[0]}/ports/0/name", f"{app[1]}.ports[80,TCP].name", "x", True),
        (f"{app[0]}/resources/limits/cpu", f"{app[1]}.resources.limits.cpu", "2", True),
        (f"{app[0]}/securityContext/runAsUser", f"{app[1]}.securityContext.runAsUser", 1, True),
        (
            f"{app[0]}/securityContext/readOnlyRootFilesystem",
            f"{app[1]}.securityContext.readOnlyRootFilesystem",
            False,
            True,
        ),
    ]
    objects, pod = [], {"nodeSelector": {"disk": "ssd", "zone": "a"}}
    for number in range(2 * len(fields)):
        deployment = workload("Deployment", f"d{number}", container=container, pod=pod, replicas=0)
        deployment["spec"] |= {"minReadySeconds": 3, "revisionHistoryLimit": 2}
        deployment["metadata"]["labels"] = {"tier": "web"}
        objects.append(deployment)
    any_helm.install("app", values=only(*objects))

    chance, expected = random.Random(13), {}
    for deployment in objects:
        (pointer, field, value, removable), name = chance.choice(fields), deployment["metadata"]["name"]
        removing = value is None or (removable and chance.random() < 0.5)
        edit = {"op": "remove", "path": pointer} if removing else {"op": "replace", "path": pointer, "value": value}
        patch(client, path("deployments", namespace, name), [edit])
        found = ("removed", (field, "removed", None)) if removing else ("by-hand", (field, "changed", "kubectl-patch"))
        expected[f"Deployment/{name}"] = found

    assert drift(guardian) == expected


def test_many_objects_are_compared_whatever_their_labels_and_zero_replicas_can_be_undone(
    any_helm, guardian, client, plane, namespace
):
    names = [f"settings-{number}" for number in range(6)]
    maps = [config_map(name, labels={"owner": "helm"} if name == names[0] else {}) for name in names]
    any_helm.install("app", values={"extraObjects": [each | {"data": {"a": "1"}} for each in maps]})
    for name in names:
        patch(client, path("configmaps", namespace, name), {"data": {"a": "2"}})
    kubectl(plane, "scale", "deployment/app", "--replicas=0", "-n", namespace)
    assert len(drift(guardian)) == 7

    repair(guardian, release="app")
    guardian.check().assert_quiet()


def test_an_edited_object_that_cannot_be_compared_is_unknown(any_helm, guardian, client, plane, namespace):
    nested = {"password": "hunter2"}
    for _ in range(MAX_DEPTH):
        nested = {"below": nested}
    widget = define_kind(client, "drift.example.com") | {"spec": {"size": 1, "tree": nested}}
    any_helm.install("app", values={"extraObjects": [widget]})
    unedited = guardian.check()
    unedited.assert_quiet()
    assert unedited.json["skipped"] == []

    patch(client, path("widgets", namespace, "knob", api_version=widget["apiVersion"]), {"spec": {"size": 2}})
    edited = guardian.check()
    what = f"the drift check of Widget {namespace}/knob in the release {namespace}/app"
    [gap] = edited.json["unknown"]
    assert (edited.code, gap["what"], gap["checks"], gap["missingRight"]) == (2, what, ["ObjectDrifted"], None)
    assert gap["reason"].startswith(f"a manifest nests deeper than {MAX_DEPTH} levels")
    ignoring = guardian.with_rules(rules=[{"check": "ObjectDrifted", "ignore": True}]).check()
    ignoring.assert_quiet()
    assert [gap["what"] for gap in ignoring.json["skipped"]] == [what]
    assert_secret("hunter2", edited)
    assert "nests deeper" in guardian.run("diff", "app").error()

    collector = collector_of(plane, namespace)
    first = collector.collect({}, (), None, {})
    assert not collector.collect({}, (), None, first.views).views
    [again] = collector.collect({}, (), None, {}).views.values()
    assert [each.gap.what for each in again.uncompared.values()] == [what]


def test_releases_that_do_not_fit_one_batch_are_all_compared(any_helm, client, plane, namespace, monkeypatch):
    names = [f"app-{number}" for number in range(FEW + 2)]
    for name in names:
        any_helm.install(name, values=only(config_map(name) | {"data": {"a": "1"}}))
        patch(client, path("configmaps", namespace, name), {"data": {"a": "2"}})
    monkeypatch.setattr("guardian.checks.drift.read._MOST_TEXT", 0)

    views = collector_of(plane, namespace).collect({}, (), None, {}).views
    assert {release.name: drifted_paths(view) for release, view in views.items()} == {n: [".data.a"] for n in names}


def test_a_release_whose_record_changes_before_the_comparison_is_read_again(any_helm, client, plane, namespace):
    any_helm.install("app", values=only(config_map("a") | {"data": {"a": "1"}}))
    patch(client, path("configmaps", namespace, "a"), {"data": {"a": "2"}})
    reads = []

    def before_read(what):
        reads.append(what)
        if what.startswith("the bodies") and reads.count(what) == 2:  # The second read is for the comparison.
            patch(client, path("secrets", namespace, "sh.helm.release.v1.app.v1"), {"metadata": {"labels": {"a": "b"}}})

    (view,) = collector_of(plane, namespace, before_read).collect({}, (), None, {}).views.values()
    assert view.complete
    assert drifted_paths(view) == [".data.a"]
