"""Turns --state into a store."""

import os
from collections.abc import Callable
from enum import Enum
from pathlib import Path

from guardian.kube.api import Api
from guardian.kube.errors import Forbidden
from guardian.kube.identity import identify
from guardian.model.errors import GuardianError
from guardian.model.ids import NAMESPACE_FORM
from guardian.store.base import Store
from guardian.store.cluster import ClusterStore, find_about
from guardian.store.file import FileStore

HOME = "helm-guardian"


class Use(Enum):
    """What a command does with the store. This decides which store `--state auto` picks, and whether one is created."""

    READ = "read"
    EXPORT = "export"  # reads, also a cluster store that was copied from another cluster
    CHECK = "check"  # updates a file, and only reads a cluster store
    AMEND = "amend"  # writes something that a daemon must see
    REPAIR = "repair"  # writes to whichever store it finds
    RUN = "run"

    @property
    def only_reads(self) -> bool:
        return self in (Use.READ, Use.EXPORT)


def open_store(where: str, connect: Callable[[], Api], use: Use) -> Store:
    if where == "none":
        if use is Use.AMEND:
            raise GuardianError("with --state none there is no memory to save this change in; choose another --state")
        return Store("" if use.only_reads else identify(connect()).short)
    if where == "auto":
        return _automatic(connect(), use)
    if where.startswith("cluster:"):
        return _in_cluster(connect, where.removeprefix("cluster:"), use)
    # A file that is only read needs no cluster, so that its history can be read anywhere.
    return FileStore(Path(where).expanduser(), None if use.only_reads else identify(connect()))


def _in_cluster(connect: Callable[[], Api], namespace: str, use: Use) -> Store:
    if not NAMESPACE_FORM.fullmatch(namespace):
        raise GuardianError(f"--state cluster:NAMESPACE needs a namespace's name, and {namespace!r} is not a valid one")
    api = connect()
    try:
        about = find_about(api, namespace)
    except Forbidden as error:
        raise GuardianError(f"cannot list ConfigMaps in {namespace} for the memory there: {error}") from None
    if about is None and use is not Use.RUN:
        raise GuardianError(f"the namespace {namespace} holds no memory; 'guardian run' creates it")
    return ClusterStore(api, namespace, identify(api), about, foreign=use is Use.EXPORT)


def _automatic(api: Api, use: Use) -> Store:
    if use is Use.RUN and api.login.pod_namespace:
        return _in_cluster(lambda: api, api.login.pod_namespace, use)
    cluster, is_forbidden = identify(api), False
    try:
        if about := find_about(api, HOME):
            return ClusterStore(api, HOME, cluster, about, foreign=use is Use.EXPORT)
    except Forbidden:
        is_forbidden = True
        if use in (Use.AMEND, Use.EXPORT):
            raise GuardianError(
                f"this user may not look for a daemon's memory in the namespace {HOME}, and a local file cannot"
                " stand in for it; ask for access to the ConfigMaps there, or choose a store with --state"
            ) from None
    folder = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / HOME
    path = folder / f"{cluster.uid or cluster.fingerprint}.db"
    store = FileStore(path, cluster) if not use.only_reads or path.exists() else Store(cluster.short)
    store.is_stand_in = is_forbidden
    return store
