"""A raw JSON client, independent of the product's, for arranging and inspecting the cluster."""

import json
import ssl
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import urllib3

Json = dict[str, Any]

_GROUPS = {
    "apps/v1": "deployments replicasets statefulsets daemonsets",
    "batch/v1": "jobs cronjobs",
    "coordination.k8s.io/v1": "leases",
    "rbac.authorization.k8s.io/v1": "roles rolebindings clusterroles clusterrolebindings",
    "apiextensions.k8s.io/v1": "customresourcedefinitions",
    "apiregistration.k8s.io/v1": "apiservices",
    "admissionregistration.k8s.io/v1": "validatingwebhookconfigurations",
}
_VERSION_OF = {plural: version for version, plurals in _GROUPS.items() for plural in plurals.split()}


def path(plural: str, namespace: str = "", name: str = "", *, api_version: str = "") -> str:
    """The URL path of a collection or an object. Common built-in kinds need no `api_version`."""
    version = api_version or _VERSION_OF.get(plural, "v1")
    parts = ["/apis" if "/" in version else "/api", version, namespace and f"namespaces/{namespace}", plural, name]
    return "/".join(filter(None, parts))


class Refused(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


class Client:
    def __init__(self, server: str, authority: Path, token: str) -> None:
        # The agent names the field manager. With the library's own, each write would count as an edit by hand.
        self._server, self._headers = server, {"Authorization": f"Bearer {token}", "User-Agent": "sandbox"}
        context = ssl.create_default_context(cafile=authority)
        self._pool = urllib3.PoolManager(ssl_context=context, maxsize=8, retries=False, timeout=30)

    def request(self, method: str, path: str, body: object = None, content_type: str = "application/json") -> Json:
        data = None if body is None else json.dumps(body)
        headers = {**self._headers, "Content-Type": content_type}
        response = self._pool.request(method, self._server + path, body=data, headers=headers)
        if response.status >= 300:
            raise Refused(response.status, f"{method} {path}: {response.data.decode(errors='replace')}")
        answer: Json = response.json() if "json" in response.headers.get("Content-Type", "") else {}
        return answer

    def get(self, path: str) -> Json:
        return self.request("GET", path)

    def find(self, path: str) -> Json | None:
        try:
            return self.get(path)
        except Refused as refusal:
            if refusal.status == 404:
                return None
            raise

    def items(self, path: str, labels: str = "") -> list[Json]:
        return self.get(f"{path}?labelSelector={labels}")["items"] or []

    def create(self, path: str, body: Json) -> Json:
        return self.request("POST", path, body)

    def patch(self, path: str, change: Json) -> Json:
        return self.request("PATCH", path, change, "application/merge-patch+json")

    def write_status(self, path: str, status: Json) -> Json:
        return self.patch(f"{path}/status", {"status": status})

    def delete(self, path: str) -> Json:
        return self.request("DELETE", path)

    def watch(self, path: str, version: str, seconds: int) -> Iterator[Json]:
        url = f"{self._server}{path}?watch=1&resourceVersion={version}&timeoutSeconds={seconds}"
        response = self._pool.request("GET", url, headers=self._headers, preload_content=False, timeout=seconds + 10)
        try:
            if response.status >= 300:
                raise Refused(response.status, f"watch {path}")
            yield from map(json.loads, response)
        finally:
            response.close()
            response.release_conn()

    def answers(self, path: str) -> bool:
        try:
            self.get(path)
        except (Refused, urllib3.exceptions.HTTPError):
            return False
        return True
