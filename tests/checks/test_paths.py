"""A path shows a key only if the key cannot be a password."""

from dataclasses import replace

import pytest

from guardian.checks.drift.check import as_differences
from guardian.checks.drift.compare import mismatches
from guardian.checks.drift.undo import undone, with_values
from guardian.core.drift import Change, DriftedField, Item, clean_paths, format_path, worth_reporting
from guardian.store.document import decode, encode
from tests.support.scenario import Scenario, view

URL = "https://u:hunter2@h/"


@pytest.mark.parametrize(
    ("step", "shown"),
    [
        (Item({"name": "app"}, 3), "[app]"),
        (Item({"port": 80, "protocol": "TCP"}, 3), "[80,TCP]"),
        (Item({"mountPath": "/etc/app"}, 3), "[/etc/app]"),
        (Item({"url": URL}, 3), "[3]"),
        (Item({"name": URL}, 3), "[3]"),
        (Item({"name": "app", "token": "hunter2"}, 3), "[3]"),
        ("app.kubernetes.io/name", ".app.kubernetes.io/name"),
        (URL, ".(hidden)"),
    ],
)
def test_which_keys_a_path_shows(step, shown):
    path = format_path(("spec", step, "timeout"))
    assert path == clean_paths(path) == f".spec{shown}.timeout"


@pytest.mark.parametrize(
    ("stored", "cleaned"),
    [
        (f"It differs: .spec.a[{URL}].b (changed), .spec.c[app].", "It differs: .spec.a[*].b (changed), .spec.c[app]."),
        (".spec.a[https://u:hunt...", ".spec.a[*]"),
        (f".spec.a.{URL}", ".spec.a.(hidden)"),
        ("See https://example.com/?a=b. It ended [once].", "See https://example.com/?a=b. It ended [once]."),
    ],
)
def test_only_the_paths_in_a_stored_text_are_cleaned(stored, cleaned):
    assert clean_paths(stored) == cleaned


def test_a_stored_finding_loses_a_harmful_key_when_it_is_read():
    scenario, path = Scenario(), f".spec.remotes[{URL}].timeout"
    scenario.see(view("deployed", "failed"))
    finding = replace(scenario.finding, message=f"It differs: {path}.", fields=(DriftedField(path, Change.CHANGED),))
    stored = encode(replace(scenario.memory, findings=(finding,))).replace(b'"format":3', b'"format":2')
    assert b"hunter2" in stored

    read = decode(stored, "the store")
    assert b"hunter2" not in encode(read.memory)
    assert read.memory.findings[0].fields[0].path == ".spec.remotes[*].timeout"


def test_a_reapply_leaves_an_ignored_field_whose_path_looks_like_anothers():
    ignored, edited = "https://a/", "https://b/"
    wanted = {"spec": {"weights": {ignored: 1, edited: 1}}}
    owned = {"f:spec": {"f:weights": {f"f:{ignored}": {}, f"f:{edited}": {}}}}
    metadata = {"managedFields": [{"manager": "kubectl-edit", "fieldsV1": owned}]}
    live = {"metadata": metadata, "spec": {"weights": {ignored: 2, edited: 2}}}
    differences = as_differences(list(mismatches(wanted, live)), wanted, live)
    assert [each.field.path for each in differences] == [".spec.weights.(hidden)"] * 2

    reported = worth_reporting(differences, lambda path: path == f".spec.weights.{ignored}")
    found = with_values({each.id for each in reported}, wanted, live)
    assert undone(found, wanted, live)["spec"]["weights"] == {ignored: 2, edited: 1}
