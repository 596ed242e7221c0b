"""The result of one read of the cluster. Of a live object's spec it has names and labels, and never values."""

from collections.abc import Mapping
from dataclasses import field
from enum import Enum, StrEnum
from types import MappingProxyType
from typing import Any, NamedTuple

from guardian.core.drift import Difference, Edits
from guardian.core.finding import FindingType
from guardian.core.frozen import frozen
from guardian.core.harm import Harm
from guardian.core.health import Health
from guardian.core.ids import Kind, ObjectId, ReleaseId
from guardian.core.lifecycle import NamespaceMarks
from guardian.core.record import LEAVING, PENDING, Body, DeclaredObject, Failure, Hook, Record, UnfinishedRollback
from guardian.core.trail import Images


class PodTemplate(NamedTuple):
    """What a workload's pods are labelled with, and what they need."""

    labels: Mapping[str, str]
    required: tuple[ObjectId, ...]  # No pod starts without these.
    pull_secrets: tuple[ObjectId, ...]  # A pod starts without these if its image is public or cached.
    in_use: bool  # A pod of this very template is ready, so all that is required has existed.
    claims: tuple[ObjectId, ...] = ()  # that a StatefulSet makes for today's replicas
    claims_epoch: str = ""  # UID/GENERATION of a StatefulSet that deletes claims when it is scaled down
    images: Images = ()
    account: str = "default"  # the ServiceAccount that its pods run as


class AccountSpec(NamedTuple):
    pull_secrets: tuple[str, ...]  # A pod gets these if it names none itself.


class ServiceSpec(NamedTuple):
    selector: Mapping[str, str]
    external: bool  # an ExternalName Service, which never has endpoints


class ClaimSpec(NamedTuple):
    volume: str
    bound: bool
    prefilled: bool  # from a snapshot or another claim
    created: float = 0


class Webhook(NamedTuple):
    name: str
    service: ObjectId | None  # None if it is called by URL
    has_ca: bool


class WebhooksSpec(NamedTuple):
    fail_closed: tuple[Webhook, ...]  # While one of these cannot be called, its requests are refused.


class ApiServiceSpec(NamedTuple):
    service: ObjectId | None
    available: bool
    reason: str
    since: float | None


class NamespaceSpec(NamedTuple):
    blocker: str  # a sentence on what keeps a terminating namespace from going


class CustomSpec(NamedTuple):
    generation: int  # 0 where it also counts writes of the status


Spec = PodTemplate | AccountSpec | ServiceSpec | ClaimSpec | WebhooksSpec | ApiServiceSpec | NamespaceSpec | CustomSpec


class Reference(NamedTuple):
    """What an object names: another object, or one key or port of it. Part of the stored format."""

    target: ObjectId  # A Pod with no name stands for the pods that a Service selects.
    part: str = ""  # a key, a listener, or a port's name or number


class Links(NamedTuple):
    """The names by which an object refers to others, and by which they can refer to its parts."""

    references: tuple[Reference, ...] = ()  # besides what its pod template requires
    parts: tuple[str, ...] = ()


NO_LINKS = Links()


NOTHING: Mapping[Any, Any] = MappingProxyType({})  # Shared, since an empty dict in each of 10,000 views adds up.


class Unseen(Enum):
    """The reason why a lookup has no live object."""

    ABSENT = "absent"  # a read succeeded and it was not there
    NO_API = "no such API"
    UNKNOWN = "unknown"  # the read failed
    SKIPPED = "skipped"  # forbidden, so only a new right helps; the rest of the release is judged without it


class LiveObject(NamedTuple):
    uid: str
    deleting: float | None = None
    finalizers: tuple[str, ...] = ()
    owner: ReleaseId | None = None  # by Helm's annotations, if nothing else owns it and an uninstall would remove it
    flux: bool = False
    health: Health | None = None
    spec: Spec | None = None
    owned_by: tuple[str, ...] = ()  # the UIDs in its owner references
    argo_wrote: float | None = None  # when Argo CD last wrote it, if Argo CD tracks it
    edits: Edits | None = None
    links: Links = NO_LINKS

    @property
    def version(self) -> str:
        return str(self.edits.version) if self.edits else ""


Lookup = LiveObject | Unseen


def is_gone(lookup: Lookup) -> bool:
    """Whether the object is proved absent, or is terminating."""
    if isinstance(lookup, LiveObject):
        return lookup.deleting is not None
    return lookup in (Unseen.ABSENT, Unseen.NO_API)


def was_deleted(lookup: Lookup, uid: str) -> bool:
    """Whether the object that had this UID is gone, even if another has taken its name."""
    return is_gone(lookup) or (isinstance(lookup, LiveObject) and lookup.uid != uid)


class Read(NamedTuple):
    """A read request, in the words of the right that it takes."""

    verb: str
    resource: str  # with its group, as in deployments.apps, or else a URL's path
    namespace: str | None = None  # None stands for the whole cluster.
    kind: Kind | None = None

    def __str__(self) -> str:
        where = f"in the namespace {self.namespace}" if self.namespace else "cluster-wide"
        return f"{self.verb} {self.resource} {where}"


class Gap(NamedTuple):
    """Something that could not be read, and the reason."""

    what: str
    reason: str
    read: Read | None = None
    is_forbidden: bool = False
    # In a report: the releases that it hides something of, and the checks that need it, as far as those are known.
    releases: tuple[ReleaseId, ...] = ()
    checks: tuple[FindingType, ...] = ()


class Uncompared(NamedTuple):
    """Why an edited object, or one field of it, cannot be compared with its manifest. Trying again would not help."""

    gap: Gap
    path: str = ""
    undecided: tuple[str, ...] | None = None  # the paths that may or may not have drifted; None stands for all


@frozen
class Scope:
    namespaces: tuple[str, ...] = ()  # none means all
    name: str = ""
    selector: str = ""

    def covers(self, release: ReleaseId) -> bool:
        return (not self.namespaces or release.namespace in self.namespaces) and self.name in ("", release.name)


class Need(StrEnum):
    """Why a release needs an object. All but the last are causes of DependencyMissing."""

    REFERENCED = "referenced"  # by a pod template
    CRD = "crd"  # from the chart's crds/
    OPERATOR_MADE = "operator-made"  # a workload that one of the release's custom resources owns
    STATEFUL_CLAIM = "stateful-claim"  # made by a StatefulSet, which makes an empty one if it is gone


class Dependency(NamedTuple):
    need: Need
    users: tuple[ObjectId, ...] = ()  # the workloads that need it, or the custom resource that owns it
    proven: bool = False  # Ready pods use it, so it has existed.


class Caller(NamedTuple):
    """A fail-closed webhook's configuration, or an APIService, and the Service that it calls."""

    object: ObjectId
    service: ObjectId
    service_is_gone: bool


class Surroundings(NamedTuple):
    """What a release needs besides its manifest, as one read found it. None stands for a failed or skipped read."""

    dependencies: Mapping[ObjectId, Dependency]
    objects: Mapping[ObjectId, Lookup]  # those dependencies, and remembered objects that the manifest no longer lists
    owners_searched: bool  # for the workloads that its custom resources own
    selects_pods: Mapping[ObjectId, bool | None]  # for each Service that has stopped matching its pod templates
    has_endpoints: Mapping[ObjectId, bool | None]  # for each Service of its fail-closed webhooks
    callers: tuple[Caller, ...] | None  # of its Services, once the release has gone
    retained_volumes: Mapping[str, str]  # by the UID of a claim that is gone


NO_SURROUNDINGS = Surroundings({}, {}, True, {}, {}, (), {})


class Deployed(NamedTuple):
    """What was read of a revision that has no entry in the trail yet."""

    failed: bool = False  # This and the next are known only if a later revision has followed.
    failure: Failure | None = None
    compared_with: int | None = None  # the revision that was deployed before it
    keys: tuple[str, ...] = ()  # the first few paths at which their values differ
    key_count: int = 0


@frozen
class ReleaseView:
    """One release's records and live objects, as one read found them."""

    release: ReleaseId
    known: bool = False  # The records were read, and did not change meanwhile. Otherwise the view proves nothing.
    records: tuple[Record, ...] = ()  # oldest first
    body: Body | None = None  # of the newest
    last_deployed: Record | None = None  # the last revision that was deployed
    last_deployed_body: Body | None = None
    rollback: UnfinishedRollback | None = None  # the latest since the last deploy
    declared: Mapping[ObjectId, DeclaredObject] = field(default_factory=lambda: NOTHING)  # by the newest
    last_deployed_declared: Mapping[ObjectId, DeclaredObject] = field(default_factory=lambda: NOTHING)
    hooks: Mapping[ObjectId, Hook] = field(default_factory=lambda: NOTHING)
    objects: Mapping[ObjectId, Lookup] = field(default_factory=lambda: NOTHING)
    dropped: Mapping[ObjectId, Lookup] = field(default_factory=lambda: NOTHING)  # no longer in the manifest
    searched: bool = False  # for orphans, without a failure
    # By apiVersion and kind: True if the cluster does not serve it, None if that could not be told.
    unserved: Mapping[tuple[str, str], bool | None] = field(default_factory=lambda: NOTHING)
    namespace: Lookup = Unseen.UNKNOWN
    namespace_labels: dict[str, str] | None = None
    # Its own namespace and those of its objects. One that is absent or was not read has None.
    namespaces: Mapping[str, NamespaceMarks | None] = field(default_factory=lambda: NOTHING)
    manager: str | None = None  # empty for plain Helm; None if it could not be told
    # The objects that differ from the manifest. An object that could not be compared has None.
    drift: Mapping[ObjectId, tuple[Difference, ...] | None] = field(default_factory=lambda: NOTHING)
    uncompared: Mapping[ObjectId, Uncompared] = field(default_factory=lambda: NOTHING)
    surroundings: Surroundings = NO_SURROUNDINGS
    # What each comparison found, by the key of its slot. One that had no reason to look is left out.
    harms: Mapping[str, tuple[Harm, ...] | Unseen] = field(default_factory=lambda: NOTHING)
    deploys: Mapping[int, Deployed] | None = field(default=None, compare=False)  # by revision
    gaps: tuple[Gap, ...] = field(default=(), compare=False)  # the failures of the read that left the view incomplete

    @property
    def status(self) -> str:
        """The newest record's status. If the label and the body disagree, the body counts, as it does for Helm."""
        if not self.records:
            return ""
        return self.body.status if self.body and self.body.status else self.records[-1].status

    @property
    def revision(self) -> int | None:
        return self.records[-1].revision if self.records else None

    @property
    def going_back_to(self) -> Record | None:
        """The target of an unfinished rollback, if that rollback was leaving the last deployed revision."""
        return self.rollback.target if self.rollback and self.rollback.target != self.rollback.left else None

    @property
    def operation_began(self) -> float | None:
        """When the install, upgrade, rollback or uninstall began that has not ended, or None if there is none."""
        if self.status == "uninstalling":
            return (self.body and self.body.deleted) or self.records[-1].written or self.records[-1].created
        return self.records[-1].created if self.status in PENDING else None

    @property
    def complete(self) -> bool:
        """Whether no read of the records, the namespace or the objects failed. A skipped read is no failure."""
        lookups = self.namespace, *self.objects.values(), *self.surroundings.objects.values(), *self.harms.values()
        return self.known and Unseen.UNKNOWN not in lookups and None not in self.drift.values()

    @property
    def is_present(self) -> bool:
        """Whether the release has a readable manifest, and is not being removed."""
        readable = self.body is not None and not self.body.problem
        return readable and self.status not in LEAVING and not is_gone(self.namespace)

    @property
    def operated(self) -> dict[ObjectId, Lookup]:
        """The workloads that operators made from the release's custom resources."""
        dependencies = self.surroundings.dependencies.items()
        return {obj: self.lookup(obj) for obj, each in dependencies if each.need is Need.OPERATOR_MADE}

    @property
    def looks_intact(self) -> bool:
        """A quick guess that the release is deployed and has all its objects. It is no verdict."""
        return self.status == "deployed" and Unseen.ABSENT not in self.objects.values()

    def lookup(self, obj: ObjectId) -> Lookup:
        return self.objects.get(obj) or self.surroundings.objects.get(obj, Unseen.UNKNOWN)

    def health(self, obj: ObjectId | None) -> Health | None:
        seen = self.lookup(obj) if obj else None
        return seen.health if isinstance(seen, LiveObject) else None

    def is_settled(self, obj: ObjectId) -> bool:
        """Whether the object is alive, or is no longer the release's. Otherwise it is missing or could not be read."""
        seen = self.objects.get(obj) or self.surroundings.objects.get(obj)
        return seen is None or (isinstance(seen, LiveObject) and not seen.deleting and not self.is_unread(obj))

    def is_unread(self, obj: ObjectId) -> bool:
        """Whether a failed read hides the object, or hides whether it is still one of an operator's workloads."""
        around = self.surroundings
        if obj in around.objects and obj not in around.dependencies and not (around.owners_searched and self.complete):
            return True
        return self.lookup(obj) is Unseen.UNKNOWN


@frozen
class Snapshot:
    views: Mapping[ReleaseId, ReleaseView]
    unknown: tuple[Gap, ...] = ()
    skipped: tuple[Gap, ...] = ()  # These make a report incomplete only if a check needs them.
    listed: bool = True  # some list of Helm's Secrets succeeded
