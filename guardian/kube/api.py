"""Requests to the API server: always with a timeout, and a write that may have taken effect is never sent twice."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from urllib3 import exceptions as transport

from guardian.core.fields import Json
from guardian.kube.clock import ClusterClock
from guardian.kube.connection import Connection
from guardian.kube.errors import ApiError, Unreachable, refusal
from guardian.kube.login import Login
from guardian.kube.stream import BadAnswer, Text, parse_object, stream_items
from guardian.kube.transport import describe_failure, through

READ_TIMEOUT = 12.0
JSON = "application/json"
METADATA = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{JSON}"
_METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{JSON}"


class Resource(NamedTuple):
    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    def path(self, namespace: str | None = None, name: str = "") -> str:
        parts = [version_path(self.api_version)]
        if namespace and self.namespaced:
            parts += ["namespaces", _segment(namespace)]
        parts.append(_segment(self.plural))
        return "/".join([*parts, _segment(name)] if name else parts)

    def __str__(self) -> str:
        group = self.api_version.rpartition("/")[0]
        return f"{self.plural}.{group}" if group else self.plural


SECRETS = Resource("v1", "Secret", "secrets")
CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
EVENTS = Resource("v1", "Event", "events")
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
RECORDS = {"secret": SECRETS, "configmap": CONFIG_MAPS}


def version_path(api_version: str) -> str:
    group, _, version = api_version.rpartition("/")
    return f"/apis/{_segment(group)}/{_segment(version)}" if group else f"/api/{_segment(version)}"


def named(name: str) -> str:
    """Returns a field selector for one name."""
    return "metadata.name=" + name.replace("\\", "\\\\").replace(",", "\\,").replace("=", "\\=")


def _segment(text: str) -> str:
    return text.replace(".", "%252E") if text in (".", "..") else quote(text, safe="", errors="replace")


class Api:
    """The client for one API server. Every failure is raised as an ApiError."""

    def __init__(self, login: Login) -> None:
        self.login, self.clock = login, ClusterClock()
        self.server = re.sub(r"//[^/]*@", "//", login.server.url, count=1)  # A password in the URL is never shown.
        self._route = self.server + through(login.server.proxy)
        self._connection = Connection(login, self.clock)

    def get(self, path: str, *, accept: str = JSON, timeout: float = READ_TIMEOUT) -> Json:
        with self.open("GET", path, headers={"Accept": accept, "Accept-Encoding": "gzip"}, timeout=timeout) as response:
            return parse_object(response.read())

    def send(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        query: Mapping[str, str] | None = None,
        content_type: str = JSON,
        accept: str = JSON,
        timeout: float = READ_TIMEOUT,
    ) -> Json:
        data = None if body is None else json.dumps(body).encode()
        with self.open(
            method, path, query, {"Content-Type": content_type, "Accept": accept}, data, timeout
        ) as response:
            return parse_object(response.read())

    def forward(self, method: str, target: str, headers: Mapping[str, str], body: bytes) -> tuple[int, str, bytes]:
        """Sends another program's request. Returns the answer's status, content type and body, even of a refusal."""
        try:
            url = self.server + target
            response = self._connection.request(method, url, headers, body or None, READ_TIMEOUT, has_deadline=False)
            return response.status, response.headers.get("Content-Type", JSON), response.data
        except (transport.HTTPError, OSError) as error:
            raise self._unreachable(error, READ_TIMEOUT) from None

    def items(
        self,
        resource: Resource,
        namespace: str | None = None,
        *,
        labels: str = "",
        fields: str = "",
        whole: bool = False,
        cached: bool = False,
        limit: int = 0,
        rest: Json | None = None,
        timeout: float = READ_TIMEOUT,
        each: Callable[[Text], Any] = Text.item,
    ) -> Iterator[Any]:
        """Yields a list's items, as metadata only unless `whole` is set. A `cached` list is cheap, and may be stale."""
        query = {"labelSelector": labels, "fieldSelector": fields, "resourceVersion": "0" if cached else ""}
        query["limit"] = str(limit or "")
        headers = {"Accept": JSON if whole else _METADATA_LIST}
        if not (whole and resource in (SECRETS, CONFIG_MAPS)):  # record bodies are compressed already
            headers["Accept-Encoding"] = "gzip"
        with self.open("GET", resource.path(namespace), query, headers, timeout=timeout) as response:
            yield from stream_items(response.read, {} if rest is None else rest, each)
            response.drain_conn()

    def find(
        self, resource: Resource, namespace: str, name: str, *, whole: bool = True, timeout: float = READ_TIMEOUT
    ) -> Json | None:
        """Returns one object, or None if it is absent. This takes the right to list, and not that to get."""
        found = list(self.items(resource, namespace, fields=named(name), whole=whole, timeout=timeout))
        return {"apiVersion": resource.api_version, "kind": resource.kind, **found[0]} if found else None

    @contextmanager
    def open(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        timeout: float = READ_TIMEOUT,
    ) -> Iterator[Any]:
        """Yields the unread response. A failure while the caller reads the response becomes an ApiError too."""
        arguments = urlencode({key: value for key, value in (query or {}).items() if value}, errors="replace")
        url = self.server + path + (f"?{arguments}" if arguments else "")
        response = None
        try:
            headers = {"Accept": JSON, **(headers or {})}
            # Only a caller that has a deadline to keep, such as the webhook or the Lease, shortens the timeout.
            response = self._connection.request(
                method, url, headers, body, timeout, has_deadline=timeout < READ_TIMEOUT
            )
            if response.status >= 300:
                raise refusal(response.status, response.read(1 << 16), self._route)
            yield response
        except (transport.HTTPError, OSError) as error:
            raise self._unreachable(error, timeout) from None
        except BadAnswer:
            raise Unreachable(f"the answer from {self._route} was cut short, or is not Kubernetes JSON") from None
        finally:
            if response is not None:
                response.close()
                response.release_conn()

    def _unreachable(self, error: Exception, timeout: float) -> ApiError:
        if isinstance(error, transport.ReadTimeoutError | TimeoutError):
            return Unreachable(f"{self._route} did not answer within {timeout:g}s")
        if isinstance(error, transport.ProtocolError):
            return Unreachable(f"the connection to {self._route} broke")
        return Unreachable(f"cannot reach {self._route}: {describe_failure(error)}")
