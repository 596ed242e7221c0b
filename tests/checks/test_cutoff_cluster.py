"""Passwords that real Helm draws again or keeps, and the advice that puts one back."""

import base64
import json
import re
import shlex

import pytest

from sandbox.client import path
from sandbox.helm import CommandFailed, kubectl
from tests.commands.test_plan import plan, risks
from tests.support.arrange import config_map
from tests.support.dependencies import add_volumes, bound, database
from tests.support.revisions import ALL_KEYS, b64, reading

BY_HAND = json.dumps({"data": {"password": b64("Xk3v9QpLm2")}})
SECRETS = """
{{- $kept := (lookup "v1" "Secret" .Release.Namespace "kept").data | default dict }}
apiVersion: v1
kind: Secret
metadata: {name: kept}
data: {password: {{ $kept.password | default (randAlphaNum 20 | b64enc) }} }
---
apiVersion: v1
kind: Secret
metadata: {name: db}
data:
  password: {{ .Values.password | default (randAlphaNum 20) | b64enc }}
  passwd: {{ htpasswd "admin" "admin" | b64enc }}
  session-key: {{ randAlphaNum 20 | b64enc }}
{{- range .Values.objects }}
---
{{ toYaml . }}
{{- end }}
"""


@pytest.fixture
def chart(tmp_path):
    (tmp_path / "db/templates").mkdir(parents=True)
    (tmp_path / "db/Chart.yaml").write_text("{apiVersion: v2, name: db, version: 1.0.0}")
    (tmp_path / "db/templates/all.yaml").write_text(SECRETS)
    return tmp_path / "db"


def test_a_regenerated_password_is_put_back_by_the_advice(helm, guardian, client, plane, namespace, chart, tmp_path):
    add_volumes(client, namespace, 1)
    values = {"objects": [database(namespace, 1, container=ALL_KEYS | reading("kept"))]}
    helm.install("app", chart=chart, values=values)
    bound(client, namespace, "data-db-0")
    first = client.get(path("secrets", namespace, "db"))["data"]["password"]
    kubectl(plane, "patch", "secret", "kept", "-n", namespace, "-p", BY_HAND)
    for _ in range(2):
        helm.upgrade("app", chart=chart, values=values)

    outcome = guardian.check()
    finding = outcome.only("DataCutOff")
    assert (finding["cause"], finding["severity"], outcome.code) == ("secret-regenerated", "warning", 1)
    assert finding["message"].startswith(f"Revision 2 changed password in Secret {namespace}/db,")
    stored = b"".join(file.read_bytes() for file in (tmp_path / "state").rglob("*") if file.is_file())
    password = base64.b64decode(first).decode()
    assert not any(form in outcome.stdout or form.encode() in stored for form in (first, password))

    old = re.search(r"(?m)^  password: (\S+)", helm.run(*shlex.split(finding["hint"])[1:]))[1]
    helm.upgrade("app", chart=chart, values=values | {"password": base64.b64decode(old).decode()})
    assert client.get(path("secrets", namespace, "db"))["data"]["password"] == first
    guardian.check().assert_quiet()


HOOKS = """
{{- range $name, $events := dict "db" "pre-install,pre-upgrade" "once" "pre-install" }}
---
apiVersion: v1
kind: Secret
metadata: {name: {{ $name }}, annotations: {helm.sh/hook: "{{ $events }}"}}
data: {APP_SECRET: {{ randAlphaNum 20 | b64enc }} }
{{- end }}
{{- range .Values.objects }}
---
{{ toYaml . }}
{{- end }}
"""
KEPT = """
{{- range $name, $annotations := dict "hook" "{helm.sh/hook: 'pre-install,pre-upgrade'}" "plain" "{}" }}
{{- $kept := (lookup "v1" "Secret" $.Release.Namespace $name).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata: {name: {{ $name }}, annotations: {{ $annotations }} }
data: {password: {{ get $.Values $name | b64enc | default $kept.password | default (randAlphaNum 20 | b64enc) }} }
{{- end }}
"""


def test_a_password_that_lookup_keeps_is_silent_whoever_chose_it(helm, guardian, client, plane, namespace, chart):
    def planned(*flags):
        words = "upgrade", "app", str(chart), "--reuse-values", *flags
        return risks(plan(guardian, helm, *words))

    (chart / "templates/all.yaml").write_text(HOOKS)
    (chart / "charts/sub/templates").mkdir(parents=True)
    (chart / "charts/sub/Chart.yaml").write_text("{apiVersion: v2, name: sub, version: 1.0.0}")
    (chart / "charts/sub/templates/kept.yaml").write_text(KEPT)
    add_volumes(client, namespace, 1)
    keys = {"once": "APP_SECRET", "hook": "password", "plain": "password"}
    variables = [each for name, key in keys.items() for each in reading(name, key, f"{name}_password")["env"]]
    app = database(namespace, 1, container=ALL_KEYS | {"env": variables})
    helm.install("app", chart=chart, values={"objects": [app]})
    bound(client, namespace, "data-db-0")

    kubectl(plane, "patch", "secret", "hook", "-n", namespace, "-p", BY_HAND)
    refused = config_map("refused") | {"data": {"not a key": ""}}
    with pytest.raises(CommandFailed):
        helm.upgrade("app", chart=chart, values={"objects": [app, refused], "sub": {"plain": "chosen once"}})
    assert planned() == {("secret-regenerated", "db")}
    assert planned("--no-hooks") == set()

    helm.upgrade("app", chart=chart, values={"objects": [app]})
    kept = [client.get(path("secrets", namespace, name))["data"]["password"] for name in ("hook", "plain")]
    assert kept == [b64("Xk3v9QpLm2"), b64("chosen once")]
    guardian.check().assert_quiet()
