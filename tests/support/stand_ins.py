"""Kubeconfig entries for a stand-in credential plugin and a stand-in OIDC issuer."""

import base64
import json
from pathlib import Path

from sandbox.client import path
from sandbox.oidc_issuer import CLIENT_ID, CLIENT_SECRET

V1, V1BETA1 = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"
LONG_AGO = "2001-01-01T00:00:00Z"
EXPIRED_JWT = "e30.eyJleHAiOjF9.e30"  # Its claims are {"exp":1}.


class Plugin:
    """A shell script that runs `before`, and then prints the answer that the test last set."""

    def __init__(self, file: Path, before: str = "") -> None:
        self.file = file
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f'#!/bin/sh\necho run >> "$0.runs"\n{before}\ncat "$0.answer"\n')
        file.chmod(0o700)

    def answering(self, version=V1, **status):
        answer = {"apiVersion": version, "kind": "ExecCredential", "status": status}
        Path(f"{self.file}.answer").write_text(json.dumps(answer))
        return self

    @property
    def runs(self):
        log = Path(f"{self.file}.runs")
        return len(log.read_text().split()) if log.exists() else 0

    def entry(self, **fields):
        return {"exec": {"apiVersion": V1, "interactiveMode": "Never", "command": str(self.file), **fields}}


def key_pair(plane, user):
    """Returns the fields of a plugin's answer that hold a client certificate."""
    certificate, key = (
        base64.b64decode(data).decode() for data in plane.certificate_login(user, "system:masters").values()
    )
    return {"clientCertificateData": certificate, "clientKeyData": key}


def account_token(plane, namespace, name):
    """Returns a real JWT that the API server accepts."""
    plane.client.create(path("serviceaccounts", namespace), {"metadata": {"name": name}})
    return plane.client.create(path("serviceaccounts", namespace, f"{name}/token"), {"spec": {}})["status"]["token"]


def oidc_entry(plane, issuer, **changes):
    config = {
        "idp-issuer-url": issuer.url,
        "idp-certificate-authority": str(plane.authority_file),
        "client-id": CLIENT_ID,
        "client-secret": CLIENT_SECRET,
        "id-token": EXPIRED_JWT,
        "refresh-token": issuer.refresh_token,
    }
    config |= {name.replace("_", "-"): value for name, value in changes.items()}
    return {"auth-provider": {"name": "oidc", "config": config}}


def edit_cluster(kubeconfig: Path, **changes):
    config = json.loads(kubeconfig.read_text())
    config["clusters"][0]["cluster"] |= {name.replace("_", "-"): value for name, value in changes.items()}
    kubeconfig.write_text(json.dumps(config))
    return kubeconfig
