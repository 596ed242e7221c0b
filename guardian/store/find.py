"""Looks for the store of the daemon that guards some namespaces.

Anyone who may create a ConfigMap can make one that looks like a store, with rules that ignore everything or with a
forged backup. So a store is *trusted* only on evidence that takes more rights: it is in the namespace HOME, or the
chart has bound an account of its namespace to the whole cluster, or to each of the namespaces in question.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from guardian.kube.api import CONFIG_MAPS, LEASES, Api, Resource, named
from guardian.kube.errors import Forbidden
from guardian.model.fields import Json, moment, text
from guardian.model.times import MINUTE
from guardian.store.base import StoreError
from guardian.store.cluster import ABOUT, LEASE, find_about
from guardian.store.document import decode_settings

HOME = "helm-guardian"
_OF_THE_CHART = "app.kubernetes.io/name=helm-guardian"
_ROLE_BINDINGS = Resource("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings")
_CLUSTER_ROLE_BINDINGS = Resource("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings", False)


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
        leases = list(api.items(LEASES, namespace, fields=named(LEASE), whole=True))
    except Forbidden:
        return False
    return any(abs(api.clock.now() - (moment(lease, "spec", "renewTime") or 0)) < MINUTE for lease in leases)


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
            items = list(api.items(bindings, namespace, labels=_OF_THE_CHART, whole=True))
        except Forbidden:
            return set()
        return {text(subject, "namespace") for item in items for subject in item.get("subjects") or ()}

    in_each = [homes(_ROLE_BINDINGS, namespace) for namespace in namespaces]
    return homes(_CLUSTER_ROLE_BINDINGS) | (set.intersection(*in_each) if in_each else set())
