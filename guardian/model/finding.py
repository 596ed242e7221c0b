"""Something that is wrong with a release."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from guardian.model.checks import Check
from guardian.model.drift import DriftedField
from guardian.model.fields import Json, text, texts
from guardian.model.ids import ObjectId, ReleaseId
from guardian.model.text import printable


class Severity(StrEnum):
    INFO = "info"
    WARNING = "warning"
    CRITICAL = "critical"

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


FindingState = Literal["waiting", "firing", "silenced"]
Key = tuple[Check, ObjectId | None]


@dataclass(frozen=True, slots=True)
class Actor:
    user: str
    source: str  # where the evidence came from
    groups: tuple[str, ...] = ()
    pod: str | None = None
    arn: str | None = None  # On EKS many people can share one user name, and this is who signed in to AWS.

    @property
    def name(self) -> str:
        """The user's name, with the ARN if that says more."""
        return with_arn(self.user, self.arn)


def with_arn(user: str, arn: str | None) -> str:
    return f"{user} ({arn})" if arn and arn != user else user


def actor_of(user: Json, source: str) -> Actor | None:
    """Returns the actor for a Kubernetes UserInfo, or None if it has no user name."""
    name = printable(text(user, "username"), 250)
    groups = tuple(printable(group, 250) for group in texts(user, "groups")[:20])
    pods = texts(user, "extra", "authentication.kubernetes.io/pod-name")
    arns = texts(user, "extra", "arn")
    pod, arn = (printable(values[0], 253) if values else None for values in (pods, arns))
    return Actor(name, source, groups, pod, arn) if name else None


@dataclass(frozen=True, slots=True)
class Finding:
    """One problem that a check found on a release, or on one of its objects."""

    check: Check
    release: ReleaseId
    message: str
    hint: str
    since: float
    first_seen: float
    revision: int | None = None
    object: ObjectId | None = None
    cause: str | None = None
    down: bool = False
    actor: Actor | None = None
    # What the check must remember until its next verdict. For a workload this is the stage of the rollout, and the
    # finding's clock starts anew when that moves on. For ProtectionEnded it lists the lost parts of the rules.
    stage: str = ""
    fields: tuple[DriftedField, ...] = ()
    old: bool = False  # People may rely on this loss by now, so only a person who names the release undoes it.
    # Set by the rules.
    severity: Severity = Severity.WARNING
    state: FindingState = "waiting"
    rule: str = ""
    confirmed: bool = True  # This is false in a report if the last read could not confirm the finding.

    @property
    def key(self) -> Key:
        """The finding's identity within its release."""
        return self.check, self.object

    @property
    def message_with_actor(self) -> str:
        """The message, preceded by who caused the finding if that is known."""
        if self.actor is None:
            return self.message
        return f"By {self.actor.name}{f' (pod {self.actor.pod})' if self.actor.pod else ''}: {self.message}"

    @property
    def level(self) -> str:
        """The severity if the finding fires, and else its state."""
        return self.severity.value if self.state == "firing" else self.state

    @property
    def urgency(self) -> tuple[bool, int, bool, float, ReleaseId, str]:
        """A sort key that puts the worst finding first."""
        return self.state != "firing", -self.severity.rank, not self.down, self.since, self.release, str(self.key)
