"""What a release's pods need and its manifest does not list: named by a restore, or kept in its backup."""

import base64
import json

from sandbox.client import path
from sandbox.waiting import wait_until
from tests.support.incidents import (
    ENFORCE,
    HOOKED,
    assert_secret,
    backing_up,
    make_secret,
    partly,
    paste_remedy,
    refusal,
    repair,
    rule,
)


def key_of(secret):
    return base64.b64decode(secret["data"]["key"]).decode()


def worker(namespace, *secret_names, **pod):
    container = {"name": "main", "image": "example.invalid/main:1"}
    container["envFrom"] = [{"secretRef": {"name": name}} for name in secret_names]
    template = {"metadata": {"labels": {"app": "worker"}}, "spec": {"containers": [container], **pod}}
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": "worker"}}, "template": template}
    metadata = {"name": "worker", "namespace": namespace}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}


def copies(client, home):
    (backup,) = client.items(path("secrets", home), "helm-guardian/role=backup")
    about = json.loads(base64.b64decode(backup["data"]["about.json"]))
    return {each["object"]["metadata"]["name"]: each["object"] for each in about.get("dependencies", ())}


def test_a_restore_names_the_secret_that_an_install_hook_made_and_the_command_that_runs_the_hook(
    helm, guardian, client, namespace, tmp_path
):
    guardian, hook = backing_up(guardian), path("pods", namespace, "ngf-certgen")
    make_secret(client, namespace)
    helm.install("ngf", values={"certificateHook": "pre-install", "hooks": {"pre-delete": "run"}})
    guardian.check().assert_quiet()
    helm.uninstall("ngf", "--no-hooks")
    client.delete(path("secrets", namespace, "ngf-tls"))
    client.delete(hook)

    said = partly(guardian)

    plan, _, outcome = said.partition("is restored")
    assert f"Not restored: Secret {namespace}/ngf-tls" in plan
    assert f"Not restored: Secret {namespace}/ngf-tls" in outcome
    assert "To finish" in outcome
    assert guardian.check().only("DependencyMissing")["state"] == "firing"
    assert "ngf-tls" in refusal(guardian)
    paste_remedy(helm, said, tmp_path)
    assert client.find(hook)
    assert not client.find(path("pods", namespace, "ngf-pre-delete"))


def test_a_secret_that_is_itself_a_hook_comes_back_by_the_command_and_one_that_is_there_is_not_named(
    any_helm, guardian, client, namespace, tmp_path
):
    helm = any_helm
    metadata = {"name": "seed", "annotations": {"helm.sh/hook": "pre-install"}}
    seed = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"key": "first-value"}}
    make_secret(client, namespace)
    helm.install("ngf", values={**HOOKED, "extraObjects": [seed, worker(namespace, "seed")]})
    helm.uninstall("ngf", "--keep-history")
    client.delete(path("secrets", namespace, "seed"))

    said = partly(guardian)

    assert "ngf-tls" not in said
    assert_secret("first-value", said)
    paste_remedy(helm, said, tmp_path)
    assert key_of(client.get(path("secrets", namespace, "seed"))) == "first-value"


def test_dependencies_come_back_after_their_namespace_without_what_was_stale(any_helm, guardian, client, namespace):
    guardian = guardian.with_rules(backup=[{"namespace": namespace, "dependencies": True}])
    account = client.create(path("serviceaccounts", namespace), {"metadata": {"name": "robot"}})
    owner = {"apiVersion": "v1", "kind": "ServiceAccount", "name": "robot", "uid": account["metadata"]["uid"]}
    owned = {"name": "ngf-tls", "labels": {"made-by": "hook"}, "ownerReferences": [owner]}
    key = make_secret(client, namespace, metadata=owned)
    token = {"name": "token", "annotations": {"kubernetes.io/service-account.name": "robot"}}
    old_token = make_secret(client, namespace, metadata=token, type="kubernetes.io/service-account-token")
    any_helm.install("ngf", values={**HOOKED, "extraObjects": [worker(namespace, "token", serviceAccountName="robot")]})
    guardian.check().assert_quiet()
    client.delete(path("namespaces", name=namespace))

    result = repair(guardian, "--outside-namespace")

    said = result.stdout
    assert said.index("/robot from its backup") < said.index("/ngf-tls from its backup") < said.index("Deployment")
    assert "Not restored" not in said
    back = client.get(path("secrets", namespace, "ngf-tls"))
    assert (key_of(back), back["metadata"]["labels"]) == (key, {"made-by": "hook"})
    assert "ownerReferences" not in back["metadata"]
    assert_secret(old_token, client.get(path("secrets", namespace, "token")))
    assert_secret(key, result, guardian.history())
    guardian.check().assert_quiet()


def test_the_daemon_keeps_copies_current_and_a_rule_puts_a_deleted_one_back(
    any_helm, run, client, namespace, new_namespace, home
):
    secret, other = path("secrets", namespace, "ngf-tls"), new_namespace()
    make_secret(client, namespace)
    make_secret(client, namespace, "spare")
    make_secret(client, other, "theirs")
    workers = [worker(namespace, "spare"), worker(other, "theirs")]
    any_helm.install("ngf", values={**HOOKED, "extraObjects": workers})
    rules = {"backup": [{"dependencies": True}]}
    daemon = run("--backup-budget=30Ki", namespaces=(namespace, other), **rules)
    assert (list(copies(client, home)), daemon.metric("guardian_backups_missing")) == (["ngf-tls", "spare"], 1)
    daemon.settle()

    client.patch(secret, {"stringData": {"key": "rotated-key"}})
    wait_until(lambda: key_of(copies(client, home)["ngf-tls"]) == "rotated-key")
    client.delete(secret)
    any_helm.upgrade("ngf", values=HOOKED)
    wait_until(lambda: list(copies(client, home)) == ["ngf-tls"])
    daemon.write_rules(rules | {"repairs": ENFORCE, "rules": [rule(namespace, "restore", "DependencyMissing")]})
    daemon.wait_repair("ngf", "done")

    assert key_of(client.get(secret)) == "rotated-key"
    wait_until(lambda: daemon.metric("guardian_backups_missing") == 0)
    client.patch(secret, {"stringData": {"key": "past the budget" * 3000}})
    wait_until(lambda: daemon.metric("guardian_backups_missing") == 1)
    assert key_of(copies(client, home)["ngf-tls"]) == "rotated-key"
    assert "backup-lost" not in daemon.events("ngf")
    assert_secret("rotated-key", daemon.log, daemon.trail(), daemon.hook.posts)


def test_a_dependency_that_does_not_fit_a_secret_is_left_out_and_the_others_are_kept(
    any_helm, guardian, client, namespace
):
    guardian = guardian.with_rules(backup=[{"dependencies": True}])
    key = make_secret(client, namespace)
    make_secret(client, namespace, "huge", stringData={"key": "x" * 900_000})
    any_helm.install("ngf", values={**HOOKED, "extraObjects": [worker(namespace, "huge")]})
    guardian.check().assert_quiet()
    for name in ("huge", "ngf-tls"):
        client.delete(path("secrets", namespace, name))

    assert f"Not restored: Secret {namespace}/huge" in partly(guardian)
    assert key_of(client.get(path("secrets", namespace, "ngf-tls"))) == key
