"""The changes that can make Helm fail."""

import json

from sandbox.client import Client, Json, Refused, path
from sandbox.forecast import objects as o
from sandbox.forecast.case import INSTALL, OPERATIONS, ROLLBACK, UNINSTALL, UPGRADE, Case, Change, Chart, text
from sandbox.forecast.site import RELEASE, Site
from sandbox.waiting import wait_until


def missing_release(case: Case, harm: bool) -> None:
    if case.operation == INSTALL:
        case.command = [UPGRADE, RELEASE] if harm else [UPGRADE, "--install", RELEASE]
    elif case.operation == ROLLBACK:
        case.command = [ROLLBACK, RELEASE, "9" if harm else "1"]
    else:
        case.command = [UNINSTALL, "other"] if harm else [UNINSTALL, "other", "--ignore-not-found"]


def name_in_use(case: Case, harm: bool) -> None:
    def use(site: Site) -> None:
        site.helm.install(RELEASE, chart=Chart().write(site.helm.plane.folder / f"{case.namespace}-empty", "0.1.0"))
        if uninstalled:
            site.helm.uninstall(RELEASE, "--keep-history")

    uninstalled = not harm or case.random.random() < 0.5
    case.command = [INSTALL, RELEASE] if harm else [INSTALL, "--replace", RELEASE]
    case.after.append(use)


def interrupted(case: Case, harm: bool) -> None:
    status = case.random.choice(["pending-upgrade", "pending-rollback"]) if harm else "failed"
    case.after.append(lambda site: site.add_revision(status))


def required_value(case: Case, harm: bool) -> None:
    case.earlier_values["token"] = case.password
    case.change(*[o.secret("token", '{{ required "a token is required" .Values.token }}')] * 2)
    if not harm and case.operation == UPGRADE and case.random.random() < 0.5:
        case.flags.add("--reuse-values")
    elif not harm:
        case.values["token"] = case.password


def bad_template(case: Case, harm: bool) -> None:
    name, bad, good = case.random.choice(
        [
            ("templates/check.yaml", "{{ fail .Values.password }}", "{{ if false }}{{ fail . }}{{ end }}"),
            ("templates/check.yaml", "{{ .Values.password }}", "# {{ .Values.password }}"),
            ("values.schema.json", *(json.dumps({"properties": {"password": {"pattern": p}}}) for p in ("^0", "^."))),
        ]
    )
    case.target.files[name] = (bad if harm else good).encode()


def existing_object(case: Case, harm: bool) -> None:
    obj = o.config_map("found")
    owner = case.random.choice(["", "other"] if harm else ["", "other", RELEASE, RELEASE])
    if not harm and owner != RELEASE:
        case.flags.add("--take-ownership")
    annotations = {"meta.helm.sh/release-name": owner, "meta.helm.sh/release-namespace": case.namespace}
    owned = o.with_metadata(obj, labels={"app.kubernetes.io/managed-by": "Helm"}, annotations=annotations)
    case.change(None, obj)
    case.after.append(lambda site: site.create(owned if owner else obj))


def kept_object(case: Case, harm: bool) -> None:
    case.change(None, o.kept(o.config_map("leftover"), harm))


def removed_api(case: Case, harm: bool) -> None:
    case.change(None, o.cron_job("report") | {"apiVersion": "batch/v1beta1" if harm else "batch/v1"})


def withdrawn_version(case: Case, harm: bool) -> None:
    """The cluster stops serving the version that the current manifest uses, or the one that it does not use."""
    narrowed = o.definition(case.api_group, "Gadget", served=("v2",))
    case.before.append(lambda site: site.create(o.definition(case.api_group, "Gadget")))
    case.change(o.custom(case.api_group, "Gadget", version="v1" if harm else "v2"), o.custom(case.api_group, "Gadget"))
    case.after += [lambda site: site.edit(narrowed, narrowed), lambda site: site.wait_served(narrowed)]


def own_definition(case: Case, harm: bool) -> None:
    """A custom resource comes with its CRD. Only an install reads crds/, and it does so before the templates."""
    definition = o.definition(case.api_group, "Widget")
    case.target.files["templates/crd.yaml" if harm else "crds/crd.yaml"] = text(definition)
    case.change(None, o.custom(case.api_group, "Widget"))
    if not harm and case.operation == UPGRADE and case.random.random() < 0.8:
        case.after.append(lambda site: site.create(definition))


def immutable_field(case: Case, harm: bool) -> None:
    name, labels = "fixed", {"tier": o.PASSWORD}
    relabelled, frozen = o.deployment(name, labels), o.config_map(name) | {"immutable": True}
    job, database = o.with_spec(o.job(name), suspend=True), o.stateful_set(name, 0)
    readers = o.binding("RoleBinding", name, "view", "readers")
    current, bad, good = case.random.choice(
        [
            (o.deployment(name), o.with_spec(relabelled, selector={"matchLabels": labels}), relabelled),
            (frozen, frozen | o.config_map(name, o.PASSWORD), o.with_metadata(frozen, labels=labels)),
            (job, o.with_spec(o.job(name, args=[o.PASSWORD]), suspend=True), o.with_spec(job, backoffLimit=2)),
            (database, o.stateful_set(name, 0, "2Gi"), o.with_spec(database, minReadySeconds=5)),
            (o.service(name), o.with_spec(o.service(name), clusterIP="None"), o.service(name, 81)),
            (o.secret(name), o.secret(name) | {"type": "shop/key"}, o.secret(name) | {"type": "Opaque"}),
            (readers, o.binding("RoleBinding", name, "edit", "readers"), o.binding("RoleBinding", name, "view", "all")),
        ]
    )
    case.change(current, bad if harm else good)
    if harm:
        case.between.append(lambda site: site.delete(current))


def resized_claim(case: Case, harm: bool) -> None:
    case.change(o.claim("sized"), o.claim("sized", "512Mi" if harm else "1024Mi"))
    case.bind("sized")


def invalid_field(case: Case, harm: bool) -> None:
    name = "checked"
    plain, variable = o.deployment(name), {"name": "KEY", "value": o.PASSWORD}
    bad, good = case.random.choice(
        [
            (o.service(name, 65536), o.service(name, 65535)),
            (o.service(name, o.PASSWORD), o.service(name)),
            (o.deployment(name, {"key": f"{o.PASSWORD}!"}), o.deployment(name, {"key": o.PASSWORD})),
            (o.cron_job(name, o.PASSWORD), o.cron_job(name)),
            (o.deployment(name, volumeMounts=[{"name": o.PASSWORD, "mountPath": "/data"}]), plain),
            (o.deployment(name, env=[variable, variable]), o.deployment(name, env=[variable])),
            (o.with_spec(plain, minReadySecond=5), o.with_spec(plain, minReadySeconds=5)),
        ]
    )
    case.change(case.random.choice([good, None]), bad if harm else good)


def recreate_strategy(case: Case, harm: bool) -> None:
    """The API server has filled in `rollingUpdate`, which `Recreate` forbids."""
    plain = o.deployment("single")
    recreated = o.with_spec(plain, strategy={"type": "Recreate"})
    case.change(*((plain, recreated) if harm else (recreated, plain)))


def custom_schema(case: Case, harm: bool) -> None:
    case.before.append(lambda site: site.create(o.definition(case.api_group, "Gizmo")))
    case.change(o.custom(case.api_group, "Gizmo"), o.custom(case.api_group, "Gizmo", 10 if harm else 9))


def other_namespace(case: Case, harm: bool) -> None:
    name = f"{case.namespace}-extra"
    case.change(None, o.with_metadata(o.config_map("abroad"), namespace=name))
    case.change(None, None if harm else o.namespace(name))


def own_namespace(case: Case, harm: bool) -> None:
    case.needs_namespace = False
    if not harm:
        case.flags.add("--create-namespace")


def edited_field(case: Case, harm: bool) -> None:
    current, target, key = o.config_map("tuned"), o.config_map("tuned", case.random.choice(["one", "two"])), "setting"
    if not harm and case.major == 4 and case.random.random() < 0.5:
        case.flags.add("--force-conflicts")
    elif not harm:
        key = "extra"
    case.change(current, target)
    case.after.append(lambda site: site.edit(current, {"data": {key: case.password}}))


def scaled_by_hand(case: Case, harm: bool) -> None:
    worker = o.deployment("worker")
    case.change(worker, o.with_spec(worker, replicas=2 if harm else 1))
    case.after.append(
        lambda site: site.client.patch(f"{site.path(worker)}/scale?fieldManager=kubectl", {"spec": {"replicas": 1}})
    )


def missing_right(case: Case, harm: bool) -> None:
    """The user lacks one verb on network policies: the one that the operation needs, or another."""
    one, two = (
        o.resource("networking.k8s.io/v1", "NetworkPolicy", "fence", spec={"podSelector": {"matchLabels": {"app": a}}})
        for a in ("one", "two")
    )
    uses = {"create": (None, two), "patch": (one, two), "delete": (one, None)}
    needed = {INSTALL: "create", UNINSTALL: "delete"}.get(case.operation) or case.random.choice(list(uses))
    lacking = needed if harm else case.random.choice([verb for verb in uses if verb != needed])
    case.change(*uses[needed])
    groups = ["", "apps", "autoscaling", "batch", "storage.k8s.io", "apiextensions.k8s.io", o.RBAC, case.api_group]
    verbs = ["get", "list", "watch", "update", *(verb for verb in uses if verb != lacking)]
    rules = [
        {"apiGroups": groups, "resources": ["*"], "verbs": ["*"]},
        {"apiGroups": ["networking.k8s.io"], "resources": ["*"], "verbs": verbs},
    ]
    name = case.group = case.namespace

    def grant(site: Site) -> None:
        site.create(o.resource(f"{o.RBAC}/v1", "ClusterRole", name, rules=rules))
        site.create(o.binding("ClusterRoleBinding", name, name, name))
        reviews = path("subjectaccessreviews", api_version="authorization.k8s.io/v1")
        review = {"spec": {"groups": [name], "resourceAttributes": {"verb": "get", "resource": "pods"}}}
        wait_until(lambda: site.client.create(reviews, review)["status"]["allowed"], what="the role")

    case.after.append(grant)


def install_policy(client: Client) -> None:
    """Makes the admission policy of `policed`. Its message quotes the object, as many do."""
    version, subject = "admissionregistration.k8s.io/v1", "(object == null ? oldObject : object)"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["*"]}
    check = {
        "expression": f"{subject}.metadata.labels.refuse != request.operation",
        "messageExpression": f"'not allowed: ' + {subject}.data.setting",
    }
    marked = {"matchExpressions": [{"key": "refuse", "operator": "Exists"}]}
    spec = {"matchConstraints": {"resourceRules": [rule], "objectSelector": marked}, "validations": [check]}
    client.create(
        path("validatingadmissionpolicies", api_version=version), {"metadata": {"name": "rule"}, "spec": spec}
    )
    where = {"namespaceSelector": {"matchLabels": {"policed": "yes"}}}
    client.create(
        path("validatingadmissionpolicybindings", api_version=version),
        {
            "metadata": {"name": "rule"},
            "spec": {"policyName": "rule", "validationActions": ["Deny"], "matchResources": where},
        },
    )


def _enforce(site: Site, labels: Json, probe: Json) -> None:
    def is_refused() -> bool:
        try:
            site.client.create(f"{o.collection(probe, site.namespace)}?dryRun=All", probe)
        except Refused:
            return True
        return False

    site.edit(o.namespace(site.namespace), {"metadata": {"labels": labels}})
    wait_until(is_refused, what="admission to refuse")


def policed(case: Case, harm: bool) -> None:
    verbs = ["CREATE", "UPDATE", "DELETE"]
    sent = {INSTALL: "CREATE", UNINSTALL: "DELETE"}.get(case.operation) or case.random.choice(verbs)
    labels = {"refuse": sent if harm else case.random.choice([verb for verb in verbs if verb != sent])}
    current, target = (o.with_metadata(o.config_map("policed", o.PASSWORD + end), labels=labels) for end in "12")
    case.change(None if sent == "CREATE" else current, None if sent == "DELETE" else target)
    probe = o.with_metadata(o.config_map("probe"), labels={"refuse": "CREATE"})
    case.after.append(lambda site: _enforce(site, {"policed": "yes"}, probe))


def privileged_pod(case: Case, harm: bool) -> None:
    """Pod security refuses a pod, but only warns of a workload."""
    rights = {"capabilities": {"add": ["NET_ADMIN"]}}
    case.change(None, o.pod("root", securityContext=rights) if harm else o.deployment("root", securityContext=rights))
    labels = {"pod-security.kubernetes.io/enforce": "baseline"}
    case.after.append(lambda site: _enforce(site, labels, o.pod("probe", securityContext=rights)))


def pod_account(case: Case, harm: bool) -> None:
    case.change(None, o.with_spec(o.pod("runner"), serviceAccountName="runner"))
    case.change(None, o.resource("v1", "ServiceAccount", "walker" if harm else "runner"))


def leftover_hook(case: Case, harm: bool) -> None:
    policy = case.random.choice(["hook-failed", "hook-succeeded"] if harm else ["", "before-hook-creation", "skip"])
    if policy == "skip":
        policy = "hook-failed"
        case.flags.add("--no-hooks")
    case.change(*[o.hook(o.config_map("migration"), case.hook_event(), policy)] * 2)
    case.after.append(lambda site: site.create(o.config_map("migration")))


def invalid_hook(case: Case, harm: bool) -> None:
    case.change(*[o.hook(o.job("migrate", imagePullPolicy=o.PASSWORD if harm else "Never"), case.hook_event())] * 2)


def large_file(case: Case, harm: bool) -> None:
    """A Secret holds 1 MiB, and base64 makes the record a third larger than a file that does not compress."""
    case.target.files["blob"] = case.random.randbytes(800_000 if harm else 730_000)


def _limit(site: Site, obj: Json, counted: str, room: int) -> None:
    used = len(site.client.items(o.collection(obj, site.namespace)))
    quota = o.resource("v1", "ResourceQuota", obj["kind"].lower(), spec={"hard": {counted: str(used + room)}})
    site.create(quota)
    wait_until(lambda: site.client.get(site.path(quota))["status"].get("used") == {counted: str(used)}, what="a quota")


def object_quota(case: Case, harm: bool) -> None:
    """Each new object fits alone. A dropped one makes no room, since Helm deletes last."""
    old, *new = (o.resource("v1", "PodTemplate", name, template={"spec": o.pod_spec()}) for name in ("a", "b", "c"))
    case.change(old, case.random.choice([old, None]) if case.operation != INSTALL else None)
    for obj in new:
        case.change(None, obj)
    case.after.append(lambda site: _limit(site, old, "count/podtemplates", 1 if harm else 2))


def record_quota(case: Case, harm: bool) -> None:
    """Helm's own record is a Secret too."""
    current, target = (sum(obj["kind"] == "Secret" for obj in chart.objects) for chart in (case.current, case.target))
    case.after.append(lambda site: _limit(site, o.secret("any"), "secrets", target - current + (0 if harm else 1)))


_RENDERED, _APPLIED = (INSTALL, UPGRADE), (INSTALL, UPGRADE, ROLLBACK)
# A case makes its changes in this order, so that a quota counts what the others have made.
FAILURES = [
    Change(missing_release, (INSTALL, ROLLBACK, UNINSTALL)),
    Change(name_in_use, (INSTALL,)),
    Change(interrupted, (UPGRADE, UPGRADE, ROLLBACK, UNINSTALL)),
    Change(required_value, _RENDERED),
    Change(bad_template, _RENDERED),
    Change(existing_object, _RENDERED),
    Change(kept_object, (ROLLBACK,)),
    Change(removed_api, _RENDERED),
    Change(withdrawn_version, (UPGRADE, ROLLBACK, UNINSTALL)),
    Change(own_definition, (INSTALL, INSTALL, UPGRADE)),
    Change(immutable_field, (UPGRADE, UPGRADE, ROLLBACK), weight=4),
    Change(resized_claim, (UPGRADE,)),
    Change(invalid_field, _RENDERED, weight=4),
    Change(recreate_strategy, (UPGRADE,)),
    Change(custom_schema, _RENDERED),
    Change(other_namespace, _RENDERED),
    Change(own_namespace, (INSTALL,)),
    Change(edited_field, (UPGRADE, ROLLBACK)),
    Change(scaled_by_hand, (UPGRADE, ROLLBACK)),
    Change(missing_right, OPERATIONS, weight=2),
    Change(policed, OPERATIONS, weight=2),
    Change(privileged_pod, _APPLIED),
    Change(pod_account, _RENDERED),
    Change(leftover_hook, OPERATIONS, weight=2),
    Change(invalid_hook, OPERATIONS),
    Change(large_file, _RENDERED),
    Change(object_quota, _APPLIED),
    Change(record_quota, _APPLIED),
]
