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
    CHECK = "check"  # updates a file, and only reads a cluster store
    AMEND = "amend"  # writes something that a daemon must see
    REPAIR = "repair"  # writes to whichever store it finds
    RUN = "run"


def open_store(where: str, connect: Callable[[], Api], use: Use) -> Store:
    if where == "none":
        if use is Use.AMEND:
            raise GuardianError("with --state none there is no memory to note it in")
        return Store("" if use is Use.READ else identify(connect()).short)
    if where == "auto":
        return _automatic(connect(), use)
    if where.startswith("cluster:"):
        return _in_cluster(connect, where.removeprefix("cluster:"), use)
    # A file that is only read needs no cluster, so that its history can be read anywhere.
    return FileStore(Path(where).expanduser(), None if use is Use.READ else identify(connect()))


def _in_cluster(connect: Callable[[], Api], namespace: str, use: Use) -> Store:
    if not NAMESPACE_FORM.fullmatch(namespace):
        raise GuardianError(f"--state cluster:NAMESPACE needs a namespace's name, and {namespace!r} is none")
    api = connect()
    cluster = identify(api)
    try:
        about = find_about(api, namespace)
    except Forbidden as error:
        raise GuardianError(f"cannot list ConfigMaps in {namespace} for the memory there: {error}") from None
    if about is None and use is not Use.RUN:
        raise GuardianError(f"the namespace {namespace} holds no memory; 'guardian run' creates it")
    return ClusterStore(api, namespace, cluster, about)


def _automatic(api: Api, use: Use) -> Store:
    if use is Use.RUN and api.login.pod_namespace:
        return _in_cluster(lambda: api, api.login.pod_namespace, use)
    cluster = identify(api)
    try:
        if about := find_about(api, HOME):
            return ClusterStore(api, HOME, cluster, about)
    except Forbidden:
        if use is Use.AMEND:
            raise GuardianError(
                f"this user may not look for a daemon's memory in the namespace {HOME}, and a note in a local file"
                " would not reach it; choose a store with --state"
            ) from None
    folder = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / HOME
    path = folder / f"{cluster.uid or cluster.fingerprint}.db"
    return FileStore(path, cluster) if use is not Use.READ or path.exists() else Store(cluster.short)
