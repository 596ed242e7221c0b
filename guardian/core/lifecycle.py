"""Where a release is in its life, and the transitions between the states. Part of the stored format."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

from guardian.core.finding import Actor
from guardian.core.times import DAY, HOUR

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


@dataclass(frozen=True, slots=True)
class Removal:
    time: float
    cause: str
    actor: Actor | None = None


@dataclass(frozen=True, slots=True)
class Reinstalls:
    """How often a release was removed and installed again, with less than an hour between two times."""

    count: int = 0
    last: float | None = None
    removed_by: Actor | None = None  # who removed the release the last time
    installed_by: Actor | None = None  # who then installed it
    reported: bool = False  # Each of these removals had a firing finding.


@dataclass(frozen=True, slots=True)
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
