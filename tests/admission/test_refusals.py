"""What `protect` refuses."""

import re
import shlex
from dataclasses import replace

from sandbox.client import path
from sandbox.helm import kubectl
from sandbox.waiting import wait_until
from tests.support.arrange import config_map
from tests.support.evidence import denial_message, refusals, who
from tests.support.incidents import assert_whole, cluster_role, fail_upgrade, kill_upgrade, untouched


def test_every_form_of_uninstall_is_refused_once_until_removal_is_allowed(helm, client, namespace, laptop, guard):
    alice, expected = replace(helm, user="alice"), []
    helm.install("web")
    helm.install("hooked", values={"hooks": {"pre-delete": "run"}})
    replace(helm, driver="configmap").install("mapped")
    helm.install("stuck")
    kill_upgrade(helm, "stuck", {"hooks": {"pre-delete": "run"}})
    daemon = guard(protect=[{"namespace": namespace}])

    def refused(release, *flags, helm=alice):
        with untouched(client, namespace):
            output = helm.run("uninstall", release, *flags, check=False)
        assert denial_message(namespace, release) in output
        expected.append(f"{helm.user} {release} An uninstall")
        wait_until(lambda: len(refusals(daemon)) >= len(expected), 20)
        assert refusals(daemon) == expected
        return output

    refused("web")
    refused("web", "--keep-history")
    refused("web", "--cascade=foreground", "--wait")
    refused("hooked")
    refused("hooked")
    refused("hooked", "--keep-history")
    refused("hooked", "--no-hooks")
    assert not client.find(path("pods", namespace, "hooked-pre-delete"))
    refused("mapped", helm=replace(alice, driver="configmap"))
    refused("stuck")
    refused("stuck", "--no-hooks")
    assert helm.status("stuck") == "pending-upgrade"
    assert laptop.run("silence", "hooked").code == 0
    output = refused("hooked", helm=replace(helm, user="bob"))
    assert_whole(helm, "web")
    assert_whole(helm, "hooked")

    command = re.search(r"first run: guardian (.*?--allow-removal[^\"\n]*)", output)[1]
    assert laptop.within().run(*shlex.split(command, comments=True)).code == 0
    alice.uninstall("hooked")
    assert helm.records("hooked") == []
    fail_upgrade(helm, "web")
    refused("web")
    daemon.settle()
    assert refusals(daemon) == expected
    assert not any("hooked" in headline for headline in daemon.notified())
    folded = [(who(entry), entry["count"]) for entry in laptop.history("hooked") if entry["event"] == "refused"]
    assert folded == [("alice", 4), ("bob", 1)]


def test_deleting_an_object_the_record_or_a_namespace_is_refused_once(
    any_helm, plane, client, namespace, new_namespace, guard
):
    elsewhere, expected = new_namespace(), []
    outpost = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "outpost", "namespace": elsewhere}}
    any_helm.install("web", values={"extraObjects": [cluster_role(namespace), outpost]})
    any_helm.upgrade("web", "--reuse-values")
    any_helm.install("free")
    daemon = guard(protect=[{"namespace": namespace, "release": "web"}])

    def delete(*what, user="alice"):
        with untouched(client, namespace):
            output = kubectl(plane, "delete", *what, "--namespace", namespace, "--wait=false", user=user, check=False)
        assert denial_message(namespace, "web") in output
        assert "Forbidden" in output

    def refused(kind, name, user="alice"):
        delete(kind, name, user=user)
        expected.append((user, kind, name))
        wait_until(lambda: len(refusals(daemon)) >= len(expected), 20)

    refused("Deployment", "web")
    refused("Deployment", "web")
    delete("Service", "web", "--dry-run=server")
    refused("Secret", "sh.helm.release.v1.web.v2")
    refused("ClusterRole", namespace)
    refused("Namespace", namespace, user="bob")
    refused("Namespace", elsewhere)
    kubectl(plane, "delete", "secret", "sh.helm.release.v1.web.v1", "--namespace", namespace)
    any_helm.uninstall("free")
    refused("Service", "web")

    for entry, (user, kind, name) in zip(refusals(daemon), expected, strict=True):
        assert entry.startswith(f"{user} web Deleting {kind}")
        assert entry.endswith(name)
    assert_whole(any_helm, "web")
    assert {client.get(path("namespaces", name=n))["status"]["phase"] for n in (namespace, elsewhere)} == {"Active"}


def test_deleting_a_whole_collection_spares_the_protected_release(any_helm, plane, namespace, guard):
    any_helm.install("web")
    daemon = guard(protect=[{"namespace": namespace}])

    output = kubectl(plane, "delete", "--raw", path("secrets", namespace), user="alice", check=False)
    kubectl(plane, "delete", "service", "web", "--namespace", namespace, user="bob", check=False)

    assert denial_message(namespace, "web") in output
    assert_whole(any_helm, "web")
    wait_until(lambda: any(entry.startswith("bob") for entry in refusals(daemon)))
    assert [entry.split()[0] for entry in refusals(daemon)] == ["alice", "bob"]


def test_a_refused_uninstall_deletes_nothing_however_large_or_odd_the_release(any_helm, client, namespace, guard):
    helm = any_helm
    many = [config_map(f"many-{number}") for number in range(200)]
    account = {"kubernetes.io/service-account.name": "odd"}
    token = config_map("token", annotations=account) | {"kind": "Secret", "type": "kubernetes.io/service-account-token"}
    helm.install("large", values={"extraObjects": many})
    helm.install("odd", values={"extraObjects": [token]})
    fail_upgrade(helm, "odd", values={"extraObjects": [token, config_map("only-in-the-failed-revision")]})
    wait_until(lambda: client.get(path("secrets", namespace, "token")).get("data"))
    daemon = guard(protect=[{"namespace": namespace}])
    with untouched(client, namespace):
        for release in ("large", "odd"):
            replace(helm, user="alice").run("uninstall", release, check=False)
    wait_until(lambda: len(refusals(daemon)) >= 2)
    assert refusals(daemon) == ["alice large An uninstall", "alice odd An uninstall"]
    replace(helm, user="alice").upgrade("odd", "--reset-values")
    assert not client.find(path("secrets", namespace, "token"))
