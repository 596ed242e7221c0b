"""A plan's dry runs, each beside what the real Helm then does."""

import json
from dataclasses import replace

from guardian.commands.plan.patches import strategic_patch
from guardian.commands.plan.tries import read_schemas
from guardian.kube.api import Api
from guardian.kube.login import log_in
from sandbox.client import path
from sandbox.helm import GATEWAY, Helm
from sandbox.waiting import wait_until
from tests.support.arrange import config_map, grant, user
from tests.support.dependencies import only

SECRET = "hunter2"
RBAC = "rbac.authorization.k8s.io/v1"


def plan(guardian, helm, verb, *flags, objects=()):
    """Returns the plan's failures and refused pods, and its whole JSON."""
    values = guardian.home / "values.json"
    values.write_text(json.dumps({"extraObjects": objects}))
    rest = (GATEWAY, "-f", values, "--disable-openapi-validation") if verb in ("install", "upgrade") else ()
    asking = guardian.with_helm(helm).using(helm.plane.kubeconfig(helm.user)).within(helm.namespace)
    result = asking.run("plan", "-o", "json", verb, "web", *flags, *rest)
    assert SECRET not in result.stdout + result.stderr
    shown = ("pods-refused", "field-ignored", "left-behind")
    risks = [risk for risk in result.json["risks"] if risk["effect"] == "fails" or risk["cause"] in shown]
    return sorted(f"{risk['cause']} {(risk['object'] or {}).get('name', '')}".strip() for risk in risks), result.json


def resource(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def deployment(name, label="a", pod=None, container=None, **spec):
    containers = [{"name": "app", "image": "example.invalid/app", **(container or {})}]
    template = {"metadata": {"labels": {name: label}}, "spec": {"containers": containers, **(pod or {})}}
    spec = {"replicas": 0, "selector": {"matchLabels": {name: label}}, "template": template, **spec}
    return resource("apps/v1", "Deployment", name, spec=spec)


def service(name, port=80):
    return resource("v1", "Service", name, spec={"ports": [{"port": port}]})


def hook(name, policy):
    return config_map(name, annotations={"helm.sh/hook": "post-upgrade", "helm.sh/hook-delete-policy": policy})


def test_every_refusal_of_an_upgrade_is_foretold(helm, client, namespace, guardian):
    probes = [{"livenessProbe": probe} for probe in ({"tcpSocket": {"port": 80}}, {"exec": {"command": ["true"]}})]
    volumes = [{"volumes": [{"name": "v", **source}]} for source in ({"emptyDir": {}}, {"configMap": {"name": "web"}})]
    before, after = (deployment("fine", pod=pod, container=probe) for pod, probe in zip(volumes, probes, strict=True))
    edited = config_map("edited") | {"data": {"a": "1"}}
    old = [before, edited, *map(deployment, ("selector", "strategy", "typo")), service("port")]
    helm.install("web", values={"extraObjects": old})
    client.patch(path("configmaps", namespace, "edited"), {"data": {"a": SECRET}})
    for name in ("left", "replaced"):
        client.create(path("configmaps", namespace), config_map(name))
    new = [
        *(after, edited, deployment("selector", SECRET), deployment("strategy", strategy={"type": "Recreate"})),
        *(deployment("typo", minReadySecond=1), service("port", 70000)),
        *(hook("left", "hook-failed"), hook("replaced", "before-hook-creation")),
    ]

    found, whole = plan(guardian, helm, "upgrade", objects=new)
    own = ["field-ignored typo", "hook-exists left"]
    own = own if helm.major == 3 else ["field-conflict edited", "invalid strategy", "invalid typo"]
    assert (found, whole["unknown"]) == (sorted(["immutable-field selector", "invalid port", *own]), [])
    assert helm.status("web") == "deployed" and len(helm.records("web")) == 1

    error = helm.run("upgrade", "web", GATEWAY, values={"extraObjects": new}, check=False)
    names = ("fine", "edited", "selector", "strategy", "typo", "port")
    failed = {name for name in names if f'patch "{name}"' in error or f"{namespace}/{name} " in error}
    assert failed == {risk.split()[1] for risk in found if not risk.startswith(("field-ignored", "hook-exists"))}


def test_the_patch_leaves_what_helms_own_leaves(plane, client, namespace):
    def app(names, ports, **pod):
        env = [{"name": name, "value": name} for name in names]
        ports = [{"containerPort": port, "protocol": protocol} for port, protocol in ports]
        return deployment("app", container={"env": env, "ports": ports}, pod=pod)

    dns, edit = [(53, "TCP"), (53, "UDP")], {"name": "app", "env": [{"name": "OTHERS"}, {"name": "A", "value": "x"}]}
    old = app("ABC", [*dns, (80, "TCP")], nodeSelector={"a": "b"}, volumes=[{"name": "v", "emptyDir": {}}])
    new = app("DCA", [(81, "TCP"), *dns], volumes=[{"name": "v", "secret": {"secretName": "web"}}, {"name": "w"}])
    new["spec"]["strategy"] = {"type": "Recreate"}
    helm, url = Helm(plane, 3, namespace), path("deployments", namespace, "app")
    strategic = "application/strategic-merge-patch+json"
    helm.install("web", values={"extraObjects": [old]})
    live = client.request("PATCH", url, {"spec": {"template": {"spec": {"containers": [edit]}}}}, strategic)

    schema = read_schemas(Api(log_in(str(plane.kubeconfig()), None)))("apps/v1", "Deployment")
    foretold = client.request("PATCH", f"{url}?dryRun=All", strategic_patch(old, new, live, schema), strategic)
    helm.upgrade("web", values={"extraObjects": [new]})
    assert foretold["spec"] == client.get(url)["spec"] != live["spec"]


def test_a_rollback_to_a_kept_object_and_a_record_that_may_not_be_pruned(helm, client, namespace, guardian):
    helm.install("web", values={"extraObjects": [config_map("kept", annotations={"helm.sh/resource-policy": "keep"})]})
    helm.upgrade("web", "--reset-values")
    grant(client, namespace, user("carol"), ("*", "get list watch create update patch"))
    carol = replace(helm, user="carol")
    kept = ["kept-object kept"] if helm.major == 3 else []
    assert plan(guardian, carol, "rollback", "--history-max=2")[0] == ["forbidden sh.helm.release.v1.web.v1", *kept]
    assert "cannot delete" in carol.run("rollback", "web", "--history-max=2", check=False)
    found, whole = plan(guardian, carol, "rollback", "--wait")
    assert (found, whole["unknown"]) == (kept, [])
    assert ("success" in carol.run("rollback", "web", check=False)) == (not kept)


def test_what_an_install_creates_first_refuses_nothing(helm, guardian, namespace):
    helm = helm.within(f"{namespace}-new")
    pod = {"serviceAccountName": "runner", "containers": [{"name": "app", "image": "example.invalid/app"}]}
    objects = [resource("v1", "ServiceAccount", "runner"), resource("v1", "Pod", "runner", spec=pod)]
    assert plan(guardian, helm, "install", objects=objects)[0] == [f"refused {helm.namespace}"]
    found, _ = plan(guardian, helm, "install", "--create-namespace", objects=[*objects, service("port", 70000)])
    assert found == ["invalid port"]
    own = [resource("v1", "Namespace", helm.namespace)]
    found, _ = plan(guardian, helm, "install", "--create-namespace", objects=own)
    assert found == [f"invalid {helm.namespace}"] * (helm.major == 3)
    found, whole = plan(guardian, helm, "install", "--create-namespace", objects=objects)
    assert (found, whole["verdict"]) == ([], "safe")
    helm.install("web", "--create-namespace", values={"extraObjects": objects})


def test_what_each_dry_run_alone_would_pass(helm, guardian):
    def exposed(name, node_port):
        return resource(
            "v1", "Service", name, spec={"type": "NodePort", "ports": [{"port": 80, "nodePort": node_port}]}
        )

    twice = [config_map("twice")] * 2
    objects = [*twice, exposed("one", 30011), exposed("two", 30011), exposed("three", 30012)]
    found, _ = plan(guardian, helm, "install", "--labels=a=b,branch=fix/it", objects=objects)
    assert found == ["invalid sh.helm.release.v1.web.v1", *["invalid twice"] * (helm.major == 3), "invalid two"]
    assert "metadata.labels" in helm.run("install", "web", GATEWAY, "--labels=branch=fix/it", check=False)
    output = helm.run("install", "web", GATEWAY, values={"extraObjects": twice}, check=False)
    assert ("already exists" in output) == (helm.major == 3)


def test_what_helm_cannot_create(helm, guardian, namespace):
    job = {"generateName": "run-", "annotations": {"helm.sh/hook": "post-install"}}
    nameless = [config_map("") | {"metadata": job}]
    assert plan(guardian, helm, "install", objects=nameless)[0] == ["invalid"]
    assert "name may not be empty" in helm.run("install", "web", GATEWAY, values=only(*nameless), check=False)
    own = only(resource("v1", "Namespace", f"{namespace}-own"))
    output = helm.within(f"{namespace}-own").run(
        "install", "web", GATEWAY, "--create-namespace", values=own, check=False
    )
    assert ("already exists" in output) == (helm.major == 3)


def test_a_renamed_workload_gets_the_old_ones_share_of_a_quota(any_helm, client, namespace, guardian):
    old, new = (deployment(name, replicas=1) for name in ("old", "new"))
    client.create(path("resourcequotas", namespace), {"metadata": {"name": "budget"}, "spec": {"hard": {"pods": "2"}}})
    url = path("resourcequotas", namespace, "budget")
    wait_until(lambda: client.get(url)["status"].get("used"))  # Until then, a new pod may go uncounted.
    any_helm.install("web", values=only(old))
    wait_until(lambda: client.get(url)["status"].get("used", {}).get("pods") == "1")
    assert plan(guardian, any_helm, "upgrade", "--set=replicas=1", objects=[new])[0] == []
    assert "pods-refused new" in plan(guardian, any_helm, "upgrade", "--set=replicas=1", objects=[old, new])[0]


def test_rights_quotas_and_pod_security_count(helm, client, namespace, guardian):
    dropped = resource("v1", "PodTemplate", "dropped", template=deployment("dropped")["spec"]["template"])
    helm.install("web", values={"extraObjects": [dropped], "replicas": 0})
    others = "secrets configmaps services serviceaccounts deployments pods roles rolebindings resourcequotas"
    grant(client, namespace, user("carol"), (others, "*"), ("*", "get list"))
    carol = replace(helm, user="carol")
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
    binding = resource(RBAC, "RoleBinding", "reader", roleRef={"kind": "Role", "name": "reader"})
    objects = [resource(RBAC, "Role", "reader", rules=rules), binding, service("one")]
    quota = {"metadata": {"name": "budget"}, "spec": {"hard": {"services": "2"}}}
    client.create(path("resourcequotas", namespace), quota)
    wait_until(lambda: client.get(path("resourcequotas", namespace, "budget"))["status"].get("used"))
    client.patch(
        path("namespaces", name=namespace), {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}}
    )

    root = deployment("root", pod={"hostPID": True}, replicas=1)
    found, _ = plan(guardian, carol, "upgrade", objects=[*objects, service("two"), root])
    deletion = "left-behind dropped" if helm.major == 3 else "forbidden dropped"
    assert found == [deletion, "pods-refused root", "quota two"]
    output = carol.run("upgrade", "web", GATEWAY, values={"extraObjects": objects}, check=False)
    assert helm.status("web") == ("deployed" if helm.major == 3 else "failed"), output
    assert client.find(path("podtemplates", namespace, "dropped"))


def test_helm_4_changing_its_apply_method(plane, namespace, guardian):
    helm = Helm(plane, 4, namespace)
    probes = [{"livenessProbe": probe} for probe in ({"tcpSocket": {"port": 80}}, {"exec": {"command": ["true"]}})]
    old, new = ([deployment("app", container=probe, minReadySeconds=n + 1)] for n, probe in enumerate(probes))
    helm.install("web", "--server-side=false", values={"extraObjects": old})
    for flags in (["--force-conflicts"], ["--server-side=true", "--force-replace"]):
        assert plan(guardian, helm, "upgrade", *flags, objects=new)[0] == ["invalid"]
        assert "UPGRADE FAILED" in helm.run("upgrade", "web", GATEWAY, *flags, check=False)
    assert plan(guardian, helm, "upgrade", "--server-side=true", objects=new)[0] == []
    helm.upgrade("web", "--server-side=true", values={"extraObjects": new})


def test_the_guardians_protection_is_foretold_and_records_nothing(any_helm, namespace, guardian, guard):
    any_helm.install("web", values={"extraObjects": [config_map("extra")]})
    daemon = guard(protect=[{"namespace": namespace, "deployers": ["admin"]}])
    daemon.settle()
    trail = daemon.trail()

    assert plan(guardian, any_helm, "uninstall")[0] == ["refused"]
    assert plan(guardian, replace(any_helm, user="alice"), "upgrade")[0] == ["refused"]
    assert plan(guardian, any_helm, "upgrade")[0] == []  # Only the dry run of its deletion is denied.
    daemon.settle()
    assert daemon.trail() == trail
    any_helm.upgrade("web", "--reset-values")
