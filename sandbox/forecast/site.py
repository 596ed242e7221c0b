"""One case's part of the cluster: how it is arranged, and what data it holds."""

import base64
import gzip
import json
from collections.abc import Iterator
from dataclasses import dataclass

from sandbox.client import Client, Json, path
from sandbox.forecast import objects
from sandbox.helm import Helm
from sandbox.waiting import wait_until

RELEASE = "shop"


@dataclass(frozen=True)
class Data:
    """Something whose deletion loses data. `cause` is the plan's word for its kind."""

    cause: str
    name: str
    uid: str
    namespace: str = ""


@dataclass(frozen=True)
class Site:
    """The namespace of a case. Its other namespaces, its volumes and its API group are named after it."""

    helm: Helm

    @property
    def client(self) -> Client:
        return self.helm.plane.client

    @property
    def namespace(self) -> str:
        return self.helm.namespace

    def path(self, obj: Json) -> str:
        return f"{objects.collection(obj, self.namespace)}/{obj['metadata']['name']}"

    def create(self, obj: Json) -> Json:
        made = self.client.create(objects.collection(obj, self.namespace), obj)
        if obj["kind"] == "CustomResourceDefinition":
            self.wait_served(obj)
        return made

    def edit(self, obj: Json, change: Json) -> None:
        self.client.patch(f"{self.path(obj)}?fieldManager=kubectl-edit", change)

    def delete(self, obj: Json) -> None:
        self.client.delete(f"{self.path(obj)}?propagationPolicy=Background")

    def wait_served(self, definition: Json) -> None:
        spec = definition["spec"]

        def listed(version: str) -> bool:
            found = self.client.find(f"/apis/{spec['group']}/{version}") or {}
            return any(each["kind"] == spec["names"]["kind"] for each in found.get("resources", ()))

        wait_until(lambda: all(listed(v["name"]) == v["served"] for v in spec["versions"]), what="discovery")

    def add_revision(self, status: str) -> None:
        """Leaves the record that an upgrade leaves if it ends with this status before it has changed anything."""
        newest = self.helm.records(RELEASE)[-1]
        record = json.loads(gzip.decompress(base64.b64decode(base64.b64decode(newest["data"]["release"]))))
        record["version"] += 1
        record["info"]["status"] = status
        labels = newest["metadata"]["labels"] | {"status": status, "version": str(record["version"])}
        self.client.create(
            path("secrets", self.namespace),
            {
                "metadata": {"name": f"sh.helm.release.v1.{RELEASE}.v{record['version']}", "labels": labels},
                "type": newest["type"],
                "stringData": {"release": base64.b64encode(gzip.compress(json.dumps(record).encode())).decode()},
            },
        )

    def settle(self) -> None:
        """Waits until the controllers have done all that follows from the last writes."""
        wait_until(lambda: all(self._settled()), what=f"the controllers in {self.namespace}")

    def _settled(self) -> Iterator[bool]:
        for plural in ("deployments", "statefulsets"):
            for workload in self.client.items(path(plural, self.namespace)):
                status = workload["status"]
                yield status.get("observedGeneration") == workload["metadata"]["generation"]
                yield status.get("replicas", 0) == status.get("readyReplicas", 0) == workload["spec"]["replicas"]
        for claim in self.client.items(path("persistentvolumeclaims", self.namespace)):
            owners = claim["metadata"].get("ownerReferences")
            yield not owners or not _is_live(claim) or any(map(self._exists, owners))

    def _exists(self, owner: Json) -> bool:
        found = self.client.find(self.path(objects.resource(owner["apiVersion"], owner["kind"], owner["name"])))
        return found is not None and found["metadata"]["uid"] == owner["uid"]

    def data(self, holders: list[Json]) -> set[Data]:
        """Returns the bound claims, and those of these namespaces, volumes and CRDs that are not being deleted."""
        causes = {"Namespace": "namespace", "PersistentVolume": "volume", "CustomResourceDefinition": "crd"}
        found = {
            Data(causes[obj["kind"]], obj["metadata"]["name"], live["metadata"]["uid"])
            for obj in holders
            if obj["kind"] in causes and (live := self.client.find(self.path(obj))) and _is_live(live)
        }
        # The claims of a namespace that is being deleted are lost, although its controller takes seconds to begin.
        for within in [self.namespace, *(each.name for each in found if each.cause == "namespace")]:
            found |= {
                Data("claim", claim["metadata"]["name"], claim["metadata"]["uid"], within)
                for claim in self.client.items(path("persistentvolumeclaims", within))
                if _is_live(claim) and claim["spec"].get("volumeName")
            }
        return found


def _is_live(obj: Json) -> bool:
    return "deletionTimestamp" not in obj["metadata"]
