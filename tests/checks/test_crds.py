"""A CRD in the cluster that is older than the one in the chart's crds/."""

import base64
import json
import shutil
import subprocess

import pytest

from guardian.checks.crds import COMPARISON, absent_fields, outdated_crds
from guardian.core.harm import Harms
from guardian.core.ids import CRD, ObjectId, group_of
from guardian.helm.change import Change, Revision
from sandbox.client import path
from sandbox.helm import GATEWAY
from sandbox.waiting import wait_until
from tests.support.command import paste_hint
from tests.support.dependencies import only

TEXT, BARE = {"type": "string"}, {"type": "object"}
OPEN = BARE | {"x-kubernetes-preserve-unknown-fields": True}


def fields(*names, **others):
    return BARE | {"properties": dict.fromkeys(names, TEXT) | others}


def list_of(item):
    return {"type": "array", "items": item}


def map_of(value):
    return BARE | {"additionalProperties": value}


def crd(schema, *versions, group="example.com", kind="Widget", stamp="", **spec):
    root, plural = {"openAPIV3Schema": fields(spec=schema)}, f"{kind.lower()}s"
    served = [{"name": v, "served": True, "storage": not n, "schema": root} for n, v in enumerate(versions or ["v1"])]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": CRD.kind,
        "metadata": {"name": f"{plural}.{group}", "annotations": {"example.com/bundle-version": stamp}},
        "spec": spec
        | {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": served},
    }


def widget(spec, name="knob", group="example.com"):
    return {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": name}, "spec": spec}


def change(ours, live, *objects):
    files = [
        {"name": "crds/all.yaml", "data": base64.b64encode("\n---\n".join(map(json.dumps, ours)).encode()).decode()}
    ]
    record = {"version": 2, "manifest": "\n---\n".join(map(json.dumps, objects)), "chart": {"files": files}}
    after = Revision(record, lambda each: ObjectId(group_of(each.api_version), each.kind, "", each.name))
    return Change(
        after, live={ObjectId(group_of(o["apiVersion"]), o["kind"], "", o["metadata"]["name"]): o for o in live}
    )


def compare(ours, live, *objects):
    return list(outdated_crds(change(ours, live, *objects)))


A, AB, AC = fields("a"), fields("a", "b"), fields("a", "c")
SETS_B = {"a": "1", "b": "2"}


@pytest.mark.parametrize(
    ("ours", "live", "spec", "found"),
    [
        (crd(AB), crd(A), SETS_B, "fields-dropped .spec.b"),
        (crd(AB), crd(A), {"b": ""}, "fields-dropped .spec.b"),
        (crd(AB), crd(AC), SETS_B, "fields-dropped .spec.b"),
        (crd(fields(x=list_of(AB))), crd(fields(x=list_of(A))), {"x": [{}, SETS_B]}, "fields-dropped .spec.x[*].b"),
        (crd(map_of(AB)), crd(map_of(A)), {"key": SETS_B}, "fields-dropped .spec.key.b"),
        (crd(OPEN), crd(BARE), {"b": "2"}, "fields-dropped .spec.b"),
        (crd(fields(x=AB)), crd(OPEN | fields(x=A)), {"x": SETS_B}, "fields-dropped .spec.x.b"),
        (crd(AB), crd(A), {"a": "1", "b": None, "typo": "3"}, "older .spec.b"),
        (crd(OPEN), crd(BARE), {}, "older .spec.*"),
        (crd(A, "v1", "v2alpha1"), crd(A), {}, "older version v2alpha1"),
        (crd(A, "v1"), crd(A, "v1beta1"), {}, "older version v1"),
        (crd(AB, stamp="v1.10.0"), crd(AC, stamp="v1.9.0"), {}, "older .spec.b"),
        # The same, or as good.
        (crd(AB), crd(AB), SETS_B | {"typo": "3"}, ""),
        (crd(AB, stamp="2.0.0"), crd(AB, stamp="1.0.0"), SETS_B, ""),
        (crd(AB), crd(OPEN), SETS_B, ""),
        (crd(AB), crd(OPEN | A), SETS_B, ""),
        (crd(AB), crd(map_of(TEXT)), SETS_B, ""),
        (crd(AB), crd(A, preserveUnknownFields=True), SETS_B, ""),
        (crd(fields(x=list_of(AB))), crd(fields(x=list_of(OPEN))), {"x": [SETS_B]}, ""),
        (
            crd(fields(x=fields("kind"))),
            crd(fields(x=A | {"x-kubernetes-embedded-resource": True})),
            {"x": {"kind": "A"}},
            "",
        ),
        # The live one is newer, or may be.
        (crd(A), crd(AB), SETS_B, ""),
        (crd(AB), crd(AC), {}, ""),
        (crd(OPEN), crd(A), SETS_B, ""),
        (crd(A, "v1", "v1beta1"), crd(A), {}, ""),
        (crd(AB), crd(A, "v1", "v2"), SETS_B, ""),
        (crd(AB, stamp="v1.9.0"), crd(A, stamp="v1.10.0"), SETS_B, ""),
    ],
)
def test_only_a_crd_that_is_behind_the_charts_is_outdated(ours, live, spec, found):
    harms = compare([ours], [live], widget(spec))
    assert "".join(" ".join([harm.cause, *harm.names]) for harm in harms) == found


def test_a_crd_that_is_absent_or_in_the_manifest_is_not_compared():
    assert compare([crd(AB)], [], widget(SETS_B)) == compare([crd(AB)], [crd(A)], crd(A)) == []


@pytest.mark.parametrize("odd", [None, 7, "text", [[]], {"properties": 7, "items": [1], "additionalProperties": []}])
def test_a_schema_that_the_api_server_would_refuse_is_no_finding(odd):
    assert compare([crd(odd)], [crd(A)], widget({"a": ["1"]})) == []


def converted_in(namespace, **defaults):
    service = {"namespace": namespace, "name": "webhook"} | defaults
    return {"conversion": {"strategy": "Webhook", "webhook": {"clientConfig": {"service": service}}}}


@pytest.mark.parametrize(
    ("ours", "live", "at_risk"),
    [
        (converted_in("system"), converted_in("operators"), True),
        ({}, converted_in("operators"), True),
        (converted_in("system"), converted_in("system", port=443), False),
        (converted_in("system"), {"conversion": {"strategy": "None"}}, False),
    ],
)
def test_a_conversion_webhook_that_was_set_up_in_the_cluster_is_at_risk(ours, live, at_risk):
    (harm,) = compare([crd(AB, **ours)], [crd(A, **live)], widget(SETS_B))
    assert (harm.object in harm.related) is at_risk


def bundled(bundle):
    return {"conversion": {"webhook": {"clientConfig": {"caBundle": bundle}}}}


@pytest.mark.parametrize(
    ("live", "at_risk"),
    [
        (crd(A, kind="Dial", **bundled("Cg==")), False),
        (crd(AB, kind="Dial", **bundled("Cg==")), True),
        (crd(A, kind="Dial", **bundled("real")), True),
    ],
)
def test_a_harm_names_the_crds_that_the_update_would_set_back(live, at_risk):
    (harm,) = compare([crd(AB), crd(A, kind="Dial", **bundled("Cg=="))], [crd(A), live])
    assert [obj.name for obj in harm.related] == ["dials.example.com"] * at_risk


@pytest.mark.parametrize(
    ("live", "absent"), [([{"a": "1"}], 1), ([{"a": "1", "b": "edited"}], 0), ([{"a": "other"}], 0)]
)
def test_a_dropped_field_is_missed_only_in_its_own_item(live, absent):
    assert len(list(absent_fields({"x": [SETS_B]}, {"x": live}, [".x[*].b"]))) == absent


WHOLE = fields("a", "b", x=list_of(AB))


@pytest.mark.parametrize(
    ("updated", "found"),
    [
        (WHOLE, "not-reapplied .spec.b .spec.x[*].b"),
        (OPEN, "not-reapplied .spec.b .spec.x[*].b"),
        (fields("a", x=list_of(AB)), "not-reapplied .spec.x[*].b"),
        (fields("a", "b", x=list_of(A)), "not-reapplied .spec.b"),
        (fields("a", x=list_of(A)), ""),
    ],
)
def test_only_a_field_that_the_updated_crd_keeps_waits_for_a_reapply(updated, found):
    def harms(live, known):
        stored, wanted = widget({"a": "1", "x": [{"a": "1"}]}), widget(SETS_B | {"x": [SETS_B]})
        return COMPARISON.harms(change([crd(WHOLE, stamp="2.0.0")], [live, stored], wanted), Harms(known))

    (dropped,) = harms(crd(fields("a", x=list_of(A)), stamp="1.0.0"), ())
    assert dropped.cause == "fields-dropped"
    assert "".join(" ".join([h.cause, *h.names]) for h in harms(crd(updated, stamp="3.0.0"), (dropped,))) == found


def test_the_advice_leads_to_an_object_with_all_its_fields(helm, guardian, client, namespace, tmp_path):
    group = f"{namespace}.example.com"
    chart, knob = (
        shutil.copytree(GATEWAY, tmp_path / "chart"),
        path("widgets", namespace, "knob", api_version=f"{group}/v1"),
    )
    (chart / "crds").mkdir()

    def ship(schema):
        for kind in ("Widget", "Dial"):
            (chart / f"crds/{kind}.json").write_text(json.dumps(crd(schema, group=group, kind=kind)))

    def findings():
        outcome = guardian.check()
        assert "hunter2" not in outcome.stdout
        return {(each["check"], each["cause"], each["severity"]): each for each in outcome.findings}

    ship(fields("a", ports=list_of(A)))
    helm.install("app", chart=chart, values=only(widget({"a": "1"}, group=group)))
    guardian.check().assert_quiet()
    ship(fields("a", "b", ports=list_of(AB)))
    spec = {"a": "1", "b": "hunter2", "ports": [{"a": "1"}, SETS_B]}
    values = only(widget(spec, group=group), widget({"a": "1"}, "plain", group))
    helm.run("upgrade", "app", chart, values=values, check=helm.major == 3)

    found = findings()
    dropped = found.pop(("CrdOutdated", "fields-dropped", "warning"))
    assert ".spec.b, .spec.ports[*].b" in dropped["message"]
    assert "plain" not in dropped["message"]
    assert found.pop(("CrdOutdated", "older", "info"))["object"]["name"] == f"dials.{group}"
    if helm.major == 3:
        (changed,) = guardian.run("diff", "app", "-o", "json").json["objects"]
        assert [each["path"] for each in changed["fields"]] == [".spec.b", ".spec.ports[*].b"]
        assert "until its CRD has been updated" in guardian.run("repair", "app", "--yes").stdout
    else:
        failed = found.pop(("ReleaseFailed", "unknown-field", "warning"))
        assert "the cluster's schema lacks .spec." in failed["message"]
    assert found == {}

    folder = tmp_path / "bin"
    folder.mkdir()
    (folder / "helm").symlink_to(helm.program)
    (folder / "kubectl").symlink_to(helm.plane.tools.kubectl)
    subprocess.run(dropped["hint"], shell=True, env=helm.environment() | {"PATH": str(folder)}, check=True)
    probe = widget(SETS_B, "probe", group)
    wait_until(lambda: "b" in client.create(f"{knob.removesuffix('/knob')}?dryRun=All", probe)["spec"])
    helm.upgrade("app", chart=chart, values=values)
    if helm.major == 3:
        waiting = guardian.check().only("CrdOutdated")
        assert (waiting["cause"], "b" in client.get(knob)["spec"]) == ("not-reapplied", False)
        paste_hint(helm, guardian, waiting)
    assert client.get(knob)["spec"] == spec
    guardian.check().assert_quiet()
    assert guardian.run("diff", "app").code == 0


def test_a_daemon_follows_the_crd_and_an_acceptance_lasts(any_helm, run, laptop, client, namespace, tmp_path):
    group, chart = f"{namespace}.example.com", shutil.copytree(GATEWAY, tmp_path / "chart")
    (chart / "crds").mkdir()
    (chart / "crds/widgets.json").write_text(json.dumps(crd(AB, group=group)))
    any_helm.install("app", chart=chart, values=only())
    daemon = run(rules=[{"name": "tell", "check": "CrdOutdated", "severity": "warning", "notify": ["hook"]}])
    daemon.settle()

    client.patch(path("customresourcedefinitions", name=f"widgets.{group}"), {"spec": crd(A, group=group)["spec"]})

    daemon.wait_notified("firing CrdOutdated app")
    assert "has drifted" not in laptop.run("repair", "app", "--if-needed", "--yes").stdout
    assert laptop.run("forget", "app").code == 0
    daemon.wait_notified("resolved CrdOutdated app")
    any_helm.upgrade("app", chart=chart, values=only())
    laptop.check().assert_quiet()
