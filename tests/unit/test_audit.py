import gzip
import json
import tracemalloc
from itertools import chain, repeat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardian.audit import filter as filtering
from guardian.audit.filter import AuditFilter
from guardian.audit.report import build_report
from guardian.model.explanation import KnownRelease
from guardian.model.ids import ReleaseId
from guardian.model.times import format_time
from tests.cluster.command import Guardian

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


def account(data, size=7):
    sieve = AuditFilter("ngf")
    sieve.read("log", (data[at : at + size] for at in range(0, len(data), size)))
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
        json.dumps({"kind": "EventList", "items": EVENTS}).encode(),
        log(reversed(EVENTS)).encode(),
        LOG.replace(": 200}", ": 200.0}").encode(),
        log([*EVENTS, *(event | {"responseStatus": None} for event in EVENTS), *EVENTS]).encode(),
    ],
    ids=["gzip", "gzip-utf-16", "windows", "utf-16-be", "list", "backwards", "floats", "stages"],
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


def test_an_endless_line_is_skipped_in_bounded_memory():
    sieve = AuditFilter("ngf")
    tracemalloc.start()
    sieve.read("log", chain(repeat(b"x" * 65536, 1000), [b"\n" + LOG.encode()]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (sieve.files[0].long_lines, sieve.files[0].events, peak < 12 << 20) == (1, 5, True)


def test_a_busy_log_does_not_crowd_the_release_out(monkeypatch):
    monkeypatch.setattr(filtering, "MAX_KEPT", 20)
    found = account(log(timed(*INSTALL, *UNINSTALL, *[event("ci", "delete", "pods/x")] * 100)).encode())
    assert (found.removed.how, found.dropped > 0) == ("uninstalled", True)


def test_with_no_cluster_a_damaged_log_is_told_and_neither_bodies_nor_escapes_are_shown(tmp_path):
    hostile = {"userAgent": "Helm/\x1b[2J", "responseObject": {"data": "hunter2"}}
    text = "oops\n" + "[" * 100_000 + "\n" + log(event | hostile for event in EVENTS)
    (tmp_path / "log").write_bytes(gzip.compress(text.encode())[:-4])
    outcome = Guardian(None, (), tmp_path).run("explain", "ngf", "--audit-log", tmp_path / "log")
    assert (outcome.code, outcome.stdout[:24]) == (0, "bob uninstalled edge/ngf")
    assert "Skipped 2 bad lines. Its gzip is cut off" in outcome.stdout
    assert "hunter2" not in outcome.stdout and "Helm/\\x1b[2J" in outcome.stdout


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "stdin holds no Kubernetes audit event (it is empty)"),
        ('{"kind": "Event"}', "no Kubernetes audit event (1 line of something else)"),
        (LOG + LOG.replace("edge", "web"), "several namespaces hold a release named ngf: edge, web"),
        (LOG.replace("ngf", "other"), "no release named ngf in all namespaces is in the audit log"),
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
def test_no_line_crashes_the_reader(lines):
    assert account(LOG.encode() + b"\n".join(lines), 500).files[0].events >= 5


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(
    st.permutations(EVENTS + EVENTS[-2:]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
    st.integers(1, 300),
)
def test_order_repeats_packing_and_chunks_never_change_the_account(events, encoding, ending, packed, size):
    data = log(events).replace("\n", ending).encode(encoding)
    found, plain = account(gzip.compress(data) if packed else data, size), account(LOG.encode())
    assert (found.requests, found.removed) == (plain.requests, plain.removed)
