"""Releases that a deploy has cut off from their data, and the deploys that only look like that."""

import base64
import json
import random
import re
import shlex
import time
from dataclasses import replace

import pytest

from guardian.checks.cutoff import COMPARISON
from guardian.core.harm import Harms
from guardian.core.ids import ObjectId, group_of
from guardian.core.times import format_time
from guardian.core.view import Unseen
from guardian.helm.change import Change, Revision
from sandbox.client import path
from sandbox.helm import kubectl
from sandbox.waiting import wait_until
from tests.support.arrange import grant, user
from tests.support.dependencies import add_volumes, bound, claim, database, found, mounting, workload
from tests.support.rollouts import wait_for_rollouts
from tests.support.scenario import T0, Scenario, view


def b64(value):
    return base64.b64encode(value.encode()).decode()


def secret(name="db", **data):
    encoded = {key: b64(value) for key, value in data.items()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": encoded}


def reading(name="db", key="password", variable="DB_PASSWORD"):
    return {"env": [{"name": variable, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}}]}


ALL_KEYS = {"envFrom": [{"secretRef": {"name": "db"}}]}
BY_HAND = {"managedFields": [{"manager": "kubectl-patch", "fieldsV1": {"f:data": {"f:password": {}}}}]}


def db(name="db", replicas=1, **spec):
    return database("disk", replicas, name, **spec)


def app(claim_name, name="app"):
    return mounting(name, {"persistentVolumeClaim": {"claimName": claim_name}})


def locate(declared):
    return ObjectId(group_of(declared.api_version), declared.kind, "edge", declared.name)


def identify(body):
    return ObjectId(group_of(body["apiVersion"]), body["kind"], "edge", body["metadata"]["name"])


def rev(*objects, values=None, rollback_to=None):
    info = {"description": f"Rollback to {rollback_to}" if rollback_to else "Upgrade complete"}
    return {"manifest": "\n---\n".join(map(json.dumps, objects)), "config": values, "info": info}


def with_password(value, **record):
    return rev(secret(password=value), db(container=reading()), **record)


def made(name, in_revision=1, phase="Bound", **spec):
    """Returns a live claim."""
    metadata = {"name": name, "creationTimestamp": format_time(T0 + 100 * in_revision + 1)}
    return claim(name, **spec) | {"metadata": metadata, "status": {"phase": phase}}


def harms(records, *live, pruned=0, known=(), failures=()):
    """Compares as the read stage does. The newest manifest is live, and so are these objects."""
    *history, after = (Revision(each | {"version": n}, locate, T0 + 100 * n) for n, each in enumerate(records, 1))
    change = Change(after, history[pruned:], failures=failures)
    read = {*COMPARISON.reads(change), *(obj for harm in known for obj in (harm.object, *harm.related))}
    cluster = {**after.manifest.objects, **{identify(body): body for body in live}}
    seen = {obj: body for obj, body in cluster.items() if obj in read or obj._replace(name="") in read}
    return COMPARISON.harms(replace(change, live=seen), Harms(known))


def told(results):
    return [(harm.object.name, harm.before, harm.revision) for harm in results]


DATA = made("data-db-0")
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


def pod(label, claim_name):
    spec = {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": claim_name}}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "labels": {"app": label}}, "spec": spec}


RENAMED, FRESH, STRANDED = [rev(db()), rev(db("pg"))], made("data-pg-0", 2), [("data-db-0", 1, 2)]
OTHER_TEMPLATE = db(container={"volumeMounts": [{"name": "disk", "mountPath": "/d"}]})
OTHER_TEMPLATE["spec"]["volumeClaimTemplates"] = [claim("disk")]
CLAIMS = {
    "a StatefulSet is renamed": (RENAMED, [FRESH], STRANDED),
    "its old pod has yet to go": (RENAMED, [FRESH, pod("db", "data-db-0")], STRANDED),
    "an unrelated deploy follows": ([*RENAMED, rev(db("pg"))], [FRESH], STRANDED),
    "its claim template is renamed": (
        [rev(db(container={"volumeMounts": [{"name": "data", "mountPath": "/d"}]})), rev(OTHER_TEMPLATE)],
        [made("disk-db-0", 2)],
        STRANDED,
    ),
    "a Deployment gets another claim": ([rev(app("data-db-0")), rev(app("data-pg-0"))], [FRESH], STRANDED),
    "renamed twice": (
        [*RENAMED, rev(db("sql"))],
        [FRESH, made("data-sql-0", 3)],
        [("data-pg-0", 2, 3), *STRANDED],
    ),
    "scaled down": ([rev(db(replicas=2)), rev(db(replicas=1))], [made("data-db-1")], []),
    "scaled to zero": ([rev(db()), rev(db(replicas=0))], [], []),
    "removed": ([rev(db()), rev()], [], []),
    "another program takes its place": ([rev(db()), rev(db("pg", container={"image": "other:1"}))], [FRESH], []),
    "its twin stays": ([rev(db(), db("pg")), rev(db("pg"))], [made("data-pg-0")], []),
    "rolled back": ([*RENAMED, rev(db(), rollback_to=1)], [FRESH], []),
    "renamed, with its claim": ([rev(db()), rev(app("data-db-0"))], [], []),
    "the new claim was prepared": (RENAMED, [made("data-pg-0", 1)], []),
    "the new claim is a clone": (RENAMED, [made("data-pg-0", 2, dataSource={"name": "data-db-0"})], []),
    "the old claim was never bound": (RENAMED, [FRESH, made("data-db-0", phase="Pending")], []),
    "the old workload is kept": (RENAMED, [FRESH, db()], []),
    "another release has taken it": (RENAMED, [FRESH, pod("other", "data-db-0")], []),
}


@pytest.mark.parametrize("case", CLAIMS)
def test_a_claim_is_stranded_only_if_its_program_now_runs_on_a_new_one(case):
    records, live, expected = CLAIMS[case]
    assert told(harms(records, DATA, *live)) == expected


def test_a_claim_that_a_failed_attempt_made_was_not_prepared():
    assert told(harms(RENAMED, DATA, made("data-pg-0", 1.5), failures=[(T0 + 150, T0 + 200)])) == STRANDED


@pytest.mark.parametrize(
    ("first", "last", "lasts"),
    [
        (RENAMED, rev(db("pg")), True),
        (RENAMED, rev(db()), False),
        ([with_password(A), with_password(B)], with_password(C), True),
        ([with_password(A), with_password(B)], with_password(A, values={"password": A}), False),
        ([with_password(A), with_password(B)], with_password(A, rollback_to=1), False),
    ],
)
def test_a_harm_outlasts_the_sound_revisions_record_until_it_is_undone(first, last, lasts):
    before = harms(first, DATA, FRESH)
    assert len(before) == 1
    assert harms([*first, last], DATA, FRESH, pruned=1, known=before) == (before if lasts else ())


@pytest.mark.parametrize("unread", [Unseen.UNKNOWN, Unseen.SKIPPED])
def test_a_comparison_that_could_not_be_made_resolves_nothing(unread):
    scenario, harm = Scenario(), harms(RENAMED, DATA, FRESH)
    for outcome in (harm, unread):
        assert scenario.see(view("superseded", "deployed", harms={"cutoff": outcome})) == {"DataCutOff": "firing"}
    assert scenario.see(view("superseded", "deployed", harms={"cutoff": ()})) == {}


ALL_BUT_PODS = "secrets configmaps services deployments statefulsets daemonsets cronjobs persistentvolumeclaims"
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


def test_a_stranded_claim_stays_in_sight_until_it_is_used_again_or_accepted(
    any_helm, guardian, client, plane, namespace, chart
):
    def deploy(name, *flags):
        any_helm.upgrade("app", "--install", *flags, chart=chart, values={"objects": [database(namespace, 1, name)]})
        bound(client, namespace, f"data-{name}-0")

    add_volumes(client, namespace, 3)
    stranded = {("DataCutOff", "data-db-0", "claim-stranded")}
    deploy("db")
    installed = time.time()
    deploy("pg")
    assert found(guardian.check()) == stranded
    listed = guardian.run("explain", "app", "-o", "json").json["dependencies"]
    assert {each["name"]: each["state"] for each in listed} == {"data-db-0": "stranded", "data-pg-0": "healthy"}

    grant(client, namespace, user("carol"), (ALL_BUT_PODS, "list"))
    blind = guardian.using(plane.kubeconfig("carol")).check()
    assert ("pods", ["DataCutOff"]) in [(g["missingRight"]["resource"], g["checks"]) for g in blind.json["unknown"]]

    deploy("pg", "--history-max=2")
    assert len(any_helm.records("app")) == 2
    assert found(guardian.check()) == stranded
    wait_until(lambda: time.time() >= int(installed) + 1)  # Creation times are whole seconds.
    deploy("db")
    guardian.check().assert_quiet()

    deploy("sql")
    assert found(guardian.check()) == stranded
    assert guardian.run("forget", "app").stdout.startswith(f"Accepted DataCutOff of {namespace}/app.")
    accepted = [entry["message"] for entry in guardian.history("app") if entry["event"] == "accepted"]
    assert accepted == [f"DataCutOff on PersistentVolumeClaim {namespace}/data-db-0 was accepted."]
    guardian.check().assert_quiet()


def test_a_daemon_sees_the_harm_and_its_end_without_a_scan(any_helm, client, namespace, chart, proxy, run):
    add_volumes(client, namespace, 2)
    any_helm.install("app", chart=chart, values={"objects": [database(namespace, 1)]})
    bound(client, namespace, "data-db-0")
    daemon = run(kubeconfig=proxy.kubeconfig())
    any_helm.upgrade("app", chart=chart, values={"objects": [database(namespace, 1, "pg")]})
    wait_until(lambda: [each["check"] for each in daemon.report()["findings"]] == ["DataCutOff"])
    bound(client, namespace, "data-pg-0")
    wait_for_rollouts(client, namespace)
    daemon.settle()

    proxy.requests.clear()
    daemon.settle()
    assert proxy.requests
    assert [each for each in proxy.requests if "version in" in str(each.query)] == []  # No history is read again.

    client.delete(path("persistentvolumeclaims", namespace, "data-db-0"))
    wait_until(lambda: not daemon.report()["findings"])
