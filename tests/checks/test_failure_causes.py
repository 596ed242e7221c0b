"""Each cause of ReleaseFailed, as both Helms really write it. The releases of a test share one scan."""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from sandbox.client import path
from sandbox.helm import kubectl
from sandbox.kubelet import pod_status
from tests.checks.test_workloads import workload, write_pods
from tests.support.arrange import config_map, grant, user

SECRET = "hunter2"


def chart(folder, name, *objects):
    (folder / name / "templates").mkdir(parents=True, exist_ok=True)
    (folder / name / "Chart.yaml").write_text(f"apiVersion: v2\nname: {name}\nversion: 1.0.0\n")
    (folder / name / "templates/all.yaml").write_text("\n---\n".join(map(json.dumps, objects)))
    return folder / name


def job(name, command="true", **annotations):
    obj = workload("Job", name, "Never", backoffLimit=0)
    obj["spec"]["template"]["spec"]["containers"][0]["command"] = [command]
    obj["metadata"]["annotations"] = {f"helm.sh/{key.replace('_', '-')}": value for key, value in annotations.items()}
    return obj


def fail(helm, *arguments):
    helm.run(*arguments, *(["--disable-openapi-validation"] if arguments[0] != "rollback" else []), check=False)


def paste(helm, command):
    program, *arguments = shlex.split(command, comments=True)
    assert program == "kubectl"
    return kubectl(helm.plane, *arguments)


def test_a_failed_revision_says_why_and_quotes_no_value(helm, guardian, client, namespace, tmp_path):
    def immutable():
        helm.install("immutable", chart=chart(tmp_path, "immutable", job("once")))
        fail(helm, "upgrade", "immutable", chart(tmp_path, "immutable", job("once", f"a && {SECRET} " * 500)))

    def conflict():
        files = chart(tmp_path, "conflict", workload("Deployment", "web", replicas=0))
        helm.install("conflict", chart=files)
        client.patch(path("deployments", namespace, "web"), {"spec": {"replicas": 1}})
        fail(helm, "upgrade", "conflict", files)

    def refused():
        fail(helm, "install", "refused", chart(tmp_path, "refused", config_map("bad", labels={"a": f"{SECRET} !"})))

    def timeout():
        fail(helm, "install", "timeout", chart(tmp_path, "timeout", workload("Pod", "slow")), "--wait", "--timeout=1s")

    def hook():
        files = chart(tmp_path, "hook", job("check", hook="pre-install"))
        with helm.start("install", "hook", files, "--disable-openapi-validation"):
            write_pods(helm, "check", 1, lambda pod: pod_status(pod, "Failed"))
            helm.wait_for("hook", "failed")

    def forbidden():
        grant(client, namespace, user("carol"), ("secrets", "*"), ("configmaps", "get list"))
        helm.install("forbidden", chart=chart(tmp_path, "forbidden", config_map("mine") | {"data": {"a": "1"}}))
        helm.upgrade("forbidden", chart=chart(tmp_path, "forbidden", config_map("mine") | {"data": {"a": "2"}}))
        fail(replace(helm, user="carol"), "rollback", "forbidden", "1")

    helm.plane.kubeconfig("carol")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda provoke: provoke(), (immutable, conflict, refused, timeout, hook, forbidden)))

    outcome = guardian.without_waiting().check()
    found = {f["release"]: f for f in outcome.findings if f["check"] == "ReleaseFailed"}
    expected = {
        "immutable": ("immutable-field", f".spec.template of Job {namespace}/once cannot be changed"),
        "refused": ("refused", f"refused ConfigMap {namespace}/bad for its field .metadata.labels"),
        "timeout": ("timeout", f"waited for Pod {namespace}/slow" if helm.major == 4 else "waited for an object"),
        "hook": ("hook-failed", f"the hook Job {namespace}/check failed"),
        "forbidden": ("forbidden", f"lacks a right for ConfigMap {namespace}/mine"),
    }
    if helm.major == 4:  # Helm 3 overwrites the field.
        expected["conflict"] = ("field-conflict", f"owns .spec.replicas of Deployment {namespace}/web")
    assert {name: f["cause"] for name, f in found.items()} == {name: cause for name, (cause, _) in expected.items()}
    trail = {entry["release"]: entry["message"] for entry in guardian.history() if entry["event"] == "failed"}
    for name, (cause, words) in expected.items():
        assert words in found[name]["message"]
        assert f"({cause})" in trail[name]
    assert found["hook"]["hint"].startswith("kubectl logs job/check ")
    assert SECRET not in outcome.stdout + str(trail)


def test_a_hook_that_was_left_behind_is_named_also_after_a_rollback(helm, guardian, client, namespace, tmp_path):
    def version(command):
        hooks = [
            job("tidy", command, hook="pre-upgrade", hook_delete_policy="before-hook-creation", hook_weight="1"),
            job("migrate", command, hook="pre-upgrade", hook_delete_policy="hook-succeeded"),
        ]
        return chart(tmp_path, "app", config_map("app"), *hooks)

    guardian = guardian.without_waiting().with_helm(helm)
    helm.install("app", chart=version("old"))
    client.create(path("jobs", namespace, api_version="batch/v1"), job("tidy"))
    fail(helm, "upgrade", "app", version("old"), "--timeout=1s")
    fail(helm, "upgrade", "app", version("new"))

    finding = guardian.check().only("ReleaseFailed")
    assert finding["cause"] == "hook-exists"
    assert f"the hook Job {namespace}/migrate was left behind" in finding["message"]
    assert finding["hint"].startswith(f"kubectl delete job/migrate -n {namespace}")

    repair = guardian.run("repair", "app", "--yes")
    assert (repair.code, helm.status("app")) == (0, "deployed"), repair
    assert f"The next upgrade can still fail, because the hook Job {namespace}/migrate is left" in repair.stdout
    paste(helm, repair.stdout.rpartition("delete it with: ")[2])
    assert [each["metadata"]["name"] for each in client.items(path("jobs", namespace, api_version="batch/v1"))] == [
        "tidy"
    ]


def test_a_rollback_that_would_stop_at_an_old_hook_is_held(any_helm, guardian, client, namespace, tmp_path):
    helm = replace(any_helm, major=3)
    hook = config_map("lock", annotations={"helm.sh/hook": "pre-upgrade,pre-rollback"})
    hook["metadata"]["annotations"]["helm.sh/hook-delete-policy"] = "hook-succeeded"
    files, guardian = chart(tmp_path, "app", config_map("app"), hook), guardian.with_helm(helm)
    helm.install("app", chart=files)
    client.create(path("configmaps", namespace), hook)
    fail(helm, "upgrade", "app", files)

    held = guardian.run("repair", "app", "--yes")
    assert (held.code, helm.status("app")) == (1, "failed")
    assert f"Helm would stop at the hook ConfigMap {namespace}/lock" in held.stdout

    paste(helm, guardian.check().only("ReleaseFailed")["hint"])
    assert "It has been deleted since" in guardian.check().only("ReleaseFailed")["message"]
    repair = guardian.run("repair", "app", "--yes")
    assert (repair.code, "can still fail" in repair.stdout) == (0, False)
