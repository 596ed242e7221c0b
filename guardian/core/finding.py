"""Findings, and what the rest of the code must know about each type of finding."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Literal, Self

from guardian.core.drift import DriftedField
from guardian.core.fields import Json, text, texts
from guardian.core.ids import ObjectId, ReleaseId
from guardian.core.record import FailureCause
from guardian.core.text import Passage, printable

STALE = "stale-manifest"  # the cause of a finding that rests on a record which no longer says what should run


class Subject(Enum):
    """What a check's findings are about."""

    RELEASE = auto()  # the release as a whole, so the finding has no object
    OBJECT = auto()  # one object of the release
    WORKLOAD = auto()  # the health of one object; the finding's cause is a diagnosis
    GUARDIAN = auto()  # the guardian's own rules; only receivers get such a finding


@dataclass(frozen=True, slots=True)
class CheckSpec:
    subject: Subject
    causes: tuple[str, ...] = ()  # every value of `cause`, for a check that is not about a workload
    object_state: str = ""  # what `explain` calls a workload that has this finding
    deletion: bool = False  # someone deleted the object, and the admission webhook may know who
    absence: bool = False  # the release was removed, so `guardian forget` ends the finding
    loss: bool = False  # time never ends the finding, but it may fade to `info`
    replaces_others: bool = False  # the release's other findings end when this one begins
    next_command: str = ""  # the guardian command that `explain` offers besides the hint


class Check(StrEnum):
    """A kind of finding. The values are released names."""

    spec: CheckSpec

    def __new__(cls, name: str, spec: CheckSpec) -> Self:
        check = str.__new__(cls, name)
        check._value_, check.spec = name, spec
        return check

    RELEASE_PENDING = "ReleasePending", CheckSpec(Subject.RELEASE, next_command="repair")
    RELEASE_UNINSTALLING = (
        "ReleaseUninstalling",
        CheckSpec(Subject.RELEASE, replaces_others=True, next_command="repair"),
    )
    RELEASE_FAILED = "ReleaseFailed", CheckSpec(Subject.RELEASE, causes=tuple(cause.value for cause in FailureCause))
    RELEASE_VANISHED = (
        "ReleaseVanished",
        CheckSpec(
            Subject.RELEASE,
            causes=("uninstalled", "namespace-deleted", "never-seen", "imported", "unknown"),
            absence=True,
            loss=True,
            replaces_others=True,
            next_command="forget",
        ),
    )
    RELEASE_ORPHANED = "ReleaseOrphaned", CheckSpec(Subject.RELEASE, causes=(STALE,), absence=True)
    RELEASE_REINSTALLED = "ReleaseReinstalled", CheckSpec(Subject.RELEASE, absence=True)
    RELEASE_REPLACED = "ReleaseReplaced", CheckSpec(Subject.RELEASE, loss=True, next_command="forget")
    RELEASE_DOWNGRADED = "ReleaseDowngraded", CheckSpec(Subject.RELEASE, causes=("chart", "history"))
    RECORD_UNREADABLE = "RecordUnreadable", CheckSpec(Subject.RELEASE)
    RECORD_NEAR_LIMIT = "RecordNearLimit", CheckSpec(Subject.RELEASE)
    OBJECT_MISSING = "ObjectMissing", CheckSpec(Subject.OBJECT, causes=(STALE, "job-removed"), deletion=True)
    OBJECT_RECREATED = "ObjectRecreated", CheckSpec(Subject.OBJECT, deletion=True)
    OBJECT_TERMINATING = "ObjectTerminating", CheckSpec(Subject.OBJECT, deletion=True)
    API_REMOVED = "ApiRemoved", CheckSpec(Subject.OBJECT, causes=(STALE, "crd-deleted"))
    DEPENDENCY_MISSING = (
        "DependencyMissing",
        CheckSpec(Subject.OBJECT, causes=("referenced", "crd", "operator-made"), deletion=True),
    )
    DATA_LOST = (
        "DataLost",
        CheckSpec(
            Subject.OBJECT,
            causes=("claim-deleted", "claim-replaced", "dropped-by-upgrade"),
            deletion=True,
            loss=True,
            next_command="forget",
        ),
    )
    BACKEND_MISSING = "BackendMissing", CheckSpec(Subject.OBJECT, causes=("selector", "api-service", "webhook"))
    OBJECT_DRIFTED = (
        "ObjectDrifted",
        CheckSpec(Subject.OBJECT, causes=("by-hand", "removed", "other-release", "by-program")),
    )
    WORKLOAD_FAILING = "WorkloadFailing", CheckSpec(Subject.WORKLOAD, object_state="failing")
    WORKLOAD_UNAVAILABLE = "WorkloadUnavailable", CheckSpec(Subject.WORKLOAD, object_state="unavailable")
    ROLLOUT_STALLED = "RolloutStalled", CheckSpec(Subject.WORKLOAD, object_state="stalled")
    RULES_REFUSED = "RulesRefused", CheckSpec(Subject.GUARDIAN)
    PROTECTION_ENDED = "ProtectionEnded", CheckSpec(Subject.GUARDIAN, causes=("protect", "backup", "receivers"))


WORKLOAD_CHECKS = frozenset(check for check in Check if check.spec.subject is Subject.WORKLOAD)
OBJECT_CHECKS = frozenset(check for check in Check if check.spec.subject in (Subject.OBJECT, Subject.WORKLOAD))
DELETION_CHECKS = frozenset(check for check in Check if check.spec.deletion)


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
    advice: Passage | None = None  # how to accept the finding; the message ends with it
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
    def message_without_advice(self) -> str:
        return self.message.removesuffix(f" {self.advice}") if self.advice else self.message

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
