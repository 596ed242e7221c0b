from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardian.helm.document import BadManifest, read_typed
from guardian.helm.manifest import declared_objects, split

TEMPLATES = Path(__file__).parents[1] / "data/oddities/templates"
MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n"


def stored(template: str) -> str:
    return f"---\n# Source: {template}\n{(TEMPLATES / f'{template}.yaml').read_bytes().decode().strip()}\n"


@pytest.mark.parametrize("quick", [True, False])
@pytest.mark.parametrize(
    ("template", "names"),
    {
        "list": "list-a list-b",
        "list-typed": "typed-a",
        "list-typed-bare": "typed-bare",
        "list-empty": "",
        "docs-empty": "after-empty",
        "docs-null": "",
        "docs-inner-separator": "inner-separator",
        "docs-end-marker": "end-marker",
        "docs-after-end": "before-end",
        "docs-no-separator": "shadowing",
        "docs-json": "json-doc",
        "docs-json-tabs": "json-tabs",
        "docs-crlf": "crlf",
        "docs-bom": "bom",
        "yaml-date-name": "2024-03-19",
        "yaml-equals": "equals",
    }.items(),
)
def test_an_odd_document_holds_the_objects_that_helm_makes_of_it(template, names, quick):
    objects = declared_objects(stored(template), quick=quick)
    assert [(obj.kind, obj.name) for obj in objects] == [("ConfigMap", name) for name in names.split()]


@pytest.mark.parametrize(
    ("template", "data"),
    {
        "yaml-equals": {"op": "="},
        "yaml-merge-value": {"op": "<<"},
        "yaml-tabs": {"a": "after-colon", "b": "trailing", "c": "in\tside"},
        "yaml-duplicate-keys": {"k": "second"},
        "yaml-anchors": {"tier": "x", "own": "v"},
        "yaml-anchor-twice": {"a": "one", "b": "two", "c": "two"},
        "yaml-merge-order": {"tier": "merged"},
        "yaml-bad-date": {"day": "2024-13-45"},
        "yaml-date-name": {"day": "2024-03-19", "at": "2024-03-19T02:28:26Z"},
        "yaml-sexagesimal": {"ports": "22:22"},
        "yaml-keys": {"9000": "a", "true": "b", "false": "c"},
        "yaml-tag": {"k": "text"},
        "yaml-block-last": {"file": "line\n"},
        "yaml-block-keep": {"file": "line\n"},
        "docs-bom": {"k": "\ufeffx\n", "z": "v"},
    }.items(),
)
def test_odd_values_are_read_as_helm_reads_them(template, data):
    assert read_typed(split(stored(template) + "---\n" + MAP)[1])["data"] == data


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *[("1e1", 10), ("0644", 420), ("0o644", 420), ("0x1F", 31), ("-0b11", -3), ("1_000", 1000), ("08", 8)],
        *[(".5", 0.5), ("n", False), ("On", True), ("oN", "oN"), ("~", None), ("'1'", "1"), ("!!str 1", "1")],
        *[("!!int '1'", 1), ("1.2.3", "1.2.3"), ("-x", "-x"), ("1e999", "1e999"), ("!!binary aGk=", "hi")],
        *[("0x" + "f" * 17, "0x" + "f" * 17), ("{0.1: a}", {"0.1": "a"}), ("{'<<': a}", {"<<": "a"})],
    ],
)
def test_a_scalar_gets_the_type_that_go_gives_it(written, value):
    found = read_typed(f"k: {written}")["k"]
    assert (found, type(found)) == (value, type(value))


def test_a_policy_keeps_an_object_but_not_an_item_of_a_list():
    assert declared_objects(MAP + "  annotations: {helm.sh/resource-policy: delete}\ndata: {}\n")[0].kept
    assert not any(obj.kept for obj in declared_objects(stored("list-annotated")))


def test_a_kind_that_ends_in_list_is_still_one_object():
    assert [obj.kind for obj in declared_objects(MAP.replace("ConfigMap", "AllowList"))] == ["AllowList"]


def test_a_job_with_a_ttl_of_zero_removes_itself():
    assert declared_objects(MAP.replace("ConfigMap", "Job") + "spec:\n  ttlSecondsAfterFinished: 0\n")[0].transient


@pytest.mark.parametrize(("kind", "account"), [("kubernetes.io/service-account-token", "robot"), ("Opaque", "")])
def test_only_a_token_secret_depends_on_its_account(kind, account):
    secret = MAP.replace("ConfigMap", "Secret") + "  annotations: {kubernetes.io/service-account.name: robot}\n"
    assert declared_objects(f"{secret}type: {kind}\n")[0].account == account


@pytest.mark.parametrize(
    "manifest",
    [
        *["hunter2", "a: hunter2", "a: [hunter2", "a: *hunter2", "<<: hunter2", "[hunter2]: a"],
        pytest.param("[" * 5000, id="deep"),
        pytest.param("a: &a [x]\n" + "a: &a [*a, *a, *a]\n" * 30, id="aliases"),
    ],
)
def test_a_manifest_that_cannot_be_read_is_refused_without_being_quoted(manifest):
    with pytest.raises(BadManifest) as caught:
        declared_objects(manifest)
    assert "hunter2" not in str(caught.value)


PIECES = [
    *["kind: Job", "kind : Secret", "'kind': Pod", '"k\\x69nd": Role', "? kind\n: Node", "apiVersion: v2", "kinds: a"],
    *["metadata:\n  name: b", "metadata: {name: c, namespace: d}", "metadata:", "<<: {kind: Merged}", "!!str kind: T"],
    *["&k kind: Anchored", "items: []", "items:\n- metadata: {name: item}", "spec:\n  ttlSecondsAfterFinished: 1"],
    *["data:\n  k: |\n    kind: No\n    ---", 'a: "x\nmetadata:\n  name: quoted\nb: y"', "a: [x,\nmetadata: y]"],
    *["rules:\n- a", "  namespace: late", "# comment", "", "...", "--- # next\n" + MAP, "data: {}", "type: x"],
    *["a: b\rkind: Cr", "a: b\x85kind: Nel", "a: b\u2028kind: Ls", "\ufeffkind: Bom", "a: é"],
]


@settings(derandomize=True, deadline=None, max_examples=400, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=2), st.lists(st.sampled_from(PIECES), max_size=4), st.booleans())
def test_stopping_after_the_metadata_never_changes_the_answer(before, after, crlf):
    manifest = "\n".join([*before, MAP.strip(), *after, ""]).replace("\n", "\r\n" if crlf else "\n")
    try:
        expected = declared_objects(manifest, quick=False)
    except BadManifest:
        return  # Helm would not have stored it
    assert declared_objects(manifest) == expected
