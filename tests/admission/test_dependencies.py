"""Deletions of what a release needs: who is named, and which deletion of a CRD is refused."""

from dataclasses import replace

import pytest

from sandbox.client import Refused, path
from sandbox.helm import kubectl
from sandbox.soak.needs import worker
from sandbox.waiting import wait_until
from tests.support.arrange import define_kind, remove_widgets
from tests.support.evidence import answered, refusals, who
from tests.support.incidents import assert_whole

CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def test_whoever_deletes_or_drops_a_dependency_is_named_and_never_refused(any_helm, plane, client, namespace, guard):
    secrets, data = path("secrets", namespace), path("persistentvolumeclaims", namespace, "data")
    for name in ("cert", "rotated"):
        client.create(secrets, {"metadata": {"name": name}})
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": CLAIM}
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    needy = worker("needy", secrets=["cert", "rotated"])
    any_helm.install("web", values={"extraObjects": [needy, claim, worker("db", volumes=volumes)]})
    wait_until(lambda: client.get(path("deployments", namespace, "db"))["status"].get("readyReplicas"))
    client.patch(data, {"metadata": {"finalizers": ["sandbox/hold"]}})
    daemon = guard(protect=[{"namespace": namespace}], rules=[{"check": "DependencyMissing", "for": "0s"}])
    daemon.settle()

    def named(check, name):
        def matching():
            return [f for f in daemon.report()["findings"] if f["check"] == check and f["object"]["name"] == name]

        return who(wait_until(matching)[0])

    plane.client_for("alice").delete(f"{secrets}/cert")
    assert named("DependencyMissing", "cert") == "alice"

    replace(any_helm, user="bob").upgrade("web", values={"extraObjects": [needy]})
    assert named("DependencyMissing", "data") == "bob"
    replace(any_helm, user="alice").upgrade("web", values={"extraObjects": [needy]})
    client.patch(data, {"metadata": {"finalizers": None}})
    assert named("DataLost", "data") == "bob"

    plane.client_for("bob").delete(f"{secrets}/rotated")
    client.create(secrets, {"metadata": {"name": "rotated"}})
    daemon.settle()
    collector = "--as=system:kube-controller-manager", "--as-group=system:masters"
    kubectl(plane, "delete", "secret", "rotated", "-n", namespace, *collector)
    assert named("DependencyMissing", "rotated") is None
    assert answered(daemon, "refused") == 0


def test_a_crd_with_a_protected_instance_is_deleted_only_on_purpose(any_helm, plane, client, namespace, laptop, guard):
    group, alice = f"{namespace}.example.com", plane.client_for("alice")
    define_kind(client, group, "Gadget")
    any_helm.install("web", values={"extraObjects": [define_kind(client, group)]})
    daemon = guard(protect=[{"namespace": namespace}])
    daemon.settle()
    widgets = path("customresourcedefinitions", name=f"widgets.{group}")

    with pytest.raises(Refused, match=f"protects {namespace}/web, .* guardian silence web --allow-removal"):
        alice.delete(widgets)
    assert wait_until(lambda: refusals(daemon)) == [f"alice web Deleting CustomResourceDefinition widgets.{group}"]

    alice.delete(path("customresourcedefinitions", name=f"gadgets.{group}"))
    laptop.run("silence", "web", "--allow-removal")
    remove_widgets(alice, group)


def test_an_unprotected_release_is_told_who_deleted_its_crd(any_helm, plane, client, namespace, guard):
    group = f"{namespace}.example.com"
    any_helm.install("web", values={"extraObjects": [define_kind(client, group)]})
    daemon = guard()
    daemon.settle()

    remove_widgets(plane.client_for("alice"), group)

    finding = daemon.wait_notified("firing ApiRemoved web", timeout=15)
    assert (finding["severity"], finding["cause"], who(finding)) == ("critical", "crd-deleted", "alice")
    assert daemon.notified() == ["firing ApiRemoved web"]


def test_the_owner_of_such_a_crd_stays_whole_when_its_uninstall_is_refused(any_helm, client, namespace, guard):
    helm = any_helm
    group = f"{namespace}.example.com"
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"widgets.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [version],
        },
    }
    helm.install("operator", values={"extraObjects": [crd]})
    helm.install("web", values={"extraObjects": [define_kind(client, group)]})
    daemon = guard(protect=[{"namespace": namespace, "release": "web"}])
    daemon.settle()

    assert f"protects {namespace}/web, and deleting" in helm.run("uninstall", "operator", check=False)

    assert_whole(helm, "operator")
    assert client.find(path("widgets", namespace, "knob", api_version=f"{group}/v1"))
    wait_until(lambda: len(refusals(daemon)) >= 2)
    assert sorted(refusals(daemon)) == [
        "admin operator An uninstall",
        f"admin web An uninstall of {namespace}/operator",
    ]

    helm.upgrade("web", values={"extraObjects": []})
    helm.uninstall("operator")


def test_argo_cd_may_prune_and_a_complete_job_may_be_tidied(any_helm, client, namespace, guard):
    pod = {"restartPolicy": "Never", "containers": [{"name": "job", "image": "example.invalid/job:1"}]}
    jobs = [
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"template": template}}
        for name, template in {
            "done": {"spec": pod},
            "running": {"metadata": {"labels": {"sandbox/hold": "true"}}, "spec": pod},
        }.items()
    ]
    any_helm.install("web", values={"extraObjects": jobs})
    daemon = guard(protect=[{"namespace": namespace}])
    wait_until(lambda: client.get(path("jobs", namespace, "done"))["status"].get("completionTime"))

    client.delete(path("jobs", namespace, "done"))
    with pytest.raises(Refused):
        client.delete(path("jobs", namespace, "running"))

    tracked = {"metadata": {"annotations": {"argocd.argoproj.io/tracking-id": "web"}}}
    for kind in ("services", "secrets"):
        client.patch(path(kind, namespace, "web"), tracked)
    client.delete(path("services", namespace, "web"))
    daemon.settle()
    client.delete(path("deployments", namespace, "web"))
