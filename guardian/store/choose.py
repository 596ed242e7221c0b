"""Turns --state into a store."""

import os
from collections.abc import Callable
from pathlib import Path

from guardian.kube.api import Api
from guardian.kube.identity import identify
from guardian.store.base import Store, StoreError
from guardian.store.file import FileStore


def open_store(where: str, connect: Callable[[], Api], *, writing: bool) -> Store:
    """A file that is only read needs no cluster, so that its history can be read anywhere."""
    if where == "none":
        return Store()
    if where.startswith("cluster:"):
        raise StoreError("memory in the cluster is not supported; give --state a file's path")
    if where != "auto":
        return FileStore(Path(where).expanduser(), identify(connect()) if writing else None)
    cluster = identify(connect())
    folder = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "helm-guardian"
    path = folder / f"{cluster.uid or cluster.fingerprint}.db"
    return FileStore(path, cluster) if writing or path.exists() else Store()
