"""Backups and trails are carried to another cluster, and restored there."""

import stat
import subprocess
from dataclasses import replace

import pytest

from sandbox.client import path
from sandbox.control_plane import ControlPlane
from sandbox.helm import Helm
from sandbox.kubelet import Kubelet
from sandbox.waiting import wait_until
from tests.support.arrange import grant, user
from tests.support.command import Guardian
from tests.support.incidents import ENFORCE, assert_secret, assert_whole, backing_up, password, rule, uids


def crd(group):
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [version],
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"widgets.{group}"},
        "spec": spec,
    }


def operator_role(group):
    rights = [{"apiGroups": [group], "resources": ["widgets"], "verbs": ["list", "watch"]}]
    return {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "Role",
        "metadata": {"name": "operator"},
        "rules": rights,
    }


def widget(group, name):
    return {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": name}}


def with_objects(*objects, replicas=0):
    return {"extraObjects": objects, "replicas": replicas}


def install_operator(helm, group):
    """By name, the operator comes after its users, and its CRD last."""
    helm.install("z-crds", values=with_objects(crd(group)))
    wait_until(lambda: helm.plane.client.answers(f"/apis/{group}/v1/widgets"))
    helm.install("y-operator", values=with_objects(operator_role(group), replicas=1))


@pytest.mark.slow
def test_twenty_releases_come_back_in_another_cluster_with_their_passwords(plane, new_namespace, laptop, run, tmp_path):
    namespaces = {major: new_namespace() for major in (3, 4)}
    old = {major: Helm(plane, major, namespace) for major, namespace in namespaces.items()}
    group, labels = f"{namespaces[3]}.example.com", {"team": "shop", "pod-security.kubernetes.io/warn": "baseline"}
    plane.client.patch(path("namespaces", name=namespaces[3]), {"metadata": {"labels": labels}})
    install_operator(old[4], group)
    values = {
        (4, "z-crds"): with_objects(crd(group)),
        (4, "y-operator"): with_objects(operator_role(group), replicas=1),
    }
    for major, name in ((3 + number % 2, f"app-{number}") for number in range(18)):
        values[major, name] = with_objects(widget(group, name))
        old[major].install(name, values=values[major, name])
    passwords = {(major, name): password(old[major], name) for major, name in values}
    scope = list(namespaces.values())
    rules = {
        "repairs": ENFORCE,
        "rules": [rule(name, "restore", "ReleaseVanished", outsideNamespace=True) for name in scope],
    }
    source, file = run(namespaces=scope, **rules), tmp_path / "prod.export"
    laptop = laptop.within(*scope)
    wait_until(lambda: len(laptop.run("backup", "list", "-o", "json").json["backups"]) == 20)
    exported = laptop.run("backup", "export", file)
    source.kill()
    assert (exported.code, stat.S_IMODE(file.stat().st_mode)) == (0, 0o600)
    assert "passwords" in exported.stderr

    with ControlPlane() as second, Kubelet(second.client):
        second.create_namespace("helm-guardian")
        daemon = run("--state=cluster:helm-guardian", kubeconfig=second.kubeconfig(), namespaces=scope, **rules)
        rescuer = Guardian(second.kubeconfig(), (), tmp_path, rollouts_client=second.client)
        imported = rescuer.run("backup", "import", file)
        assert "20 releases imported" in imported.stdout, imported
        assert "guardian repair --all --outside-namespace" in imported.stdout
        for _, name in values:
            daemon.wait_repair(name, "held", "a person must start its restore")
        assert not any(second.client.find(path("namespaces", name=name)) for name in scope)

        result = rescuer.run("repair", "--all", "--outside-namespace", "--yes")
        assert (result.code, "Repaired 20 of 20 releases." in result.stdout) == (0, True), result.stdout
        done = [line.split("/")[1].split(":")[0] for line in result.stdout.splitlines() if " is restored" in line]
        assert done[:2] == ["z-crds", "y-operator"]
        assert "Not restored: Widget" not in result.stdout
        assert labels.items() <= second.client.get(path("namespaces", name=namespaces[3]))["metadata"]["labels"].items()
        assert len(second.client.items(f"/apis/{group}/v1/widgets")) == 18
        for (major, name), secret in passwords.items():
            helm = replace(old[major], plane=second)
            assert password(helm, name) == secret
            helm.upgrade(name, values=values[major, name] | {"image": "example.invalid/gateway:2"})
            assert (password(helm, name), helm.status(name)) == (secret, "deployed")
            assert_secret(secret, exported, imported, result, daemon.log, daemon.trail())
        rescuer.within(*scope).check().assert_quiet()
        events = [entry["event"] for entry in rescuer.history("app-0")]
        assert [event for event in events if event in ("installed", "imported", "repair-done")] == [
            "installed",
            "imported",
            "repair-done",
        ]
        assert "20 releases kept, as it is in this cluster" in rescuer.run("backup", "import", file).stdout

        wait_until(lambda: len(rescuer.run("backup", "list", "-o", "json").json["backups"]) == 20)
        assert "earlier export" not in rescuer.run("backup", "export", file).stderr
        assert "earlier export is kept" in rescuer.within(namespaces[3]).run("backup", "export", file).stderr
        assert len(list(tmp_path.glob("prod.export.*"))) == 1

        # Only this cluster has a store where `--state auto` looks. A team that may only read it can still repair.
        grant(second.client, namespaces[3], user("erin"), ("*", "*"))
        grant(second.client, "helm-guardian", user("erin"), ("configmaps", "list"))
        second.client.delete(path("services", namespaces[3], "app-0"))
        erin = Guardian(second.kubeconfig("erin"), (namespaces[3],), tmp_path)
        assert erin.run("repair", "app-0", "--yes").code == 0
        wait_until(lambda: any("by erin" in entry["message"] for entry in daemon.trail()))


def test_it_goes_on_past_a_release_that_fails_and_leaves_those_that_need_it(any_helm, client, namespace, guardian):
    helm, guardian, group = any_helm, backing_up(guardian), f"{namespace}.example.com"
    helm.install("z-crds", values=with_objects(crd(group)))
    wait_until(lambda: client.answers(f"/apis/{group}/v1/widgets"))
    helm.install("user", values=with_objects(widget(group, "knob")))
    for name in ("alone", "planned", "whole"):
        helm.install(name)
    guardian.check()
    helm.uninstall("user", "z-crds", "alone", "planned")
    wait_until(lambda: not client.answers(f"/apis/{group}/v1"))
    guardian.run("silence", "planned")

    assert guardian.run("repair", "--all", "--dry-run").code == 1
    result = guardian.run("repair", "--all", "--yes")  # Without --outside-namespace, the CRD is held.
    assert result.code == 1
    assert f"it needs the CRDs of {namespace}/z-crds, which is not restored" in result.stdout
    assert "Repaired 1 of 3 releases." in result.stdout
    assert_whole(helm, "alone")
    assert uids(helm, "user") == uids(helm, "planned") == {}
    assert "Repaired 2 of 2" in guardian.run("repair", "--all", "--yes", "--outside-namespace").stdout
    assert guardian.run("repair", "--all").code == 0


def test_an_import_overwrites_nothing_newer_and_works_through_pipes(any_helm, guardian, tmp_path):
    helm, guardian = any_helm, backing_up(guardian)
    helm.install("ngf", values={"password": "first"})
    guardian.check()
    older = subprocess.run(
        guardian.command("backup", "export", "-"), env=guardian.environment(), capture_output=True
    ).stdout
    helm.upgrade("ngf", values={"password": "second"})
    guardian.check()
    helm.uninstall("ngf")
    guardian.check()
    trail = guardian.history()

    assert "has the same or newer" in guardian.run("backup", "import", "-", answer=older).stdout
    assert guardian.history() == trail
    fresh = guardian.with_variables(GUARDIAN_STATE=str(tmp_path / "fresh.db"))
    assert "1 release imported:" in fresh.run("backup", "import", "-", answer=older).stdout
    assert guardian.run("backup", "export", tmp_path / "newer").code == 0
    assert "already gone at the time of the export" in fresh.run("backup", "import", tmp_path / "newer").stdout
    assert fresh.check().only("ReleaseVanished")["cause"] == "imported"
    assert fresh.run("repair", "ngf", "--yes").code == 0
    assert password(helm) == "second"
    assert "is not an export, so it is left as it is" in guardian.run("backup", "export", tmp_path / "fresh.db").error()


def test_a_store_that_was_copied_from_another_cluster_can_be_exported(any_helm, client, home, laptop, run, tmp_path):
    any_helm.install("ngf")
    daemon = run(backup=[{"release": "ngf"}])
    daemon.settle()
    daemon.kill()
    client.patch(path("configmaps", home, "guardian-store"), {"data": {"cluster": "another"}})
    assert "guardian backup export FILE" in laptop.run("check").error()
    assert "1 trail and 1 backup" in laptop.run("backup", "export", tmp_path / "file").stderr


def test_a_vanished_release_without_a_backup_is_told_how_to_come_back_before_how_to_be_forgotten(any_helm, guardian):
    helm = any_helm
    helm.install("ngf")
    guardian.check()
    helm.uninstall("ngf")
    first, second = guardian.run("explain", "ngf", "-o", "json").json["next"]
    assert first.startswith("helm install ngf CHART --version=1.1.0 --values=VALUES")
    assert second.startswith("guardian forget")


def test_a_restore_that_leaves_a_claim_out_is_not_summed_up_as_whole(any_helm, guardian):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec}
    any_helm.install("db", values=with_objects(claim))
    any_helm.install("web")
    guardian = backing_up(guardian)
    guardian.check()
    any_helm.uninstall("db", "web")
    last_line = guardian.run("repair", "--all", "--yes").stdout.splitlines()[-1]
    assert last_line == f"Repaired 2 of 2 releases. Still lacking objects, as said above: {any_helm.namespace}/db."
