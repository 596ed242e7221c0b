"""`guardian plan` against the real Helm. The dry runs of single requests have tests of their own."""

import json
import random

import yaml

from sandbox.client import path
from sandbox.helm import GATEWAY, Helm, kubectl
from sandbox.waiting import wait_until
from tests.support.arrange import config_map, edit_record, grant, remove_widgets, user
from tests.support.dependencies import add_volumes, bound, chart_with_crd, claim, database, mounting, only, workload

QUICK = "--disable-openapi-validation"
PASSWORD = "hunter2-of-the-test"


def plan(guardian, helm, *arguments, values=None, own=()):
    from_stdin = ("-f", "-", QUICK) if values else ()
    words = "plan", "-o", "json", *own, *arguments, *from_stdin
    result = guardian.with_helm(helm).run(*words, answer=json.dumps(values))
    assert PASSWORD not in result.stdout + result.stderr
    assert result.code == {"safe": 0, "unknown": 2}.get(result.json["verdict"], 1)
    return result.json


def risks(found):
    return {(risk["cause"], risk["object"] and risk["object"]["name"]) for risk in found["risks"]}


def versions(client, namespace):
    kinds = "secrets", "configmaps", "services", "persistentvolumeclaims"
    items = [item for kind in kinds for item in client.items(path(kind, namespace))]
    return {each["metadata"]["uid"]: each["metadata"]["resourceVersion"] for each in items}


def test_one_plan_names_every_risk_and_changes_nothing(guardian, helm, client, namespace):
    def secret(password):
        return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"password": password}}

    def app(name, claim_name, **container):
        body = mounting(name, {"persistentVolumeClaim": {"claimName": claim_name}})
        body["spec"]["template"]["spec"]["containers"][0] |= container
        return body | {"spec": body["spec"] | {"replicas": 0}}

    def service(label):
        spec = {"selector": {"app": label}, "ports": [{"port": 80}]}
        return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "db"}, "spec": spec}

    def reading(name):
        return workload("Deployment", f"reads-{name}", container={"envFrom": [{"configMapRef": {"name": name}}]})

    add_volumes(client, namespace, 3, "Delete")
    files, data, old = (claim(name, storageClassName=namespace) for name in ("files", "data", "old"))
    kept = config_map("kept", annotations={"helm.sh/resource-policy": "keep"})
    both = data, old, app("db", "data", envFrom=[{"secretRef": {"name": "db"}}]), reading("own")
    dropped = files, kept, config_map("shared"), config_map("own"), config_map("unused"), claim("never-bound")
    before = only(*both, *dropped, secret(PASSWORD), service("db"), app("web", "old"))
    helm.install("shop", values=before)
    helm.install("other", values=only(reading("shared")))
    client.create(path("configmaps", namespace), config_map("foreign"))
    for name in ("files", "data", "old"):
        bound(client, namespace, name)
    same = plan(guardian, helm, "upgrade", "shop", GATEWAY, "--reuse-values", QUICK)
    assert (same["verdict"], same["risks"], same["changes"]) == ("safe", [], [])

    kubectl(helm.plane, "scale", "deployment/shop", "--replicas=2", "-n", namespace)
    untouched = versions(client, namespace)
    added = claim("new"), config_map("foreign"), service("typo"), app("web", "new")
    after = only(*both, *added, secret(PASSWORD)) | {"hooks": {"pre-upgrade": "run"}}
    forced = ["--force-conflicts"] if helm.major == 4 else []
    found = plan(guardian, helm, "upgrade", "shop", GATEWAY, "--dry-run=none", *forced, values=after)

    assert (found["verdict"], found["unknown"]) == ("fails", [])
    assert risks(found) == {
        *(("not-owned", "foreign"), ("claim", "files"), ("claim-stranded", "old"), ("selector", "db")),
        *(("reference", "own"), ("needed-by-other", "shared"), ("left-behind", "kept"), ("restarts", "web")),
        *(("overwrites-edit", "shop"), ("hook-runs", "shop-pre-upgrade")),
    }
    assert "files (bound, 1Gi, reclaim policy Delete)" in found["risks"][1]["message"]
    allowed = ("--allow", "claim:files", "--allow", "needed-by-other")
    gone = plan(guardian, helm, "uninstall", "shop", own=allowed)
    assert {each["object"]["name"] for each in gone["risks"] if each["effect"] != "note"} == {"data", "old"}
    assert versions(client, namespace) == untouched


def test_a_regenerated_password_breaks_and_a_supplied_one_does_not(guardian, any_helm, client, namespace, tmp_path):
    chart = tmp_path / "db"
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: db, version: 1.0.0}")
    app = mounting("db", {"persistentVolumeClaim": {"claimName": "data"}})
    app["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"secretRef": {"name": "db"}}]
    (chart / "templates/app.yaml").write_text(json.dumps(app))
    (chart / "templates/claim.yaml").write_text(json.dumps(claim("data", storageClassName=namespace)))
    (chart / "templates/secret.yaml").write_text(
        "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\n"
        "stringData:\n  password: {{ .Values.password | default (randAlpha 20) }}\n"
        "{{ if .Values.fail }}{{ fail .Values.password }}{{ end }}"
    )
    add_volumes(client, namespace, 1)
    any_helm.install("db", chart=chart)
    bound(client, namespace, "data")
    upgrade = "upgrade", "db", chart, QUICK

    assert risks(plan(guardian, any_helm, *upgrade)) == {("secret-regenerated", "db")}
    assert plan(guardian, any_helm, *upgrade, "--set", f"password={PASSWORD}")["verdict"] == "safe"
    [failed] = plan(guardian, any_helm, *upgrade, "--set", f"password={PASSWORD},fail=1")["risks"]
    assert failed["message"] == "The template db/templates/secret.yaml:6 cannot be rendered."
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: db, version: 0.9.0}")
    assert ("downgrade", None) in risks(plan(guardian, any_helm, *upgrade))
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: other, version: 0.9.0}")
    assert ("replaced", None) not in risks(plan(guardian, any_helm, *upgrade))
    (chart / "templates/app.yaml").write_text(json.dumps(workload("Deployment", "other")))
    assert risks(plan(guardian, any_helm, *upgrade)) == {("replaced", None)}


def test_a_reinstall_meets_the_claims_that_were_left(guardian, any_helm, client, namespace, tmp_path):
    chart = tmp_path / "db"
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: db, version: 1.0.0}")
    app = database(namespace, 1)
    app["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"secretRef": {"name": "db"}}]
    (chart / "templates/app.yaml").write_text(json.dumps(app))
    secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData:\n  password: "
    (chart / "templates/secret.yaml").write_text(secret + "{{ randAlpha 20 }}")
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "budget"}}
    (chart / "templates/quota.yaml").write_text(json.dumps(quota | {"spec": {"hard": {"requests.storage": "1Mi"}}}))
    install = "install", "db", chart, QUICK
    assert risks(plan(guardian, any_helm, *install)) == {("pods-refused", "db")}

    add_volumes(client, namespace, 1)
    client.create(path("persistentvolumeclaims", namespace), claim("data-db-0", storageClassName=namespace))
    bound(client, namespace, "data-db-0")
    assert risks(plan(guardian, any_helm, *install)) == {("secret-regenerated", "db")}
    (chart / "templates/secret.yaml").write_text(secret + PASSWORD)
    assert plan(guardian, any_helm, *install)["verdict"] == "safe"


def test_an_install_may_use_the_kinds_of_its_own_crds(guardian, helm, client, namespace, tmp_path):
    group = f"{namespace}.example.com"
    chart = chart_with_crd(tmp_path, group)
    widget = {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": "knob"}}
    values, install = only(widget) | {"hooks": {"pre-install": "run"}}, ("upgrade", "-i", "shop", chart)

    found = plan(guardian, helm, *install, values=values)
    [untried] = found["unknown"]  # The API server cannot try an object before it has the CRD.
    assert (found["operation"], found["verdict"], "knob" in untried) == ("install", "unknown", True)
    assert risks(found) == {("hook-runs", "shop-pre-install")}
    (chart / "blob").write_bytes(random.Random(0).randbytes(800 << 10))
    skipping = plan(guardian, helm, *install, "--skip-crds", values=values)
    assert {("unserved-api", "knob"), ("record-too-large", None)} <= risks(skipping)
    (chart / "blob").unlink()
    assert helm.records("shop") == []

    helm.install("shop", chart=chart, values=only(widget))
    try:
        newer = (chart / "crds/widgets.yaml").read_text()
        (chart / "crds/widgets.yaml").write_text(newer.replace("name: v1", "name: v2"))
        assert risks(plan(guardian, helm, *install, values=only(widget))) == {("crd-outdated", f"widgets.{group}")}
        unserved = plan(guardian, helm, *install, values=only(widget | {"apiVersion": f"{group}/v2"}))
        assert risks(unserved) == {("unserved-api", None)}
    finally:
        remove_widgets(client, group)


def test_an_install_brings_the_crds_of_its_subcharts(guardian, helm, client, namespace, tmp_path):
    group, chart = f"{namespace}.example.com", tmp_path / "parent"
    (chart / "charts").mkdir(parents=True)
    (chart / "Chart.yaml").write_text(
        "{apiVersion: v2, name: parent, version: 1.0.0, dependencies: [{name: gateway, version: '*'}]}"
    )
    child = chart_with_crd(chart / "charts", group)
    hook = {"name": "knob", "annotations": {"helm.sh/hook": "post-install"}}
    widget = {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": hook}
    found = plan(guardian, helm, "install", "shop", chart, values={"gateway": only(widget)})
    assert (found["verdict"], found["risks"]) == ("unknown", [])

    helm.install("shop", chart=chart, values={"gateway": only(widget)})
    try:  # Only Helm 4 writes crds/ over a CRD that exists.
        crd = child / "crds/widgets.yaml"
        body = yaml.safe_load(crd.read_text())
        body["spec"]["versions"].append(body["spec"]["versions"][0] | {"name": "v2", "storage": False})
        crd.write_text(json.dumps(body))
        found = plan(guardian, helm, "install", "other", chart, values={"gateway": only()})
        assert risks(found) == ({("crd-outdated", f"widgets.{group}")} if helm.major == 3 else set())
        helm.install("other", chart=chart, values={"gateway": only()})
        live = client.get(path("customresourcedefinitions", name=f"widgets.{group}"))
        assert len(live["spec"]["versions"]) == (1 if helm.major == 3 else 2)
    finally:
        remove_widgets(client, group)


def test_a_post_renderer_that_drops_comments_hides_nothing(guardian, plane, namespace):
    gadget = {"apiVersion": "none.example.com/v1", "kind": "Gadget", "metadata": {"name": "knob"}}
    install = "install", "shop", GATEWAY, "--post-renderer=sed", "--post-renderer-args=/^#/d"
    assert risks(plan(guardian, Helm(plane, 3, namespace), *install, values=only(gadget))) == {("unserved-api", "knob")}


def test_a_crd_a_namespace_and_a_volume_hold_data(guardian, any_helm, client, namespace, tmp_path):
    group, extra = f"{namespace}.example.com", f"{namespace}-extra"
    crd = yaml.safe_load((chart_with_crd(tmp_path, group) / "crds/widgets.yaml").read_text())
    named = {"apiVersion": "v1", "metadata": {"name": extra}}
    disk = {"csi": {"driver": "example.invalid", "volumeHandle": extra}, "storageClassName": extra}
    spec = disk | {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}}
    volume = named | {"kind": "PersistentVolume", "spec": spec}
    any_helm.install("base", values=only(crd, named | {"kind": "Namespace"}, volume))
    try:
        wait_until(lambda: client.answers(f"/apis/{group}/v1/widgets"))
        annotations = {"meta.helm.sh/release-name": "shop", "meta.helm.sh/release-namespace": namespace}
        widget = {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": "a", "annotations": annotations}}
        client.create(f"/apis/{group}/v1/namespaces/{namespace}/widgets", widget)

        found = plan(guardian, any_helm, "uninstall", "base")
        name = crd["metadata"]["name"]
        assert risks(found) == {("crd", name), ("needed-by-other", name), ("namespace", extra), ("volume", extra)}
        assert any("(1 instance)" in risk["message"] for risk in found["risks"])
    finally:
        remove_widgets(client, group)


def test_the_history_and_the_users_rights_decide_what_can_be_planned(guardian, any_helm, plane, namespace):
    helm = any_helm
    assert risks(plan(guardian, helm, "upgrade", "shop", GATEWAY)) == {("locked", None)}
    assert plan(guardian, helm, "uninstall", "shop", "--ignore-not-found")["verdict"] == "safe"
    helm.install("shop", values=only())
    helm.upgrade("shop", values=only(config_map("later")))
    assert risks(plan(guardian, helm, "install", "shop", GATEWAY, QUICK)) == {("locked", None)}
    assert risks(plan(guardian, helm, "rollback", "shop", "7")) == {("locked", None)}

    grant(plane.client, namespace, user("nobody"), ("secrets", "list"))
    blind = plan(guardian.using(plane.kubeconfig("nobody")), helm, "rollback", "shop", "--wait")
    assert blind["verdict"] != "safe"
    assert f"This user lacks the right to get deployments.apps in {namespace}." in blind["unknown"]
    assert any("list replicasets.apps" in each for each in blind["unknown"])

    edit_record(helm, "shop", 2, lambda body: body["info"].update(status="pending-upgrade"), status="pending-upgrade")
    assert risks(plan(guardian, helm, "upgrade", "shop", GATEWAY)) == {("locked", None)}
    back = plan(guardian, helm, "rollback", "shop")
    changes = [(each["change"], each["object"]["name"]) for each in back["changes"]]
    assert (back["verdict"], changes) == ("safe", [("removed", "later")])
    assert "--atomic" in guardian.with_helm(helm).run("plan", "rollback", "shop", "--atomic").error()

    helm.uninstall("shop", "--keep-history")
    assert plan(guardian.using(plane.kubeconfig("nobody")), helm, "uninstall", "shop")["verdict"] == "fails"
    assert "revision 3," in guardian.with_helm(helm).run("plan", "upgrade", "-i", "shop", GATEWAY, QUICK).stdout
