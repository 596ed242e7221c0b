"""What a release's records, objects and namespaces were like when they were last read. Part of the stored format."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from guardian.core.fields import Json, mapping
from guardian.core.ids import NAMESPACE, ObjectId, ReleaseId
from guardian.core.record import Driver
from guardian.core.trail import Chart, Images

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


ARGO_CD = "Argo CD"


@dataclass(frozen=True, slots=True)
class TrackedObject:
    """An object of the last deployed revision."""

    id: ObjectId
    api_version: str
    lasting: bool  # it goes only when the release does
    uid: str | None
    recreated: float | None = None
    completed: bool = False  # a Job or Pod that was seen to succeed
    images: Images | None = None  # as the revision gave them to a workload; None if that is not known


@dataclass(frozen=True, slots=True)
class LoggedRevision:
    """The newest revision that the trail has an entry for."""

    created: float
    revision: int
    uid: str


@dataclass(frozen=True)
class Observed:
    """The last facts that were read. They stay when the records go, since Helm keeps no trace of a release."""

    has_records: bool = False
    records_changed: float = 0  # when the guardian last saw the records change
    # The newest record.
    driver: Driver | None = None
    revision: int | None = None
    status: str = ""
    record_uid: str = ""
    chart: str = ""
    chart_version: str = ""
    app_version: str = ""
    target_namespace: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    manager: str = ""
    pre_delete: tuple[ObjectId, ...] = ()  # these hooks carry no mark of their release
    # The last revision that was deployed.
    deployed_revision: int | None = None
    deployed_uid: str = ""
    deployed_chart: Chart | None = None  # None unless `objects` is known to be the whole of that revision
    objects: tuple[TrackedObject, ...] = ()

    namespace_labels: dict[str, str] | None = None
    namespaces: dict[str, NamespaceMarks] = field(default_factory=dict)  # all that a restore may have to create
    logged_revision: LoggedRevision | None = None

    @cached_property
    def objects_by_id(self) -> dict[ObjectId, TrackedObject]:
        return {tracked.id: tracked for tracked in self.objects}

    def saw_complete(self, obj: ObjectId) -> bool:
        return obj in self.objects_by_id and self.objects_by_id[obj].completed

    @property
    def stale(self) -> bool:
        """Whether the record no longer says what should run, because Argo CD has taken the release over."""
        return self.manager == ARGO_CD
