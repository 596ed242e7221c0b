"""The table of checks. Whatever the rest of the code must know about a check is declared here."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Self

from guardian.model.record import FailureCause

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
