"""The finding on lost data, and what is remembered of data. Part of the stored format."""

from collections.abc import Collection
from enum import StrEnum

from guardian.core.finding import FindingType, Subject
from guardian.core.frozen import frozen
from guardian.core.ids import ObjectId
from guardian.core.memory import Memory, Slot
from guardian.core.text import some

DATA_LOST = FindingType(
    "DataLost",
    Subject.OBJECT,
    "has lost data",
    causes=("claim-deleted", "claim-replaced", "dropped-by-upgrade"),
    next_command="forget",
    deletion=True,
    loss=True,
)


@frozen
class DataHolder:
    """A claim that the release uses, or an object of its manifest whose deletion destroys data."""

    id: ObjectId
    uid: str
    declared: bool
    used: bool  # False for a claim that was never bound, which holds no data.
    user: ObjectId | None = None
    volume: str = ""
    claims_epoch: str = ""
    dropped_in: int | None = None  # the revision that dropped it from the manifest, while a pod still holds it
    goes_with: ObjectId | None = None  # the object of the manifest that owns it, directly or through others

    @property
    def listed_as(self) -> ObjectId | None:
        """The object of the manifest whose removal deletes this one."""
        return self.id if self.declared else self.goes_with


class LossCause(StrEnum):
    CLAIM_DELETED = "claim-deleted"
    CLAIM_REPLACED = "claim-replaced"
    DROPPED = "dropped-by-upgrade"


@frozen
class Loss:
    holder: DataHolder
    cause: LossCause
    time: float
    revision: int | None = None


@frozen
class HeldData:
    holders: tuple[DataHolder, ...] = ()
    losses: tuple[Loss, ...] = ()  # that nobody has accepted


HELD_DATA = Slot("data", HeldData, HeldData())


def last_uid(memory: Memory, obj: ObjectId) -> str | None:
    """Returns the UID that an object of the manifest, or one that holds data, had when it was last seen."""
    if tracked := memory.observed.objects_by_id.get(obj):
        return tracked.uid
    return next((each.uid for each in HELD_DATA.of(memory).holders if each.id == obj), None)


def describe_retained(volumes: Collection[str]) -> str:
    """Returns the advice that must come with an offer to start empty. It names the volumes, if any are known."""
    which = f"the retained PersistentVolume {some(sorted(volumes))}" if volumes else "a retained volume"
    return f"{which} may still have the data: to bind it again, follow step 1 of DataLost in docs/checks.md"
