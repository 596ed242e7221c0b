"""The pure parts of `guardian diff`, of a reapply, and of a rollback's list of fields."""

import base64

import click
import pytest

from guardian.checks.drift.compare import Mismatch
from guardian.checks.drift.undo import merged_field_sets, undone
from guardian.commands.diff.command import diff_lines
from guardian.commands.diff.compare import Diff, FieldDiff, ObjectDiff, changes
from guardian.commands.diff.secrecy import Secrecy
from guardian.core.drift import Change, DriftedField
from guardian.core.ids import ObjectId, ReleaseId
from guardian.repair.actions.rollback import is_in_merge_patch, overwritten

A, B, C = ({"name": name, "value": "1"} for name in "abc")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"a": {"b": [1]}}, {"a": {"b": [1]}}, []),
        ({"a": 1}, {"a": True}, [".a changed"]),
        ({}, {"a": None}, [".a added"]),
        ({"a": {"b": 1, "c": 2}}, {}, [".a.b removed", ".a.c removed"]),
        ({"args": ["x"]}, {"args": ["x", "y"]}, [".args changed"]),
        (
            {"env": [A, B]},
            {"env": [A | {"value": "2"}, C]},
            [".env[a].value changed", ".env[b] removed", ".env[c] added"],
        ),
        ({"env": [A, B]}, {"env": [B, A]}, [".env changed"]),
        ({"env": [A, A]}, {"env": [A]}, [".env changed"]),
    ],
)
def test_two_revisions_differ_in_exactly_these_paths(old, new, expected):
    assert list(map(repr, changes(old, new))) == expected


@pytest.mark.parametrize(
    ("steps", "value", "in_secret", "hidden"),
    [
        (("data", "key"), "anything", True, True),
        (("stringData",), {"key": "anything"}, True, True),
        (("metadata", "labels", "team"), "shop", True, False),
        (("data", "key"), "verbose", False, False),
        (("data", "key"), "hunter22", False, True),
        (("data", "key"), "postgres://app:hunter22@db", False, True),
        (("data", "key"), base64.b64encode(b"hunter22").decode(), False, True),
        (("env",), [{"name": "A", "value": "hunter22"}], False, True),
        (("password",), "inside", False, True),
        (("pin",), 987, False, True),
        (("count",), 8, False, False),
        (("env", {"name": "DB_PASSWORD"}, "value"), "other", False, True),
        (("env", {"name": "DB_HOST"}, "value"), "other", False, False),
        (("env",), [{"name": "API_KEY", "value": "other"}], False, True),
        (("env",), [{"name": "KEYBOARD", "value": "other"}], False, False),
        (("env", {"name": "DB_PASSWORD"}, "valueFrom", "secretKeyRef", "name"), "other", False, False),
        (("containers", {"name": "auth"}, "workingDir"), "/srv", False, False),
        (("auth", "clientSecret"), "other", False, True),
        (("auth", "enabled"), True, False, False),
        (("tls", "secretName"), "other", False, False),
        (("args",), ["--db-password=other"], False, True),
        (("args",), ["--log-level=debug"], False, False),
        (("url",), "postgres://app:other@db/shop", False, True),
        (("url",), "postgres://db:5432/shop", False, False),
        (("tolerations",), [{"key": "gpu", "value": "yes"}], False, False),
        (("metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration"), "{}", False, True),
        (("items",), [{"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"}}], False, True),
    ],
)
def test_which_values_stay_hidden(steps, value, in_secret, hidden):
    plain = {"stringData": {"password": "hunter22", "file": "key=inside\npin=987", "empty": ""}}
    secrecy = Secrecy([plain, {"data": {"broken": "not-base-64"}}])
    assert secrecy.hides(Mismatch(steps, Change.ADDED, None, None, value), in_secret=in_secret) is hidden


@pytest.mark.parametrize(
    ("wanted", "live", "steps", "change", "expected"),
    [
        ({"a": 1, "b": 1}, {"a": 2, "b": 2}, ("a",), Change.CHANGED, {"a": 1, "b": 2}),
        ({"data": {"a": "1"}}, {}, ("data", "a"), Change.REMOVED, {"data": {"a": "1"}}),
        ({"env": [A, B, C]}, {"env": [A, C]}, ("env", {"name": "b"}), Change.REMOVED, {"env": [A, B, C]}),
        ({"env": [A, B]}, {"env": [B, C]}, ("env", {"name": "a"}), Change.REMOVED, {"env": [A, B, C]}),
        ({"env": [A]}, {"env": [A, B, C]}, ("env", {"name": "b"}), Change.ADDED, {"env": [A, C]}),
        ({"a": 1}, {"a": 1, "x": {"env": [A]}}, ("x", "env", {"name": "a"}), Change.ADDED, {"a": 1}),
        (
            {"ports": [{"port": 80, "name": "http"}]},
            {"ports": [{"port": 80, "protocol": "UDP"}, {"port": 80, "protocol": "TCP", "name": "web"}]},
            ("ports", {"port": 80, "protocol": "TCP"}, "name"),
            Change.CHANGED,
            {"ports": [{"port": 80, "protocol": "UDP"}, {"port": 80, "protocol": "TCP", "name": "http"}]},
        ),
    ],
)
def test_undoing_a_field_changes_no_other(wanted, live, steps, change, expected):
    found = [Mismatch(("spec", *steps), change, None)]
    assert undone(found, {"spec": wanted}, {"spec": live}) == {"spec": expected}


def test_merged_field_sets_keep_a_field_that_gains_children():
    first, second = {"f:a": {}, "f:b": {"f:x": {}}, "f:c": {}}, {"f:a": {"f:y": {}}, "f:b": {"f:z": {}}, "f:c": {}}
    merged = merged_field_sets(first, second)
    assert set(merged["f:a"]) == {".", "f:y"}
    assert (merged["f:b"], merged["f:c"]) == ({"f:x": {}, "f:z": {}}, {})


@pytest.mark.parametrize(
    ("newest", "target", "live", "server_side", "expected"),
    [
        ({"mine": 1}, {"mine": 1}, {"mine": 2}, True, [".spec.mine changed"]),
        ({"helms": 2}, {"helms": 1}, {"helms": 2}, True, []),
        ({"helms": 1, "x": 1}, {"helms": 1, "x": 1}, {"helms": 1}, True, [".spec.x removed"]),
        ({"helms": 1}, {"helms": 1, "x": 1}, {"helms": 1}, True, []),
        ({"helms": 1}, {"helms": 1}, {"helms": 1, "mine": 2}, False, []),
        ({"helms": 1, "mine": 1}, {"helms": 1}, {"helms": 1, "mine": 2}, False, [".spec.mine added"]),
        ({"helms": 1, "mine": 1}, {"helms": 1}, {"helms": 1, "mine": 2}, True, []),
    ],
)
def test_a_rollback_overwrites_only_what_others_wrote(newest, target, live, server_side, expected):
    owners = {"helm": "f:helms", "kubectl": "f:mine"}
    entries = [{"manager": name, "fieldsV1": {"f:spec": {field: {}}}} for name, field in owners.items()]
    obj = {"metadata": {"managedFields": entries}, "spec": live}
    assert list(map(repr, overwritten({"spec": newest}, {"spec": target}, obj, server_side=server_side))) == expected


def test_a_diff_has_colour_and_text_from_the_cluster_stays_text():
    field = FieldDiff(DriftedField(".data.a", Change.CHANGED, "kubectl"), ("x", "\x9b2J\n"))
    changed = ObjectDiff(ObjectId("", "ConfigMap", "shop", "web\x1b[2J"), "changed", (field,))
    lines = diff_lines(ReleaseId("shop", "web"), Diff(1, None, (changed,)))
    assert lines[-1] == "    " + click.style(r'~ .data.a: "x" -> "\x9b2J\n"  (by kubectl)', fg="yellow")
    assert click.unstyle(lines[-2]) == r"~ ConfigMap shop/web\x1b[2J"


@pytest.mark.parametrize(
    ("steps", "expected"),
    [(("same",), False), (("other",), True), (("items", {"name": "a"}, "x"), True), (("alike", {"name": "a"}), False)],
)
def test_a_merge_patch_writes_what_differs_and_whole_lists(steps, expected):
    old = {"same": 1, "other": 1, "items": [{"name": "a", "x": 1}], "alike": [{"name": "a"}]}
    new = old | {"other": 2, "items": [{"name": "a", "x": 1}, {"name": "b"}]}
    assert is_in_merge_patch(old, new, Mismatch(steps, Change.CHANGED, None)) is expected
