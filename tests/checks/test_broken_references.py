"""References by name between a release's objects that a deploy breaks, and their harmless twins."""

import pytest
import yaml

from guardian.checks.references import REFERENCES, broken_references, foreseen, objects_to_read
from guardian.core.harm import Harms
from guardian.core.ids import ObjectId, group_of
from guardian.helm.change import Change, Revision
from sandbox.client import path
from tests.support.dependencies import found, mounting, only, workload

RBAC, GATEWAY_API = "rbac.authorization.k8s.io/v1", "gateway.networking.k8s.io/v1"


def thing(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def service(name="web", port=80, port_name="http", target=8080, app="web", **spec):
    ports = [{"name": port_name, "port": port, "targetPort": target}]
    return thing("v1", "Service", name, spec={"selector": {"app": app}, "ports": ports, **spec})


def ingress(backend="web", tls=(), **port):
    spec = {"defaultBackend": {"service": {"name": backend, "port": port or {"number": 80}}}}
    return thing("networking.k8s.io/v1", "Ingress", "front", spec=spec | {"tls": [{"secretName": n} for n in tls]})


def route(**backend):
    spec = {
        "parentRefs": [{"name": "edge", "sectionName": "https"}],
        "rules": [{"backendRefs": [{"name": "web", "port": 80, **backend}]}],
    }
    return thing(GATEWAY_API, "HTTPRoute", "route", spec=spec)


def gateway(name="edge", listener="https", **tls):
    return thing(GATEWAY_API, "Gateway", name, spec={"listeners": [{"name": listener, "tls": tls}]})


def openshift(port="http", **backend):
    spec = {"to": {"kind": "Service", "name": "web", **backend}, "port": {"targetPort": port}}
    return thing("route.openshift.io/v1", "Route", "route", spec=spec)


def api_service(**spec):
    return thing("apiregistration.k8s.io/v1", "APIService", "api", spec=spec)


def web(name="web", account="default", **ports):
    listed = [{"name": each, "containerPort": number} for each, number in ports.items()]
    return workload("Deployment", name, pod={"serviceAccountName": account}, container={"ports": listed})


def autoscaler(target="web"):
    spec = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": target}, "maxReplicas": 2}
    return thing("autoscaling/v2", "HorizontalPodAutoscaler", "scaler", spec=spec)


def account(name="runner", **fields):
    return thing("v1", "ServiceAccount", name, **fields)


def role(name="reader"):
    return thing(RBAC, "Role", name)


def binding(subject="runner", name="binding"):
    subjects = [{"kind": "ServiceAccount", "name": subject}]
    return thing(RBAC, "RoleBinding", name, roleRef={"kind": "Role", "name": "reader"}, subjects=subjects)


def secret(name="login", key="password", field="data"):
    return thing("v1", "Secret", name, **{field: {key: "aHVudGVyMg=="}})


def settings(key="app.conf"):
    return thing("v1", "ConfigMap", "settings", data={key: "hunter2"})


def reading(name="login", key="password", **more):
    variable = {"name": "P", "valueFrom": {"secretKeyRef": {"name": name, "key": key, **more}}}
    return workload("Deployment", "reader", container={"env": [variable]})


def webhook(port):
    client = {"service": {"namespace": "edge", "name": "web", "port": port}}
    return thing(
        "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "w", webhooks=[{"clientConfig": client}]
    )


ITEMS = {"name": "settings", "items": [{"key": "app.conf", "path": "a"}]}
FILES, PROJECTED = (
    mounting("files", v) for v in ({"configMap": ITEMS}, {"projected": {"sources": [{"configMap": ITEMS}]}})
)
UNMOUNTED = workload("Deployment", "files", pod={"volumes": [{"name": "v", "configMap": ITEMS}]})
DATABASE = workload("StatefulSet", "db", serviceName="web")
PULLING = account(imagePullSecrets=[{"name": "login"}])
VERTICAL = thing(
    "autoscaling.k8s.io/v1",
    "VerticalPodAutoscaler",
    "sizer",
    spec={"targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}},
)
KEDA = thing("keda.sh/v1alpha1", "ScaledObject", "scaler", spec={"scaleTargetRef": {"name": "web"}})
AGGREGATED = api_service(service={"namespace": "edge", "name": "web"})
SECURED = gateway(certificateRefs=[{"group": "", "kind": "Secret", "name": "login"}])
RUNNER = [account(), web(account="runner")]


def locate(declared):
    return ObjectId(group_of(declared.api_version), declared.kind, "edge", declared.name)


def revision(number, objects):
    return Revision({"version": number, "manifest": yaml.safe_dump_all(objects)}, locate)


def deploys(*manifests, outside=()):
    """Returns the last deploy, with only those live objects that the check asks for."""
    *history, after = (revision(number, objects) for number, objects in enumerate(manifests, 1))
    cluster = {**after.manifest.objects, **revision(0, outside).manifest.objects}
    wanted = objects_to_read(Change(after, history))
    return Change(after, history, {obj: body for obj, body in cluster.items() if obj in wanted})


def told(harms):
    return [f"{harm.check} {harm.object.name}: {harm.related[0].name} {harm.names[0]}".strip() for harm in harms]


# Each has what stays the same, what the deploy takes away, what it adds, and the harm.
CASES = {
    "service renamed": ([ingress()], [service()], [service("new")], "BackendMissing front: web"),
    "both renamed": ([], [ingress(), service()], [ingress("new"), service("new")], None),
    "backend mistyped": ([service()], [ingress()], [ingress("wbe")], "BackendMissing front: wbe"),
    "never resolved": ([ingress("other")], [service()], [service("new")], None),
    "new and unresolved": ([service()], [], [ingress("other")], None),
    "port renumbered": ([ingress()], [service()], [service(port=81)], "BackendMissing front: web 80"),
    "port renamed": ([ingress(name="http")], [service()], [service(port_name="a")], "BackendMissing front: web http"),
    "unused port name": ([ingress()], [service()], [service(port_name="a")], None),
    "now an alias": ([ingress()], [service()], [thing("v1", "Service", "web", spec={"type": "ExternalName"})], None),
    "an action of AWS": ([], [ingress(), service()], [ingress(name="use-annotation")], None),
    "certificate": ([ingress(tls=["login"]), service()], [secret()], [], "BackendMissing front: login"),
    "certificate to come": ([service()], [ingress(tls=["login"]), secret()], [ingress(tls=["issued"])], None),
    "route": ([route()], [service()], [service(port=81)], "BackendMissing route: web 80"),
    "route of no weight": ([route(weight=0)], [service()], [], None),
    "route to another namespace": ([route(namespace="other")], [service()], [], None),
    "gateway": ([route()], [gateway()], [gateway("new")], "BackendMissing route: edge"),
    "listener": ([route()], [gateway()], [gateway(listener="tls")], "BackendMissing route: edge https"),
    "gateway's certificate": ([SECURED], [secret()], [secret("new")], "BackendMissing edge: login"),
    "gateway's certificate to come": ([], [SECURED, secret()], [gateway(certificateRefs=[{"name": "issued"}])], None),
    "OpenShift": ([openshift()], [service()], [service("new")], "BackendMissing route: web"),
    "OpenShift's port": ([openshift()], [service()], [service(port_name="a")], "BackendMissing route: web http"),
    "OpenShift's port of the pods": ([openshift(8080)], [service()], [service(port=81)], None),
    "OpenShift's route of no weight": ([openshift(weight=0)], [service()], [], None),
    "APIService": ([AGGREGATED], [service(port=443)], [service(port=8443)], "BackendMissing api: web 443"),
    "APIService now local": ([], [AGGREGATED, service(port=443)], [api_service()], None),
    "vertical autoscaler": ([VERTICAL], [web()], [web("new")], "BackendMissing sizer: web"),
    "vertical autoscaler of nothing": ([VERTICAL], [web()], [], None),
    "KEDA": ([KEDA], [web()], [workload("StatefulSet", "web")], "BackendMissing scaler: web"),
    "KEDA beside a renamed workload": ([KEDA, web()], [web("other")], [web("new")], None),
    "webhook": ([webhook(80)], [service()], [service(port=443)], "BackendMissing w: web 80"),
    "container port": ([service(target="a")], [web(a=1)], [web(b=1)], "BackendMissing web: web a"),
    "named port moved": ([service(target="a")], [web(a=1)], [web(a=2)], None),
    "numbered port moved": ([service()], [web(a=8080)], [web(a=9090)], "BackendMissing web: web 8080"),
    "port no longer declared": ([service()], [web(a=8080)], [web(metrics=9090)], None),
    "port never declared": ([web(a=8080)], [service()], [service(target=9090)], None),
    "autoscaler": ([autoscaler()], [web()], [web("new")], "BackendMissing scaler: web"),
    "autoscaler of nothing": ([autoscaler()], [web()], [], None),
    "serviceName": ([DATABASE], [service()], [service("new")], "BackendMissing db: web"),
    "role": ([binding(), *RUNNER], [role()], [role("new")], "DependencyMissing reader: binding"),
    "role of nobody": ([binding()], [role(), *RUNNER], [], None),
    "subject": ([binding(), role()], RUNNER, [account("new"), web(account="new")], "DependencyMissing runner: binding"),
    "subject and pods": ([binding()], RUNNER, [account("a"), web("b", "a")], "DependencyMissing runner: binding"),
    "subject switched off": ([binding(), role(), web("other")], RUNNER, [], None),
    "bound anew": ([binding()], RUNNER, [account("new"), web(account="new"), binding("new", "second")], None),
    "account": ([web(account="runner")], [account()], [account("new")], "DependencyMissing runner: web"),
    "pull secret": ([PULLING], [secret()], [secret("new")], "DependencyMissing login: runner"),
    "secret": ([reading()], [secret()], [secret("new")], "DependencyMissing login: reader"),
    "key": ([reading()], [secret()], [secret(key="pw")], "DependencyMissing login: reader password"),
    "key mistyped": ([secret()], [reading()], [reading(key="pw")], "DependencyMissing login: reader pw"),
    "key in another field": ([reading()], [secret()], [secret(field="stringData")], None),
    "optional key": ([reading(optional=True)], [secret()], [secret(key="pw")], None),
    "existing secret": ([], [reading(), secret()], [reading("existing")], None),
    "item": ([FILES], [settings()], [settings("new")], "DependencyMissing settings: files app.conf"),
    "projected item": ([PROJECTED], [settings()], [settings("new")], "DependencyMissing settings: files app.conf"),
    "unmounted item": ([UNMOUNTED], [settings()], [settings("new")], None),
}


@pytest.mark.parametrize(("same", "old", "new", "harm"), CASES.values(), ids=CASES)
def test_a_broken_reference_is_found_after_the_deploy_and_foreseen_before_it(same, old, new, harm):
    change = deploys([*same, *old], [*same, *new])
    assert told(broken_references(change)) == ([harm] if harm else [])
    planned = Change(change.after, change.history, change.before.manifest.objects)
    assert foreseen(planned) == broken_references(change)


def test_what_the_cluster_resolves_is_not_broken():
    manifests = [ingress(), service()], [ingress()]
    assert broken_references(deploys(*manifests, outside=[service()])) == []
    assert broken_references(deploys(*manifests, outside=[ingress("mended")])) == []
    assert told(broken_references(deploys(*manifests, outside=[service(port=81)]))) == ["BackendMissing front: web 80"]


def test_a_harm_outlasts_later_deploys_and_pruned_history_until_it_is_undone():
    sound, broken = [ingress(), service()], [ingress(), service("new")]
    [harm] = broken_references(deploys(sound, sound, broken, [*broken, web()]))
    assert (harm.before, harm.revision) == (2, 3)
    for objects, left in ((broken, (harm,)), (sound, ())):
        after = revision(20, objects)
        assert REFERENCES.harms(Change(after, [], after.manifest.objects), Harms((harm,))) == left


KEPT = service() | {"metadata": {"name": "web", "annotations": {"helm.sh/resource-policy": "keep"}}}


@pytest.mark.parametrize(
    ("old", "new", "others", "causes"),
    [
        ([service(), web()], [service(), web("new")], [], ["selector"]),
        ([service(), web()], [service(app="new"), web()], [], ["selector"]),
        ([service(), web()], [service(app="new"), web("new")], [], []),
        ([service(), web()], [service(app="theirs"), web()], [web("theirs")], []),
        ([service(app="theirs"), web()], [service(app="theirs"), web("new")], [], []),
        ([ingress(), KEPT], [ingress()], [], []),
        ([reading(), secret(field="stringData")], [reading(), secret(key="pw", field="stringData")], [secret()], []),
    ],
)
def test_a_forecast_knows_selectors_and_what_will_stay(old, new, others, causes):
    live = revision(0, [*old, *others]).manifest.objects
    assert [harm.cause for harm in foreseen(Change(revision(2, new), [revision(1, old)], live))] == causes


def test_renames_are_reported_until_they_are_undone_or_accepted(any_helm, guardian, client, namespace, proxy):
    referrers = [
        ingress(),
        autoscaler("pods"),
        binding(),
        account(),
        reading(),
        service("named", target="a", app="ports"),
    ]
    sound = only(*referrers, service(), web("pods"), role(), secret(), web("ports", a=1))
    renamed = [*referrers, service("new"), web("new"), role("new"), secret(key="pw"), web("ports", b=1)]
    any_helm.install("app", values=sound)
    any_helm.upgrade("app", values=only(*renamed))
    any_helm.upgrade("app", values=only(*renamed, settings()))
    broken = {
        *(("BackendMissing", name, "reference") for name in ("front", "scaler", "named")),
        *(("DependencyMissing", name, "reference") for name in ("reader", "login")),
    }

    report = guardian.check()
    assert found(report) == found(guardian.check("--state=none")) == broken
    [key] = (each for each in report.findings if each["object"]["name"] == "login")
    assert key["message"].startswith(
        f"Since revision 2, Deployment {namespace}/reader refers to the key password of Secret {namespace}/login,"
        " which is not there. The next pod cannot start. Make the names agree and upgrade, or go back to revision 1."
    )
    assert key["hint"].startswith("guardian diff app 1 2 ") and "aHVudGVyMg" not in report.stdout
    with proxy.breaking(500, lambda request: "version in" in request.query.get("labelSelector", "")):
        blind = guardian.using(proxy.kubeconfig()).check()
    assert (blind.json["complete"], len(blind.findings)) == (False, len(broken))

    with proxy.breaking(403, lambda request: "name=reader" in request.query.get("fieldSelector", "")):
        assert not guardian.using(proxy.kubeconfig()).check("--state=none").json["complete"]

    client.create(path("services", namespace), service())
    assert found(guardian.check()) == broken - {("BackendMissing", "front", "reference")}
    client.delete(path("services", namespace, "web"))
    any_helm.upgrade("app", values=sound)
    guardian.check().assert_quiet()

    any_helm.upgrade("app", "--history-max=2", values=only(*renamed))
    assert found(guardian.check()) == broken
    any_helm.upgrade("app", "--history-max=2", values=only(*renamed, settings()))
    assert found(guardian.check()) == broken
    assert guardian.run("forget", "app").stdout.startswith("Accepted BackendMissing, DependencyMissing of ")
    guardian.check().assert_quiet()


def test_a_release_whose_references_resolve_has_no_earlier_record_opened(helm, guardian, proxy):
    referrers = ingress(), autoscaler(), binding(), PULLING, reading(), FILES
    objects = only(*referrers, service(target="a"), web(a=1), role(), secret(field="stringData"), settings())
    helm.install("app", values=objects)
    helm.upgrade("app", values=objects)
    with proxy.breaking(500, lambda request: "version in" in request.query.get("labelSelector", "")):
        assert found(guardian.using(proxy.kubeconfig()).check()) == set()


def test_pull_secrets_are_tracked_without_reading_an_account_twice(any_helm, guardian, client, namespace, proxy):
    client.patch(path("serviceaccounts", namespace, "default"), {"imagePullSecrets": [{"name": "plain"}]})
    any_helm.install("accounts", values=only(PULLING))
    any_helm.install("app", values=only(web(), web("other", "runner")))
    for name in ("plain", "login"):
        client.create(path("secrets", namespace), secret(name))
    guardian.using(proxy.kubeconfig()).check().assert_quiet()
    lists = [each.query["labelSelector"] for each in proxy.requests if each.path.endswith("/serviceaccounts")]
    assert lists == ["app.kubernetes.io/managed-by=Helm", "app.kubernetes.io/managed-by!=Helm"]
    for name in ("plain", "login"):
        client.delete(path("secrets", namespace, name))
    assert found(guardian.check()) == {("DependencyMissing", name, "referenced") for name in ("plain", "login")}


def test_the_daemon_follows_a_missing_key_by_its_watch(any_helm, client, namespace, run):
    any_helm.install("app", values=only(FILES, settings()))
    daemon = run(rules=[{"name": "at-once", "check": "DependencyMissing", "for": "0s"}])
    any_helm.upgrade("app", values=only(FILES, settings("new")))
    assert daemon.wait_notified("firing DependencyMissing app")["cause"] == "reference"
    client.patch(path("configmaps", namespace, "settings"), {"data": {"app.conf": "hunter2"}})
    daemon.wait_notified("resolved DependencyMissing app")
    assert "hunter2" not in daemon.log + daemon.stdout_file.read_text() + repr(daemon.hook.bodies)


def test_a_dropped_secret_that_running_pods_use_is_one_finding_with_its_true_cause(any_helm, guardian):
    any_helm.install("app", values=only(reading(), secret()))
    any_helm.upgrade("app", values=only(reading(), secret("new")))
    assert guardian.check().only("DependencyMissing")["message"].startswith("Since revision 2, ")
    any_helm.run("rollback", "app", "1")
    guardian.check().assert_quiet()
