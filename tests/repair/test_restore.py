"""Restore, by hand."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pytest

from sandbox.client import Client, Json, path
from sandbox.helm import Helm
from sandbox.process import Process
from sandbox.proxy import Proxy
from sandbox.waiting import wait_until
from tests.support.arrange import config_map
from tests.support.command import Guardian
from tests.support.daemon import DaemonFixture
from tests.support.incidents import (
    assert_secret,
    assert_upgrades_cleanly,
    assert_whole,
    backing_up,
    fail_upgrade,
    history,
    kill_in_hook,
    password,
    refusal,
    repair,
    settings,
    uids,
    untouched,
)

pytestmark = pytest.mark.slow

ODDITIES = Path(__file__).parents[1] / "data" / "oddities"


@pytest.mark.parametrize(
    ("helm", "driver", "store"),
    [(3, "secret", "file"), (4, "configmap", "file"), (3, "configmap", "cluster"), (4, "secret", "cluster")],
    indirect=["helm"],
)
def test_a_release_is_made_whole_after_each_kind_of_loss(
    helm: Helm,
    driver: str,
    store: str,
    guardian: Guardian,
    laptop: Guardian,
    run: Callable[..., DaemonFixture],
    client: Client,
) -> None:
    helm, namespace = replace(helm, driver=driver), path("namespaces", name=helm.namespace)
    client.patch(namespace, {"metadata": {"labels": {"env": "prod"}}})
    helm.install("ngf", values={"hooks": {"pre-delete": "hold"}, **settings(old="1")})
    secret = password(helm)
    daemon = run(backup=[{"namespace": helm.namespace}]) if store == "cluster" else None
    guardian = (laptop if daemon else backing_up(guardian)).with_variables(GUARDIAN_HELM="no-such-helm")

    def restore(*flags: str) -> None:
        survivors = uids(helm)
        assert_secret(secret, repair(guardian, *flags))
        assert_whole(helm)
        assert password(helm) == secret
        assert "--outside-namespace" in flags or survivors.items() <= uids(helm).items()

    def check_now() -> None:
        if daemon:
            daemon.settle()
        guardian.check().assert_quiet()

    check_now()
    client.delete(path("deployments", helm.namespace, "ngf"))
    restore()
    check_now()

    client.delete(helm.record_path("ngf", 1))
    restore()
    check_now()

    client.delete(kill_in_hook(helm, "pre-delete", "uninstall", "ngf"))
    client.delete(path("services", helm.namespace, "ngf"))
    restore("--action=restore")
    check_now()

    helm.uninstall("ngf", "--no-hooks", "--keep-history")
    restore()
    assert history(helm) == ["deployed"]
    assert_upgrades_cleanly(helm)
    check_now()

    helm.uninstall("ngf")
    restore()
    check_now()

    client.delete(namespace)
    assert "--outside-namespace" in refusal(guardian)
    restore("--outside-namespace")
    assert client.get(namespace)["metadata"]["labels"]["env"] == "prod"
    check_now()
    assert_upgrades_cleanly(helm)
    assert [record["metadata"]["labels"]["version"] for record in helm.records("ngf")] == ["2", "3"]
    assert_secret(secret, guardian.history(), guardian.run("explain", "ngf"))


def test_a_backup_serves_again_after_its_restore_but_not_once_something_newer_has_run(
    any_helm: Helm, guardian: Guardian, client: Client
) -> None:
    helm = any_helm
    helm.install("ngf")
    backing_up(guardian).check().assert_quiet()
    for _ in range(2):
        helm.uninstall("ngf")
        repair(guardian)

    for supplant in (lambda: helm.upgrade("ngf"), lambda: (helm.uninstall("ngf"), helm.install("ngf"))):
        supplant()
        guardian.check()
        helm.uninstall("ngf")
        with untouched(client, helm.namespace):
            assert "older than what last ran" in refusal(guardian)
        repair(guardian, "--force")
        assert_whole(helm)


def test_an_uninstall_after_a_failed_upgrade_is_undone_to_the_revision_that_worked(
    helm: Helm, guardian: Guardian
) -> None:
    helm.install("ngf", values=settings(old="1"))
    fail_upgrade(helm)
    helm.uninstall("ngf", "--keep-history")

    assert "Revision 1 is restored" in repair(guardian).stdout

    assert (len(uids(helm)), history(helm)) == (5, ["deployed", "failed"])
    assert_upgrades_cleanly(helm)

    helm.uninstall("ngf", "--keep-history")
    assert "Revision 3 is restored" in repair(guardian.with_variables(GUARDIAN_STATE="none")).stdout


def test_the_oddities_come_back_with_the_values_that_helm_gave_them(
    helm: Helm, guardian: Guardian, client: Client
) -> None:
    guardian, namespace = backing_up(guardian), helm.namespace
    helm.install("odd", f"--set=helm{helm.major}Only=true", chart=ODDITIES)
    wait_until(lambda: not client.find(path("secrets", namespace, "token-orphan")))
    given = _oddities(client, namespace)
    guardian.check()
    # While it aggregates, its controller can apply this role again just after a deletion.
    client.patch(path("clusterroles", name=f"{namespace}-odd-aggregate"), {"aggregationRule": None})
    helm.uninstall("odd", "--no-hooks")
    for kept in ("keep", "keep-capital", "policy-other"):
        client.delete(path("configmaps", namespace, kept))
    assert f"{namespace}-odd-scoped" in refusal(guardian, release="odd")

    said = repair(guardian, "--outside-namespace", "--volumes", release="odd").stdout

    assert len(given) >= 59
    assert _oddities(client, namespace) == given
    assert "bare-pod" in said
    assert client.items(path("jobs", namespace)) == []
    helm.upgrade("odd", *["--force-conflicts"] * (helm.major == 4), chart=ODDITIES)


def _oddities(client: Client, namespace: str) -> dict[tuple[str, str], Json]:
    """Each lasting object, without what the cluster chooses for it."""
    kinds = dict.fromkeys(("configmaps", "secrets", "services", "serviceaccounts", "roles"), "")
    kinds |= {"deployments": "", "statefulsets": "", "horizontalpodautoscalers": "autoscaling/v2"}
    kinds |= dict.fromkeys(("cacti", "allowlists"), "oddities.example.com/v1")
    lists = [path(kind, namespace, api_version=version) for kind, version in kinds.items()]
    found = {}
    for where in (*lists, path("configmaps", f"{namespace}-side"), path("clusterroles"), path("namespaces")):
        for obj in client.items(where):
            metadata, spec = obj.pop("metadata"), obj.get("spec", {})
            annotations = metadata.get("annotations", {})
            if annotations.get("meta.helm.sh/release-namespace") != namespace:
                continue
            annotations.pop("deployment.kubernetes.io/revision", None)
            obj.pop("status", None)
            obj.pop("rules" if "aggregationRule" in obj else "", None)
            for chosen in ("clusterIP", "clusterIPs", *["replicas"] * (metadata["name"] == "autoscaled")):
                spec.pop(chosen, None)
            for port in spec.get("ports", ()):
                port.pop("nodePort", None)
            found[where, metadata["name"]] = obj | {"labels": metadata["labels"], "annotations": annotations}
    return found


def test_no_job_runs_again_and_empty_volumes_come_only_when_asked_for(
    any_helm: Helm, guardian: Guardian, client: Client
) -> None:
    helm = any_helm
    guardian, namespace = backing_up(guardian), helm.namespace
    containers = [{"name": "main", "image": "example.invalid/main:1"}]
    room = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}

    def declare(version: str, kind: str, name: str, spec: Json) -> Json:
        return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}

    def database(name: str) -> Json:
        template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": containers}}
        claims = [{"metadata": {"name": "data"}, "spec": room}]
        spec = {"selector": {"matchLabels": {"app": name}}, "template": template, "volumeClaimTemplates": claims}
        return declare("apps/v1", "StatefulSet", name, spec)

    def names(kind: str) -> set[str]:
        return {obj["metadata"]["name"] for obj in client.items(path(kind, namespace))}

    # The Job is suspended, because one that was seen complete is not named.
    template = {"spec": {"restartPolicy": "Never", "containers": containers}}
    job = declare("batch/v1", "Job", "migrate", {"suspend": True, "template": template})
    objects = [job, declare("v1", "PersistentVolumeClaim", "uploads", room), database("kept"), database("lost")]
    helm.install("ngf", values={"extraObjects": objects, "hooks": {"pre-install": "run"}})
    wait_until(lambda: len(names("persistentvolumeclaims")) == 3)
    guardian.check()
    helm.uninstall("ngf")
    client.delete(path("pods", namespace, "ngf-pre-install"))
    client.delete(path("persistentvolumeclaims", namespace, "data-lost-0"))
    wait_until(lambda: names("persistentvolumeclaims") == {"data-kept-0"})

    left = refusal(guardian).rpartition("is restored in part")[2]
    assert "repair-partial" in [entry["event"] for entry in guardian.history("ngf")]
    assert guardian.run("repair", "ngf", "--if-needed", "--yes").code == 1
    hints = {f["object"]["name"]: f["hint"] for f in guardian.check().findings if f["check"] == "ObjectMissing"}
    assert all("--volumes" in hints[name] for name in ("uploads", "lost"))
    assert all(words in left for words in ("migrate", "uploads", "lost", "--volumes"))
    assert (names("statefulsets"), names("persistentvolumeclaims")) == ({"kept"}, {"data-kept-0"})

    repair(guardian, "--volumes")
    assert (names("statefulsets"), names("jobs")) == ({"kept", "lost"}, set())
    assert "uploads" in names("persistentvolumeclaims")
    assert "ngf-pre-install" not in names("pods")

    fail_upgrade(helm)
    assert "a second time" in refusal(guardian.with_helm(helm), "--action=rollback")
    assert names("jobs") == set()


def test_an_object_that_someone_puts_back_at_the_last_moment_is_not_overwritten(
    any_helm: Helm, guardian: Guardian, client: Client, proxy: Proxy
) -> None:
    helm = any_helm
    helm.install("ngf")
    settings_path, made = path("configmaps", helm.namespace, "ngf"), []
    client.delete(settings_path)

    def put_back() -> None:
        made.append(client.create(path("configmaps", helm.namespace), config_map("ngf") | {"data": {"own": "1"}}))

    with proxy.overtaking(lambda request: (request.method, request.path) == ("PATCH", settings_path), put_back):
        repair(guardian.using(proxy.kubeconfig()))

    assert [client.get(settings_path)] == made


def test_a_restore_waits_until_a_terminating_object_has_gone(
    any_helm: Helm, guardian: Guardian, client: Client
) -> None:
    guardian, held = backing_up(guardian), path("configmaps", any_helm.namespace, "ngf")
    any_helm.install("ngf")
    guardian.check().assert_quiet()
    old = client.patch(held, {"metadata": {"finalizers": ["example.com/hold"]}})["metadata"]["uid"]
    any_helm.uninstall("ngf")

    with Process(guardian.command("repair", "ngf", "--yes"), guardian.home / "log", guardian.environment()) as restore:
        wait_until(lambda: any("ConfigMap" in line and line.endswith("...") for line in restore.output.splitlines()))
        assert any_helm.records("ngf") == []
        client.patch(held, {"metadata": {"finalizers": None}})
        assert restore.wait() == 0, restore.output

    assert "Wait for the old ConfigMap" in restore.output
    assert_whole(any_helm)
    assert uids(any_helm)["configmaps"] != old
