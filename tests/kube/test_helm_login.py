"""A repair's Helm gets the guardian's cluster, user and proxy."""

import os
import pty
import subprocess

import pytest

from guardian.core.errors import GuardianError
from guardian.kube.login import log_in
from sandbox.client import path
from sandbox.forward_proxy import ForwardProxy
from sandbox.waiting import wait_until
from tests.support.arrange import user
from tests.support.incidents import fail_upgrade, history, repair
from tests.support.stand_ins import Plugin, edit_cluster

pytestmark = pytest.mark.usefixtures("only_loopback")


def test_helm_goes_through_the_same_proxy_as_the_same_impersonated_group(helm, guardian, plane, client):
    helm.install("ngf")
    fail_upgrade(helm)
    # This user may do nothing but impersonate, so Helm succeeds only as the group.
    name = {"name": helm.namespace}
    rule = {"apiGroups": [""], "resources": ["users", "groups"], "verbs": ["impersonate"]}
    client.create(path("clusterroles"), {"metadata": name, "rules": [rule]})
    binding = {"metadata": name, "roleRef": {"kind": "ClusterRole", **name}, "subjects": [user(helm.namespace)]}
    client.create(path("clusterrolebindings"), binding)
    review = {"spec": {"user": helm.namespace, "resourceAttributes": {"verb": "impersonate", "resource": "users"}}}
    wait_until(lambda: client.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]["allowed"])
    login = plane.certificate_login(helm.namespace, "staff") | {"as": "erin", "as-groups": ["system:masters"]}
    kubeconfig = plane.kubeconfig(login=login)
    # The server does not listen on this address, so it is reached only through the proxy.
    server = {"server": f"https://127.0.0.2:{plane.port}", "tls_server_name": "localhost"}
    guardian = guardian.with_helm(helm).with_variables(HELM_KUBEASGROUPS="nobody", NO_PROXY="*")

    with ForwardProxy("socks5", ("me", "secret")) as proxy:
        repair(guardian.using(edit_cluster(kubeconfig, proxy_url=proxy.url, **server)), "--action=rollback")

    assert history(helm)[-1] == "deployed"


def test_helm_gets_the_token_of_a_plugin_that_needs_the_terminal(any_helm, guardian, plane, tmp_path):
    any_helm.install("ngf")
    fail_upgrade(any_helm)
    plugin = Plugin(tmp_path / "plugin").answering(token=plane.tokens["alice"])
    guardian = guardian.with_helm(any_helm).using(plane.kubeconfig(login=plugin.entry(interactiveMode="Always")))
    keyboard, terminal = pty.openpty()

    with open(keyboard), open(terminal):
        command = guardian.command("repair", "ngf", "--yes", "--action=rollback")
        done = subprocess.run(command, env=guardian.environment(), stdin=terminal, capture_output=True, timeout=120)

    assert done.returncode == 0, done
    assert (history(any_helm)[-1], plugin.runs) == ("deployed", 1)


def test_helm_is_not_run_once_the_context_leads_elsewhere(any_helm, guardian, plane, proxy):
    any_helm.install("ngf")
    fail_upgrade(any_helm)
    kubeconfig = proxy.kubeconfig()

    with proxy.overtaking(lambda request: True, lambda: edit_cluster(kubeconfig, server=plane.server)):
        outcome = guardian.with_helm(any_helm).using(kubeconfig).run("repair", "ngf", "--yes", "--action=rollback")

    assert "has changed since the guardian started" in " ".join(outcome.stdout.split())
    assert history(any_helm)[-1] == "failed"


def test_a_kubeconfig_from_a_pipe_logs_in_but_is_not_passed_on(plane):
    reading, writing = os.pipe()
    with open(writing, "w") as pipe:
        pipe.write(plane.kubeconfig().read_text())

    with open(reading), pytest.raises(GuardianError, match="is a pipe"):
        log_in(f"/dev/fd/{reading}", None).require_same_kubeconfig()


def test_helm_gets_a_kubeconfig_with_colons_in_its_name(helm, guardian, plane, tmp_path):
    helm.install("ngf")
    fail_upgrade(helm)
    kubeconfig = tmp_path / "arn:aws:eks:eu-west-1:1:prod"
    kubeconfig.write_text(plane.kubeconfig().read_text())

    repair(guardian.with_helm(helm), "--action=rollback", f"--kubeconfig={kubeconfig}")

    assert history(helm)[-1] == "deployed"
