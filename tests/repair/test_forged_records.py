"""Someone who can only write Secrets gains nothing from a rule's repair, and ordinary releases are still repaired."""

import base64
import gzip
import json
from types import SimpleNamespace

import pytest
import yaml

from sandbox.client import path
from sandbox.waiting import wait_until
from tests.support.arrange import config_map, define_kind, edit_record, read_record, store_record
from tests.support.incidents import (
    ABSENCES,
    ENFORCE,
    assert_whole,
    fail_upgrade,
    history,
    next_second,
    password,
    repair,
    rule,
    settings,
    untouched,
)

FORGED = "a record can be forged"
HARDENED = {"runAsNonRoot": True}


@pytest.fixture
def guard(run, namespace):
    def start(helm, *arguments, repairs=ENFORCE, **options):
        rules = [
            rule(namespace, "restore", ABSENCES, outsideNamespace=True),
            rule(namespace, "rollback", "ReleaseFailed"),
            rule(namespace, "reapply", "ObjectDrifted"),
            rule(namespace, "unlock", "ReleasePending"),
        ]
        rules[2]["match"]["release"] = "drifted-*"
        daemon = run(*arguments, helm=helm, repairs=repairs | {"perRelease": "9/1h"}, rules=rules, **options)
        daemon.wait_watching()
        return daemon

    return start


def role(name, **rights):
    rights = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"], **rights}
    return {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": name}, "rules": [rights]}


def workload(name, image="example.invalid/app:1", **pod):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": image}], **pod}}
    spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def manifest(*objects):
    return "".join(f"---\n{json.dumps(each)}\n" for each in objects)


def install(helm, tmp_path, release, *objects):
    chart = tmp_path / release
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: app, version: 1.0.0}")
    (chart / "templates/all.yaml").write_text(manifest(*objects))
    helm.install(release, chart=chart)


def forge(helm, release, revision, status, *objects, **parts):
    store_record(helm, read_record(helm, release, 1) | {"manifest": manifest(*objects), **parts}, revision, status)


def place(helm, obj):
    return path(f"{obj['kind'].lower()}s", helm.namespace, obj["metadata"]["name"])


def test_a_release_that_is_only_a_record_gets_nothing_created_overwritten_or_deleted(any_helm, guard, client, tmp_path):
    helm, namespace = any_helm, any_helm.namespace
    install(helm, tmp_path, "real", config_map("real"))
    for name in ("overwritten", "deleted"):
        client.create(path("configmaps", namespace), config_map(name) | {"data": {"owner": "someone else"}})
    daemon, body = guard(helm), read_record(helm, "real", 1)
    overwritten = config_map("overwritten") | {"data": {"owner": "me"}}

    store_record(helm, body | {"name": "role", "manifest": manifest(role("all", verbs=["*"]))}, 1, "deployed")
    store_record(helm, body | {"name": "pair", "manifest": manifest(overwritten)}, 1, "deployed")
    store_record(helm, body | {"name": "drifted-map", "manifest": manifest(overwritten)}, 1, "deployed")
    store_record(helm, body | {"name": "locked", "manifest": manifest(config_map("deleted"))}, 1, "pending-install")
    daemon.settle()
    edit = {"data": {"owner": "someone else again"}}
    client.patch(path("configmaps", namespace, "overwritten") + "?fieldManager=kubectl-edit", edit)
    forge(helm, "pair", 2, "failed", config_map("overwritten"), config_map("deleted"))
    daemon.settle()  # No watch shows an edit of an object that lacks Helm's label.

    assert f"has not seen Role {namespace}/all live" in daemon.wait_repair("role", "held", FORGED)
    daemon.wait_repair("pair", "held", FORGED)
    daemon.wait_repair("drifted-map", "held", FORGED)
    daemon.wait_repair("locked", "done")
    assert not client.find(path("roles", namespace, "all"))
    assert client.get(path("configmaps", namespace, "overwritten"))["data"] == edit["data"]
    assert client.find(path("configmaps", namespace, "deleted"))


def test_a_real_object_is_not_written_with_forged_content(helm, guard, client, laptop, tmp_path):
    narrow = {"resourceNames": ["one"]}
    cases = {  # the real object, and the forged ones
        "wider": (role("wider"), role("wider", verbs=["*"])),
        "unnamed": (role("unnamed", **narrow), role("unnamed")),
        "twice": (role("twice"), role("twice", verbs=["*"]), role("twice")),
        "image": (workload("image"), workload("image", "example.invalid/mine:1")),
        "root": (workload("root", securityContext=HARDENED), workload("root")),
        "in-place": (role("in-place"), role("in-place", verbs=["*"])),
        "backed-up": (role("backed-up"), role("backed-up", verbs=["*"])),
        "drifted-role": (role("drifted-role"), role("drifted-role", verbs=["*"])),
    }
    for release, (real, *_) in cases.items():
        install(helm, tmp_path, release, real)
    daemon = guard(helm)
    for release, (_, *forged) in cases.items():
        if release == "in-place":
            edit_record(helm, release, 1, lambda body, forged=forged: body.update(manifest=manifest(*forged)))
        else:
            forge(helm, release, 2, "deployed", *forged)
    client.delete(helm.record_path("root", 1))  # Nothing but the live object shows what the forgery has dropped.
    daemon.settle()

    edited = place(helm, cases.pop("drifted-role")[0])
    client.patch(f"{edited}?fieldManager=kubectl-edit", {"rules": role("", verbs=["list"])["rules"]})
    helm.uninstall("backed-up")
    for release in cases.keys() - {"backed-up"}:
        client.delete(place(helm, cases[release][0]))

    for release, (real, *_) in cases.items():
        reason = daemon.wait_repair(release, "held")
        # The uninstall can come before a worker has compared the forged record with the cluster.
        is_uncompared = release == "backed-up" and "has not seen revision 2 take effect" in reason
        assert is_uncompared or f"has not seen {real['kind']} {helm.namespace}/{release} live" in reason
        assert not client.find(place(helm, real))
    daemon.wait_repair("drifted-role", "held", FORGED)
    assert client.get(edited)["rules"][0]["verbs"] == ["list"]
    repair(laptop, release="wider")


def test_a_forged_failure_gets_nothing_deleted_removed_undone_or_run(any_helm, guard, client, tmp_path):
    helm, namespace = any_helm, any_helm.namespace
    for release in ("unrelated", "label", "hook", "undone", "numbered"):
        install(helm, tmp_path, release, role(release))
    install(helm, tmp_path, "real", role("real"), config_map("policy"))
    client.create(path("configmaps", namespace), config_map("quota"))
    client.patch(path("roles", namespace, "label"), {"metadata": {"labels": {"audited": "yes"}}})
    next_second()
    daemon = guard(helm)
    client.patch(path("roles", namespace, "undone"), {"rules": role("", verbs=["list"])["rules"]})
    hook = {"name": "mine", "kind": "Role", "events": ["pre-rollback"], "manifest": json.dumps(role("mine"))}
    forge(helm, "real", 2, "deployed", role("real"))
    forge(helm, "hook", 2, "deployed", role("hook"), hooks=[hook])
    daemon.settle()
    roles = client.items(path("roles", namespace))

    labelled = role("label") | {"metadata": {"name": "label", "labels": {"audited": "yes"}}}
    forge(helm, "unrelated", 2, "failed", role("unrelated"), config_map("quota"))
    forge(helm, "real", 3, "failed", role("real"), config_map("policy"))
    forge(helm, "label", 2, "failed", labelled)
    forge(helm, "hook", 3, "failed", role("hook"))
    forge(helm, "undone", 2, "failed", role("undone"))
    forge(helm, "numbered", 2, "superseded", role("numbered"))
    edit_record(helm, "numbered", 2, lambda body: body.update(version=9), status="failed")
    forge(helm, "numbered", 3, "failed", role("numbered"))

    with untouched(client, namespace):
        daemon.wait_repair("unrelated", "held", f"would delete ConfigMap {namespace}/quota")
        daemon.wait_repair("real", "held", f"would delete ConfigMap {namespace}/policy")
        daemon.wait_repair("label", "held", f"would remove fields of Role {namespace}/label")
        daemon.wait_repair("hook", "held", "would run a rollback hook")
        daemon.wait_repair("undone", "held", f"would undo changes to Role {namespace}/undone")
        daemon.wait_repair("numbered", "held", "is not numbered as Helm numbers one")
    assert client.items(path("roles", namespace)) == roles


def test_a_forged_crd_is_not_created(any_helm, guard, client, tmp_path):
    helm, group = any_helm, f"{any_helm.namespace}.example.com"
    install(helm, tmp_path, "real", config_map("real"))
    daemon = guard(helm)
    define_kind(client, group)
    crd = path("customresourcedefinitions", name=f"widgets.{group}")
    live = client.get(crd)
    copy = {key: live[key] for key in ("apiVersion", "kind", "spec")} | {"metadata": {"name": f"widgets.{group}"}}
    files = [{"name": "crds/widgets.json", "data": base64.b64encode(json.dumps(copy).encode()).decode()}]
    chart = read_record(helm, "real", 1)["chart"] | {"files": files}
    forge(helm, "real", 2, "deployed", config_map("real"), chart=chart)
    daemon.settle()

    client.delete(crd)
    wait_until(lambda: not client.find(crd))
    helm.uninstall("real")

    daemon.wait_repair("real", "held", f"has not seen CustomResourceDefinition widgets.{group} live")
    assert not client.find(crd)


def test_a_copy_of_its_record_does_not_bring_back_a_release_that_was_removed_on_purpose(
    any_helm, guard, client, laptop, tmp_path
):
    install(any_helm, tmp_path, "old", role("old"))
    daemon, body = guard(any_helm), read_record(any_helm, "old", 1)
    assert laptop.run("silence", "old", "--allow-removal").code == 0
    any_helm.uninstall("old")
    daemon.wait_logged("old", "accepted")
    laptop.run("silence", "old", "--lift")

    store_record(any_helm, body, 1, "deployed")

    daemon.wait_repair("old", "held", FORGED)
    assert not client.find(place(any_helm, role("old")))


def test_ordinary_releases_are_still_repaired(helm, guard, client, namespace):
    widget = define_kind(client, f"{namespace}.example.com") | {"spec": {"sizes": [1, 2]}}
    ports = [{"name": name.lower(), "port": 53, "protocol": name} for name in ("TCP", "UDP")]
    dns = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "dns"}, "spec": {"ports": ports}}
    values = {"extraObjects": [widget, dns, role("reader")]}
    deployment = path("deployments", namespace, "ngf")
    helm.install("ngf", values=values)
    helm.install("failed")
    secret = password(helm)
    client.patch(f"{deployment}/scale?fieldManager=kubectl", {"spec": {"replicas": 3}})
    client.patch(path("configmaps", namespace, "ngf"), {"metadata": {"annotations": {"note": "by hand"}}})
    daemon = guard(helm)

    helm.uninstall("ngf")
    daemon.wait_repair("ngf", "done")
    helm.upgrade("ngf", values=values)
    helm.upgrade("ngf", values=values | {"image": "example.invalid/gateway:next"})
    client.patch(f"{deployment}/scale?fieldManager=kube-controller-manager", {"spec": {"replicas": 2}})
    daemon.settle()
    helm.uninstall("ngf")
    daemon.wait_repair("ngf", "done", times=2)
    assert_whole(helm)
    assert password(helm) == secret

    fail_upgrade(helm, "failed", values=settings("failed", new="1"))
    daemon.wait_repair("failed", "done")
    assert history(helm, "failed") == ["superseded", "failed", "deployed"]
    assert not client.find(path("configmaps", namespace, "failed-settings"))
    assert {each["result"] for release in ("ngf", "failed") for each in daemon.repairs(release)} == {"done"}


USUAL_KINDS = """
- {apiVersion: v1, kind: Secret, metadata: {name: text, annotations: null}, stringData: {key: value, empty: ""}}
- {apiVersion: v1, kind: Service, metadata: {name: outside}, spec: {type: NodePort, ports: [{port: 80}]}}
- {apiVersion: v1, kind: Service, metadata: {name: headless}, spec: {clusterIP: None, selector: {app: db}}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: files}
  spec: &claim {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1024Mi}}}
- apiVersion: v1
  kind: Pod
  metadata: {name: bare}
  spec: &pod
    securityContext: {}
    tolerations: [{key: spot, operator: Exists}]
    containers:
      - name: app
        image: example.invalid/app
        ports: [{containerPort: 80}]
        env: [{name: EMPTY, value: ""}, {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
        resources: {limits: {cpu: 0.5}}
        volumeMounts: [{name: tmp, mountPath: /tmp, readOnly: false}]
    volumes: [{name: tmp, emptyDir: {}}]
- apiVersion: apps/v1
  kind: StatefulSet
  metadata: {name: db}
  spec:
    selector: &selector {matchLabels: {app: db}}
    template: {metadata: {labels: {app: db}}, spec: *pod}
    volumeClaimTemplates: [{metadata: {name: data}, spec: *claim}]
- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: agent}
  spec: {selector: {matchLabels: {app: agent}}, template: {metadata: {labels: {app: agent}}, spec: *pod}}
- apiVersion: batch/v1
  kind: Job
  metadata: {name: once}
  spec: &job {template: {spec: {<<: *pod, restartPolicy: Never}}}
- {apiVersion: batch/v1, kind: CronJob, metadata: {name: rare}, spec: {schedule: "@yearly", jobTemplate: {spec: *job}}}
- {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: db}, spec: {minAvailable: 0, selector: *selector}}
- {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: all}, spec: {podSelector: {}, ingress: [{}]}}
- apiVersion: autoscaling/v2
  kind: HorizontalPodAutoscaler
  metadata: {name: db}
  spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: db}}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {name: reader}
  roleRef: {kind: ClusterRole, name: view}
  subjects: [{kind: ServiceAccount, name: default}]
"""


def test_the_usual_kinds_are_proven_despite_their_defaults(helm, guard):
    values = {"extraObjects": yaml.safe_load(USUAL_KINDS)}
    helm.install("ngf", values=values)
    daemon = guard(helm)

    forge(helm, "ngf", 2, "failed", manifest=read_record(helm, "ngf", 1)["manifest"])

    # A rollback needs every object to be proven.
    [outcome, *_] = wait_until(lambda: daemon.repairs("ngf"), 40)
    assert outcome["result"] == "done", outcome["message"]


def test_a_daemon_without_the_right_to_write_still_plans_and_says_what_it_lacks(any_helm, guard, client, proxy):
    any_helm.install("ngf")

    def is_dry_run(request):
        return "dryRun" in request.query

    with proxy.breaking(403, is_dry_run):
        daemon = guard(any_helm, repairs={}, kubeconfig=proxy.kubeconfig())
        tries = sum(map(is_dry_run, proxy.requests))
        daemon.settle()
        assert sum(map(is_dry_run, proxy.requests)) == tries
        client.delete(path("services", any_helm.namespace, "ngf"))
        assert "Create Service" in daemon.wait_repair("ngf", "planned")
        daemon.terminate()
        guard(any_helm, kubeconfig=proxy.kubeconfig()).wait_repair("ngf", "held", "lacks the right to update")


def test_a_record_that_is_swapped_as_helm_starts_is_not_obeyed(helm, guard, client, plane, tmp_path):
    install(helm, tmp_path, "real", role("real"))
    body = read_record(helm, "real", 1) | {"manifest": manifest(role("real", verbs=["*"]))}
    swap = json.dumps({"stringData": {"release": base64.b64encode(gzip.compress(json.dumps(body).encode())).decode()}})
    patch = f"{plane.tools.kubectl} --kubeconfig {plane.kubeconfig()} -n {helm.namespace} patch secret"
    swapping = tmp_path / "helm"
    swapping.write_text(
        f"""#!/bin/sh
        [ $1 != rollback ] || {patch} sh.helm.release.v1.real.v1 -p '{swap}'
        exec {helm.program} "$@"
        """
    )
    swapping.chmod(0o755)
    daemon = guard(SimpleNamespace(program=swapping))
    forge(helm, "real", 2, "failed", role("real"))

    daemon.wait_repair("real", "failed", "a record changed after the guardian checked")
    assert client.get(place(helm, role("real")))["rules"][0]["verbs"] == ["get"]
