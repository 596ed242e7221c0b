import bz2
import gzip
import io
import json
import lzma
import tracemalloc
import zipfile
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardian.commands.explain import audit_events
from guardian.commands.explain.audit_events import AuditFilter
from guardian.commands.explain.audit_report import KnownRelease, build_report
from guardian.core.errors import GuardianError
from guardian.core.ids import ReleaseId
from guardian.core.times import format_time
from tests.support.command import Guardian

KUBECTL = {"userAgent": "kubectl/v1.34.0"}
CONTROLLER = "system:serviceaccount:kube-system:namespace-controller"


def event(user, verb, what, code=200, namespace="edge", **more):
    """`what` is a revision of the release ngf, or RESOURCE/NAME."""
    resource, name = ("secrets", f"sh.helm.release.v1.ngf.v{what}") if isinstance(what, int) else what.split("/")
    return {
        "level": "Metadata",
        "verb": verb,
        "user": {"username": user},
        "sourceIPs": ["192.0.2.1"],
        "userAgent": "Helm/3.19.0",
        "objectRef": {"resource": resource, "namespace": namespace, "name": name},
        "responseStatus": {"code": code},
        **more,
    }


def timed(*events):
    stamps = ({"auditID": str(n), "requestReceivedTimestamp": format_time(1.8e9 + n)} for n in range(len(events)))
    return [stamp | event for stamp, event in zip(stamps, events, strict=True)]


def log(events):
    return "".join(json.dumps(event) + "\n" for event in events)


def account(data, size=64):
    sieve = AuditFilter("ngf")
    sieve.read("log", io.BufferedReader(io.BytesIO(data), size))
    return build_report(ReleaseId("edge", "ngf"), sieve, KnownRelease())


INSTALL = event("alice", "create", 1), event("alice", "update", 1)
UNINSTALL = event("bob", "update", 1), event("bob", "delete", "services/web"), event("bob", "delete", 1)
SWEEP = event(CONTROLLER, "deletecollection", "secrets/")
EVENTS = timed(*INSTALL, *UNINSTALL)
LOG = log(EVENTS)


def drop(user, what, **more):
    return event(user, "delete", what, **KUBECTL, **more)


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(LOG[:100].encode()) + gzip.compress(LOG[100:].encode()),
        gzip.compress(LOG.encode("utf-16")),
        LOG.replace("\n", "\r\n").encode("utf-8-sig"),
        LOG.encode("utf-16-be"),
        bytes(100) + LOG.encode(),
        json.dumps(EVENTS, indent=0).encode(),
        json.dumps(EVENTS, indent=2).replace("},\n  {", "}, {").encode(),
        json.dumps({"kind": "EventList", "items": EVENTS}).encode(),
        log(reversed(EVENTS)).encode(),
        LOG.replace(": 200}", ": 200.0}").encode(),
        log([*EVENTS, *(event | {"responseStatus": None} for event in EVENTS), *EVENTS]).encode(),
    ],
    ids=[
        "gzip",
        "gzip-utf-16",
        "windows",
        "utf-16-be",
        "truncated",
        "unindented",
        "joined-braces",
        "list",
        "backwards",
        "floats",
        "stages",
    ],
)
def test_every_form_of_a_log_tells_the_same(data):
    found = account(data)
    assert (found.requests, found.files[0].bad_lines) == (account(LOG.encode()).requests, 0)
    assert (len(found.requests), found.removed.request.caller.user, found.files[0].cut_off) == (5, "bob", False)


@pytest.mark.parametrize(
    ("events", "removed"),
    [
        ([*UNINSTALL], ("uninstalled", "bob", False)),
        ([*UNINSTALL, *INSTALL], ("uninstalled", "bob", True)),
        ([*UNINSTALL, drop("eve", "namespaces/edge"), SWEEP], ("uninstalled", "bob", False)),
        ([UNINSTALL[0], event("bob", "delete", "deployments/web"), UNINSTALL[0]], ("uninstalled", "bob", False)),
        ([UNINSTALL[0], event("bob", "delete", "pods/helm-test"), UNINSTALL[0]], None),
        ([event | {"responseStatus": {"code": 403}} for event in UNINSTALL], None),
        ([event("alice", "create", 2), event("alice", "update", 2), event("alice", "delete", 1)], None),
        ([event("bob", "create", 2), drop("eve", 2, level="Request")], None),
        ([drop("eve", 1)], None),
        ([drop("eve", 1), drop("bob", 1, code=404)], ("records-deleted", "eve", False)),
        ([drop("eve", 1), *UNINSTALL], ("uninstalled", "bob", False)),
        ([drop("eve", 1, level="Request", requestURI="/x?dryRun=All")], None),
        ([drop("eve", 1, requestObject={"dryRun": ["All"]})], None),
        ([drop("eve", 1, requestObject={"kind": "x"}, requestURI="/x?dryRun=All")], ("records-deleted", "eve", False)),
        ([drop("eve", 1, level="Request", code=504)], None),
        ([drop("eve", "namespaces/edge")], None),
        ([drop("eve", "namespaces/edge"), SWEEP], ("namespace-deleted", "eve", False)),
        ([drop("eve", "namespaces/edge"), drop("bob", "namespaces/edge"), SWEEP], None),
        ([SWEEP], None),
        ([event("eve", "deletecollection", "secrets/", level="Request")], ("records-deleted", "eve", False)),
        ([event("eve", "deletecollection", "secrets/", level="Request", requestURI="/x?labelSelector=a")], None),
    ],
)
def test_a_remover_is_named_only_on_proof(events, removed):
    found = account(log(timed(*INSTALL, *events)).encode()).removed
    assert (found and (found.how, found.request.caller.user, found.back)) == removed


@pytest.mark.parametrize(
    "meanwhile",
    [
        [event("eve", "delete", "services/other")],
        [event("bob", "delete", "services/other", sourceIPs=["192.0.2.2"])],
        [drop("bob", "services/other")],
        [event("bob", "update", "secrets/sh.helm.release.v1.ngf.v2.v1"), event("bob", "delete", "services/other")],
        [event("eve", "deletecollection", "secrets/", requestURI="/x?labelSelector=name%3Dother")],
    ],
)
def test_what_others_delete_during_an_uninstall_is_not_taken_for_the_release(meanwhile):
    found = account(log(timed(*INSTALL, UNINSTALL[0], *meanwhile, *UNINSTALL[1:])).encode())
    assert {request.target.name for request in found.requests} <= {"web", "sh.helm.release.v1.ngf.v1"}


def gke(user, verb, resource_name, code=0, **more):
    """An entry as Cloud Logging holds it. It leaves out a status code of 0."""
    resource = resource_name.split("/")[-2]
    payload = {
        "@type": "type.googleapis.com/google.cloud.audit.AuditLog",
        "serviceName": "k8s.io",
        "methodName": f"io.k8s.core.v1.{resource}.{verb}",
        "resourceName": resource_name,
        "authenticationInfo": {"principalEmail": user},
        "requestMetadata": {"callerIp": "192.0.2.1", "callerSuppliedUserAgent": "Helm/3.19.0"},
        "status": {"code": code} if code else {},
    }
    if verb.startswith("delete"):
        payload["request"] = {"kind": "DeleteOptions", "propagationPolicy": "Background"}
    return {"protoPayload": payload, "operation": {"producer": "k8s.io", "first": True, "last": True}, **more}


def gke_log(*entries):
    """Newest first, as `gcloud logging read` lists them."""
    stamps = ({"insertId": str(n), "timestamp": f"2027-01-15T08:00:{n:02}.123456Z"} for n in range(len(entries)))
    return [entry | stamp for entry, stamp in zip(entries, stamps, strict=True)][::-1]


EDGE = "core/v1/namespaces/edge"
RECORD = f"{EDGE}/secrets/sh.helm.release.v1.ngf.v1"
GKE_INSTALL = gke("alice", "create", RECORD), gke("alice", "update", RECORD)
GKE_UNINSTALL = (
    gke("bob", "update", RECORD),
    gke("bob", "delete", "apps/v1/namespaces/edge/deployments/web"),
    gke("bob", "delete", "rbac.authorization.k8s.io/v1/clusterroles/web"),
    gke("bob", "delete", RECORD),
)
GKE = gke_log(*GKE_INSTALL, *GKE_UNINSTALL)
GCLOUD = json.dumps(GKE, indent=2)


@pytest.mark.parametrize(
    "text",
    [GCLOUD, GCLOUD.replace("\n", "\r\n"), json.dumps(GKE), log(GKE), "\n".join(json.dumps(e, indent=2) for e in GKE)],
    ids=["gcloud", "gcloud-on-windows", "array-on-a-line", "sink", "jq"],
)
def test_gkes_log_names_who_uninstalled(text):
    found = account(text.encode())
    assert (found.removed.how, found.files[0].events, found.files[0].bad_lines) == ("uninstalled", 6, 0)
    assert found.removed.request.caller[:4] == ("bob", "", ("192.0.2.1",), "Helm/3.19.0")
    inferred = [str(request.target) for request in found.requests if request.inferred]
    assert inferred == ["deployments.apps edge/web", "clusterroles.rbac.authorization.k8s.io web"]


@pytest.mark.parametrize(
    ("entry", "result", "how"),
    [
        (gke("eve", "delete", EDGE), "done", "namespace-deleted"),
        (gke("eve", "delete", f"{EDGE}/namespaces/edge"), "done", "namespace-deleted"),
        (gke("eve", "delete", EDGE, code=7), "refused", None),
        (gke("eve", "delete", EDGE, code=5), "not-found", None),
        (gke("eve", "delete", EDGE, code=4), "unknown", None),
        (gke("eve", "delete", EDGE, operation={"first": True}), "unknown", None),
        (gke("eve", "delete", EDGE, labels={"command.gke.io/dryRun": "All"}), "dry-run", None),
        (gke("eve", "deletecollection", f"{EDGE}/secrets"), "unconfirmed", None),
    ],
)
def test_on_gke_too_a_remover_is_named_only_on_proof(entry, result, how):
    found = account(log(gke_log(*GKE_INSTALL, entry)).encode())
    assert (found.requests[-1].result, found.removed and found.removed.how) == (result, how)


def test_an_indented_entry_that_is_cut_off_costs_only_itself():
    [file] = account(f"{GCLOUD[:200]}\n{LOG}{GCLOUD[:-50]}".encode()).files
    assert (file.events, file.long_lines, file.bad_lines > 0) == (10, 0, True)


def test_an_indented_array_may_be_longer_than_a_line_but_an_entry_may_not(monkeypatch):
    monkeypatch.setattr(audit_events, "MAX_LINE", 1000)
    monkeypatch.setattr(audit_events, "_CHUNK", 100)
    [file] = account(json.dumps([GKE[0] | {"labels": ["x"] * 500}, *GKE], indent=2).encode()).files
    assert (file.events, file.long_lines) == (6, 1)


def zipped(data):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("audit.log", data)
    return packed.getvalue()


@pytest.mark.parametrize(("pack", "name"), [(zipped, "zip"), (bz2.compress, "bzip2"), (lzma.compress, "xz")])
def test_a_packing_that_is_not_read_is_named(pack, name):
    with pytest.raises(GuardianError, match=f"^log is packed with {name}; unpack it"):
        account(pack(LOG.encode()))


def test_on_eks_the_arn_tells_apart_people_who_share_a_user_name(tmp_path):
    def by(person, event):
        return event | {"user": {"username": "admins", "extra": {"arn": [f"arn:aws:iam::111122223333:user/{person}"]}}}

    others = by("eve", event("", "delete", "services/other"))
    began, *rest = (by("bob", event) for event in UNINSTALL)
    explain = "explain", "ngf", "--audit-log", "-"
    run = partial(Guardian(None, (), tmp_path).run, *explain, answer=log(timed(*INSTALL, began, others, *rest)))

    assert run().stdout.startswith("admins (arn:aws:iam::111122223333:user/bob) uninstalled edge/ngf")
    audit = json.loads(run("-o", "json").stdout)["audit"]
    assert audit["removal"]["actor"]["arn"] == audit["removal"]["arn"] == "arn:aws:iam::111122223333:user/bob"
    assert "other" not in [event["object"]["name"] for event in audit["events"]]


def test_an_endless_line_is_skipped_in_bounded_memory():
    sieve = AuditFilter("ngf")
    stream = io.BufferedReader(io.BytesIO(b"x" * (64 << 20) + b"\n" + LOG.encode()))
    tracemalloc.start()
    sieve.read("log", stream)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (sieve.files[0].long_lines, sieve.files[0].events, peak < 20 << 20) == (1, 5, True)


def test_a_busy_log_does_not_crowd_the_release_out(monkeypatch):
    monkeypatch.setattr(audit_events, "MAX_KEPT", 20)
    found = account(log(timed(*INSTALL, *UNINSTALL, *[event("ci", "delete", "pods/x")] * 100)).encode())
    assert (found.removed.how, found.dropped > 0) == ("uninstalled", True)


def test_with_no_cluster_a_damaged_log_is_told_and_neither_bodies_nor_escapes_are_shown(tmp_path):
    hostile = {"userAgent": "Helm/\x1b[2J", "responseObject": {"data": "hunter2"}}
    text = "oops\n" + '{"a":' * 100_000 + "\n" + log(event | hostile for event in EVENTS)
    (tmp_path / "log").write_bytes(gzip.compress(text.encode())[:-4])
    outcome = Guardian(None, (), tmp_path).run("explain", "ngf", "--audit-log", tmp_path / "log")
    assert (outcome.code, outcome.stdout[:24]) == (2, "bob uninstalled edge/ngf")
    assert "Skipped 2 bad lines. Its gzip is cut off" in outcome.stdout
    assert "hunter2" not in outcome.stdout and "Helm/\\x1b[2J" in outcome.stdout
    as_json = Guardian(None, (), tmp_path).run("explain", "ngf", "--audit-log", tmp_path / "log", "-o", "json").json
    assert as_json["unknown"][-1]["what"] == f"the end of {tmp_path / 'log'}"

    (tmp_path / "log").write_bytes(gzip.compress(text.encode()))
    assert Guardian(None, (), tmp_path).run("explain", "ngf", "--audit-log", tmp_path / "log").code == 0


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "stdin holds no Kubernetes audit event (it is empty)"),
        ('{"kind": "Event"}', "no Kubernetes audit event (1 line of something else)"),
        (LOG + LOG.replace("edge", "web"), "several namespaces hold a release named ngf: edge, web"),
        (LOG.replace("ngf", "other"), "no release named ngf in any namespace is in the audit log"),
    ],
    ids=["empty", "foreign", "ambiguous", "absent"],
)
def test_a_log_that_cannot_answer_says_why(text, error, tmp_path):
    assert error in Guardian(None, (), tmp_path).run("explain", "ngf", "--audit-log", "-", answer=text).error()


ANYTHING = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["code", "name", "username"]), inner),
    max_leaves=3,
)
FIELDS = st.sampled_from([*EVENTS[0], "kind", "items", "requestURI", "requestObject", "impersonatedUser"])
BENT = st.builds(dict.__or__, st.sampled_from(EVENTS), st.dictionaries(FIELDS, ANYTHING, max_size=2))


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.lists(st.binary(max_size=20) | BENT.map(lambda event: json.dumps(event).encode()), max_size=5))
def test_no_line_crashes_the_reader(more):
    assert account(LOG.encode() + b"\n".join(more), 500).files[0].events >= 5


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(
    st.permutations(EVENTS + EVENTS[-2:]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
    st.integers(4, 300),
)
def test_order_repeats_packing_and_chunks_never_change_the_account(events, encoding, ending, packed, size):
    data = log(events).replace("\n", ending).encode(encoding)
    found, plain = account(gzip.compress(data) if packed else data, size), account(LOG.encode())
    assert (found.requests, found.removed) == (plain.requests, plain.removed)
