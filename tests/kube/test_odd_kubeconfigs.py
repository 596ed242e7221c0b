import base64
import json
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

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

V1BETA1 = "client.authentication.k8s.io/v1beta1"
KUBECONFIG = """
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: "https://127.0.0.1:1"}}]
users: [{name: u, user: %s}]
"""
OIDC = """{auth-provider: {name: oidc, config: {
    idp-issuer-url: "%s", client-id: kubernetes, client-secret: client-secret, refresh-token: hunter2}}}"""


def jwt(**claims):
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.e30"


def printing(answer):
    return json.dumps({"exec": {"apiVersion": V1BETA1, "command": "printf", "args": ["%s", answer]}})


@pytest.fixture
def issuer(tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.crt"))
    with OidcIssuer(jwt(exp=time.time() + 3600), server_tls(authority, "127.0.0.1")) as issuer:
        issuer.refresh_token = "hunter2"
        yield issuer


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
        ("{auth-provider: {name: oidc, config: {id-token: hunter2}}}", "not a JWT"),
        ("{auth-provider: {name: oidc, config: {id-token: e30.e30.e30}}}", "log in again"),
        ("{exec: {command: x, args: hunter2}}", "the field args is not valid"),
        ("{exec: {command: x, interactiveMode: never}}", "the field interactiveMode is not valid"),
        *((printing(answer), "did not print an ExecCredential") for answer in ("", "5", "[hunter2", "a: 2020-13-45")),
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
        ("{token: t, client-key: gone.pem}", "Bearer t"),
        ("{token: t, as: me, as-user-extra: {scopes: null}}", "Bearer t"),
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
        '{"apiVersion": "%s", "status": {"token": "t"}}',
        '{"apiVersion": "%s", "kind": "ExecCredential", "status": {"token": "t"}, "note": "\\ud83d\\ude00"}',
    ],
)
def test_a_plugin_answers_in_yaml_or_json(answer, tmp_path):
    assert login_as(printing(answer % V1BETA1), tmp_path).credentials.get().authorization == "Bearer t"


def test_a_renewal_does_not_need_the_authoritys_file(tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.crt")
    config = KUBECONFIG.replace("{server:", "{certificate-authority: ca.crt, server:")
    (tmp_path / "config").write_text(config % "{token: t}")
    credentials = log_in(str(tmp_path / "config"), None).credentials

    (tmp_path / "ca.crt").unlink()
    credentials.reject(credentials.latest)

    assert credentials.get().authorization == "Bearer t"


def test_no_key_is_written_to_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    (tmp_path / "temporary").mkdir()
    pem = trustme.CA().issue_cert("me").private_key_and_cert_chain_pem.bytes()
    data = base64.b64encode(pem).decode()
    plugin = Plugin(tmp_path / "plugin").answering(clientCertificateData=pem.decode(), clientKeyData=pem.decode())

    for user in ({"client-certificate-data": data, "client-key-data": data}, plugin.entry()):
        assert pem in login_as(json.dumps(user), tmp_path).credentials.get().key_pair

    assert not list((tmp_path / "temporary").iterdir())


@pytest.mark.parametrize("life", [200, 1e12, 1e30])
def test_an_id_token_is_used_until_it_expires(life, tmp_path):
    token = jwt(exp=time.time() + life)
    user = {"auth-provider": {"name": "oidc", "config": {"id-token": token}}}

    assert token in login_as(json.dumps(user), tmp_path).credentials.get().authorization


def test_logins_that_share_a_user_refresh_its_token_once(issuer, tmp_path):
    (tmp_path / "config").write_text(KUBECONFIG % (OIDC % issuer.url))

    with ThreadPoolExecutor(4) as threads:
        logins = list(threads.map(log_in, [str(tmp_path / "config")] * 4, ["c"] * 4))

    assert {login.credentials.get().authorization for login in logins} == {f"Bearer {issuer.id_token}"}
    assert issuer.refreshes == 1


def test_a_token_endpoint_that_was_named_over_plain_http_is_not_used(issuer, tmp_path):
    class Moved(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(302 if self.server is issuer else 200)
            self.send_header("Location", f"http://127.0.0.1:{plain.server_port}/")
            self.end_headers()
            self.wfile.write(json.dumps({"token_endpoint": f"{issuer.url}/token"}).encode())

    issuer.RequestHandlerClass = type("Endpoints", (Moved, issuer.RequestHandlerClass), {})
    with HTTPServer(("127.0.0.1", 0), Moved) as plain, pytest.raises(GuardianError, match="redirects to"):
        threading.Thread(target=plain.handle_request, daemon=True).start()
        login_as(OIDC % issuer.url, tmp_path)

    assert issuer.refreshes == 0


def test_a_silent_issuer_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(providers, "ISSUER_TIMEOUT", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(GuardianError, match="timed out"):
        login_as(OIDC % f"https://127.0.0.1:{silent.getsockname()[1]}", tmp_path)


def test_the_issuer_is_reached_through_the_environments_proxy(tmp_path, monkeypatch):
    with ForwardProxy("http", ("me", "other")) as proxy, pytest.raises(GuardianError, match="the proxy wants"):
        monkeypatch.setenv("HTTPS_PROXY", proxy.address)
        login_as(OIDC % "https://issuer.invalid", tmp_path)


def test_a_refresh_token_is_saved_even_if_the_rest_of_the_answer_is_useless(issuer, tmp_path):
    issuer.id_token = ""

    with pytest.raises(GuardianError, match="no id_token"):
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
