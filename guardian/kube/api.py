"""Requests to the API server: always with a timeout, and a write is never sent twice."""

import json
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import urllib3
from kubernetes.client.rest import RESTClientObject
from urllib3 import exceptions as transport

from guardian import __version__
from guardian.kube.clock import ClusterClock
from guardian.kube.errors import ApiError, Unauthorized, Unreachable, refusal
from guardian.kube.login import Login
from guardian.kube.stream import Text, stream_items
from guardian.model.fields import Json

CONNECT_TIMEOUT = 5.0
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
EVENTS = Resource("v1", "Event", "events")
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
        self.server: str = login.configuration.host
        login.configuration.connection_pool_maxsize = 16
        if not login.configuration.verify_ssl:
            urllib3.disable_warnings(transport.InsecureRequestWarning)  # the kubeconfig asked for it
        self._pool = RESTClientObject(login.configuration).pool_manager
        self._lock = threading.Lock()
        self._authorization, self._good_until = "", 0.0

    def get(self, path: str, *, accept: str = JSON, timeout: float = READ_TIMEOUT) -> Json:
        with self.open("GET", path, headers={"Accept": accept, "Accept-Encoding": "gzip"}, timeout=timeout) as response:
            return _object(response.read())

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
            return _object(response.read())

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
            response = self._request(method, url, headers or {}, body, timeout)
            if response.status >= 300:
                raise refusal(response.status, response.read(1 << 16), self.server)
            yield response
        except Unauthorized:
            self._good_until = 0.0
            raise
        except (transport.HTTPError, OSError) as error:
            raise self._unreachable(error, timeout) from None
        except (ValueError, RecursionError):
            raise Unreachable(f"the answer from {self.server} was cut short, or is not Kubernetes JSON") from None
        finally:
            if response is not None:
                response.close()
                response.release_conn()

    def _request(self, method: str, url: str, extra: Mapping[str, str], body: bytes | None, timeout: float) -> Any:
        headers = {"Accept": JSON, "User-Agent": f"helm-guardian/{__version__}", **self.login.headers, **extra}
        if authorization := self._authorize():
            headers["Authorization"] = authorization

        def attempt() -> Any:
            limits = urllib3.Timeout(connect=min(CONNECT_TIMEOUT, timeout), read=timeout)
            sent = time.time()
            response = self._pool.urlopen(
                method, url, False, body=body, headers=headers, timeout=limits, retries=False, preload_content=False
            )
            self.clock.learn(response.headers.get("Date", ""), sent, time.time())
            return response

        if method != "GET":
            return attempt()
        try:
            response = attempt()
        except transport.ProtocolError:  # an idle connection that the server had closed
            return attempt()
        if response.status == 429 and timeout >= READ_TIMEOUT:
            response.drain_conn()
            time.sleep(1)  # what the API server's Retry-After asks for
            return attempt()
        return response

    def _authorize(self) -> str:
        with self._lock:
            if time.time() >= self._good_until:
                self._authorization, self._good_until = self.login.credential()
            if not (self._authorization.isascii() and self._authorization.isprintable()):
                raise Unauthorized("the token has characters that no token has")
            return self._authorization

    def _unreachable(self, error: Exception, timeout: float) -> ApiError:
        if isinstance(error, transport.NewConnectionError):
            cause = error.__cause__
            why = cause.strerror if isinstance(cause, OSError) and cause.strerror else "no connection"
            return Unreachable(f"cannot reach {self.server}: {why.lower()}")
        if isinstance(error, transport.ConnectTimeoutError):
            return Unreachable(f"cannot reach {self.server}: the connection timed out")
        if isinstance(error, transport.TimeoutError | TimeoutError):
            return Unreachable(f"{self.server} did not answer within {timeout:g}s")
        if isinstance(error, transport.SSLError):
            cause = error.args[0]
            if isinstance(cause, ssl.SSLCertVerificationError):
                return Unreachable(f"the certificate of {self.server} is not trusted: {cause.verify_message}")
            return Unreachable(f"TLS with {self.server} failed: {getattr(cause, 'reason', None) or 'connection lost'}")
        return Unreachable(f"the connection to {self.server} broke")


def _object(data: bytes) -> Json:
    value = json.loads(data)
    if not isinstance(value, dict):
        raise ValueError("not a JSON object")
    return value
