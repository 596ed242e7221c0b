"""What is remembered of a namespace, so that a restore can create it as it was. Part of the stored format."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from guardian.model.fields import Json, mapping
from guardian.model.ids import NAMESPACE, ObjectId, ReleaseId

# Admission enforces these annotations on pods. No other is kept, since it may hold a secret.
_ENFORCED = (
    "scheduler.alpha.kubernetes.io/node-selector",
    "scheduler.alpha.kubernetes.io/defaultTolerations",
    "scheduler.alpha.kubernetes.io/tolerationsWhitelist",
    "openshift.io/node-selector",
    "openshift.io/sa.scc.mcs",
    "openshift.io/sa.scc.supplemental-groups",
    "openshift.io/sa.scc.uid-range",
)


@dataclass(frozen=True, slots=True)
class NamespaceMarks:
    """A namespace's labels, and those of its annotations that the cluster enforces."""

    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)

    @property
    def metadata(self) -> Json:
        return {"labels": self.labels, "annotations": self.annotations}


def marks_of(namespace: Json) -> NamespaceMarks:
    annotations = mapping(namespace, "metadata", "annotations")
    enforced = {key: annotations[key] for key in _ENFORCED if key in annotations}
    return NamespaceMarks(mapping(namespace, "metadata", "labels"), enforced)


def namespaces_of(release: ReleaseId, objects: Iterable[ObjectId]) -> set[str]:
    """Returns the release's own namespace, and those that its objects are, or are in."""
    return {release.namespace, *(obj.name if obj.type == NAMESPACE else obj.namespace for obj in objects)} - {""}
