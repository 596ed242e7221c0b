import base64
import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardian.core.ids import ReleaseId
from guardian.core.record import DRIVERS, DeclaredObject
from guardian.helm.codec import digest, inflate, pack, read_body, read_header, unwrap, wrap
from guardian.helm.document import MAX_INFLATED

MANIFEST = "---\napiVersion: v1\nkind: Secret\nmetadata:\n  name: db\nstringData:\n  password: hunter2\n"
RELEASE = {
    "namespace": "web",
    "info": {"status": "deployed", "first_deployed": "2027-01-05T10:00:00Z", "deleted": "", "description": "hunter2"},
    "chart": {"metadata": {"name": "gateway", "version": "1.1.0"}},
    "config": {"password": "hunter2"},
    "manifest": MANIFEST,
}
PACKED = gzip.compress(json.dumps(RELEASE).encode(), mtime=0)


def stored(packed: bytes, driver: str = "secret") -> dict:
    once = base64.b64encode(packed)
    return {"data": {"release": (base64.b64encode(once) if driver == "secret" else once).decode()}}


def record(**labels: str) -> dict:
    labels = {"owner": "helm", "name": "ngf", "status": "deployed", "version": "10", "modifiedAt": "5"} | labels
    created = "1970-01-01T00:01:00Z"
    return {"metadata": {"namespace": "edge", "name": "r", "labels": labels, "creationTimestamp": created}}


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("packed", [PACKED, gzip.decompress(PACKED)], ids=["gzip", "plain"])
def test_a_record_gives_its_identities_and_none_of_its_values(driver, packed):
    body = read_body(stored(packed, driver), driver)
    assert (body.problem, body.status, body.namespace, body.chart) == ("", "deployed", "web", "gateway")
    assert (body.first_deployed, body.deleted) == (1799143200, None)
    assert body.objects == (DeclaredObject("v1", "Secret", "", "db"),)
    assert body.size == pytest.approx(len(base64.b64encode(packed)), abs=2)
    assert "hunter2" not in repr(body)


def test_a_record_cut_at_any_byte_is_unreadable():
    assert all(read_body(stored(PACKED[:length]), "secret").problem for length in range(len(PACKED)))


@pytest.mark.parametrize(
    ("obj", "problem"),
    [
        ({"data": None}, "no 'release' key"),
        ({"data": {"release": "abcde"}}, "base64"),
        ({"data": {"release": "é"}}, "base64"),
        (stored(PACKED[:-20]), "cut short"),
        (stored(PACKED[:-8] + bytes(8)), "damaged"),
        (stored(b'{"hunter2'), "not valid JSON"),
        (stored(b"[" * 100_000), "not valid JSON"),
        (stored(b'["hunter2"]'), "not a JSON object"),
        (stored(b'{"manifest": "a: [hunter2"}'), "not valid YAML"),
        (stored(b'{"manifest": "a: \\ud800"}'), "not valid YAML"),
    ],
)
def test_a_damaged_record_says_why_without_quoting_itself(obj, problem):
    body = read_body(obj, "secret")
    assert problem in body.problem
    assert "hunter2" not in body.problem


def test_a_record_that_inflates_past_the_limit_is_unreadable():
    packed = gzip.compress(b"{}".ljust(MAX_INFLATED + 1), 1)
    assert read_body(stored(packed), "secret").problem == "the data inflates past 64 MiB"


def test_a_broken_hook_does_not_spoil_the_release():
    running = {"manifest": MANIFEST, "events": ["pre-delete"], "last_run": {"phase": "Running"}}
    (hook,) = digest(RELEASE | {"hooks": [{"manifest": "["}, None, running]}).hooks
    assert (hook.object.name, hook.events, hook.started) == ("db", ("pre-delete",), True)


KEYS = st.sampled_from([*RELEASE, "hooks", "metadata", "status", "name", "annotations", "events", "deleted"])
SHAPES = st.recursive(
    st.sampled_from([None, True, 1, "", "x", MANIFEST]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.dictionaries(KEYS, SHAPES, max_size=4))
def test_any_field_may_be_missing_or_of_another_type(release):
    assert read_body(stored(json.dumps(release).encode()), "secret").size


def test_a_header_takes_its_age_from_the_server_and_keeps_only_the_users_labels():
    header = read_header(record(team="a"), "secret")
    assert (header.release, header.revision, header.created) == (ReleaseId("edge", "ngf"), 10, 60)
    assert header.labels == {"team": "a"}


@pytest.mark.parametrize("labels", [{"owner": "other"}, {"name": ""}, {"version": "v1"}, {"version": "9" * 60}])
def test_a_secret_that_only_resembles_a_record_is_passed_over(labels):
    assert read_header(record(**labels), "secret") is None


def test_a_status_that_helm_never_writes_is_unknown():
    assert read_header(record(status="odd"), "secret").status == "unknown"


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.dictionaries(st.text(max_size=6), VALUES, max_size=4), st.sampled_from(DRIVERS))
def test_a_written_record_reads_back_whole_with_fields_that_we_do_not_know(unknown, driver):
    release = unknown | RELEASE
    obj = {"data": {"release": wrap(pack(release), driver)}}
    assert obj == stored(pack(release), driver)
    assert json.loads(gzip.decompress(unwrap(obj, driver))) == release
    assert inflate(unwrap(obj, driver), strict=True) == release


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.integers(0, len(PACKED) - 1), st.integers(0, 7))
def test_a_flipped_bit_never_passes_for_another_release(at, bit):
    body = read_body(stored(PACKED[:at] + bytes([PACKED[at] ^ 1 << bit]) + PACKED[at + 1 :]), "secret")
    assert body.problem or body == read_body(stored(PACKED), "secret")
