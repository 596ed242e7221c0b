"""Findings, and what the rest of the code must know about each type of finding."""

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from enum import Enum, StrEnum, auto
from typing import Any, Literal, Self

from pydantic_core import CoreSchema, core_schema

from guardian.core.drift import DriftedField
from guardian.core.fields import Json, text, texts
from guardian.core.frozen import frozen
from guardian.core.ids import ObjectId, ReleaseId
from guardian.core.repair import Action, Permit
from guardian.core.text import Passage, printable

STALE = "stale-manifest"  # the cause of a finding that rests on a record which no longer says what should run
BROKEN_REFERENCE = "reference"  # the cause of a finding on a name that a deploy has left pointing at nothing


class Subject(Enum):
    """What a check's findings are about."""

    RELEASE = auto()  # the release as a whole, so the finding has no object
    OBJECT = auto()  # one object of the release
    WORKLOAD = auto()  # the health of one object; the finding's cause is a diagnosis
    GUARDIAN = auto()  # the guardian's own rules; only receivers get such a finding


_DECLARED: dict[str, "FindingType"] = {}


@dataclass(frozen=True, eq=False, repr=False)
class FindingType(str):
    """A kind of finding, which the check that reports it declares. It is equal to its name, which is released."""

    name: str
    subject: Subject
    summary: str  # follows the name of the release, or of the object, in a Prometheus alert
    _: KW_ONLY
    causes: tuple[str, ...] = ()  # every value of `cause`, for a type that is not about a workload
    repairs: tuple[Action, ...] = ()  # the actions that are for it
    object_state: str = ""  # what `explain` calls an object that has this finding
    release_state: str = ""  # what a release that has this finding and no records is called
    next_command: str = ""  # the guardian command that `explain` offers besides the hint
    accepted_as: str = "finding"  # what the trail says was accepted, if the finding has no object
    keeps_actor: Literal["always", "same-cause", "never"] = "always"  # once the request that named them is forgotten
    names_object: bool = False  # the summary is said of the object
    deletion: bool = False  # someone deleted the object, and the admission webhook may know who
    absence: bool = False  # the release was removed, so `guardian forget` ends the finding
    loss: bool = False  # time never ends the finding, but it may fade to `info`
    replaces_others: bool = False  # the release's other findings end when this one begins
    hides_objects: bool = False  # the release's objects go unchecked, so a report is incomplete
    rereads: bool = False  # a stale cache could wrongly end it, so its object is read consistently
    per_operation: bool = False  # another start time means another Helm operation, and so a new finding
    restarts_with_rollout: bool = False  # during a rollout, its age never counts from the last deploy

    def __new__(cls, name: str, *fields: object, **named_fields: object) -> Self:
        return super().__new__(cls, name)

    def __post_init__(self) -> None:
        _DECLARED[self.name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return FindingType.named, (self.name,)

    @property
    def has_object(self) -> bool:
        return self.subject in (Subject.OBJECT, Subject.WORKLOAD)

    @staticmethod
    def named(name: str) -> "FindingType":
        if name not in _DECLARED:
            raise ValueError("no check reports this type of finding")
        return _DECLARED[name]

    @staticmethod
    def declared() -> Collection["FindingType"]:
        return _DECLARED.values()

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> CoreSchema:
        """A type is stored as its name."""
        return core_schema.no_info_after_validator_function(cls.named, core_schema.str_schema())


class Severity(StrEnum):
    INFO = "info"
    WARNING = "warning"
    CRITICAL = "critical"

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


FindingState = Literal["waiting", "firing", "silenced"]
Key = tuple[FindingType, ObjectId | None]


@frozen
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


@frozen
class Finding:
    """One problem that a check found on a release, or on one of its objects."""

    check: FindingType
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
    stage: str = ""  # of a workload's rollout, only ever compared; the finding's clock starts anew when it moves on
    generation: int = 0  # of a workload's spec
    hint_permits: tuple[Permit, ...] | None = None  # the flags that the hint passes, if it is `guardian repair`
    fields: tuple[DriftedField, ...] = ()
    lacks: tuple[tuple[str, str], ...] = ()  # the kind and name of each absent object that a workload's pods wait for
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
