"""A message for receivers. Part of the stored format."""

from dataclasses import dataclass, field

from guardian.model.finding import Finding
from guardian.model.repair import Outcome

EVENTS = "events"  # the receiver that is always there: Kubernetes Events
UNROUTED = "*"  # a command knows no receivers, and leaves them for the daemon to fill in


@dataclass(frozen=True, slots=True)
class Notice:
    status: (
        str  # firing, resolved or repair; or withdrawn, when an alert is silenced or replaced though its cause remains
    )
    finding: Finding
    time: float
    to: tuple[str, ...]  # in an outbox, the receivers that have yet to get it
    labels: dict[str, str] = field(default_factory=dict)
    repair: Outcome | None = None

    def same_as(self, other: "Notice") -> bool:
        return (self.status, self.time, self.finding) == (other.status, other.time, other.finding)
