"""Which keys of the values a deploy's entry may name."""

import pytest

from guardian.helm.values import changed_keys


@pytest.mark.parametrize(
    ("before", "after", "keys"),
    [
        ({"a": {"b": 1, "c": [1]}}, {"a": {"c": [1], "b": 1}}, []),
        ({"image": {"tag": "1", "name": "x"}}, {"image": {"tag": "2", "name": "x"}}, ["image.tag"]),
        ({"old": 1}, {"new": {"deep": None}}, ["new.deep", "old"]),
        ({"on": 1}, {"on": True}, ["on"]),
        ({"a": "text"}, {"a": {"b": 1}, "empty": {}}, ["a", "empty"]),
        ({}, {"env": [{"name": "A", "value": "hunter2"}]}, ["env"]),
        ({}, {"auth": {"password": "hunter2"}}, ["auth.password"]),
        ({}, {"apiKeys": {"hunter": "alice"}, "tokens": {"hunter": "bob"}}, ["apiKeys", "tokens"]),
        ({}, {"remotes": {"https://bob:hunter2@example.invalid": {"on": 1}}}, ["remotes.(hidden)"]),
        ({}, {"clients": {"a3f9c1e7": 1, "QWxhZGRpbjpvcGVuIHNlc2FtZQ": 2, "x" * 32: 3}}, ["clients.(hidden)"]),
        ({}, {"oauth2Proxy": {"route53": 1, "DATABASE_URL": 2}}, ["oauth2Proxy.DATABASE_URL", "oauth2Proxy.route53"]),
        ({}, {"labels": {"app.kubernetes.io/name": "x"}}, ["labels.app.kubernetes.io/name"]),
    ],
)
def test_only_harmless_keys_are_named(before, after, keys):
    assert changed_keys(before, after) == keys
