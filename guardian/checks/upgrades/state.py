"""What is remembered to tell a harmful upgrade from an ordinary one. Part of the stored format."""

from dataclasses import dataclass
from enum import StrEnum

from guardian.core.finding import FindingType, Subject
from guardian.core.ids import ObjectId
from guardian.core.memory import Slot
from guardian.core.repair import Action
from guardian.core.times import HOUR

RELEASE_REPLACED = FindingType(
    "ReleaseReplaced",
    Subject.RELEASE,
    "was replaced by a different chart",
    repairs=(Action.ROLLBACK,),
    next_command="forget",
    loss=True,
    accepted_as="replacement",
)
RELEASE_DOWNGRADED = FindingType(
    "ReleaseDowngraded",
    Subject.RELEASE,
    "has gone back to an older version",
    causes=("chart", "history"),
    keeps_actor="same-cause",
)


@dataclass(frozen=True, slots=True)
class DeployedChart:
    """A revision that was deployed, and its chart."""

    revision: int
    uid: str
    chart: str
    version: str

    def __str__(self) -> str:
        return f"{self.chart} {self.version}"


@dataclass(frozen=True, slots=True)
class Replacement:
    """An upgrade that installed a different chart, and left none of the earlier workloads."""

    time: float
    revision: int
    earlier: DeployedChart
    workloads: tuple[ObjectId, ...]  # of the earlier revision


class DowngradeCause(StrEnum):
    CHART = "chart"  # The chart's version is lower.
    HISTORY = "history"  # The revision's number is lower.


@dataclass(frozen=True, slots=True)
class Downgrade:
    time: float
    revision: int
    earlier: DeployedChart
    cause: DowngradeCause

    @property
    def ends(self) -> float:
        return self.time + HOUR


@dataclass(frozen=True, slots=True)
class Upgrades:
    last: DeployedChart | None = None
    replacement: Replacement | None = None
    downgrade: Downgrade | None = None
    not_backed_up: str = ""  # the UID of the last record that was kept from the backup because it did harm
    went_back_to: str = ""  # the UID of the record that Helm's history last went back to

    @property
    def charts(self) -> list[str]:
        """The names of the deployed chart, and of a chart that it has replaced."""
        return [each.chart for each in (self.last, self.replacement and self.replacement.earlier) if each]


UPGRADES = Slot("upgrades", Upgrades, Upgrades())
