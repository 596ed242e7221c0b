"""Sends one request to the API server: adds the credentials, and obeys Retry-After."""

import threading
import time
from collections.abc import Mapping
from typing import Any

import urllib3

from guardian import __version__
from guardian.kube.clock import ClusterClock
from guardian.kube.credentials import Credential
from guardian.kube.login import Login
from guardian.kube.transport import open_pool, tls_context

CONNECT_TIMEOUT = 5.0
# The seconds within which a throttled request may be sent again. A write has less, as it rests on an earlier read.
READ_RETRY_BUDGET = 30.0
WRITE_RETRY_BUDGET = 12.0
_MOST_RETRIES = 10
_PAUSES = (0.0, 0.5, 1.0)  # The first retry is at once, as the server may only have closed an idle connection.
_LEAST_TIME = 0.25  # An attempt with less time than this would end in a timeout, with its outcome unknown.


class Connection:
    """The connection pool for one login."""

    def __init__(self, login: Login, clock: ClusterClock) -> None:
        self._login, self._clock, self._lock = login, clock, threading.Lock()
        self._pool: urllib3.PoolManager | None = None
        self._key_pair = b""

    def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | None,
        timeout: float,
        *,
        has_deadline: bool,
    ) -> Any:
        """Returns the unread response, whatever its status.

        With `has_deadline`, waiting for credentials and for retries counts against the timeout.
        """
        budget = timeout if has_deadline else READ_RETRY_BUDGET if method == "GET" else WRITE_RETRY_BUDGET
        end, retries = time.monotonic() + budget, 0
        while True:
            credential = self._login.credentials.get(_time_until(end) if has_deadline else None)
            limit = _time_until(end) if has_deadline else timeout
            try:
                response = self._send(method, url, credential, headers, body, limit)
            except urllib3.exceptions.ProtocolError:
                pause = _pause(method, retries)
                if pause is None or time.monotonic() + pause + _LEAST_TIME > end:
                    raise
                time.sleep(pause)
                retries += 1
                continue
            if response.status == 401:
                self._login.credentials.reject(credential)
            delay: float | None = _retry_after(method, response)
            if delay is None and response.status == 500 and b"etcdserver: leader changed" in response.data:
                delay = _pause(method, retries)
            if delay is None or retries >= _MOST_RETRIES or time.monotonic() + delay + _LEAST_TIME > end:
                return response
            response.close()
            response.release_conn()
            time.sleep(delay)
            retries += 1

    def _send(
        self,
        method: str,
        url: str,
        credential: Credential,
        extra: Mapping[str, str],
        body: bytes | None,
        timeout: float,
    ) -> Any:
        headers = urllib3.HTTPHeaderDict({"User-Agent": f"helm-guardian/{__version__}", **extra})
        headers.extend(self._login.impersonation)
        if credential.authorization:
            headers["Authorization"] = credential.authorization
        if not self._login.server.compress:
            headers.discard("Accept-Encoding")
        limits = urllib3.Timeout(connect=min(CONNECT_TIMEOUT, timeout), read=timeout)
        pool, sent = self._pool_for(credential.key_pair), time.time()
        response = pool.urlopen(
            method, url, False, body=body, headers=headers, timeout=limits, retries=False, preload_content=False
        )
        self._clock.learn(response.headers.get("Date", ""), sent, time.time())
        return response

    def _pool_for(self, key_pair: bytes) -> urllib3.PoolManager:
        """Returns the pool. A new client certificate gets a new pool, because a connection keeps its first one."""
        with self._lock:
            if self._pool is None or key_pair != self._key_pair:
                server = self._login.server
                tls = tls_context(server.authority, verify=server.verify, key_pair=key_pair)
                self._pool, self._key_pair = open_pool(server.proxy, tls, server.tls_name), key_pair
            return self._pool


def _time_until(end: float) -> float:
    return max(end - time.monotonic(), 0.01)


def _pause(method: str, retries: int) -> float | None:
    """Returns the seconds to wait after a reset or an etcd election, or None if the request is not sent again."""
    return _PAUSES[retries] if method == "GET" and retries < len(_PAUSES) else None


def _retry_after(method: str, response: Any) -> int | None:
    """Returns the seconds to wait before sending the request again, or None if it must not be sent again."""
    # A 429 means that nothing was done. After a 5xx, a write may have taken effect.
    is_safe = response.status == 429 or (response.status >= 500 and method == "GET")
    seconds = response.headers.get("Retry-After", "")
    return int(seconds) if is_safe and seconds.isdecimal() and len(seconds) < 9 else None
