"""The chart's webhook: its certificate and token, and which requests the API server sends it."""

import base64
import re
import socket
import ssl
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pytest
import urllib3

from sandbox.account import CHART, NAME, Installation, with_inert_webhook
from sandbox.admission import Admission, address, calls
from sandbox.client import Client, Json, path
from sandbox.control_plane import ControlPlane
from sandbox.daemon import Daemon
from sandbox.helm import CommandFailed, kubectl
from sandbox.waiting import wait_until
from tests.support.arrange import define_kind

ON = {"webhook": {"enabled": True}}
HOOK = {"annotations": {"helm.sh/hook": "pre-upgrade,pre-delete"}}
LABEL = {"app.kubernetes.io/managed-by": "Helm"}


def served(daemon: Daemon, authority: str, name: str = "127.0.0.1") -> bytes | None:
    """Its certificate, which must be good for this name."""
    host, port = address(daemon).split(":")
    context = ssl.create_default_context(cadata=authority)
    with (
        socket.create_connection((host, int(port)), 10) as plain,
        context.wrap_socket(plain, server_hostname=name) as s,
    ):
        return s.getpeercert(binary_form=True)


def wait_cached(client: Client, place: str) -> None:
    """The API server first tries a write on its cached copy. If that is stale, it asks each webhook a second time."""
    client.get(f"{place}?resourceVersion={client.get(place)['metadata']['resourceVersion']}")


def marked(namespace: str, **labels: str) -> Json:
    annotations = {"meta.helm.sh/release-name": "edge", "meta.helm.sh/release-namespace": namespace}
    return {"labels": LABEL | labels, "annotations": annotations}


@pytest.mark.parametrize("installation", [3, 4], ids="helm{}".format, indirect=True)
def test_the_certificate_and_token_are_kept_across_upgrades_and_a_replica_serves_them_as_the_service(
    installation: Installation, namespace: str, client: Client, tmp_path: Path
) -> None:
    secret, values = path("secrets", installation.namespace, "guardian-webhook"), ON | {"namespaces": [namespace]}
    assert "On:  protection" in installation.install(values | {"rules": {"protect": [{"release": "edge"}]}})
    data = client.get(secret)["data"]
    installation.install(values | {"interval": "2m", "allowEmptyRules": True})

    assert client.get(secret)["data"] == data and set(data) == {"tls.crt", "tls.key", "ca.crt", "token"}
    token, authority = (base64.b64decode(data[key]).decode() for key in ("token", "ca.crt"))
    assert re.fullmatch("[a-z0-9]{32}", token)
    service = {"name": "guardian", "namespace": installation.namespace, "port": 443, "path": f"/admit/{token}"}
    configuration = installation.configuration()
    for webhook in configuration["webhooks"]:
        assert webhook["clientConfig"] == {"service": service, "caBundle": data["ca.crt"]}
    client.create(f"{path('validatingwebhookconfigurations')}?dryRun=All", configuration)

    with installation.daemon(tmp_path) as daemon:
        assert served(daemon.wait_ready(), authority, f"guardian.{installation.namespace}.svc")


def test_a_replica_serves_an_existing_secret_at_the_given_token(
    installation: Installation, plane: ControlPlane, namespace: str, client: Client, tmp_path: Path
) -> None:
    host, token = f"guardian.{installation.namespace}.svc", "0123456789abcdef"
    issued, authority = plane.authority.issue_cert(host), plane.authority_file.read_text()
    files = {"tls.crt": issued.cert_chain_pems[0].bytes().decode(), "tls.key": issued.private_key_pem.bytes().decode()}
    client.create(path("secrets", installation.namespace), {"metadata": {"name": "mine"}, "stringData": files})
    webhook = {"enabled": True, "existingSecret": "mine", "token": token, "caBundle": authority}

    installation.install({"namespaces": [namespace], "webhook": webhook})

    config = installation.configuration()["webhooks"][0]["clientConfig"]
    with installation.daemon(tmp_path) as daemon:
        trusted = ssl.create_default_context(cadata=base64.b64decode(config["caBundle"]).decode())
        with urllib3.PoolManager(ssl_context=trusted, server_hostname=host) as pool:
            url = f"https://{address(daemon.wait_ready())}{config['service']['path']}"
            assert pool.request("POST", url, json={"request": {"uid": "1"}}).status == 200


def test_helm_4_upgrades_it_on_aks(installation: Installation, namespace: str, client: Client) -> None:
    """With no replica the Service has no endpoints, so the API server dials nothing."""
    values = ON | {"replicas": 0, "namespaces": [namespace]}
    own = path("validatingwebhookconfigurations", name=f"guardian.{installation.namespace}")
    upgrade = partial(installation.helm.upgrade, NAME, "--install", chart=CHART, values=values)

    def enforce() -> None:
        """Does what AKS's admissions enforcer does."""
        found = client.get(own)
        if found["metadata"].get("annotations", {}).get("admissions.enforcer/disabled") != "true":
            for webhook in found["webhooks"]:
                managed = {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]}
                webhook["namespaceSelector"]["matchExpressions"].append(managed)
            client.request("PUT", f"{own}?fieldManager=admissionsenforcer", found)

    upgrade()
    enforce()
    upgrade()

    # An earlier chart lacked the annotation. Its installation needs the flag that the manual names, and only once.
    client.patch(own, {"metadata": {"annotations": {"admissions.enforcer/disabled": None}}})
    enforce()
    with pytest.raises(CommandFailed, match="admissionsenforcer"):
        upgrade()
    upgrade("--force-conflicts")
    enforce()
    upgrade()


@pytest.mark.parametrize("installation", [3, 4], ids="helm{}".format, indirect=True)
def test_a_real_install_has_the_webhook_unless_its_installer_is_confined_to_namespaces(
    installation: Installation, plane: ControlPlane
) -> None:
    home, user = installation.namespace, "--kube-as-user=tenant"
    kubectl(plane, "create", "rolebinding", "tenant", "--clusterrole=cluster-admin", "--user=tenant", "-n", home)
    notes = installation.helm.install(NAME, user, chart=with_inert_webhook(plane.folder), values={"namespaces": [home]})
    assert "Off: the webhook" in notes and "On:  backups" in notes

    assert "on port 9814" in installation.install()
    assert installation.configuration()["webhooks"]


def test_a_renewed_certificate_is_served_without_a_restart_and_a_broken_one_is_not(
    plane: ControlPlane, namespace: str, tmp_path: Path
) -> None:
    authority = plane.authority_file.read_text()
    with (
        Admission(plane, tmp_path) as admission,
        Daemon(tmp_path, plane.kubeconfig(), "-n", namespace, *admission.arguments()) as daemon,
    ):
        first = served(daemon.wait_ready(), authority)
        admission.renew()
        wait_until(lambda: served(daemon, authority) != first, what="the new certificate")
        renewed, logged = served(daemon, authority), len(daemon.log)

        plane.authority.issue_cert("127.0.0.1").cert_chain_pems[0].write_to_path(admission.certificate_file)
        wait_until(lambda: "not a certificate and its key" in daemon.log[logged:], what="the complaint")
        assert served(daemon, authority) == renewed
        admission.connect(daemon)


@pytest.mark.parametrize("narrowed", [False, True], ids=["everywhere", "narrowed"])
def test_it_is_sent_only_what_concerns_helm_and_nothing_twice(
    plane: ControlPlane, client: Client, new_namespace: Callable[[], str], tmp_path: Path, narrowed: bool
) -> None:
    home, guarded, other = (new_namespace() for _ in range(3))
    client.patch(path("namespaces", name=guarded), {"metadata": marked(guarded)})
    record, wide = {"labels": {"owner": "helm"}}, int(not narrowed)
    roles = path("clusterroles")
    cases = [  # where, the metadata, and the calls for a create, an update and a delete
        (path("configmaps", guarded), {}, (0, 0, 1)),
        (path("configmaps", guarded), {"labels": LABEL}, (0, 0, 1)),
        (path("configmaps", guarded), {"annotations": {"helm.sh/hook": "post-delete"}}, (0, 0, 1)),
        (path("configmaps", guarded), HOOK, (1, 0, 1)),
        (path("configmaps", guarded), marked(guarded), (0, 1, 1)),
        (path("configmaps", guarded), record | HOOK, (1, 1, 1)),
        (path("secrets", guarded), marked(guarded, owner="helm"), (1, 1, 1)),
        (path("serviceaccounts", guarded), marked(guarded, owner="helm"), (0, 1, 1)),
        (path("secrets", other), record, (wide, wide, wide)),
        (path("secrets", other), {}, (0, 0, wide)),
        (path("secrets", home), {}, (0, 0, 0)),
        (path("secrets", home), record, (0, 0, 0)),
        (path("secrets", home), marked(guarded), (0, 0, 0)),
        (roles, {"labels": LABEL}, (0, 0, 0)),
        (roles, marked(guarded), (0, 1, 1)),
        (roles, marked(other), (0, wide, wide)),
        (roles, marked(home), (0, 0, 0)),
    ]
    with (
        Admission(plane, tmp_path, home, {"namespaces": [guarded], "rbac": {"clusterWide": not narrowed}}) as admission,
        Daemon(tmp_path, plane.kubeconfig(), "-n", guarded, *admission.arguments()) as daemon,
    ):
        admission.connect(daemon)

        def sent(request: Callable[..., object], *arguments: object) -> int:
            before = calls(daemon)
            request(*arguments)
            return calls(daemon) - before

        for place, metadata, expected in cases:
            created = sent(client.create, place, {"metadata": {"name": guarded, **metadata}})
            wait_cached(client, f"{place}/{guarded}")
            updated = sent(client.patch, f"{place}/{guarded}", {"metadata": {"labels": {"changed": "yes"}}})
            wait_cached(client, f"{place}/{guarded}")
            assert (created, updated, sent(client.delete, f"{place}/{guarded}")) == expected, (place, metadata)
        collector = "--as=system:serviceaccount:kube-system:generic-garbage-collector", "--as-group=system:masters"
        client.create(path("secrets", guarded), {"metadata": {"name": "litter"}})
        assert sent(kubectl, plane, "delete", "secret", "litter", "-n", guarded, *collector) == 0
        group = f"{guarded}.example.com"
        define_kind(client, group)
        crd = path("customresourcedefinitions", name=f"widgets.{group}")
        client.patch(crd, {"metadata": marked(guarded)})
        wait_cached(client, crd)
        assert sent(client.delete, crd) == 1
        for name, expected_calls in (guarded, 1), (other, wide), (home, 0):
            assert sent(client.delete, f"{path('namespaces', name=name)}?dryRun=All") == expected_calls

    metrics = kubectl(plane, "get", "--raw=/metrics")
    assert re.search(r"match_condition_exclusions_total.*helm-guardian", metrics)
    assert not re.search(r"match_condition_evaluation_errors_total.*helm-guardian", metrics)
