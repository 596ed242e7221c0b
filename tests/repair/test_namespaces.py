"""A restore creates each namespace with its labels and enforced annotations, and keeps no other annotation."""

from sandbox.client import path
from sandbox.waiting import wait_until
from tests.support.arrange import config_map
from tests.support.incidents import backing_up, repair

ENFORCED = {
    "scheduler.alpha.kubernetes.io/node-selector": "pool=shop",
    "scheduler.alpha.kubernetes.io/defaultTolerations": '[{"key": "shop", "operator": "Exists"}]',
    "scheduler.alpha.kubernetes.io/tolerationsWhitelist": '[{"operator": "Exists"}]',
    "openshift.io/node-selector": "",
    "openshift.io/sa.scc.mcs": "s0:c26,c5",
    "openshift.io/sa.scc.supplemental-groups": "1000660000/10000",
    "openshift.io/sa.scc.uid-range": "1000660000/10000",
}


def test_every_namespace_comes_back_as_it_was_after_an_export_and_import(
    helm, guardian, client, namespace, new_namespace, tmp_path
):
    second, declared = new_namespace(), f"{namespace}-declared"
    levels = {namespace: "baseline", second: "restricted", declared: "restricted"}

    def values(team):
        own = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": declared, "labels": {"team": team}}}
        return {"replicas": 0, "extraObjects": [own, config_map("far", namespace=second)]}

    def assert_marked():
        for name, level in levels.items():
            metadata = client.get(path("namespaces", name=name))["metadata"]
            assert metadata["labels"]["pod-security.kubernetes.io/enforce"] == level
            assert {k: v for k, v in metadata["annotations"].items() if not k.startswith("meta.helm.sh/")} == ENFORCED

    helm.install("ngf", values=values("shop"))
    guardian = backing_up(guardian)
    guardian.check()
    for name, level in levels.items():
        labels, annotations = {"pod-security.kubernetes.io/enforce": level}, ENFORCED | {"token": "hunter2"}
        client.patch(path("namespaces", name=name), {"metadata": {"labels": labels, "annotations": annotations}})
    guardian.check().assert_quiet()
    for name in levels:
        client.delete(path("namespaces", name=name))
    wait_until(lambda: not any(client.find(path("namespaces", name=name)) for name in levels))
    guardian.check()
    assert guardian.run("backup", "export", tmp_path / "export").code == 0
    assert "hunter2" not in (tmp_path / "export").read_text()

    fresh = guardian.with_variables(GUARDIAN_STATE=str(tmp_path / "fresh.db"))
    assert fresh.run("backup", "import", tmp_path / "export").code == 0
    said = repair(fresh, "--outside-namespace").stdout
    assert f"{declared}, with what was added to it: pod-security.kubernetes.io/enforce=restricted" in said
    assert_marked()
    fresh.check().assert_quiet()

    helm.upgrade("ngf", values=values("web"))  # Helm 4 removes what it alone owns, and conflicts on what it shares.
    assert_marked()
    assert client.get(path("namespaces", name=declared))["metadata"]["labels"]["team"] == "web"


def test_a_scan_notes_a_new_label_on_the_second_namespace_of_a_quiet_release(
    any_helm, client, new_namespace, run, laptop
):
    second = new_namespace()
    any_helm.install("ngf", values={"replicas": 0, "extraObjects": [config_map("far", namespace=second)]})
    run("--interval=1s", backup=[{"release": "ngf"}]).settle()
    client.patch(path("namespaces", name=second), {"metadata": {"labels": {"tier": "added-later"}}})
    wait_until(lambda: "added-later" in laptop.run("backup", "export", "-").stdout)
