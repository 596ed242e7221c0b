"""The finding on a dependency, and what is remembered of dependencies. Part of the stored format."""

from dataclasses import dataclass

from guardian.core.finding import FindingType, Subject
from guardian.core.ids import ObjectId
from guardian.core.memory import Slot
from guardian.core.repair import Action
from guardian.core.view import Need

DEPENDENCY_MISSING = FindingType(
    "DependencyMissing",
    Subject.OBJECT,
    "has lost something that it needs",
    causes=("referenced", "crd", "operator-made"),
    repairs=(Action.RESTORE,),
    deletion=True,
)


@dataclass(frozen=True, slots=True)
class SeenDependency:
    """A dependency that was seen to exist."""

    id: ObjectId
    need: Need
    user: ObjectId | None = None
    # Of the custom resource that owns a workload. An operator may remove the workload because that spec has changed.
    generation: int = 0
    changed_at: float = 0


SEEN_DEPENDENCIES: Slot[tuple[SeenDependency, ...]] = Slot("dependencies", tuple[SeenDependency, ...], ())
