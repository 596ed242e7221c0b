"""State files are named by the fingerprint, so its value must never change."""

import base64
import hashlib
import json

import pytest
import trustme

from guardian.kube.login import log_in

pytestmark = pytest.mark.usefixtures("only_loopback")

PEM = trustme.CA().cert_pem.bytes().strip()


@pytest.mark.parametrize(
    ("cluster", "seed"),
    [
        ({"server": "https://A.test:443/k8s//", "certificate-authority": "ca.crt"}, b"https://A.test:443/k8s" + PEM),
        ({"server": "https://a.test", "certificate-authority-data": "DATA"}, b"https://a.test" + PEM),
        ({"server": "https://a.test", "proxy-url": "http://p.test", "tls-server-name": "b"}, b"https://a.test"),
        ({"server": "http://a.test", "certificate-authority": "ca.crt"}, b"http://a.test"),
    ],
    ids=["file", "data", "no CA", "http"],
)
def test_the_fingerprint_is_a_hash_of_the_server_and_its_ca(cluster, seed, tmp_path):
    (tmp_path / "ca.crt").write_bytes(b"\n" + PEM + b"\n")
    config = {
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": cluster}],
    }
    (tmp_path / "config").write_text(json.dumps(config).replace("DATA", base64.b64encode(PEM + b"\n").decode()))

    assert log_in(str(tmp_path / "config"), "a").fingerprint == hashlib.sha256(seed).hexdigest()[:32]
