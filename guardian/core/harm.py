"""What a deploy has broken although it deleted nothing. Part of the stored format, and it holds only names."""

from guardian.core.finding import FindingType
from guardian.core.frozen import frozen
from guardian.core.ids import ObjectId


@frozen
class Harm:
    """One result of a comparison. It becomes the finding of its check on its object."""

    check: FindingType
    object: ObjectId
    cause: str
    revision: int  # that did the harm
    before: int | None = None  # the last revision that was sound
    related: tuple[ObjectId, ...] = ()
    names: tuple[str, ...] = ()  # of keys, ports or fields


@frozen
class Harms:
    """What a check remembers of its comparisons, so that a finding outlasts the records that proved it."""

    open: tuple[Harm, ...] = ()
    accepted_through: int = 0  # A person has accepted what this revision and those before it did.
    installed: float | None = None  # when revision 1 was deployed, since a reinstall uses the same numbers again

    def of_installation(self, installed: float | None) -> "Harms":
        return self if installed == self.installed else NO_HARMS


NO_HARMS = Harms()
