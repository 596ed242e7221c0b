"""A message for receivers. Part of the stored format."""

from dataclasses import dataclass, field

from guardian.model.finding import Finding

EVENTS = "events"  # the receiver that is always there: Kubernetes Events


@dataclass(frozen=True, slots=True)
class Notice:
    status: str  # firing or resolved; or withdrawn, when an alert is silenced or replaced though its cause remains
    finding: Finding
    time: float
    to: tuple[str, ...]  # in an outbox, the receivers that have yet to get it
    labels: dict[str, str] = field(default_factory=dict)

    def same_as(self, other: "Notice") -> bool:
        return (self.status, self.time, self.finding) == (other.status, other.time, other.finding)
