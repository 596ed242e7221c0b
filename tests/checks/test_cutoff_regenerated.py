"""Passwords that a deploy has drawn again, and the changes that only look like that."""

import json
import random

import pytest

from guardian.checks.cutoff.check import find
from guardian.helm.change import Change, Revision
from tests.support.dependencies import workload
from tests.support.revisions import ALL_KEYS, DATA, b64, db, harms, identify, locate, made, reading, rev, told
from tests.support.scenario import T0


def secret(name="db", **data):
    encoded = {key: b64(value) for key, value in data.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": encoded}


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
        ("config-checksum", "{}"),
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
    ("key", "old", "new"),
    [
        ("KEYCLOAK_OPTION", "true", "false"),
        ("KEYCLOAK_OPTION", "info", "warn"),
        ("KEYCLOAK_OPTION", "db-postgresql", "db-postgresql-primary"),
        ("KEYCLOAK_OPTION", "2.10.1-r12", "2.11.0-r13"),
        ("ALLOW_EMPTY_PASSWORD", "yes", "no"),
        ("conf", "a = 1\nrequire_password = False", "a = 1\nrequire_password = True"),
        ("conf", "a: 1\nmax_keys: 100", "a: 1\nmax_keys: 1000"),
        ("conf", f"db:\n  password: {A}", f"db:\n  password: {A}\nmail:\n  password: {B}"),
    ],
)
def test_a_setting_that_the_chart_changes_or_adds_was_not_regenerated(key, old, new):
    assert harms([rev(secret(**{key: each}), db(container=ALL_KEYS)) for each in (old, new)], DATA) == ()


def failed(value, **values):
    return with_password(value, status="failed", values=values)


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
    "drawn in a failed upgrade, then looked up": ([with_password(A), failed(B), with_password(B)], [], (1, 3)),
    "another was chosen in a failed upgrade": ([with_password(A), failed(C, p=C), with_password(B)], [], (1, 3)),
    "the wrong one is pinned in vain": ([*map(with_password, (A, B)), failed(B, p=B), with_password(B)], [], (1, 2)),
    "chosen in a failed upgrade, then looked up": ([with_password(A), failed(B, p=B), with_password(B)], [], None),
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
    hook = {"kind": "Secret", "manifest": json.dumps(secret(password=value))}
    return rev(db(**ENV), hooks=[hook | {"events": events.split(","), "last_run": {"phase": phase}}], **record)


@pytest.mark.parametrize(
    "records",
    [
        [hooked(A), hooked(B)],
        [hooked(A), hooked(B, status="failed", values={"p": B}), hooked(A, rollback_to=1)],
        [with_password(A), hooked(B)],
    ],
    ids=["rotated by hand, then looked up", "chosen in a failed upgrade", "it became a hook"],
)
def test_a_hook_that_has_run_may_have_kept_a_persons_password(records):
    assert harms(records, DATA, secret(password=B)) == ()


def test_a_password_is_followed_from_a_hook_into_the_manifest():
    assert told(harms([hooked(A), with_password(B)], DATA)) == [("db", 1, 2)]


# The deployed revision, the dry run, the live password, and whether the deploy would replace it by chance.
DRY_RUNS = {
    "each upgrade runs the hook": (hooked(A), hooked(B, phase=""), A, True),
    "it overwrites one rotated by hand": (hooked(A), hooked(B, phase=""), C, True),
    "only an install runs the hook": (hooked(A, "pre-install"), hooked(B, "pre-install", phase=""), A, False),
    "chosen": (hooked(A), hooked(B, phase="", values={"p": B}), A, False),
    "the hook looks it up": (hooked(A), hooked(B, phase=""), B, False),
    "the manifest looks up what a failed upgrade left": (with_password(A), with_password(B), B, False),
    "a rollback": (hooked(A), hooked(B, rollback_to=1), A, False),
}


@pytest.mark.parametrize("case", DRY_RUNS)
def test_a_dry_run_counts_only_what_it_would_overwrite(case):
    old, new, live, is_found = DRY_RUNS[case]
    current, target = Revision(old | {"version": 2}, locate, T0), Revision(new | {"version": 3}, locate)
    change = Change(target, [current], {identify(each): each for each in (DATA, secret(password=live))})
    assert told(find(change)) == [("db", 2, 3)] * is_found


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
