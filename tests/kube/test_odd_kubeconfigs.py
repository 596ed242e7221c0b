import base64
import json
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from datetime import datetime

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from kubernetes.config.exec_provider import ExecProvider

from guardian.core.errors import GuardianError
from guardian.kube import providers
from guardian.kube.login import log_in
from sandbox.certificates import server_tls
from sandbox.forward_proxy import ForwardProxy
from sandbox.oidc_issuer import OidcIssuer
from tests.support.stand_ins import Plugin

pytestmark = pytest.mark.usefixtures("only_loopback")

KUBECONFIG = """
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: "https://127.0.0.1:1"}}]
users: [{name: u, user: %s}]
"""
OIDC = """{auth-provider: {name: oidc, config: {
    idp-issuer-url: "%s", client-id: kubernetes, client-secret: client-secret, refresh-token: hunter2}}}"""


def login_as(user, folder):
    (folder / "config").write_text(KUBECONFIG % user)
    return log_in(str(folder / "config"), None)


@pytest.mark.parametrize(
    ("user", "problem"),
    [
        ('{tokenFile: "a\\0b"}', "cannot read a token"),
        ("{token: hunter2, as: [me]}", "the field as is not valid"),
        ("{token: hunter2, as: me, as-groups: admins}", "the field as-groups is not valid"),
        ('{token: hunter2, as: "a\\nb"}', "control characters"),
        ("{token: 'hunter2}", "not valid YAML"),
        ("hunter2", "is not valid"),
        ("{client-certificate-data: eA==, client-key: hunter2}", "cannot read the file in client-key"),
        ("{client-certificate-data: eA==, client-key-data: hunter2}", "client-key is damaged"),
        ("{exec: {env: [{name: KEY, value: hunter2}]}}", "missing or malformed"),
        ("{exec: {command: x}, auth-provider: {name: oidc}}", "keep one"),
        ("{client-key: a, client-key-data: hunter2}", "keep one"),
        ("{auth-provider: {name: oidc, config: {client-secret: hunter2}}}", "log in again"),
        (OIDC % "http://127.0.0.1:1", "not an https URL"),
    ],
)
def test_an_odd_user_is_refused_and_not_quoted(user, problem, tmp_path):
    with pytest.raises(GuardianError, match=problem) as raised:
        login_as(user, tmp_path)

    assert "hunter2" not in "".join(traceback.format_exception(raised.value, limit=0))


@pytest.mark.parametrize(
    ("user", "header"),
    [
        ("{username: zoë, password: pw}", "Basic em/Dqzpwdw=="),
        ("{username: me}", "Basic bWU6"),
        ("{token: '', exec: null, client-key-data: ''}", ""),
        ("&me {token: t, extensions: [*me]}", "Bearer t"),
    ],
)
def test_the_authorization_header(user, header, tmp_path):
    assert login_as(user, tmp_path).credentials.get().authorization == header


@pytest.mark.parametrize(
    "answer",
    [
        "apiVersion: %s\nkind: ExecCredential\nstatus: {token: t, expirationTimestamp: 2999-01-01T00:00:00Z}",
        '{\n\t"apiVersion":"%s",\n\t"kind":"ExecCredential",\n\t"status":{"token":"t","note":"a\\/b"}\n}',
    ],
)
def test_a_plugin_answers_in_yaml_or_json(answer, tmp_path):
    version = "client.authentication.k8s.io/v1beta1"
    user = {"exec": {"apiVersion": version, "command": "printf", "args": ["%s", answer % version]}}

    assert login_as(json.dumps(user), tmp_path).credentials.get().authorization == "Bearer t"


def test_no_key_is_written_to_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    (tmp_path / "temporary").mkdir()
    pem = trustme.CA().issue_cert("me").private_key_and_cert_chain_pem.bytes()
    data = base64.b64encode(pem).decode()
    plugin = Plugin(tmp_path / "plugin").answering(clientCertificateData=pem.decode(), clientKeyData=pem.decode())

    for user in ({"client-certificate-data": data, "client-key-data": data}, plugin.entry()):
        assert pem in login_as(json.dumps(user), tmp_path).credentials.get().key_pair

    assert not list((tmp_path / "temporary").iterdir())


def test_an_id_token_is_used_in_its_last_minutes(tmp_path):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": time.time() + 200}).encode()).decode().rstrip("=")
    user = {"auth-provider": {"name": "oidc", "config": {"id-token": f"e30.{claims}.e30"}}}

    assert claims in login_as(json.dumps(user), tmp_path).credentials.get().authorization


def test_a_silent_issuer_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(providers, "ISSUER_TIMEOUT", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(GuardianError, match="timed out"):
        login_as(OIDC % f"https://127.0.0.1:{silent.getsockname()[1]}", tmp_path)


def test_the_issuer_is_reached_through_the_environments_proxy(tmp_path, monkeypatch):
    with ForwardProxy("http", ("me", "other")) as proxy, pytest.raises(GuardianError, match="the proxy wants"):
        monkeypatch.setenv("HTTPS_PROXY", proxy.address)
        login_as(OIDC % "https://issuer.invalid", tmp_path)


def test_a_refresh_token_is_saved_even_if_the_rest_of_the_answer_is_useless(tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.crt"))

    with (
        OidcIssuer("", server_tls(authority, "127.0.0.1")) as issuer,
        pytest.raises(GuardianError, match="no id_token"),
    ):
        issuer.refresh_token = "hunter2"
        login_as(OIDC % f"{issuer.url}/", tmp_path)

    assert issuer.refreshes == 1
    assert issuer.refresh_token in (tmp_path / "config").read_text()


def test_a_guard_that_no_longer_fits_the_package_is_an_error():
    with pytest.raises(GuardianError, match="not supported"):
        providers.using(ExecProvider.run, renamed=None)


def test_a_weak_key_is_called_weak(tmp_path):
    key = rsa.generate_private_key(65537, 1024)
    name, day = x509.Name.from_rfc4514_string("CN=me"), datetime(2020, 1, 1)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, day, day).sign(key, hashes.SHA256())
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (tmp_path / "me.pem").write_bytes(certificate.public_bytes(Encoding.PEM) + private)
    (tmp_path / "config").write_text(KUBECONFIG % "{client-certificate: me.pem, client-key: me.pem}")

    with pytest.raises(GuardianError, match="too weak"):
        log_in(str(tmp_path / "config"), None)


def test_help_and_completion_do_not_import_the_kubernetes_package(tmp_path):
    (tmp_path / "config").write_text(KUBECONFIG % "{}")
    program = (
        "import pathlib, runpy, guardian.kube.kubeconfig as files;"
        "assert files.context_names(pathlib.Path('config')) == ['c'];"
        "runpy.run_module('guardian', run_name='__main__')"
    )
    command = [sys.executable, "-X", "importtime", "-c", program, "--help"]
    imports = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr.split()

    assert "click" in imports
    assert "kubernetes" not in imports
