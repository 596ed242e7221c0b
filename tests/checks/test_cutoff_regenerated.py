"""Passwords that a deploy has drawn again, and the changes that only look like that."""

import base64
import json
import random
import re
import shlex

import pytest

from sandbox.client import path
from sandbox.helm import kubectl
from tests.support.dependencies import add_volumes, bound, database, workload
from tests.support.revisions import DATA, db, harms, made, rev, told


def b64(value):
    return base64.b64encode(value.encode()).decode()


def secret(name="db", **data):
    encoded = {key: b64(value) for key, value in data.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": encoded}


def reading(name="db", key="password", variable="DB_PASSWORD"):
    return {"env": [{"name": variable, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}}]}


ALL_KEYS = {"envFrom": [{"secretRef": {"name": "db"}}]}
BY_HAND = {"managedFields": [{"manager": "kubectl-patch", "fieldsV1": {"f:data": {"f:password": {}}}}]}


def with_password(value, **record):
    return rev(secret(password=value), db(container=reading()), **record)


A, B, C = "Xk3v9QpLm2", "Zr8t1WcYn5", "Hd6s4JbUe7"


@pytest.mark.parametrize(
    ("old", "new", "reader"),
    [
        (secret(password=A), secret(password=B), {"container": reading()}),
        (secret(password=A), secret(password=B), {"container": ALL_KEYS}),
        (secret(password=A), secret(password=B), {"pod": {"volumes": [{"secret": {"secretName": "db"}}]}}),
        (
            secret(password=A),
            secret(password=B),
            {"pod": {"volumes": [{"projected": {"sources": [{"secret": {"name": "db"}}]}}]}},
        ),
        (secret(root=A), secret(root=B), {"container": reading(key="root")}),
        *(
            (secret(**{key: A}), secret(**{key: B}), {"container": ALL_KEYS})
            for key in ("admin-token", "erlang-cookie", "accesskey", "root", "ENCRYPTION_SECRET")
        ),
        (secret(password="chosen once"), secret(password=B), {"container": ALL_KEYS}),
        (secret(KRAFT_CLUSTER_ID=A), secret(KRAFT_CLUSTER_ID=B), {"container": ALL_KEYS}),
        (secret(ENCRYPTION_KEY=A), secret(ENCRYPTION_KEY=B), {"container": ALL_KEYS}),
        (
            *(secret() | {"stringData": {"password": each}} for each in (A, B)),
            {"container": ALL_KEYS},
        ),
        (secret(ini=f"a = 1\nSECRET_KEY = {A}"), secret(ini=f"a = 2\nSECRET_KEY = {B}"), {"container": ALL_KEYS}),
    ],
)
def test_a_regenerated_password_is_found_however_it_is_read(old, new, reader):
    results = harms([rev(old, db(**reader)), rev(new, db(**reader))], DATA)
    assert told(results) == [("db", 1, 2)]
    assert not any(form in repr(results) for value in (A, B) for form in (value, b64(value)))


@pytest.mark.parametrize(
    ("key", "form"),
    [
        *((key, "{}") for key in ("session-key", "JWT_KEY", "CSRF_KEY", "redis-password", "keystore-password")),
        *((key, "{}") for key in ("REGISTRY_HTTP_SECRET", "JOBSERVICE_SECRET", "secret")),  # Harbor's
        ("server.key", "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----"),
        ("ca.key", "LS0tLS1CRUdJTi{}"),
        ("passwd", "admin:$2a$10${}"),
        ("password", "$argon2id$v=19${}"),
        ("password", "{{SSHA}}{}"),
        ("db.conf", "password_encryption = {0}\nkey: {0}\npassword: /run/{0}"),
        ("passwords.yaml", "password: fixed\nbuild: {}"),
    ],
)
def test_what_no_data_depends_on_may_change_at_each_render(key, form):
    records = [rev(secret(**{key: form.format(value)}), db(container=ALL_KEYS)) for value in (A, B)]
    assert harms(records, DATA) == ()


@pytest.mark.parametrize(
    ("old", "new"),
    [("true", "false"), ("info", "warn"), ("db-postgresql", "db-postgresql-primary"), ("2.10.1-r12", "2.11.0-r13")],
)
def test_a_setting_that_the_chart_changes_was_not_regenerated(old, new):
    assert harms([rev(secret(KEYCLOAK_OPTION=each), db(container=ALL_KEYS)) for each in (old, new)], DATA) == ()


PASSWORDS = {
    "an unrelated deploy follows": ([with_password(A), with_password(B), with_password(B)], [], (1, 2)),
    "regenerated twice": ([with_password(A), with_password(A), with_password(B), with_password(C)], [], (2, 3)),
    "another value changed": ([with_password(A), with_password(B, values={"tag": "2", "replicas": 3})], [], (1, 2)),
    "the user's was left out": ([with_password(A, values={"password": A}), with_password(B)], [], (1, 2)),
    "after a chosen one": ([with_password(A), with_password(B, values={"p": B}), with_password(C)], [], (2, 3)),
    "the wrong one is pinned": ([with_password(A), with_password(B), with_password(B, values={"p": B})], [], (1, 2)),
    "a rollback to a wrong one": ([*map(with_password, (A, B, C)), with_password(B, rollback_to=2)], [], (1, 2)),
    "another password was chosen": (
        [with_password(A), rev(secret(password=B, other=C), db(container=reading()), values={"mailPassword": C})],
        [],
        (1, 2),
    ),
    "kept by lookup": ([with_password(A), with_password(A)], [], None),
    "chosen": ([with_password(A), with_password(B, values={"auth": {"password": B}})], [], None),
    "chosen in base64": ([with_password(A), with_password(B, values={"extra": [{"x": b64(B)}]})], [], None),
    "chosen as a number": ([with_password(A), with_password("123456", values={"pin": 123456})], [], None),
    "derived from a chosen one": ([with_password(A), with_password(B, values={"masterPassword": C})], [], None),
    "supplied again": ([with_password(A), with_password(B), with_password(A, values={"p": A})], [], None),
    "rolled back": ([with_password(A), with_password(B), with_password(A, rollback_to=1)], [], None),
    "put back by hand": ([with_password(A), with_password(B)], [secret(password=A)], None),
    "rotated by hand, then looked up": (
        [with_password(A), with_password(B)],
        [secret(password=B) | {"metadata": {"name": "db", **BY_HAND}}],
        None,
    ),
    "the claim is younger": ([with_password(A), with_password(B)], [made("data-db-0", 2)], None),
    "the claim is not bound": ([with_password(A), with_password(B)], [made("data-db-0", phase="Pending")], None),
    "only a stateless workload reads it": (
        [rev(secret(password=each), db(), workload("Deployment", "web", container=reading())) for each in (A, B)],
        [],
        None,
    ),
    "another key is read": (
        [rev(secret(password=A, passphrase=each), db(container=reading())) for each in (B, C)],
        [],
        None,
    ),
}


@pytest.mark.parametrize("case", PASSWORDS)
def test_a_password_is_cut_off_only_if_nobody_chose_it_and_the_data_is_older(case):
    records, live, revisions = PASSWORDS[case]
    assert told(harms(records, DATA, *live)) == ([("db", *revisions)] if revisions else [])


@pytest.mark.parametrize("seed", range(20))
def test_any_history_is_reported_exactly_while_the_data_lacks_the_password(seed):
    rng, values, known, records = random.Random(seed), [A], {A}, [with_password(A)]
    for _ in range(6):
        step, fresh = rng.choice(["keep", "regenerate", "choose", "roll back"]), rng.randbytes(8).hex()
        target = rng.randrange(len(values))
        values.append({"keep": values[-1], "roll back": values[target]}.get(step, fresh))
        record = {"choose": {"values": {"password": fresh}}, "roll back": {"rollback_to": target + 1}}.get(step, {})
        records.append(with_password(values[-1], **record))
        known |= {fresh} if step == "choose" else set()
        results = harms(records, DATA)
        assert [values[harm.before - 1] in known for harm in results] == [True] * (values[-1] not in known)


def test_a_password_is_followed_into_a_renamed_secret():
    renamed = rev(secret("new", password=B), db(container=reading("new")))
    assert told(harms([with_password(A), renamed], DATA)) == [("new", 1, 2)]


@pytest.mark.parametrize(
    ("last", "lasts"),
    [
        (with_password(C), True),
        (with_password(A, values={"password": A}), False),
        (with_password(A, rollback_to=1), False),
    ],
)
def test_the_harm_outlasts_the_sound_revisions_record_until_it_is_undone(last, lasts):
    first = [with_password(A), with_password(B)]
    before = harms(first, DATA)
    assert len(before) == 1
    assert harms([*first, last], DATA, pruned=1, known=before) == (before if lasts else ())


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
    kubectl(plane, "patch", "secret", "kept", "-n", namespace, "-p", json.dumps({"data": {"password": b64(A)}}))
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
