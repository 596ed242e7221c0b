"""Finds the workloads that an autoscaler may scale to zero. The API server records no manager for that change."""

from guardian.collect.reader import FEW, Reader
from guardian.kube.api import Resource
from guardian.model.fields import Json, mapping, mappings, number, text
from guardian.model.ids import ObjectId
from guardian.model.snapshot import Unseen

AUTOSCALERS = Resource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")


class Autoscalers:
    """The autoscalers of one read. A namespace's are listed when they are first needed."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._targets: dict[str | None, list[tuple[str, str, str]] | Unseen] = {}

    def may_scale_to_zero(self, workload: ObjectId) -> bool | Unseen:
        everywhere = len(self._targets) >= FEW and not self._reader.scope.namespaces
        namespace = None if everywhere else workload.namespace
        if namespace not in self._targets:
            self._targets[namespace] = self._reader.read(AUTOSCALERS, namespace, _target, whole=True, optional=True)
        found = self._targets[namespace]
        return found if isinstance(found, Unseen) else workload[1:] in found


def _target(autoscaler: Json) -> tuple[str, str, str] | None:
    """KEDA leaves the range from one upwards to an autoscaler that it owns, and scales to zero itself."""
    by_keda = any(owner.get("kind") == "ScaledObject" for owner in mappings(autoscaler, "metadata", "ownerReferences"))
    if not (by_keda or number(autoscaler, "spec", "minReplicas") == 0):
        return None
    target = mapping(autoscaler, "spec", "scaleTargetRef")
    return text(target, "kind"), text(autoscaler, "metadata", "namespace"), text(target, "name")
