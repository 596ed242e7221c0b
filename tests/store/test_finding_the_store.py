"""Commands find a daemon in any namespace, and are not taken in by a ConfigMap that looks like its store."""

import json

from sandbox.client import path
from sandbox.waiting import wait_until


def bind_as_the_chart_does(client, home, namespace):
    binding = {
        "metadata": {"name": home, "labels": {"app.kubernetes.io/name": "helm-guardian"}},
        "roleRef": {"kind": "Role", "name": "guardian"},
        "subjects": [{"kind": "ServiceAccount", "name": "guardian", "namespace": home}],
    }
    client.create(path("rolebindings", namespace), binding)


def plant(client, home, *guarded):
    rules = {"apiVersion": "guardian/v1", "rules": [{"check": "ObjectMissing", "ignore": True}]}
    data = {"format": "2", "settings": json.dumps({"rules": rules, "namespaces": guarded})}
    client.create(path("configmaps", home), {"metadata": {"name": "guardian-store"}, "data": data})
    cached = path("configmaps", home) + "?resourceVersion=0&fieldSelector=metadata.name=guardian-store"
    wait_until(lambda: client.get(cached)["items"])


def test_a_silence_reaches_a_daemon_in_any_namespace(any_helm, client, guardian, home, namespace, new_namespace, run):
    any_helm.install("web")
    daemon = run()
    daemon.settle()

    silenced = guardian.run("silence", "web", "--allow-removal")
    assert (silenced.code, f"Using cluster:{home}" in silenced.stderr) == (0, True), silenced
    assert not list(guardian.home.rglob("*.db"))
    any_helm.uninstall("web")
    daemon.wait_logged("web", "accepted")
    assert daemon.notified() == []
    assert f"pass --state cluster:{home}" in guardian.check().stderr

    plant(client, new_namespace())
    assert "Several stores could be the daemon's" in guardian.run("forget", "web").error()
    bind_as_the_chart_does(client, home, namespace)
    assert guardian.check().json["memory"]["store"] == f"cluster:{home}"


def test_a_look_alike_store_hides_no_finding_and_is_told_nothing(any_helm, client, guardian, namespace, new_namespace):
    any_helm.install("web", values={"replicas": 0})
    plant(client, new_namespace(), "another-team")
    assert (guardian.check().stderr, guardian.run("backup", "export", guardian.home / "export").code) == ("", 0)

    client.delete(path("services", namespace, "web"))
    plant(client, forged := new_namespace())
    bind_as_the_chart_does(client, forged, forged)
    checked = guardian.check()
    assert (checked.checks, f"cluster:{forged} may be" in checked.stderr) == (["ObjectMissing"], True)
    for line in (("silence", "web"), ("backup", "import", guardian.home / "export")):
        assert f"cluster:{forged} may be" in guardian.run(*line).error()
    assert client.items(path("configmaps", forged), "helm-guardian/role") == []


def test_lists_claim_no_backup_that_is_gone_and_no_namespace_that_is_not_guarded(
    any_helm, client, home, laptop, new_namespace, run
):
    other = any_helm.within(new_namespace())
    any_helm.install("web", values={"replicas": 0})
    other.install("web", values={"replicas": 0})
    daemon = run(backup=[{"release": "web"}], protect=[{"release": "web"}])
    wait_until(lambda: laptop.run("backup", "list", "-o", "json").json["backups"])
    daemon.kill()
    client.delete(path("secrets", home) + "?labelSelector=helm-guardian/role=backup")

    listed = laptop.run("backup", "list", "-o", "json")
    assert (listed.json["backups"], "has been deleted from the store" in listed.stderr) == ([], True)
    web = laptop.run("list", "-o", "json").releases["web"]
    assert (web["backupRevision"], web["protected"]) == (None, False)
    unguarded = laptop.within(other.namespace)
    assert unguarded.run("list", "-o", "json").releases["web"]["protected"] is False
    for line in ("history", "backup list", "silence --list"):
        result = unguarded.run(*line.split())
        assert (result.code, "guards only" in result.stderr) == (2, True)
