"""`guardian diff` leaks no password, works when it is suggested, and calls nothing the same by mistake."""

import shlex

from sandbox.client import path
from sandbox.helm import GATEWAY
from tests.checks.test_drift import patch
from tests.support.arrange import config_map, define_kind
from tests.support.dependencies import only, workload
from tests.support.incidents import assert_secret, fail_upgrade, repair


def paths(result):
    return [field["path"] for each in result.json["objects"] for field in each["fields"]]


def test_a_list_key_with_a_password_is_in_no_output_and_a_rule_can_still_name_it(any_helm, client, guardian):
    widget, url = define_kind(client, "keys.example.com"), "https://u:hunter2@h/"
    item = {
        "type": "object",
        "required": ["url"],
        "properties": {"url": {"type": "string"}, "wait": {"type": "integer"}},
    }
    keyed = {"type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["url"], "items": item}
    spec = {"spec": {"type": "object", "properties": {"remotes": keyed}}}
    schema = {"op": "add", "path": "/spec/versions/0/schema/openAPIV3Schema/properties", "value": spec}
    patch(client, path("customresourcedefinitions", name="widgets.keys.example.com"), [schema])
    any_helm.install("app", values=only(widget | {"spec": {"remotes": [{"url": "a"}, {"url": url, "wait": 1}]}}))
    knob = path("widgets", any_helm.namespace, "knob", api_version=widget["apiVersion"])
    patch(client, knob, [{"op": "replace", "path": "/spec/remotes/1/wait", "value": 2}])

    check, diff = guardian.check(), guardian.run("diff", "app", "--show-values", "-o", "json")
    assert paths(diff) == [".spec.remotes[1].wait"]
    rule = {"match": {"kind": "Widget"}, "paths": [f".spec.remotes[{url}].wait"]}
    ignored = guardian.with_rules(ignoreDrift=[rule]).run("diff", "app")
    assert (ignored.code, "except for what the rules ignore in Widget" in ignored.stdout) == (0, True)
    assert_secret("hunter2", check, diff, repair(guardian, release="app"), guardian.history())
    assert client.get(knob)["spec"]["remotes"][1] == {"url": url, "wait": 1}


def test_a_variable_that_is_named_like_a_password_is_hidden(any_helm, guardian):
    def values(password, level):
        env = [{"name": "DB_PASSWORD", "value": password}, {"name": "LEVEL", "value": level}]
        return only(workload("Deployment", "db", container={"env": env}, replicas=0))

    any_helm.install("app", values=values("hunter2-old", "quiet"))
    any_helm.upgrade("app", values=values("hunter2-new", "verbose"))
    result = guardian.run("diff", "app", "1", "--show-values")
    assert '"quiet" -> "verbose"' in result.stdout
    assert_secret("hunter2", result)


def test_the_suggested_diff_works_after_a_failed_upgrade(helm, client, guardian):
    values = only(config_map("settings") | {"data": {"changed": "1", "removed": "1"}})
    helm.install("app", values=values)
    patch(client, path("configmaps", helm.namespace, "settings"), {"data": {"changed": "2", "removed": None}})
    guardian.check().only("ObjectDrifted")
    if helm.major == 4:
        assert "conflict" in helm.run("upgrade", "app", GATEWAY, values=values, check=False)
    else:
        helm.kill_at("pending-upgrade", "upgrade", "app", GATEWAY, values=values | {"hooks": {"pre-upgrade": "hold"}})

    [hint] = (each["hint"] for each in guardian.check().findings if each["check"] == "ObjectDrifted")
    result = guardian.run(*shlex.split(hint)[1:], "-o", "json")
    assert (result.code, result.json["note"].startswith("Revision 2 is ")) == (1, True)
    assert paths(result) == [".data.changed", ".data.removed"]


def test_what_a_failed_upgrade_applied_is_neither_an_edit_nor_the_same(helm, guardian):
    helm.install("app", values=only(config_map("settings") | {"data": {"a": "1", "b": "1"}}))
    fail_upgrade(helm, "app", values={"extraObjects": [config_map("settings") | {"data": {"a": "2"}}]})
    assert "is failed, so no manifest says" in guardian.run("diff", "app").error()


def test_an_object_that_is_being_deleted_is_not_the_same(any_helm, client, guardian):
    any_helm.install("app", values=only(config_map("settings", finalizers=["example.com/hold"])))
    assert guardian.run("diff", "app").code == 0
    settings = path("configmaps", any_helm.namespace, "settings")
    client.delete(settings)
    result = guardian.run("diff", "app", "-o", "json")
    client.patch(settings, {"metadata": {"finalizers": None}})
    assert (result.code, [each["change"] for each in result.json["objects"]]) == (1, ["terminating"])
