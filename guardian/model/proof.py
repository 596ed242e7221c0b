"""What the daemon has seen of a record taking effect. Part of the stored format."""

from dataclasses import dataclass

from guardian.model.ids import ObjectId


@dataclass(frozen=True, slots=True)
class Proof:
    """The last deployed record that the daemon compared with the cluster, and the objects that did not bear it out."""

    uid: str
    version: str  # the record's resourceVersion
    checksum: str  # of all that a repair takes from the record
    time: float
    unproven: tuple[ObjectId, ...] = ()  # with the release's namespace if they name none, even if cluster-scoped
    forbidden: bool = False  # The daemon lacked a right that the comparison needs.
