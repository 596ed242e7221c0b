"""What the guardian keeps of a Helm record. No values and no manifest text are in here."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Literal, NamedTuple

from guardian.core.fields import Json, text
from guardian.core.frozen import frozen
from guardian.core.ids import ReleaseId

Driver = Literal["secret", "configmap"]
DRIVERS: tuple[Driver, ...] = ("secret", "configmap")
Version = tuple[str, str]  # a record's UID and resourceVersion

# How the description of a record begins, if the guardian wrote it.
RESTORED = "Restored by helm-guardian"
UNLOCKED = "Unlocked by helm-guardian"
ADDED = "Added by helm-guardian"
MAPPED = "APIs mapped by helm-guardian"

REPAIR_NOTE = "helm-guardian/last-repair"  # an annotation, and the name of the field manager that writes it

HELMS_LABELS = frozenset({"owner", "name", "status", "version", "createdAt", "modifiedAt"})  # --labels refuses these
PENDING = frozenset({"pending-install", "pending-upgrade", "pending-rollback"})
LEAVING = frozenset({"uninstalling", "uninstalled"})
STATUSES = PENDING | LEAVING | {"deployed", "superseded", "failed", "unknown"}


class RepairNote(NamedTuple):
    """What a repair by hand leaves on the newest record, if its user cannot write to the daemon's store."""

    time: int
    action: str
    result: str
    user: str
    version: str  # the record's resourceVersion before any note, which is when Helm last wrote it


class Record(NamedTuple):
    """The metadata of one revision's Secret or ConfigMap."""

    release: ReleaseId
    revision: int
    status: str
    driver: Driver
    name: str
    uid: str
    resource_version: str
    created: float
    # The rest is read only for records that are not superseded, and for the newest: history can be very long.
    written: float | None = None
    labels: Mapping[str, str] | None = None  # the user's own
    owner: str = ""  # the kind of its controller, if an operator made it
    repair_note: RepairNote | None = None

    @property
    def version(self) -> Version:
        return self.uid, self.resource_version

    @property
    def helms_version(self) -> str:
        """The resourceVersion of Helm's last write."""
        return self.repair_note.version if self.repair_note else self.resource_version


class UnfinishedRollback(NamedTuple):
    """A rollback that has failed, was killed or still runs."""

    target: Record  # where it was going, or its own record if that one is gone
    left: Record  # the last revision that was deployed, which is the target if it only undid a failed upgrade


class DeclaredObject(NamedTuple):
    """An object as a manifest names it."""

    api_version: str
    kind: str
    namespace: str  # as written, so possibly empty or meaningless
    name: str
    kept: bool = False  # outlives an uninstall
    transient: bool = False  # It is deleted when it has done its work.
    account: str = ""  # a token Secret lives only as long as this ServiceAccount
    flux: bool = False
    marks: int = 0  # how many labels and annotations it has, besides those that Helm adds


class Hook(NamedTuple):
    object: DeclaredObject
    events: tuple[str, ...]
    started: bool  # the record says Running, which it still does after the hook has failed
    failed: bool = False  # Helm could not create it, saw it fail, or stopped waiting for it.
    claims: tuple[str, ...] = ()  # the names of those that its pods mount


class FailureCause(StrEnum):
    """Why a revision failed. The values are the released causes of ReleaseFailed."""

    FIELD_CONFLICT = "field-conflict"
    IMMUTABLE_FIELD = "immutable-field"
    UNKNOWN_FIELD = "unknown-field"
    HOOK_EXISTS = "hook-exists"
    HOOK_FAILED = "hook-failed"
    KEPT_OBJECT = "kept-object"
    TIMEOUT = "timeout"
    FORBIDDEN = "forbidden"
    REFUSED = "refused"


class Failure(NamedTuple):
    """What is kept of the error that failed a revision."""

    cause: FailureCause
    object: DeclaredObject | None = None  # one of the record's own objects or hooks
    fields: tuple[str, ...] = ()  # paths


@frozen
class Body:
    """The facts that the guardian keeps from a record's decoded body."""

    size: int  # bytes as stored
    problem: str = ""  # why it cannot be read; then the rest is empty
    status: str = ""
    namespace: str = ""  # the objects' default, which need not be where the record is
    chart: str = ""
    chart_version: str = ""
    app_version: str = ""
    first_deployed: float | None = None  # the same in every revision of one installation
    last_deployed: float | None = None
    deleted: float | None = None
    install: bool = False  # `helm install` made this revision
    rollback: bool = False
    rollback_to: int | None = None  # A rollback that has failed no longer names its target.
    aborted: bool = False  # Its description shows that it was never deployed, whatever its status is.
    restored: bool = False  # by the guardian
    failed_by_guardian: bool = False  # it unlocked this revision, or added it to roll back from
    server_side: bool = False  # applied as Helm 4 does by default
    fleet: bool = False
    objects: tuple[DeclaredObject, ...] = ()
    hooks: tuple[Hook, ...] = ()
    crds: tuple[str, ...] = ()  # the names of those in the chart's crds/
    failure: Failure | None = None


def record_name(release: ReleaseId, revision: int) -> str:
    return f"sh.helm.release.v1.{release.name}.v{revision}"


def version_of(record: Json) -> Version:
    return text(record, "metadata", "uid"), text(record, "metadata", "resourceVersion")
