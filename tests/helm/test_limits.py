"""A record takes bounded memory whatever it holds, and a sane record reads as if it were parsed whole."""

import json
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardian.core.record import Body
from guardian.helm import codec, document, skim
from guardian.helm.codec import BadRecord, digest, inflate, read_body, wrap
from guardian.helm.document import BadManifest
from guardian.helm.manifest import split
from guardian.helm.objects import manifest_objects, require_one_reading
from tests.support.hostile_records import MAP, WIDE, compress, config_maps, junk_at, release

MIB = 1 << 20
HEAD = MAP.format("hunter2")


def read(data: bytes) -> Body:
    return read_body({"data": {"release": wrap(compress(data), "secret")}}, "secret")


def read_with_peak(data: bytes) -> tuple[Body, int]:
    tracemalloc.start()
    try:
        return read(data), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "path",
    [
        *["config", "unknown", "namespace", "chart", "chart.values", "chart.files", "info", "info.notes"],
        *["chart.metadata.name", "chart.metadata.annotations.a", "info.description"],
    ],
)
def test_junk_in_a_record_is_skipped_without_being_built(path):
    body, peak = read_with_peak(junk_at(path, 3 * MIB))
    assert [obj.name for obj in body.objects] == ["web"]
    assert peak < 6 * MIB


@pytest.mark.parametrize("field", ["description", "notes"])
def test_a_wide_character_does_not_quadruple_a_long_field(field):
    body, peak = read_with_peak(release(info={field: "Rollback " + WIDE + "x" * 8 * MIB}))
    assert body.rollback == (field == "description")
    assert peak < 12 * MIB


def test_a_wide_character_does_not_quadruple_a_long_manifest():
    body, peak = read_with_peak(release(manifest=config_maps(80, f"data:\n  a: {WIDE}{'x' * 100_000}\n")))
    assert len(body.objects) == 80
    assert peak < 14 * MIB


def test_a_release_of_15000_objects_is_read():
    rest = "  labels:\n    app.kubernetes.io/name: web\ndata:\n  file: |\n" + "    a line of settings\n" * 50
    assert len(read(release(manifest=config_maps(15_000, rest))).objects) == 15_000


PAST_A_LIMIT = {
    "hooks": (lambda: junk_at("hooks", MIB), "250,000 nodes"),
    "junk in a hook": (lambda: junk_at("hooks.0.events", MIB), "250,000 nodes"),
    "long document": (lambda: release(manifest=HEAD + "a: " + "x" * 5 * MIB), "document of more than 4 MiB"),
    "long hook": (lambda: release(hooks=[{"manifest": "x" * 5 * MIB}]), "document of more than 4 MiB"),
    "nodes": (lambda: release(manifest=HEAD + "  a: [" + "1," * 250_000 + "]\nb: c"), "250,000 YAML nodes"),
    "anchors": (lambda: release(manifest=HEAD + "".join(f"  a: &a{n} b\n" for n in range(10_001))), "10,000 anchors"),
    "empty documents": (lambda: release(manifest="---\n" * MIB), "50,000 documents"),
    "objects": (lambda: release(manifest=config_maps(20_001)), "20,000 objects"),
    "items": (lambda: release(manifest=HEAD + "items: [" + "{}," * 20_001 + "]"), "20,000 objects"),
    "objects in hooks": (lambda: release(hooks=[{"manifest": config_maps(100)}] * 201), "20,000 objects"),
    "long name": (lambda: release(manifest=MAP.format("hunter2" * 200)), "1,024 characters"),
    "names": (lambda: release(manifest=config_maps(1100, name=lambda _: WIDE + "x" * 1000)), "more than 4 MiB"),
    "events": (lambda: release(hooks=[{"manifest": HEAD, "events": ["ab"] * 120_000}]), "more than 4 MiB"),
}


@pytest.mark.parametrize(("build", "reason"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_a_record_past_a_limit_names_the_limit_and_quotes_nothing(build, reason):
    problem = read(build()).problem
    assert reason in problem
    assert "hunter2" not in problem


def test_the_documents_of_a_record_share_one_budget_of_nodes(monkeypatch):
    monkeypatch.setattr(document, "MAX_RECORD_NODES", 1000)
    hook = {"manifest": HEAD + "  a: [" + "1," * 400 + "]"}
    assert not read(release(hooks=[hook] * 2)).problem
    assert "1,000 YAML nodes" in read(release(hooks=[hook] * 3)).problem


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: junk_at("config", MIB), "250,000 JSON nodes"),
        (lambda: release(config="x" * 12 * MIB), "12 MiB"),
        (lambda: release(config=WIDE + "x" * 4 * MIB), "12 MiB"),
    ],
    ids=["nodes", "long", "wide"],
)
def test_a_repair_refuses_a_record_that_a_scan_can_read(build, reason):
    data = build()
    assert not read(data).problem
    with pytest.raises(BadRecord, match=reason):
        inflate(compress(data))


def test_punctuation_in_a_string_does_not_count_as_nodes():
    config = '{"a\\": [1]},' * 200_000
    assert inflate(compress(release(config=config)))["config"] == config


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: HEAD + f"a: &a {'x' * 10_000}\nb: [{'*a,' * 10_000}]", "24 MiB"),
        (lambda: config_maps(3, "a: [" + "{}," * 150_000 + "]\n"), "24 MiB"),
        (lambda: HEAD + "items: [" + "{}," * 20_001 + "]", "20,000 objects"),
    ],
    ids=["aliases", "nodes", "items"],
)
def test_a_repair_refuses_objects_that_are_too_large_to_hold(build, reason):
    with pytest.raises(BadManifest, match=reason):
        manifest_objects(build())


def test_a_repair_refuses_a_json_manifest_of_too_many_nodes():
    with pytest.raises(BadRecord):
        require_one_reading({"manifest": '{"a": [' + "{}," * 250_000 + "{}]}"})


def test_a_manifest_is_not_split_into_millions_of_documents():
    with pytest.raises(BadManifest, match="50,000 documents"):
        split("---\n" * MIB)


def test_large_records_share_one_thread_and_a_small_record_does_not_wait_for_them(monkeypatch):
    threads, started, may_finish = set(), threading.Event(), threading.Event()

    def slow_digest(release, size):
        if release.get("namespace") == "large":
            threads.add(threading.get_ident())
            started.set()
            assert may_finish.wait(60)
        return digest(release, size)

    monkeypatch.setattr(codec, "digest", slow_digest)
    with ThreadPoolExecutor(4) as pool:
        large = pool.map(read, [release(namespace="large", config="x" * 2 * MIB)] * 4)
        assert started.wait(60)
        assert read(release(namespace="small")).namespace == "small"
        may_finish.set()
        assert [body.namespace for body in large] == ["large"] * 4
    assert len(threads) == 1


def test_a_skimmed_record_has_the_digest_of_the_whole_record():
    marks = {"fleet.cattle.io/bundle-id": None, "fleet.cattle.io/agent-namespace": 1}
    moments = {"first_deployed": "2027-01-05T10:00:00Z", "deleted": "2027-01-06T10:00:00Z"}
    data = release(
        namespace="edge",
        apply_method="ssa",
        info={"status": "failed", "description": "Rollback to 1", **moments},
        chart={"metadata": {"name": WIDE * 3000, "version": "\n" * 3000, "annotations": marks}},
        hooks=[{"manifest": HEAD, "events": ["test", 1], "last_run": {"phase": "Running"}}],
    )
    body = read(data)
    assert body == digest(json.loads(data), body.size)


def json_objects(**fields: st.SearchStrategy[bytes]) -> st.SearchStrategy[bytes]:
    """JSON text in which a key may be missing or repeated, and any value may be of the wrong type."""
    pairs = [
        (value | ODD).map(lambda text, key=key: b'"%b": %b' % (key.encode(), text)) for key, value in fields.items()
    ]
    return st.lists(st.one_of(pairs), max_size=6).map(lambda chosen: b"{%b}" % b", ".join(chosen))


ODD = st.sampled_from([b"null", b"1e999", b"true", b"[]", b"[{}]", b"{}", b'"a\xff\xe2\x82"', b'"\\ud800"', b"NaN"])
TEXTS = st.sampled_from([b'"failed"', b'"Rollback \xff"', b'"ssa"', b'"Running"', b'"2027-01-05T10:00:00Z"'])
MANIFESTS = st.just(json.dumps(MAP.format("aXb")).encode().replace(b"X", b"\xff"))
HOOKS = json_objects(manifest=MANIFESTS, events=st.just(b'["a\xff", null]'), last_run=json_objects(phase=TEXTS))
RELEASES = json_objects(
    namespace=TEXTS,
    apply_method=TEXTS,
    config=TEXTS,
    manifest=MANIFESTS,
    info=json_objects(status=TEXTS, description=TEXTS, first_deployed=TEXTS, deleted=TEXTS),
    chart=json_objects(metadata=json_objects(name=TEXTS, version=TEXTS, annotations=TEXTS)),
    hooks=st.lists(HOOKS | ODD, max_size=2).map(lambda hooks: b"[%b]" % b",".join(hooks)),
)


def whole_digest(data: bytes, size: int) -> Body:
    try:
        return digest(json.loads(data.decode(errors="replace")), size)
    except BadManifest as error:
        return Body(size, problem=str(error))


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(RELEASES)
def test_skimming_reads_odd_json_as_the_standard_parser_does(data):
    body = read(data)
    assert body == whole_digest(data, body.size)


LINES = ["---", "--- # a", "---\r", "---x", "----", "", "b: 'x\\n---\\n'", "c: x\\", "d: |\n  ---", HEAD, HEAD + "e: é"]


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.lists(st.sampled_from(LINES), max_size=6), st.integers(1, 60))
def test_a_manifest_reads_the_same_wherever_it_is_cut_into_pieces(lines, piece):
    data = release(manifest="\n".join([HEAD, *lines]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(skim, "_PIECE", piece)
        body = read(data)
        assert body == whole_digest(data, body.size)
