"""Where a release is in its life, and what it was like when it was last read. Part of the stored format."""

from collections.abc import Iterable
from dataclasses import field, replace
from enum import StrEnum
from functools import cached_property
from typing import Self

from guardian.core.fields import Json, mapping
from guardian.core.finding import Actor
from guardian.core.frozen import frozen
from guardian.core.ids import NAMESPACE, ObjectId, ReleaseId
from guardian.core.record import Driver, Record
from guardian.core.times import DAY, HOUR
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


@frozen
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


@frozen
class TrackedObject:
    """An object of the last deployed revision."""

    id: ObjectId
    api_version: str
    lasting: bool  # it goes only when the release does
    uid: str | None
    recreated: float | None = None
    completed: bool = False  # a Job or Pod that was seen to succeed
    images: Images | None = None  # as the revision gave them to a workload; None if that is not known
    gone: bool = False  # It went while no Helm was at work, so no later deploy has deleted it.


@frozen
class LoggedRevision:
    """The newest revision that the trail has an entry for."""

    created: float
    revision: int
    uid: str

    def precedes(self, record: Record) -> bool:
        return (self.created, self.revision) < (record.created, record.revision)


@frozen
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


HELD_FOR = HOUR  # how long a reinstall or a re-created object stays a finding
FADES_AFTER = DAY  # how long a loss is news
EXPIRES_AFTER = 30 * DAY
IMPORTED = "imported"  # the cause of a removal, for a release that this cluster knows only from an export
REMOVAL_MESSAGES = {
    "uninstalled": "The release was uninstalled",
    "namespace-deleted": "The release's namespace was deleted",
    "never-seen": "The rules expect this release, and it is not there",
    "imported": "The release was imported from an export, and is not in this cluster",
    "unknown": "The release is gone, as after an uninstall",
}


class State(StrEnum):
    NEW = "new"  # The release was never seen deployed, so its removal is no loss.
    LIVE = "live"  # The release was seen deployed, and has not been removed since.
    VANISHED = "vanished"  # The release is gone, or is expected and absent, and nobody has said that this was meant.
    ACCEPTED = "accepted"  # Someone said that the removal was meant. The release raises nothing until it is back.


@frozen
class Removal:
    time: float
    cause: str
    actor: Actor | None = None


@frozen
class Reinstalls:
    """How often a release was removed and installed again, with less than an hour between two times."""

    count: int = 0
    last: float | None = None
    removed_by: Actor | None = None  # who removed the release the last time
    installed_by: Actor | None = None  # who then installed it
    reported: bool = False  # Each of these removals had a firing finding.


@frozen
class Lifecycle:
    """A release's state. Only the methods below change `state`, and the three fields that go with it."""

    state: State = State.NEW
    seen_deployed: bool = False
    removal: Removal | None = None  # an accepted release has none while its uninstall runs, or while orphans remain
    accepted_at: float | None = None
    installed_at: float | None = None  # Helm's `first_deployed`, which tells one installation from the next
    reinstalls: Reinstalls = Reinstalls()

    @property
    def imported(self) -> bool:
        return self.removal is not None and self.removal.cause == IMPORTED

    def deployed(self) -> Self:
        """The release was seen deployed. That alone is no return: a removal can leave a deployed record behind."""
        if self.seen_deployed:
            return self
        return replace(self, state=State.LIVE if self.state is State.NEW else self.state, seen_deployed=True)

    def removed(self, removal: Removal) -> Self:
        return replace(self, state=self.state if self.state is State.ACCEPTED else State.VANISHED, removal=removal)

    def accepted(self, now: float) -> Self:
        return replace(self, state=State.ACCEPTED, accepted_at=now)

    def returned(self) -> Self:
        """The release is deployed again, so it is guarded as before."""
        return replace(self, state=State.LIVE if self.seen_deployed else State.NEW, removal=None, accepted_at=None)

    def no_longer_expected(self) -> Self:
        """The rules have stopped expecting a release that was never seen, so its absence is no removal."""
        return replace(self, removal=None) if self.state is State.ACCEPTED else self.returned()
