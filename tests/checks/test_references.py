"""Secrets, ConfigMaps, ServiceAccounts and CRDs that a release needs, and that its manifest does not list."""

from sandbox.client import path
from sandbox.kubelet import HOLD
from sandbox.waiting import wait_until
from tests.checks.test_workloads import captured, write_pods
from tests.support.arrange import grant, remove_widgets, user
from tests.support.dependencies import chart_with_crd, found, mounting, only, workload

AT_ONCE = [{"name": "at-once", "check": ["DependencyMissing", "WorkloadFailing"], "for": "0s"}]


def hook_secret(name):
    metadata = {"name": name, "annotations": {"helm.sh/hook": "pre-install"}}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"key": "hunter2"}}


def create(client, namespace, plural, *names):
    for name in names:
        client.create(path(plural, namespace), {"metadata": {"name": name}})


def test_a_hook_made_secret_that_running_pods_mount_is_missed_with_or_without_memory(
    any_helm, guardian, client, namespace
):
    helm = any_helm
    helm.install("app", values=only(hook_secret("tls"), mounting("web", {"secret": {"secretName": "tls"}})))
    guardian.check().assert_quiet()
    explained = guardian.run("explain", "app", "-o", "json").json["dependencies"]
    assert [(each["name"], each["state"], each["users"][0]["name"]) for each in explained] == [
        ("tls", "present", "web")
    ]

    client.delete(path("secrets", namespace, "tls"))

    for memory in ("auto", "none"):
        finding = guardian.check(f"--state={memory}").only("DependencyMissing")
        assert (finding["object"]["name"], finding["cause"]) == ("tls", "referenced")
        assert (finding["severity"], finding["state"]) == ("critical", "waiting")
    on_a_runner = guardian.with_rules(rules=[{"check": "DependencyMissing", "for": "1s"}])
    wait_until(lambda: on_a_runner.check("--state=none").code == 1)
    assert f"Secret {namespace}/tls missing needed by" in " ".join(guardian.run("explain", "app").stdout.split())

    create(client, namespace, "secrets", "tls")  # as a rotation by delete and create does
    guardian.check().assert_quiet()
    assert "firing" not in [entry["event"] for entry in guardian.history("app")]


def test_each_kind_of_reference_counts_and_its_optional_twin_does_not(any_helm, guardian, client, namespace, proxy):
    create(client, namespace, "secrets", "env", "pull", "nightly", "optional")
    create(client, namespace, "configmaps", "settings")
    create(client, namespace, "serviceaccounts", "runner")
    variables = [
        {"name": name.upper(), "valueFrom": {"secretKeyRef": {"name": name, "key": "k", "optional": name != "env"}}}
        for name in ("env", "optional")
    ]
    pod = {"serviceAccountName": "runner", "imagePullSecrets": [{"name": "pull"}, {"name": "never-there"}]}
    web = workload("Deployment", "web", pod=pod, container={"env": variables})
    job = workload(
        "Job", "job", pod={"restartPolicy": "Never"}, container={"envFrom": [{"secretRef": {"name": "nightly"}}]}
    )
    spec = {"schedule": "0 0 29 2 *", "jobTemplate": {"spec": {"template": job["spec"]["template"]}}}
    nightly = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"}, "spec": spec}
    any_helm.install("app", values=only(web, nightly, mounting("files", {"configMap": {"name": "settings"}})))
    guardian.check().assert_quiet()

    for plural, names in {
        "secrets": "env pull nightly optional",
        "configmaps": "settings",
        "serviceaccounts": "runner",
    }.items():
        for name in names.split():
            client.delete(path(plural, namespace, name))

    missing = {("DependencyMissing", name, "referenced") for name in ("env", "pull", "nightly", "settings", "runner")}
    assert found(guardian.check()) == missing
    with proxy.breaking(
        500,
        lambda request: request.path.endswith("/configmaps") and "guardian" in request.query.get("labelSelector", ""),
    ):
        blind = guardian.using(proxy.kubeconfig()).check()
    assert (blind.json["complete"], len(blind.findings)) == (False, len(missing))


def test_a_secret_that_nothing_has_made_yet_is_no_loss_and_failing_pods_take_a_loss_over(
    any_helm, guardian, client, namespace
):
    guardian = guardian.with_rules(rules=AT_ONCE)
    web = mounting("web", {"secret": {"secretName": "absent"}})
    web["spec"]["template"]["metadata"]["labels"][HOLD] = "yes"
    any_helm.install("app", values=only(web))
    guardian.check().without_waiting_workloads().assert_quiet()

    create(client, namespace, "secrets", "absent")
    guardian.check()
    client.delete(path("secrets", namespace, "absent"))
    guardian.check().without_waiting_workloads().only("DependencyMissing")

    write_pods(any_helm, "web", 1, captured("config-missing-secret.waiting-CreateContainerConfigError"))
    wait_until(lambda: guardian.check().checks == ["WorkloadFailing"])


def test_the_daemon_tells_of_a_deleted_dependency_by_its_watch(any_helm, client, namespace, run):
    any_helm.install("app", values=only(hook_secret("tls"), mounting("web", {"secret": {"secretName": "tls"}})))
    daemon = run(rules=AT_ONCE)
    daemon.settle()
    assert "needed by Deployment" in daemon.get(f"/releases/{namespace}/app").data.decode()

    client.delete(path("secrets", namespace, "tls"))
    assert daemon.wait_notified("firing DependencyMissing app")["object"]["name"] == "tls"
    create(client, namespace, "secrets", "tls")
    daemon.wait_notified("resolved DependencyMissing app")
    assert "hunter2" not in daemon.log + daemon.stdout_file.read_text() + repr(daemon.hook.bodies)


def test_a_crd_from_crds_is_missed_only_if_it_was_installed_and_may_be_read(
    any_helm, guardian, client, plane, namespace, tmp_path
):
    helm = any_helm
    group = f"{namespace}.example.com"
    chart = chart_with_crd(tmp_path, group)
    helm.install("skipped", "--skip-crds", chart=chart, values=only())
    guardian.check().assert_quiet()
    helm.uninstall("skipped")
    guardian = guardian.with_variables(GUARDIAN_STATE=str(tmp_path / "second.db"))
    helm.install("app", chart=chart, values=only())
    guardian.check().assert_quiet()

    remove_widgets(client, group)

    assert found(guardian.check()) == {("DependencyMissing", f"widgets.{group}", "crd")}
    grant(client, namespace, user("carol"), ("*", "list"))
    narrow = guardian.using(plane.kubeconfig("carol")).check("--state=none")
    assert (narrow.code, narrow.findings) == (2, [])
    assert [gap["what"] for gap in narrow.json["unknown"]] == ["customresourcedefinitions.apiextensions.k8s.io"]
    assert guardian.run("forget", "app").code == 0
    guardian.check().assert_quiet()


def test_a_crd_that_takes_the_releases_objects_with_it_is_one_critical_finding(
    any_helm, guardian, client, namespace, tmp_path
):
    group = f"{namespace}.example.com"
    widget = {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": "knob"}}
    any_helm.install("app", chart=chart_with_crd(tmp_path, group), values=only(widget))
    guardian.check().assert_quiet()
    remove_widgets(client, group)

    finding = guardian.check().only("ApiRemoved")
    assert (finding["severity"], finding["cause"]) == ("critical", "crd-deleted")


def test_an_accounts_pull_secret_and_a_priority_class_are_tracked(any_helm, guardian, client, plane, namespace, proxy):
    priority = f"/apis/scheduling.k8s.io/v1/priorityclasses/{namespace}"
    client.create(priority.rpartition("/")[0], {"metadata": {"name": namespace}, "value": 1})
    create(client, namespace, "secrets", "inherited", "overridden", "own")
    for account, secret in (("runner", "inherited"), ("other", "overridden")):
        secrets = [{"name": secret}, {"name": "never-there"}]
        client.create(path("serviceaccounts", namespace), {"metadata": {"name": account}, "imagePullSecrets": secrets})
    web = workload("Deployment", "web", pod={"serviceAccountName": "runner", "priorityClassName": namespace})
    job = workload("Deployment", "job", pod={"serviceAccountName": "other", "imagePullSecrets": [{"name": "own"}]})
    any_helm.install("app", values=only(web, job))
    guardian.check().assert_quiet()
    grant(client, namespace, user("carol"), ("*", "list"))
    assert guardian.using(plane.kubeconfig("carol")).check("--state=none").json["unknown"] == []

    client.delete(priority)
    for name in ("inherited", "overridden"):
        client.delete(path("secrets", namespace, name))

    messages = {finding["object"]["name"]: finding["message"] for finding in guardian.check().findings}
    assert messages.keys() == {"inherited", namespace}
    assert "The kubelet goes on without it" in messages["inherited"] and "cannot start" in messages[namespace]
    with proxy.breaking(500, lambda request: request.path.endswith("/serviceaccounts")):
        blind = guardian.using(proxy.kubeconfig()).check()
    assert (blind.json["complete"], len(blind.findings)) == (False, 2)
    assert "no backup holds a PriorityClass" in " ".join(guardian.run("repair", "app", "--dry-run").stdout.split())
