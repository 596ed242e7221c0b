"""The pure parts of a plan's dry runs: Helm's patch, the API server's answers, and quotas."""

import pytest

from guardian.commands.plan.answers import Refusal, Why, read_refusal
from guardian.commands.plan.patches import NoPatch, merge_patch, strategic_patch
from guardian.commands.plan.quotas import Step, exceeded
from guardian.core.ids import ObjectId

STRATEGY, KEY = "x-kubernetes-patch-strategy", "x-kubernetes-patch-merge-key"
FIELDS = {
    "env": {STRATEGY: "merge", KEY: "name"},
    "volumes": {STRATEGY: "merge,retainKeys", KEY: "name"},
    "strategy": {STRATEGY: "retainKeys"},
    "selector": {STRATEGY: "replace"},
    "finalizers": {STRATEGY: "merge"},
    "typo": None,
}
A, B, C = ({"name": name} for name in "abc")


def schema(steps):
    return FIELDS.get(steps[-1], {}) if steps else {}


@pytest.mark.parametrize(
    ("old", "new", "live", "patch"),
    [
        ({"a": 1}, {"a": 1}, {"a": 1, "default": 2}, {}),
        ({"a": 1}, {"a": 1}, {"a": 2}, {"a": 1}),
        ({"m": {"a": 1}}, {"m": {}}, {"m": {"a": 1, "b": 2}}, {"m": {"a": None}}),
        ({"args": [1]}, {"args": [2]}, {"args": [1]}, {"args": [2]}),
        ({"env": [A, A]}, {"env": [A, A]}, {"env": [A, A]}, {}),
        ({"env": [A, B]}, {"env": [B, A]}, {"env": [A, B]}, {"$setElementOrder/env": [B, A]}),
        (
            {"env": [A]},
            {"env": [B]},
            {"env": [A, C]},
            {"$setElementOrder/env": [B], "env": [B, A | {"$patch": "delete"}]},
        ),
        (
            {},
            {"strategy": {"type": "Recreate"}},
            {"strategy": {"type": "RollingUpdate", "rollingUpdate": {}}},
            {"strategy": {"type": "Recreate", "$retainKeys": ["type"]}},
        ),
        (
            {"volumes": [A]},
            {"volumes": [A | {"secret": {}}]},
            {"volumes": [A | {"emptyDir": {}}]},
            {"$setElementOrder/volumes": [A], "volumes": [A | {"secret": {}, "$retainKeys": ["name", "secret"]}]},
        ),
        ({"selector": A}, {"selector": A | {"b": 1}}, {"selector": A}, {"selector": A | {"b": 1}}),
        (
            {"finalizers": ["a"]},
            {"finalizers": ["b"]},
            {"finalizers": ["a", "c"]},
            {"finalizers": ["b"], "$deleteFromPrimitiveList/finalizers": ["a"]},
        ),
        ({"typo": A}, {"typo": A}, {}, {"typo": A}),
    ],
)
def test_the_three_way_patch(old, new, live, patch):
    assert strategic_patch(old, new, live, schema) == patch


def test_only_a_built_in_kind_has_no_patch_for_a_changed_unknown_map():
    with pytest.raises(NoPatch):
        strategic_patch({"typo": A}, {"typo": B}, {}, schema)
    assert merge_patch({"typo": A}, {"typo": B}, {"typo": A}) == {"typo": B}


@pytest.mark.parametrize(
    ("code", "message", "cause", "refusal"),
    [
        (400, 'admission webhook "a.b" denied the request: hunter2', None, (Why.POLICY, "the webhook a.b denies it")),
        (400, 'admission webhook "a" does not support dry run', None, (Why.UNTRIED, "the webhook a allows no dry run")),
        (403, 'pods "p" is forbidden: hunter2', None, (Why.ADMISSION, "an admission rule forbids it")),
        (403, 'pods "p" is forbidden: exceeded quota: q, requested: 7', None, (Why.QUOTA, "q")),
        (422, 'Pod "p" is invalid: exceeded quota: hunter2', ("spec.a", "Invalid"), (Why.INVALID, "", (".spec.a",))),
        (422, "", ("spec.a", '"hunter2": field is immutable'), (Why.IMMUTABLE, "", (".spec.a",))),
        (422, "", ("patch", '{"note": "hunter2 is immutable"}'), (Why.INVALID,)),
        (400, 'x: strict decoding error: unknown field "spec.a"', None, (Why.UNKNOWN_FIELD, "", (".spec.a",))),
        (500, "etcdserver: hunter2", None, (Why.UNTRIED, "the API server answered 500")),
    ],
)
def test_an_answer_is_reduced_to_names(code, message, cause, refusal):
    causes = [{"field": cause[0], "message": cause[1]}] if cause else []
    assert read_refusal(code, {"message": message, "details": {"causes": causes}}) == Refusal(*refusal)


def claim(name, before, after):
    bodies = ({"spec": {"resources": {"requests": {"storage": size}}}} if size else {} for size in (before, after))
    return Step(ObjectId("", "PersistentVolumeClaim", "edge", name), "persistentvolumeclaims", *bodies)


def deployment(name, before, after, unavailable=None):
    template = {"spec": {"containers": [{"resources": {"limits": {"cpu": "500m"}}}]}}
    bodies = [{"spec": {"replicas": replicas, "template": template}} for replicas in (before, after)]
    if unavailable:
        strategy = {"rollingUpdate": {"maxUnavailable": unavailable}}
        bodies[1]["spec"] |= {"strategy": strategy, "template": template | {"metadata": {"labels": A}}}
    return Step(ObjectId("apps", "Deployment", "edge", name), "deployments.apps", *bodies)


@pytest.mark.parametrize(
    ("steps", "planned", "found"),
    [
        ([claim("a", "", "1Gi"), claim("b", "", "1Gi")], None, []),
        ([claim("a", "", "1Gi"), claim("b", "", "1025Mi")], None, ["quota b"]),
        ([claim("a", "1Gi", "3Gi"), claim("b", "1Gi", "1Gi")], None, []),
        ([claim("a", "", "3Gi")], {"requests.storage": "5Gi"}, []),
        ([deployment("a", 1, 2), deployment("b", 1, 2)], None, []),
        ([deployment("a", 1, 4), deployment("b", 1, 1)], None, ["pods-refused a"]),
        ([deployment("a", 1, 4), deployment("b", 1, 0)], None, []),
        ([deployment("a", 2, 2, "25%")], {"cpu": "1"}, ["pods-refused a"]),
        ([deployment("a", 2, 2, "50%")], {"cpu": "1"}, []),
        ([deployment("a", 2, 2, "25%")], {"cpu": "1.5"}, []),
    ],
)
def test_a_quota_counts_the_whole_operation(steps, planned, found):
    status = {"hard": {"requests.storage": "4Gi", "cpu": "2"}, "used": {"requests.storage": "2Gi", "cpu": "1"}}
    wanted = {"spec": {"hard": planned}} if planned else {}
    risks = exceeded(ObjectId("", "ResourceQuota", "edge", "budget"), {"status": status}, wanted, steps)
    assert [f"{risk.cause} {risk.object.name}" for risk in risks] == found


def database(*sizes):
    claims = [claim("data", "", size).after for size in sizes]
    return Step(ObjectId("apps", "StatefulSet", "edge", "db"), "statefulsets.apps", {}, {"spec": {}}, claims)


@pytest.mark.parametrize(
    ("step", "found"),
    [
        (deployment("a", 0, 2), []),
        (deployment("a", 0, 3), ["pods-refused"]),
        (database("1Gi", "1Gi"), []),
        (database("1Gi", "1Gi", "1Gi"), ["pods-refused"]),
        (claim("a", "", "2Gi"), []),
        (claim("a", "", "3Gi"), ["unknown"]),
    ],
)
def test_a_new_quota_counts_pods_and_their_claims(step, found):
    wanted = {"spec": {"hard": {"requests.storage": "2Gi", "cpu": "1"}}}
    results = exceeded(ObjectId("", "ResourceQuota", "edge", "budget"), {}, wanted, [step])
    assert [getattr(each, "cause", "unknown") for each in results] == found
