"""Puts a committed sample of a cluster store into a test's cluster, as if its daemon had only just written it."""

import json
import re
import time
from datetime import datetime
from pathlib import Path

from sandbox.client import path

SAMPLES = Path(__file__).parents[1] / "data/memory"
_TIME = re.compile(r"(?<=[:,\[])1\d{9}(?=[.,}\]])")


def uids(client, namespace):
    """The UIDs that a store may mention, by names that are the same in every cluster."""
    objects = {f"namespaces/{name}": client.get(path("namespaces", "", name)) for name in ("kube-system", namespace)}
    for plural in ("secrets", "configmaps", "services", "serviceaccounts", "deployments"):
        items = client.get(path(plural, namespace))["items"]
        objects |= {f"{plural}/{item['metadata']['name']}": item for item in items}
    return {name: obj["metadata"]["uid"] for name, obj in objects.items()}


def plant(client, home, sample):
    """The sample's releases must be installed already. Only its UIDs and its times are changed."""
    text, age = json.dumps(sample["objects"]), int(time.time() - sample["time"])
    for name, uid in uids(client, sample["namespace"]).items():
        if name in sample["uids"]:
            text = text.replace(sample["uids"][name], uid)
    for obj in json.loads(_TIME.sub(lambda found: str(int(found[0]) + age), text)):
        if "memory.json" in obj["data"]:
            obj["data"]["memory.json"] = _with_real_creation(client, json.loads(obj["data"]["memory.json"]))
        client.request("POST", path(f"{obj['kind'].lower()}s", home), obj)


def _with_real_creation(client, document):
    """A record that is younger than the remembered one would count as another deploy."""
    (namespace, name), logged = document["memory"]["release"], document["memory"]["observed"]["logged_revision"]
    if record := client.find(path("secrets", namespace, f"sh.helm.release.v1.{name}.v{logged['revision']}")):
        logged["created"] = datetime.fromisoformat(record["metadata"]["creationTimestamp"]).timestamp()
    return json.dumps(document)
