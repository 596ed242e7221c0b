"""Workloads that need things, and the things that they need."""

import shutil

import yaml

from sandbox.client import path
from sandbox.helm import GATEWAY
from sandbox.waiting import wait_until


def workload(kind, name, *, pod=(), container=(), **spec):
    """Returns a workload whose pods become ready. `pod` and `container` add to their specs."""
    containers = [{"name": "app", "image": "example.invalid/app:1", **dict(container)}]
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": containers, **dict(pod)}}
    spec |= {"selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def mounting(name, *sources, **pod):
    """Returns a Deployment that mounts a volume of each source."""
    volumes = [{"name": f"v{n}", **source} for n, source in enumerate(sources)]
    mounts = [{"name": volume["name"], "mountPath": f"/{volume['name']}"} for volume in volumes]
    return workload("Deployment", name, pod={"volumes": volumes, **pod}, container={"volumeMounts": mounts})


def claim(name, **spec):
    spec |= {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}


def database(storage_class, replicas, name="db", **spec):
    templates = [claim("data", storageClassName=storage_class)]
    return workload("StatefulSet", name, replicas=replicas, serviceName=name, volumeClaimTemplates=templates, **spec)


def hook_claim(name, event, policy="", **spec):
    annotations = {"helm.sh/hook": event, **({"helm.sh/hook-delete-policy": policy} if policy else {})}
    return claim(name, **spec) | {"metadata": {"name": name, "annotations": annotations}}


def hook_mounting(kind, claim_name):
    """Returns a hook that mounts the claim, and does not hold up its deletion."""
    body = mounting(f"{kind.lower()}-{claim_name}", {"persistentVolumeClaim": {"claimName": claim_name}})
    body["metadata"]["annotations"] = {"helm.sh/hook": "pre-install,pre-upgrade"}
    if kind == "Pod":
        return body | {"apiVersion": "v1", "kind": kind, "spec": body["spec"]["template"]["spec"]}
    return body | {"spec": body["spec"] | {"replicas": 0}}


def create_owned(client, plural, body, *owners):
    """Creates an object beside its owners, as an operator would."""
    references = [
        {"apiVersion": owner["apiVersion"], "kind": owner["kind"], **{k: owner["metadata"][k] for k in ("name", "uid")}}
        for owner in owners
    ]
    metadata = body["metadata"] | {"ownerReferences": references}
    return client.create(path(plural, owners[0]["metadata"]["namespace"]), body | {"metadata": metadata})


def add_volumes(client, storage_class, count, policy="Retain"):
    """Creates volumes that the controller manager binds to this class's claims."""
    for number in range(count):
        spec = {
            "storageClassName": storage_class,
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1Gi"},
            "persistentVolumeReclaimPolicy": policy,
            "csi": {"driver": "example.invalid", "volumeHandle": f"{storage_class}-{number}"},
        }
        client.create(path("persistentvolumes"), {"metadata": {"name": f"{storage_class}-{number}"}, "spec": spec})


def bound(client, namespace, name, other_than=None):
    """Waits until the claim is bound, and returns it. `other_than` is an earlier claim of that name."""

    def found():
        live = client.find(path("persistentvolumeclaims", namespace, name))
        is_new = live and (other_than is None or live["metadata"]["uid"] != other_than["metadata"]["uid"])
        return is_new and live["status"]["phase"] == "Bound" and live

    return wait_until(found, what=f"the claim {name} to be bound")


def only(*objects):
    """Returns values for the gateway chart that add these objects, and start no pod of its own."""
    return {"replicas": 0, "extraObjects": list(objects)}


def chart_with_crd(folder, group):
    """Returns a copy of the gateway chart with the CRD of Widgets in its crds/."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    chart = shutil.copytree(GATEWAY, folder / "with-crd")
    (chart / "crds").mkdir()
    (chart / "crds/widgets.yaml").write_text(
        yaml.safe_dump(crd | {"metadata": {"name": f"widgets.{group}"}, "spec": spec})
    )
    return chart


def found(outcome):
    """Returns each finding as its check, its object's name and its cause."""
    assert outcome.json["complete"], outcome.stdout
    return {(f["check"], f["object"] and f["object"]["name"], f["cause"]) for f in outcome.findings}
