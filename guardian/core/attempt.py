"""The requests that the admission webhook received. These classes are part of the stored format."""

from dataclasses import dataclass
from enum import StrEnum

from guardian.core.drift import DriftedField
from guardian.core.finding import Actor
from guardian.core.ids import ObjectId


class Act(StrEnum):
    REVISE = "revise"  # creates a record: an install, upgrade or rollback
    UNINSTALL = "uninstall"
    PRE_DELETE = "pre-delete"  # creates a hook that an uninstall runs first
    DELETE_RECORD = "delete-record"
    DELETE_OBJECT = "delete-object"
    DELETE_NAMESPACE = "delete-namespace"
    EDIT = "edit"  # updates one of a release's objects, or its scale


@dataclass(frozen=True, slots=True)
class Edit:
    """What an update would write. It holds no value except a replica count."""

    version: int  # the object's resourceVersion before the update
    generation: int = 0  # the generation after the update, or 0 if the update does not raise it
    fields: tuple[DriftedField, ...] = ()
    replicas: int | None = None  # for an update of the scale subresource


@dataclass(frozen=True, slots=True)
class Attempt:
    """A request that the webhook allowed. Only a later read of the cluster shows whether it took effect."""

    time: float
    act: Act
    actor: Actor
    object: ObjectId
    uid: str
    edit: Edit | None = None


@dataclass(frozen=True, slots=True)
class DeniedCommand:
    """A command that goes on to other requests after its first was refused, as `helm uninstall` does."""

    user: str
    time: float
    uids: tuple[str, ...] = ()
    uninstall: float | None = None  # when it began, if it is one


@dataclass(frozen=True, slots=True)
class Admissions:
    """The recent requests on a release."""

    attempts: tuple[Attempt, ...] = ()
    denied: DeniedCommand | None = None
