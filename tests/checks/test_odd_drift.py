"""Drift of odd objects, and what a reapply makes of it."""

import json
import time
from dataclasses import replace
from unittest.mock import Mock

import pytest

from guardian.checks.drift.check import Deploy, as_differences, drifted, field_id
from guardian.checks.drift.read import DriftCache, DriftReader
from guardian.checks.drift.undo import undone, with_values
from guardian.core.drift import Edits, is_by_hand
from guardian.core.ids import ObjectId
from guardian.core.record import DeclaredObject
from guardian.core.view import LiveObject, Scope
from guardian.kube.errors import ApiError, Forbidden, NoSuchApi
from guardian.read.reader import Reader
from tests.support.scenario import APP, RUNNING, Scenario, view

DEPLOY = Deploy(installed=0, finished=0, version=1, runs_hooks=False)


def live_object(spec, **owned):
    entries = [{"manager": name, "operation": "Update", "fieldsV1": {"f:spec": each}} for name, each in owned.items()]
    return {"metadata": {"resourceVersion": "2", "managedFields": entries}, "spec": spec}


@pytest.mark.parametrize(("declared", "expected"), [({"replicas": 3}, 3), ({}, 1)])
def test_a_reapply_undoes_scaling_to_zero(declared, expected):
    wanted = {"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"minReadySeconds": 1, **declared}}
    live = live_object({"minReadySeconds": 1, "replicas": 0}, helm={"f:minReadySeconds": {}})
    fields = set(map(field_id, drifted(wanted, live, DEPLOY, lambda steps: True)))
    assert undone(with_values(fields, wanted, live), wanted, live)["spec"]["replicas"] == expected


def test_a_key_field_that_a_crd_defaults_is_no_drift():
    owned = {"f:routes": {".": {}, 'k:{"name":"a","type":"Plain"}': {".": {}, "f:name": {}, "f:type": {}}}}
    live = live_object({"routes": [{"name": "a", "type": "Plain"}]}, helm=owned)
    assert drifted({"spec": {"routes": [{"name": "a"}]}}, live, DEPLOY, lambda steps: True) == []


@pytest.mark.parametrize(("error", "expected"), [(NoSuchApi("404"), ()), (ApiError("503"), None)])
def test_an_api_without_a_schema_does_not_leave_the_check_incomplete(error, expected):
    source = "{apiVersion: example.org/v1, kind: Widget, metadata: {name: a}, spec: {size: 1, odd: 1}}"
    obj, seen = ObjectId("example.org", "Widget", "shop", "a"), LiveObject("uid")._replace(edits=Edits(2, 2, (), 3))
    shown = view("deployed", objects={obj: seen})
    shown = replace(shown, declared={obj: DeclaredObject("example.org/v1", "Widget", "", "a")})
    drift = DriftReader(Reader(Mock(get=Mock(side_effect=error)), Scope()), DriftCache(), {})
    live = live_object({"size": 1}, helm={"f:size": {}})
    live["metadata"]["resourceVersion"] = str(10**9)
    drift._compare(shown, obj, source, live)
    assert drift._found[shown.release].get(obj) == expected


def compared(changes, forbidden):
    """Returns the view of a Deployment with these changes to its spec. None removes a field."""
    spec = {"replicas": 1, "minReadySeconds": 1, "revisionHistoryLimit": 1}
    source = json.dumps({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": APP.name}, "spec": spec})
    owned = {"helm": {f"f:{key}": {} for key in spec if key not in changes}}
    owned["kubectl"] = {f"f:{key}": {} for key, value in changes.items() if value}
    live = live_object({key: value for key, value in (spec | changes).items() if value is not None}, **owned)
    live["metadata"]["resourceVersion"] = str(10**9)
    refusal = Forbidden("403") if forbidden else None
    api = Mock(get=Mock(side_effect=refusal), items=Mock(side_effect=refusal, return_value=[]))
    drift = DriftReader(Reader(api, Scope()), DriftCache(), {})
    if not forbidden:
        drift._schemas = Mock(has_field=Mock(return_value=True))
    shown = view("deployed", objects=RUNNING | {APP: RUNNING[APP]._replace(edits=Edits(2, 2, (), 3))})
    drift._compare(shown, APP, source, live)
    return replace(shown, drift=drift._found[shown.release], uncompared=drift.uncompared[shown.release])


ZERO, REMOVED, EDITED = {"replicas": 0}, {"minReadySeconds": None}, {"revisionHistoryLimit": 2}


@pytest.mark.parametrize(
    ("before", "after", "is_kept"),
    [
        (ZERO, ZERO, True),
        (REMOVED, REMOVED, True),
        (ZERO, ZERO | REMOVED, True),
        (ZERO | EDITED, ZERO | EDITED, True),
        # What was found has been undone, and no right is needed to see that.
        (ZERO, {}, False),
        (REMOVED, ZERO, False),
        (EDITED, ZERO | REMOVED, False),
    ],
)
def test_a_right_that_is_revoked_resolves_no_drift(before, after, is_kept):
    scenario = Scenario("rules: [{check: ObjectDrifted, for: 0s}]")
    assert scenario.see(compared(before, forbidden=False)) == {"ObjectDrifted": "firing"}
    finding = scenario.finding
    scenario.see(compared(after, forbidden=True))
    assert scenario.memory.findings == ((finding,) if is_kept else ())


def test_a_very_long_key_does_not_stall_the_check():
    mounts = [{"mountPath": ".containers[" * 20_000}]
    live = live_object({"mounts": []}, helm={"f:mounts": {".": {}, 'k:{"mountPath":"/a"}': {}}})
    wanted, began = {"spec": {"mounts": mounts}}, time.process_time()
    found = drifted(wanted, live, DEPLOY, lambda steps: True)
    assert len(as_differences(found, wanted, live)) == 1
    assert time.process_time() - began < 1


@pytest.mark.parametrize(("runs_post_hooks", "paths"), [(False, [".spec.paused"]), (True, [])])
def test_a_change_in_the_deploys_last_second_is_a_hooks_only_if_one_ran_after_helm(runs_post_hooks, paths):
    entries = [
        {"manager": "kubectl-edit", "time": "1970-01-01T00:01:40Z", "fieldsV1": {"f:spec": {"f:paused": {}}}},
        {"manager": "kube-controller-manager", "subresource": "status"},
    ]
    live = {"metadata": {"resourceVersion": "9", "managedFields": entries}, "spec": {"paused": True}}
    deploy = Deploy(installed=0, finished=100, version=5, runs_hooks=True, runs_post_hooks=runs_post_hooks)
    assert [each.path for each in drifted({"spec": {"paused": False}}, live, deploy, lambda steps: True)] == paths


@pytest.mark.parametrize(
    ("names", "by_hand"),
    [
        (["OpenAPI-Generator", "python-requests", "Go-http-client", "curl", "node", "kubernetes-dashboard"], True),
        (["helm-dashboard", "node-problem-detector", "python-operator", "manager"], False),
    ],
)
def test_a_librarys_default_name_is_by_hand(names, by_hand):
    assert [name for name in names if is_by_hand(name) != by_hand] == []


@pytest.mark.parametrize(
    ("manager", "second", "paths"),
    [("headlamp", 15, []), ("headlamp", 5, [".spec.b"]), ("headlamp", 25, [".spec.b"]), ("kubectl", 15, [".spec.b"])],
)
def test_what_a_user_interface_adds_during_a_deploy_is_helms(manager, second, paths):
    live = live_object({"a": 1, "b": 2}, helm={"f:a": {}}, **{manager: {"f:b": {}}})
    live["metadata"]["managedFields"][1]["time"] = f"1970-01-01T00:00:{second:02}Z"
    deploy = DEPLOY._replace(started=10, finished=20)
    assert [each.path for each in drifted({"spec": {"a": 1}}, live, deploy, lambda mismatch: True)] == paths


def test_a_reapply_sorts_the_charts_init_containers_around_an_injected_one():
    def pod(names):
        return {"initContainers": [{"name": name} for name in names]}

    def owning(names):
        return {"f:initContainers": {f'k:{{"name":"{name}"}}': {".": {}, "f:name": {}} for name in names}}

    wanted, live = {"spec": pod("abc")}, live_object(pod("cxa"), helm=owning("ac"), injector=owning("x"))
    live["metadata"]["generation"] = 2
    assert undone(drifted(wanted, live, DEPLOY, lambda mismatch: True), wanted, live)["spec"] == pod("abxc")
