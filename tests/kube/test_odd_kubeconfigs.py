import subprocess
import sys
from datetime import datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from guardian.core.errors import GuardianError
from guardian.kube.login import log_in

pytestmark = pytest.mark.usefixtures("only_loopback")

KUBECONFIG = """
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: "https://127.0.0.1:1"}}]
users: [{name: u, user: %s}]
"""


@pytest.mark.parametrize(
    ("user", "problem"), [('{tokenFile: "a\\0b"}', "not a file's name"), ("&me {extensions: [*me]}", "contains itself")]
)
def test_an_odd_user_is_refused_by_name(user, problem, tmp_path):
    (tmp_path / "config").write_text(KUBECONFIG % user)
    with pytest.raises(GuardianError, match=problem):
        log_in(str(tmp_path / "config"), None)


def test_a_weak_key_is_called_weak(tmp_path):
    key = rsa.generate_private_key(65537, 1024)
    name, day = x509.Name.from_rfc4514_string("CN=me"), datetime(2020, 1, 1)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, day, day).sign(key, hashes.SHA256())
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (tmp_path / "me.pem").write_bytes(certificate.public_bytes(Encoding.PEM) + private)
    (tmp_path / "config").write_text(KUBECONFIG % "{client-certificate: me.pem, client-key: me.pem}")

    with pytest.raises(GuardianError, match="too weak"):
        log_in(str(tmp_path / "config"), None)


def test_help_does_not_import_the_kubernetes_package():
    command = [sys.executable, "-X", "importtime", "-m", "guardian", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()

    assert "click" in imports
    assert "kubernetes" not in imports
