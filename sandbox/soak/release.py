"""One release as the soak knows it: what each revision was given, and how the cluster differs from that."""

import base64
import gzip
import json

from guardian.core.ids import ReleaseId
from guardian.core.memory import Memory
from guardian.store.cluster import object_name
from guardian.store.document import decode
from sandbox.client import Json, path
from sandbox.helm import Helm
from sandbox.soak.cluster import HOME

KINDS = "ServiceAccount", "Secret", "ConfigMap", "Service", "Deployment"


class Release:
    """A release of the gateway chart. Each upgrade sets a new password, so the Secret shows which revision is live."""

    def __init__(self, helm: Helm, name: str) -> None:
        self.helm, self.name, self._client = helm, name, helm.plane.client
        self.deployed: dict[int, Json] = {}  # the values of each revision that succeeded

    @property
    def revision(self) -> int:
        return max(self.deployed)

    @property
    def values(self) -> Json:
        return self.deployed[self.revision]

    def path(self, kind: str, suffix: str = "") -> str:
        return path(f"{kind.lower()}s", self.helm.namespace, self.name + suffix)

    def statuses(self) -> dict[int, str]:
        labels = (record["metadata"]["labels"] for record in self.helm.records(self.name))
        return {int(label["version"]): label["status"] for label in labels}

    def newest(self) -> tuple[int, str]:
        return max(self.statuses().items(), default=(0, "absent"))

    def differences(self) -> list[str]:
        """Returns how the cluster differs from the last revision that succeeded."""
        live = {kind: self._client.find(self.path(kind)) for kind in KINDS}
        differences = [f"its {kind} is missing" for kind, obj in live.items() if not obj]
        if (newest := self.newest()) != (self.revision, "deployed"):
            differences.append(f"its newest record is {newest}, and revision {self.revision} should be deployed")
        if (secret := live["Secret"]) and (mark := _decoded(secret, "PASSWORD")) != self.values["password"]:
            differences.append(f"its Secret is that of {mark}, not of {self.values['password']}")
        if bool(self._client.find(self.path("ConfigMap", "-extra"))) != self.values["extraConfigMap"]:
            differences.append("its optional ConfigMap is not as its values say")
        return differences

    def leftovers(self) -> list[str]:
        found = [kind for kind in KINDS if self._client.find(self.path(kind))] + ["record"] * bool(self.statuses())
        return [f"it was removed, and has a {kind}" for kind in found]

    def memory(self) -> Memory:
        """Returns what the daemons have saved about the release."""
        release = ReleaseId(self.helm.namespace, self.name)
        if not (found := self._client.find(path("configmaps", HOME, object_name("memory", release)))):
            return Memory(release)
        if packed := found.get("binaryData", {}).get("memory.json.gz"):
            return decode(gzip.decompress(base64.b64decode(packed)), self.name).memory
        return decode(found["data"]["memory.json"].encode(), self.name).memory

    def is_backed_up(self) -> bool:
        name = object_name("backup", ReleaseId(self.helm.namespace, self.name))
        backup, record = self._client.find(path("secrets", HOME, name)), self.helm.records(self.name)[-1]
        return backup is not None and json.loads(_decoded(backup, "about.json"))["uid"] == record["metadata"]["uid"]


def _decoded(secret: Json, key: str) -> str:
    return base64.b64decode(secret["data"][key]).decode()
