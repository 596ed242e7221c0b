"""What a release needs besides its manifest. The dataclasses are part of the stored format."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from guardian.core.ids import Kind, ObjectId

# The kinds of dependency that a backup can hold.
COPIED_KINDS = frozenset({Kind("", "ServiceAccount"), Kind("", "Secret"), Kind("", "ConfigMap")})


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


@dataclass(frozen=True, slots=True)
class SeenDependency:
    """A dependency that was seen to exist."""

    id: ObjectId
    need: Need
    user: ObjectId | None = None
    # Of the custom resource that owns a workload. An operator may remove the workload because that spec has changed.
    generation: int = 0
    changed_at: float = 0


@dataclass(frozen=True, slots=True)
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


@dataclass(frozen=True, slots=True)
class Loss:
    holder: DataHolder
    cause: LossCause
    time: float
    revision: int | None = None


@dataclass(frozen=True, slots=True)
class Dependencies:
    seen: tuple[SeenDependency, ...] = ()  # detect.dependencies
    data: tuple[DataHolder, ...] = ()  # detect.data
    losses: tuple[Loss, ...] = ()  # detect.data
    # The Services that have matched the release's pods, and the webhook configurations that have had their CA bundles.
    wired: tuple[ObjectId, ...] = ()  # detect.backends


def defines(crd: ObjectId, kind: Kind) -> bool:
    """Whether the CRD is this kind's, by its name. A CRD that is gone can no longer be asked."""
    plural, _, group = crd.name.partition(".")
    singular = kind.kind.lower()
    return group == kind.group and plural in (singular, f"{singular}s", f"{singular}es", f"{singular[:-1]}ies")
