"""What an operation deletes. tests/repair/test_data_safety.py compares the forecast with the real controllers."""

import json

import pytest

from guardian.core.ids import CLAIM, CRD, NAMESPACE, POD, STATEFUL_SET, VOLUME, ObjectId
from guardian.helm.effects import Cause, Manifest, Operation, effects, read_manifest

DATA = ObjectId(*CLAIM, "shop", "data")
DB = ObjectId(*STATEFUL_SET, "shop", "db")
CLAIMS = [ObjectId(*CLAIM, "shop", f"data-db-{n}") for n in range(3)]
CLUSTER = ObjectId("example.com", "Cluster", "shop", "main")
KEEP = {"helm.sh/resource-policy": "keep"}


def live(obj, *owners, spec=None, **metadata):
    references = [{"uid": str(owner)} for owner in owners]
    return {obj: {"metadata": {"uid": str(obj), "ownerReferences": references, **metadata}, "spec": spec or {}}}


def db(replicas=None, start=None, **policy):
    spec = {"volumeClaimTemplates": [{"metadata": {"name": "data"}}], "persistentVolumeClaimRetentionPolicy": policy}
    return (
        spec | ({} if replicas is None else {"replicas": replicas}) | ({"ordinals": {"start": start}} if start else {})
    )


def deleted(found):
    return {each.object: (each.cause, each.through) for each in found.deleted}


@pytest.mark.parametrize(
    ("operation", "in_manifest", "in_cluster", "is_spared"),
    [
        (Operation.UPGRADE, True, {}, False),
        (Operation.ROLLBACK, False, KEEP, True),
        (Operation.ROLLBACK, False, {"helm.sh/resource-policy": "Keep"}, False),
        (Operation.UNINSTALL, True, {}, True),
        (Operation.UNINSTALL, False, KEEP, False),
    ],
)
def test_an_uninstall_keeps_by_the_manifest_and_the_others_by_the_live_object(
    operation, in_manifest, in_cluster, is_spared
):
    current = Manifest({DATA: {}}, kept=frozenset([DATA] * in_manifest))
    found = effects(operation, current, Manifest(), live(DATA, annotations=in_cluster))
    assert (found.spared, list(deleted(found))) == (((DATA,), []) if is_spared else ((), [DATA]))


@pytest.mark.parametrize(
    ("old", "new", "now", "lost"),
    [
        (db(1), db(1), db(3, whenScaled="Delete"), [1, 2]),
        (db(3), db(2, whenScaled="Delete"), db(3), [2]),
        (db(3), db(1, whenScaled="Retain"), db(3, whenScaled="Delete"), []),
        (db(3), db(1), db(3, whenDeleted="Delete"), []),
        (db(3), db(), db(3, whenScaled="Delete"), [1, 2]),  # The count goes back to its default.
        (db(), db(), db(3, whenScaled="Delete"), []),  # The count is an autoscaler's.
        (db(3), db(3, start=1), db(3, whenScaled="Delete"), [0]),
        (db(1), db(1), db(1, whenScaled="Delete"), []),  # The other claims have no pods.
    ],
)
def test_scaling_down_deletes_the_claims_of_the_pods_that_go(old, new, now, lost):
    cluster = live(DB, spec=now) | {claim: {} for claim in CLAIMS}
    found = effects(Operation.ROLLBACK, Manifest({DB: {"spec": old}}), Manifest({DB: {"spec": new}}), cluster)
    assert deleted(found) == {CLAIMS[n]: (Cause.SCALED_DOWN, DB) for n in lost}


@pytest.mark.parametrize(("manager", "lost"), [("helm", [1, 2]), ("helm-controller", [1, 2]), ("kubectl-edit", [])])
def test_replicas_go_back_to_one_if_helm_set_them_under_any_of_its_names(manager, lost):
    mark = {"f:annotations": {"f:meta.helm.sh/release-name": {}}}
    managed = [{"manager": manager, "fieldsV1": {"f:metadata": mark, "f:spec": {"f:replicas": {}}}}]
    cluster = live(DB, spec=db(3, whenScaled="Delete"), managedFields=managed) | {claim: {} for claim in CLAIMS}
    manifest = Manifest({DB: {"spec": db()}})
    assert list(deleted(effects(Operation.ROLLBACK, manifest, manifest, cluster))) == [CLAIMS[n] for n in lost]


def test_a_new_stateful_set_scales_down_the_pods_that_it_adopts():
    cluster = {claim: {} for claim in CLAIMS} | live(ObjectId(*POD, "shop", "db-1"))
    found = effects(Operation.UPGRADE, Manifest(), Manifest({DB: {"spec": db(1, whenScaled="Delete")}}), cluster)
    assert list(deleted(found)) == [CLAIMS[1]]


def test_a_namespace_takes_its_contents_and_a_crd_its_instances_with_what_they_own():
    namespace, crd = ObjectId(*NAMESPACE, "", "shop"), ObjectId(*CRD, "", "clusters.example.com")
    elsewhere = DATA._replace(namespace="other")
    cluster = live(namespace) | live(crd, spec={"group": "example.com", "names": {"kind": "Cluster"}})
    cluster |= live(CLUSTER) | live(DATA, CLUSTER, annotations=KEEP) | live(elsewhere)
    for root in (namespace, crd):
        found = effects(Operation.UPGRADE, Manifest({root: {}}), Manifest(), cluster)
        along = dict.fromkeys([CLUSTER, DATA], (Cause.TAKEN_ALONG, root))
        assert deleted(found) == {root: (Cause.DROPPED, None), **along}


@pytest.mark.parametrize(
    ("policy", "new", "now", "is_in_doubt"),
    [
        ("Delete", {"size": 1}, {"size": 3}, True),
        ("Delete", {"size": 3}, {"size": 5}, True),
        ("Delete", {"size": 3}, {"size": 3, "defaulted": True}, False),
        ("Retain", {"size": 1}, {"size": 3}, False),
    ],
)
def test_an_operator_may_scale_down_a_stateful_set_when_its_owner_changes(policy, new, now, is_in_doubt):
    cluster = live(CLUSTER, spec=now) | live(DB, CLUSTER, spec=db(3, whenScaled=policy))
    current, target = (Manifest({CLUSTER: {"spec": spec}}) for spec in ({"size": 3}, new))
    assert effects(Operation.ROLLBACK, current, target, cluster).up_to_operator == (CLUSTER,) * is_in_doubt


@pytest.mark.parametrize(("phase", "is_lost"), [("Released", True), ("Bound", False)])
def test_a_released_volume_goes_when_it_is_no_longer_retained(phase, is_lost):
    volume = ObjectId(*VOLUME, "", "disk")
    manifest = Manifest({volume: {"spec": {"persistentVolumeReclaimPolicy": "Delete"}}})
    found = effects(Operation.ROLLBACK, manifest, manifest, {volume: {"status": {"phase": phase}}})
    assert list(deleted(found)) == [volume] * is_lost


@pytest.mark.parametrize(
    ("kind", "event", "policies", "is_lost"),
    [
        (CLAIM.kind, "pre-rollback", [], True),
        (CLAIM.kind, "post-rollback", ["hook-succeeded"], True),
        (CLAIM.kind, "pre-rollback", ["hook-failed"], False),
        (CLAIM.kind, "pre-upgrade", [], False),
        (CRD.kind, "pre-rollback", [], False),
    ],
)
def test_helm_deletes_the_object_that_has_a_hooks_name(kind, event, policies, is_lost):
    document = json.dumps({"apiVersion": "v1", "kind": kind, "metadata": {"name": "data"}})
    record = {"hooks": [{"manifest": document, "events": [event], "delete_policies": policies}]}
    target = read_manifest(record, lambda declared: DATA)
    assert list(deleted(effects(Operation.ROLLBACK, Manifest(), target, live(DATA)))) == [DATA] * is_lost


@pytest.mark.parametrize(("first", "second"), [(KEEP, {}), ({}, KEEP), (KEEP, KEEP)])
def test_an_uninstall_keeps_an_object_that_is_listed_twice_only_if_both_documents_say_so(first, second):
    claims = (
        {"apiVersion": "v1", "kind": CLAIM.kind, "metadata": {"name": "data", "annotations": each}}
        for each in (first, second)
    )
    current = read_manifest({"manifest": "\n---\n".join(map(json.dumps, claims))}, lambda declared: DATA)
    assert list(deleted(effects(Operation.UNINSTALL, current, Manifest(), live(DATA)))) == [DATA] * (first != second)
