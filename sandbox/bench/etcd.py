"""Reads and writes the sandbox's etcd directly, which is fast and costs the API server no request."""

import itertools
import json
from collections.abc import Iterable

import urllib3

from sandbox.bench.fleet import b64
from sandbox.client import Json
from sandbox.control_plane import ControlPlane

_BATCH = 100  # etcd allows 128 operations in a transaction.


class Etcd:
    """A client of etcd's JSON gateway."""

    def __init__(self, plane: ControlPlane) -> None:
        self._url, self._pool = plane.etcd_url, urllib3.PoolManager(retries=False, timeout=120)

    def put(self, values: Iterable[tuple[str, Json]]) -> None:
        """Stores each object under its key, as JSON."""
        puts = ({"requestPut": {"key": b64(key), "value": b64(json.dumps(obj))}} for key, obj in values)
        while batch := list(itertools.islice(puts, _BATCH)):
            self._call("txn", {"success": batch})

    def count(self, prefix: str) -> int:
        """Returns how many keys begin with the prefix."""
        end = prefix[:-1] + chr(ord(prefix[-1]) + 1)
        return int(self._call("range", {"key": b64(prefix), "range_end": b64(end), "count_only": True}).get("count", 0))

    def _call(self, method: str, body: Json) -> Json:
        response = self._pool.request("POST", f"{self._url}/v3/kv/{method}", json=body)
        if response.status != 200:
            raise RuntimeError(f"etcd answered {response.status}: {response.data[:200]!r}")
        answer: Json = response.json()
        return answer
