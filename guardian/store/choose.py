"""Turns --state into a store, which may be that of the daemon that guards some namespaces.

Anyone who may create a ConfigMap can make one that looks like a store, with rules that ignore everything or with a
forged backup. So a store is *trusted* only on evidence that takes more rights: it is in the namespace HOME, or the
chart has bound an account of its namespace to the whole cluster, or to each of the namespaces in question.
"""

import os
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from guardian.core.errors import GuardianError
from guardian.core.fields import Json, text
from guardian.core.hints import OF_THE_CHART
from guardian.core.ids import NAMESPACE_FORM
from guardian.core.text import some
from guardian.core.times import MINUTE
from guardian.kube.api import CONFIG_MAPS, Api, Resource, named
from guardian.kube.errors import Forbidden
from guardian.kube.identity import ClusterId, identify
from guardian.store.base import Store, StoreError, who_may_write
from guardian.store.cluster import ABOUT, ClusterStore, find_about
from guardian.store.document import decode_settings
from guardian.store.file import FileStore
from guardian.store.pulse import read_pulse

HOME = "helm-guardian"
_DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
_ROLE_BINDINGS = Resource("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings")
_CLUSTER_ROLE_BINDINGS = Resource("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings", False)


class NoStore(GuardianError):
    def __init__(self, namespace: str) -> None:
        super().__init__(f"the namespace {namespace} holds no store; a daemon creates it as it starts")
        self.namespace = namespace


@dataclass(frozen=True)
class Search:
    """The stores that could be meant."""

    found: dict[str, Json]  # each store's own ConfigMap, by its namespace
    trusted: list[str]  # the namespaces of the trusted ones
    is_complete: bool  # False if the user may not look in every namespace


def find_stores(api: Api, namespaces: Collection[str]) -> Search:
    """Returns the stores whose daemon guards any of the namespaces. With no namespaces, it returns all."""
    abouts, is_complete = [], False
    try:
        abouts, is_complete = list(api.items(CONFIG_MAPS, fields=named(ABOUT), whole=True, cached=True)), True
    except Forbidden:
        for namespace in {HOME, *namespaces}:
            with suppress(Forbidden):
                abouts += filter(None, [find_about(api, namespace)])
    found = {text(about, "metadata", "namespace"): about for about in abouts if _may_guard(about, namespaces)}
    bound = _bound_by_the_chart(api, namespaces) if found.keys() - {HOME} else set()
    return Search(found, sorted(found.keys() & {HOME, *bound}), is_complete)


def has_leader(api: Api, namespace: str) -> bool:
    """Whether a daemon has lately renewed the Lease beside this store."""
    try:
        pulse = read_pulse(api, namespace)
    except Forbidden:
        return False
    return pulse is not None and abs(api.clock.now() - pulse.time) < MINUTE


def unstarted_daemons(api: Api, *places: str) -> list[str]:
    """Returns the namespaces that have the chart's Deployment and no store, which a daemon creates as it starts.

    It looks in the first of the `places` that this user may list. An empty one is the whole cluster.
    """
    for namespace in places:
        with suppress(Forbidden):
            deployments = api.items(_DEPLOYMENTS, namespace, labels=OF_THE_CHART)
            homes = {text(each, "metadata", "namespace") for each in deployments}
            return sorted(home for home in homes if not find_about(api, home))
    return []


def _may_guard(about: Json, namespaces: Collection[str]) -> bool:
    try:
        guarded = decode_settings(text(about, "data", "settings"), ABOUT).namespaces
    except StoreError:
        return True
    return not (guarded and namespaces and set(guarded).isdisjoint(namespaces))


def _bound_by_the_chart(api: Api, namespaces: Collection[str]) -> set[str]:
    """Returns the namespaces of the accounts that the chart has given rights in all of `namespaces`."""

    def homes(bindings: Resource, namespace: str | None = None) -> set[str]:
        try:
            items = list(api.items(bindings, namespace, labels=OF_THE_CHART, whole=True))
        except Forbidden:
            return set()
        return {text(subject, "namespace") for item in items for subject in item.get("subjects") or ()}

    in_each = [homes(_ROLE_BINDINGS, namespace) for namespace in namespaces]
    return homes(_CLUSTER_ROLE_BINDINGS) | (set.intersection(*in_each) if in_each else set())


_UNTRUSTED = "No role binding of the chart that this user can see vouches for it"


class Use(Enum):
    """What a command does with the store. This decides which store `--state auto` picks, and whether one is created."""

    SHOW = "show"  # only prints what the store holds
    READ = "read"  # judges by what the store holds
    EXPORT = "export"  # reads, also a cluster store that was copied from another cluster
    CHECK = "check"  # updates a file, and only reads a cluster store
    TELL = "tell"  # writes a silence or an acceptance, which a daemon must see
    AMEND = "amend"  # the same, for a command that also reads or writes backups
    REPAIR = "repair"  # writes to whichever store it finds
    RUN = "run"

    @property
    def only_reads(self) -> bool:
        return self in (Use.SHOW, Use.READ, Use.EXPORT)

    @property
    def amends(self) -> bool:
        return self in (Use.TELL, Use.AMEND)

    @property
    def needs_trust(self) -> bool:
        """Whether a forged store could hide a finding, supply a backup, or be handed one."""
        return self not in (Use.SHOW, Use.TELL)


def open_store(where: str, connect: Callable[[], Api], use: Use, namespaces: Collection[str] = ()) -> Store:
    if where == "none":
        if use.amends:
            raise GuardianError("with --state none there is no store to save this change in; choose another --state")
        return Store("" if use.only_reads else identify(connect()).short)
    if where == "auto":
        return _for_daemon(connect()) if use is Use.RUN else _for_command(connect(), use, namespaces)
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
        raise GuardianError(
            f"cannot list ConfigMaps in {namespace} for the store there: {error}. "
            "Ask an administrator of that namespace for this right"
        ) from None
    if about is None and use is not Use.RUN:
        raise NoStore(namespace)
    return ClusterStore(api, namespace, identify(api), about, foreign=use is Use.EXPORT)


def _for_daemon(api: Api) -> Store:
    home = api.login.pod_namespace
    with suppress(Forbidden):
        home = home or (HOME if find_about(api, HOME) else "")
    return _in_cluster(lambda: api, home, Use.RUN) if home else _own_file(identify(api), Use.RUN)


def _for_command(api: Api, use: Use, namespaces: Collection[str]) -> Store:
    cluster, search = identify(api), find_stores(api, namespaces)
    store: Store
    if home := _meant(api, search, use):
        store = ClusterStore(api, home, cluster, search.found[home], foreign=use is Use.EXPORT)
        if home not in search.trusted:
            store.remark = f"Using {store.name}, the only daemon's store that was found. {_UNTRUSTED}."
        elif others := [f"cluster:{other}" for other in search.trusted if other != home]:
            store.remark = f"Using {store.name}. Another daemon uses {some(others)}; choose that with --state."
        return store
    if (doubt := _doubt(search)) and (use.amends or use is Use.EXPORT):
        who = f" This change takes {who_may_write(HOME)}." if use.amends and not search.found else ""
        raise GuardianError(f"a local file cannot stand in for a daemon's store. {doubt}{who}")
    store = _own_file(cluster, use)
    store.doubt = doubt and f"A daemon's trail, silences, backups and rules are left out. {doubt}"
    return store


def _meant(api: Api, search: Search, use: Use) -> str:
    """Returns the namespace of the store to use, or nothing if no store is clearly the daemon's."""
    if HOME in search.trusted:
        return HOME
    if len(search.trusted) == 1:
        return search.trusted[0]
    if len(search.found) == 1 and search.is_complete and not use.needs_trust:
        return next((home for home in search.found if has_leader(api, home)), "")
    return ""


def _doubt(search: Search) -> str:
    """Says why a daemon may exist although no store was picked, and what to do."""
    stores = [f"cluster:{home}" for home in search.trusted or sorted(search.found)]
    if len(stores) > 1:
        return f"Several stores could be the daemon's: {some(stores)}. Choose one with --state."
    if stores:
        return f"{stores[0]} may be the daemon's store. {_UNTRUSTED}. If it is, pass --state {stores[0]}."
    if search.is_complete:
        return ""
    return (
        "This user may not read the daemon's store, or look for it in every namespace. Ask an administrator for the"
        f" right to list ConfigMaps in the namespace {HOME}, or use the status page. If the daemon runs elsewhere, pass"
        " --state cluster:NAMESPACE."
    )


def _own_file(cluster: ClusterId, use: Use) -> Store:
    folder = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / HOME
    path = folder / f"{cluster.uid or cluster.fingerprint}.db"
    return FileStore(path, cluster) if not use.only_reads or path.exists() else Store(cluster.short)
