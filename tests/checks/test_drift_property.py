"""Every edit that the API server keeps is reported and can be undone, and an object that is as it was never is.

Each edit gets its own copy of the object, so one `check` judges them all. DRIFT_EDITS=all tries more than a sample.
"""

import os
import random
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pytest
import yaml

from sandbox.client import Refused, path
from sandbox.waiting import wait_until
from tests.support import edits
from tests.support.dependencies import only
from tests.support.edits import Edit, Editor
from tests.support.incidents import repair

SAMPLE = None if os.environ.get("DRIFT_EDITS") == "all" else 24
POD = "/spec/template/spec"
ALWAYS = {
    "NetworkPolicy append /spec/ingress",
    "NetworkPolicy add /spec/podSelector/matchExpressions",
    "NetworkPolicy revert /spec/egress",
    f"Deployment remove {POD}/containers/0/securityContext/allowPrivilegeEscalation",
    f"Deployment add {POD}/containers/0/volumeMounts/0/subPath",
    f"Deployment reorder {POD}/initContainers",
    f"Deployment append {POD}/containers/0/ports",
    "Role add /rules/0/resourceNames",
    "ValidatingAdmissionPolicyBinding change /spec/validationActions/0",
    "Gadget change /spec/tags/0",
    "Gadget remove /spec/enabled",
    "Gadget revert /spec/steps",
}
GADGETS = yaml.safe_load("""
metadata: {name: gadgets.edits.example.com}
spec:
  group: edits.example.com
  scope: Namespaced
  names: {kind: Gadget, plural: gadgets}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                size: {type: integer}
                enabled: {type: boolean}
                note: {type: string}
                mode: {type: string, default: fast}
                tags: {type: array, x-kubernetes-list-type: set, items: {type: string}}
                routes:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items: {type: object, required: [name], properties: {name: {type: string}, weight: {type: integer}}}
                steps:
                  type: array
                  items:
                    type: object
                    properties:
                      run: {type: string}
                      user: {type: string}
                      retry: {type: object, default: {}, properties: {times: {type: integer, default: 3}}}
                target:
                  type: object
                  x-kubernetes-map-type: atomic
                  properties: {host: {type: string}, path: {type: string}, port: {type: integer, default: 80}}
                free: {type: object, x-kubernetes-preserve-unknown-fields: true}
""")
CLUSTER_WIDE = ("ValidatingWebhookConfiguration", "ValidatingAdmissionPolicyBinding")


class Copies:
    """Named copies of the ordinary objects."""

    def __init__(self, client, namespace):
        self.client, self.namespace, self.made = client, namespace, []
        documents = yaml.safe_load_all(Path(edits.__file__).with_name("ordinary_objects.yaml").read_text())
        self.originals = {each["kind"]: each for each in documents}

    def make(self, kind):
        original = self.originals[kind]
        name = f"{self.namespace}-{len(self.made)}"
        self.made.append(original | {"metadata": original.get("metadata", {}) | {"name": name}})
        return self.made[-1]

    def url(self, obj):
        plural = obj["kind"].lower().replace("networkpolicy", "networkpolicie") + "s"
        namespace = "" if obj["kind"] in CLUSTER_WIDE else self.namespace
        return path(plural, namespace, obj["metadata"]["name"], api_version=obj["apiVersion"])

    def read(self, obj):
        return self.client.get(self.url(obj))

    def patch(self, obj, patch, query=""):
        url = f"{self.url(obj)}?fieldManager=kubectl-patch{query}"
        return self.client.request("PATCH", url, patch, "application/json-patch+json")


@pytest.fixture
def copies(client, namespace):
    with suppress(Refused):  # The other Helm's test has made it.
        client.create(path("customresourcedefinitions"), GADGETS)
    wait_until(lambda: client.answers("/openapi/v3/apis/edits.example.com/v1"))
    made = Copies(client, namespace)
    yield made
    for obj in made.made:
        if obj["kind"] in CLUSTER_WIDE:
            with suppress(Refused):
                client.delete(made.url(obj))


def content(obj):
    """Returns what a user can edit, without what a controller writes."""
    notes = {k: v for k, v in obj["metadata"]["annotations"].items() if not k.startswith("deployment.kubernetes.io/")}
    return obj | {"status": None, "metadata": [obj["metadata"]["labels"], notes]}


def test_every_edit_that_the_server_keeps_is_reported_and_undone(helm, guardian, client, copies):
    untouched = {kind: copies.make(kind) for kind in copies.originals}
    helm.install("untouched", values=only(*untouched.values()))
    stored = {kind: copies.read(obj) for kind, obj in untouched.items()}
    every = [edit for kind, obj in untouched.items() for edit in Editor(client, obj, stored[kind]).edits()]
    random.Random(helm.major).shuffle(every)
    every.sort(key=lambda edit: str(edit) not in ALWAYS)

    def is_kept(edit: Edit) -> bool:
        with suppress(Refused):
            after = copies.patch(untouched[edit.kind], edit.patches[0], "&dryRun=All")
            return content(after) != content(stored[edit.kind])
        return False

    kept = [(edit, copies.make(edit.kind)) for edit in islice(filter(is_kept, every), SAMPLE)]
    assert {str(edit) for edit, _ in kept} >= ALWAYS
    helm.install("edited", "--qps=500", values=only(*(obj for _, obj in kept)))
    before = [content(copies.read(obj)) for _, obj in kept]
    for edit, obj in kept:
        for patch in edit.patches:
            copies.patch(obj, patch)
    for obj in untouched.values():  # Only an object that someone has written is compared at all.
        copies.patch(obj, [{"op": "add", "path": "/metadata/annotations/kubernetes.io~1change-cause", "value": "a"}])

    def reported():
        outcome = guardian.check()
        assert outcome.json["complete"], outcome.stdout
        return {f["object"]["name"]: f["message"] for f in outcome.findings if f["check"] == "ObjectDrifted"}

    found = reported()
    drifted = {obj["metadata"]["name"]: str(edit) for edit, obj in kept if edit.verb != "revert"}
    missed = sorted(edit for name, edit in drifted.items() if name not in found)
    false = [message for name, message in found.items() if name not in drifted]
    print(
        f"Helm {helm.major}: {len(every)} edits, {len(drifted)} kept, {len(drifted) - len(missed)} reported;"
        f" {len(untouched)} untouched, {len(kept) - len(drifted)} reverted, {len(false)} falsely reported"
    )
    assert not (missed or false), "\n".join(missed + false)

    # Nobody can make an immutable ConfigMap mutable again.
    lasting = [obj["metadata"]["name"] for edit, obj in kept if edit.pointer == "/immutable"]
    repairing = guardian.with_rules(ignoreDrift=[{"match": {"kind": "ConfigMap"}, "paths": [".immutable"]}])
    repair(repairing, "--action=reapply", "--outside-namespace", release="edited")
    after = [content(copies.read(obj)) for _, obj in kept]
    left = {obj["metadata"]["name"]: str(e) for (e, obj), a, b in zip(kept, before, after, strict=True) if a != b}
    # Where image volumes are switched off, the server drops such a volume's mounts too, and leaves Helm as their owner.
    assert [name for name, edit in left.items() if not edit.endswith("/volumes/0/image")] == lasting, left
    assert list(reported()) == lasting
