"""Passwords that a deploy has drawn again, and the changes that only look like that."""

import base64
import json
import random
import re
import shlex

import pytest

from guardian.checks.cutoff.check import find
from guardian.helm.change import Change, Revision
from sandbox.client import path
from sandbox.helm import CommandFailed, kubectl
from tests.commands.test_plan import plan, risks
from tests.support.arrange import config_map
from tests.support.dependencies import add_volumes, bound, database, workload
from tests.support.revisions import DATA, db, harms, identify, locate, made, rev, told
from tests.support.scenario import T0


def b64(value):
    return base64.b64encode(value.encode()).decode()


def secret(name="db", **data):
    encoded = {key: b64(value) for key, value in data.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": encoded}


def reading(name="db", key="password", variable="DB_PASSWORD"):
    return {"env": [{"name": variable, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}}]}


ALL_KEYS = {"envFrom": [{"secretRef": {"name": "db"}}]}
BY_HAND = {"managedFields": [{"manager": "kubectl-patch", "fieldsV1": {"f:data": {"f:password": {}}}}]}


def mounted(source, path="/secrets", **use):
    """Returns the arguments of a workload that mounts a volume."""
    mounts = [{"name": "s", "mountPath": path, **use}]
    return {"pod": {"volumes": [{"name": "s", **source}]}, "container": {"volumeMounts": mounts}}


def files(name="db", **paths):
    return {"secret": {"secretName": name, "items": [{"key": key, "path": path} for key, path in paths.items()]}}


def with_password(value, **record):
    return rev(secret(password=value), db(container=reading()), **record)


A, B, C = "Xk3v9QpLm2", "Zr8t1WcYn5", "Hd6s4JbUe7"


@pytest.mark.parametrize(
    ("old", "new", "reader"),
    [
        (secret(password=A), secret(password=B), {"container": reading()}),
        (secret(password=A), secret(password=B), {"container": ALL_KEYS}),
        (secret(password=A), secret(password=B), mounted(files())),
        (secret(password=A), secret(password=B), mounted({"projected": {"sources": [{"secret": {"name": "db"}}]}})),
        (secret(root=A), secret(root=B), {"container": reading(key="root")}),
        *(
            (secret(**{key: A}), secret(**{key: B}), {"container": ALL_KEYS})
            for key in ("admin-token", "erlang-cookie", "accesskey", "root", "ENCRYPTION_SECRET")
        ),
        *(
            (secret(**{key: "chosen once"}), secret(**{key: B}), {"container": ALL_KEYS})
            for key in (
                *("APP_SECRET", "graylog-password-secret", "OTP_SECRET", "NODE_RED_CREDENTIAL_SECRET"),
                *("KEY_VAULTS_SECRET", "PAYLOAD_SECRET", "SECRET_KEY_BASE", "secretsSystem", "SECRETS_CIPHER"),
            )
        ),
        (secret(secret=A), secret(secret=B), {"container": reading(key="secret", variable="APP_SECRET")}),
        *(
            (*(secret(conf=f"a: 1\n{setting}: {each}") for each in (A, B)), {"container": ALL_KEYS})
            for setting in ("db_key_base", "password_secret", "credentialSecret")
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
        *((key, "{}") for key in ("haSharedSecret", "NEXTAUTH_SECRET", "cookie-secret", "secretsCookie")),
        *((key, "{}") for key in ("APP_SESSION_SECRET", "JWT_APP_SECRET", "client-secret", "WEBHOOK_SECRET")),
        ("config.yml", "http:\n  secret: {}"),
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


def test_a_shared_secret_may_change_whatever_its_file_is_called():
    assert harms([rev(secret(secret=each), db(**mounted(files(secret="shared")))) for each in (A, B)], DATA) == ()


def test_a_file_that_names_another_secret_has_no_new_password():
    records = [rev(secret(conf=f"a: 1\npasswordSecret: {name}"), db(container=ALL_KEYS)) for name in ("db", "db-auth")]
    assert harms(records, DATA) == ()


ENV, NEW_KEY = {"container": reading()}, {"container": reading(key="new")}
# The Secret and key after the upgrade, and how the pods read the password before and after it.
RENAMES = {
    "the Secret": ("other", "password", ENV, {"container": reading("other")}),
    "the key": ("db", "new", ENV, NEW_KEY),
    "both": ("other", "new", ENV, {"container": reading("other", "new")}),
    "the variable": ("db", "password", ENV, {"container": reading(variable="PGPASSWORD")}),
    "to envFrom": ("db", "PASSWORD", ENV, {"container": {"envFrom": [{"prefix": "DB_", "secretRef": {"name": "db"}}]}}),
    "to a file": ("db", "password", ENV, mounted(files())),
    "a file's Secret": ("other", "password", mounted(files()), mounted(files("other"))),
    "a file's key": ("db", "new", mounted(files()), mounted(files(new="password"))),
    "a subPath": ("db", "new", mounted(files()), mounted(files(), "/secrets/password", subPath="new")),
    "a file's folder": ("db", "password", mounted(files()), mounted(files(), "/run")),
}


@pytest.mark.parametrize("case", RENAMES)
def test_a_password_is_followed_through_a_rename(case):
    name, key, old_reader, new_reader = RENAMES[case]

    def renamed(value, **record):
        return rev(secret(name, **{key: value}), db(**new_reader), **record)

    first = rev(secret(password=A), db(**old_reader))
    (harm,) = harms([first, renamed(B)], DATA)
    assert (harm.object.name, harm.names, harm.before, harm.revision) == (name, (key,), 1, 2)
    assert harms([first, renamed(A)], DATA) == ()
    assert harms([first, renamed(B, values={"p": B})], DATA) == ()
    assert harms([first, renamed(B), renamed(A)], DATA) == ()


def test_a_variable_may_be_pointed_at_a_password_that_was_there():
    assert harms([rev(secret(password=A, new=B), db(**reader)) for reader in (ENV, NEW_KEY)], DATA) == ()


def test_a_new_container_may_use_the_same_variable_for_its_own_password():
    sidecar = {"initContainers": [{"name": "exporter", **reading(key="new")}]}
    assert harms([with_password(A), rev(secret(password=A, new=B), db(**ENV, pod=sidecar))], DATA) == ()


def test_a_key_that_is_not_mounted_is_not_read():
    reader = mounted(files(), "/secrets/user", subPath="user")
    assert harms([rev(secret(user="app", password=each), db(**reader)) for each in (A, B)], DATA) == ()


def hooked(value, events="pre-install,pre-upgrade", phase="Succeeded", **record):
    hook = {"kind": "Secret", "path": "db/templates/hook.yaml", "manifest": json.dumps(secret(password=value))}
    return rev(db(**ENV), hooks=[hook | {"events": events.split(","), "last_run": {"phase": phase}}], **record)


def live_hook(value, manager="helm"):
    fields = {"f:data": {"f:password": {}}, "f:metadata": {"f:annotations": {"f:helm.sh/hook": {}}}}
    metadata = {"name": "db", "managedFields": [{"manager": manager, "fieldsV1": fields}]}
    return secret(password=value) | {"metadata": metadata}


def looking_up(template):
    return {"templates": [{"name": f"templates/{template}", "data": b64('{{ lookup "v1" "Secret" "a" "b" }}')}]}


AT_INSTALL = [hooked(A, "pre-install"), hooked(B, "pre-install", phase="")]
HOOKS = {
    "each upgrade runs it": ([hooked(A), hooked(B)], live_hook(B), (1, 2)),
    "under Flux": ([hooked(A), hooked(B)], live_hook(B, "helm-controller"), (1, 2)),
    "a rollback does not run it": ([hooked(A), hooked(B), hooked(A, rollback_to=1)], live_hook(B), (1, 2)),
    "then --no-hooks": ([hooked(A), hooked(B), hooked(C, phase="")], live_hook(B), (1, 2)),
    "upgrades begin to run it": ([*AT_INSTALL, hooked(C)], live_hook(C), (1, 3)),
    "another template has lookup": ([hooked(A), hooked(B, chart=looking_up("other.yaml"))], live_hook(B), (1, 2)),
    "only an install runs it": (AT_INSTALL, live_hook(A), None),
    "--no-hooks": ([hooked(A), hooked(B, phase="")], live_hook(A), None),
    "kept": ([hooked(A), hooked(A)], live_hook(A), None),
    "chosen": ([hooked(A), hooked(B, values={"p": B})], live_hook(B), None),
    "chosen, then left": ([hooked(A), hooked(B, values={"p": B}), hooked(A, rollback_to=1)], live_hook(B), None),
    "a rollback runs it": ([hooked(A), hooked(B), hooked(A, "pre-rollback", rollback_to=1)], live_hook(A), None),
    "put back by hand": ([hooked(A), hooked(B)], live_hook(A, "kubectl-patch"), None),
    "rotated by hand": (AT_INSTALL, live_hook(C, "kubectl-patch"), None),
    "rotated by hand, then looked up": ([hooked(A), hooked(B, chart=looking_up("hook.yaml"))], live_hook(B), None),
    "looked up by a helper": ([hooked(A), hooked(B, chart=looking_up("_helpers.tpl"))], live_hook(B), None),
    "deleted after its run": ([hooked(A), hooked(B)], secret("other"), None),
}


@pytest.mark.parametrize("case", HOOKS)
def test_a_hook_counts_with_the_value_that_its_last_run_left(case):
    records, live, revisions = HOOKS[case]
    assert told(harms(records, DATA, live)) == ([("db", *revisions)] if revisions else [])


@pytest.mark.parametrize(("left", "lasts"), [(B, True), (A, False)])
def test_a_rollback_to_a_pruned_revision_ends_the_harm_only_if_it_ran_the_hook(left, lasts):
    records = [hooked(A), hooked(B), hooked(A, rollback_to=1)]
    before = harms(records[:2], DATA, live_hook(B))
    assert harms(records, DATA, live_hook(left), pruned=1, known=before) == (before if lasts else ())


@pytest.mark.parametrize(("events", "expected"), [("pre-install,pre-upgrade", [("db", 1, 2)]), ("pre-install", [])])
def test_a_dry_run_counts_only_the_hooks_that_it_would_run(events, expected):
    current = Revision(hooked(A, events) | {"version": 1}, locate, T0)
    target = Revision(hooked(B, events, phase="") | {"version": 2}, locate)
    assert told(find(Change(target, [current], {identify(each): each for each in (DATA, live_hook(A))}))) == expected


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


HOOK = """
{{- range $name, $events := dict "db" "pre-install,pre-upgrade" "once" "pre-install" }}
---
apiVersion: v1
kind: Secret
metadata: {name: {{ $name }}, annotations: {helm.sh/hook: "{{ $events }}"}}
data: {APP_SECRET: {{ $.Values.password | default (randAlphaNum 20) | b64enc }} }
{{- end }}
{{- range .Values.objects }}
---
{{ toYaml . }}
{{- end }}
"""


def test_a_hooks_secret_stays_regenerated_when_its_upgrade_is_rolled_back(helm, guardian, client, namespace, chart):
    def planned(*flags):
        words = "upgrade", "app", str(chart), "--reuse-values", *flags
        return risks(plan(guardian, helm, *words))

    (chart / "templates/all.yaml").write_text(HOOK)
    add_volumes(client, namespace, 1)
    app = database(namespace, 1, container=ALL_KEYS | reading("once", "APP_SECRET"))
    helm.install("app", chart=chart, values={"objects": [app]})
    bound(client, namespace, "data-db-0")
    first = client.get(path("secrets", namespace, "db"))["data"]["APP_SECRET"]
    assert planned() == {("secret-regenerated", "db")}
    assert planned("--no-hooks") == set()

    refused = config_map("refused") | {"data": {"not a key": ""}}
    with pytest.raises(CommandFailed):
        helm.upgrade("app", chart=chart, values={"objects": [app, refused]})
    helm.run("rollback", "app", "1")
    finding = guardian.check().only("DataCutOff")
    assert finding["message"].startswith(f"Revision 2 changed APP_SECRET in Secret {namespace}/db,")
    assert first in helm.run(*shlex.split(finding["hint"])[1:])

    helm.upgrade("app", chart=chart, values={"objects": [app], "password": base64.b64decode(first).decode()})
    guardian.check().assert_quiet()
