"""Drift of odd objects, and what a reapply makes of it."""

import pytest

from guardian.drift.classify import Deploy, drifted
from guardian.drift.undo import as_field, undone, with_values

DEPLOY = Deploy(installed=0, finished=0, version=1, runs_hooks=False)


def live_object(spec, **owned):
    entries = [{"manager": name, "operation": "Update", "fieldsV1": {"f:spec": each}} for name, each in owned.items()]
    return {"metadata": {"resourceVersion": "2", "managedFields": entries}, "spec": spec}


@pytest.mark.parametrize(("declared", "expected"), [({"replicas": 3}, 3), ({}, 1)])
def test_a_reapply_undoes_scaling_to_zero(declared, expected):
    wanted = {"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"minReadySeconds": 1, **declared}}
    live = live_object({"minReadySeconds": 1, "replicas": 0}, helm={"f:minReadySeconds": {}})
    fields = set(map(as_field, drifted(wanted, live, DEPLOY, lambda steps: True)))
    assert undone(with_values(fields, wanted, live), wanted, live)["spec"]["replicas"] == expected


def test_a_key_field_that_a_crd_defaults_is_no_drift():
    owned = {"f:routes": {".": {}, 'k:{"name":"a","type":"Plain"}': {".": {}, "f:name": {}, "f:type": {}}}}
    live = live_object({"routes": [{"name": "a", "type": "Plain"}]}, helm=owned)
    assert drifted({"spec": {"routes": [{"name": "a"}]}}, live, DEPLOY, lambda steps: True) == []
