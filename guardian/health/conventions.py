"""The conditions by which custom resources say that they work. To support another operator, add a row to the table."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from guardian.model.fields import Json, mapping, mappings, text
from guardian.model.ids import group_of


class Convention(NamedTuple):
    """One type of condition, and how to read it. Any status besides `good` and `bad` proves nothing."""

    type: str
    good: str = "True"
    bad: tuple[str, ...] = ("False",)
    starting: tuple[str, ...] = ()  # With these reasons, a bad status is normal.
    lists: tuple[str, ...] = ()  # the lists in the status whose entries have this condition too
    needs_replicas: bool = False  # A bad status is normal while the resource is meant to run no pods.


READY = Convention("Ready", bad=("False", "Unknown"))  # It applies to every kind.
_AVAILABLE = Convention("Available", needs_replicas=True)
_GATEWAY_API = tuple(
    Convention(name, starting=("Pending", "Waiting", "NotReconciled"), lists=("listeners", "parents", "ancestors"))
    for name in ("Accepted", "Programmed", "ResolvedRefs")
)

# A key is an API group, or KIND.GROUP, which wins. The same type means other things elsewhere, so none is guessed.
_CONVENTIONS: dict[str, tuple[Convention, ...]] = {
    "gateway.networking.k8s.io": _GATEWAY_API,
    "gateway.networking.x-k8s.io": _GATEWAY_API,
    "monitoring.coreos.com": (_AVAILABLE,),
    "DeploymentConfig.apps.openshift.io": (_AVAILABLE,),
    "IngressController.operator.openshift.io": (_AVAILABLE,),
    "Route.route.openshift.io": (Convention("Admitted", lists=("ingress",)),),
    "kafka.strimzi.io": (Convention("NotReady", good="False", bad=("True",), starting=("Creating",)),),
    "KafkaRebalance.kafka.strimzi.io": (),  # A rebalance that failed is no outage.
    "RabbitmqCluster.rabbitmq.com": (Convention("ClusterAvailable", needs_replicas=True),),
    "Provider.pkg.crossplane.io": (Convention("Healthy"),),
    "SealedSecret.bitnami.com": (Convention("Synced"),),
}

# For each list: what an entry is called, and the path of its name.
_ENTRIES = {
    "listeners": ("listener", ("name",)),
    "parents": ("parent", ("parentRef", "name")),
    "ancestors": ("ancestor", ("ancestorRef", "name")),
    "ingress": ("router", ("routerName",)),
}
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")


class KnownCondition(NamedTuple):
    convention: Convention
    condition: Json
    part: str  # such as "its listener https", or empty for the resource itself


def known_conditions(obj: Json) -> Iterator[KnownCondition]:
    """Yields the resource's conditions that the table explains, in the table's order, after Ready."""
    group, status = group_of(text(obj, "apiVersion")), mapping(obj, "status")
    for convention in (READY, *_CONVENTIONS.get(f"{text(obj, 'kind')}.{group}", _CONVENTIONS.get(group, ()))):
        entries = ((entry, _describe_entry(key, entry)) for key in convention.lists for entry in mappings(status, key))
        for holder, part in ((status, ""), *entries):
            for found in mappings(holder, "conditions"):
                if found.get("type") == convention.type:
                    yield KnownCondition(convention, found, part)


def _describe_entry(key: str, entry: Json) -> str:
    noun, path = _ENTRIES[key]
    name = text(entry, *path)
    return f"its {noun} {name}" if _NAME.fullmatch(name) else f"one {noun}"
