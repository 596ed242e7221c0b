"""Requests, callers and releases, in an audit log's terms."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple

from guardian.core.finding import Actor, with_arn
from guardian.core.ids import ObjectId, ReleaseId


class Target(NamedTuple):
    """An object as an audit log names it: by resource, not by kind. A collection has no name."""

    group: str
    resource: str
    namespace: str
    name: str

    def __str__(self) -> str:
        resource = f"{self.resource}.{self.group}" if self.group else self.resource
        return f"{resource} {f'{self.namespace}/' if self.namespace else ''}{self.name or '*'}"

    @staticmethod
    def of_namespace(name: str) -> "Target":
        return Target("", "namespaces", "", name)

    @property
    def is_namespace(self) -> bool:
        return self[:2] == ("", "namespaces")


class Caller(NamedTuple):
    user: str  # who logged in
    impersonated: str
    addresses: tuple[str, ...]
    agent: str
    arn: str | None = None

    @property
    def who(self) -> str:
        name = with_arn(self.user, self.arn)
        return f"{name} (as {self.impersonated})" if self.impersonated else name

    @property
    def is_helm(self) -> bool:
        return "helm" in self.agent.partition("/")[0].lower()

    @property
    def empties_namespaces(self) -> bool:
        """Whether this is the namespace controller. If controllers share an account, only the user agent shows it."""
        by_agent = self.agent.startswith("kube-controller-manager/") and self.agent.endswith("namespace-controller")
        return by_agent or self.user == "system:serviceaccount:kube-system:namespace-controller"


class RequestResult(StrEnum):
    DONE = "done"
    REFUSED = "refused"
    NOT_FOUND = "not-found"
    DRY_RUN = "dry-run"
    UNCONFIRMED = "unconfirmed"  # accepted, but it may have been a dry run
    UNKNOWN = "unknown"  # no answer was logged, or the server failed


class AuditRequest(NamedTuple):
    time: float
    audit_id: str
    verb: str
    target: Target
    caller: Caller
    actor: Actor
    code: int | None
    result: RequestResult
    selectors: tuple[str, ...]  # of labels, and of fields
    inferred: bool = False  # The object counts as the release's only because it was deleted during the uninstall.


class Removed(NamedTuple):
    how: Literal["uninstalled", "namespace-deleted", "records-deleted"]
    request: AuditRequest
    back: bool = False


class LogFile(NamedTuple):
    name: str
    events: int
    bad_lines: int
    long_lines: int
    cut_off: bool
    first: float
    last: float


@dataclass(frozen=True, slots=True)
class KnownRelease:
    """What the cluster and memory say of a release, in an audit log's terms."""

    seen: bool = False
    objects: Mapping[Target, ObjectId] = field(default_factory=dict)
    gone: frozenset[Target] = frozenset()
    records: Mapping[Target, float] = field(default_factory=dict)  # those that are there, and when they were created
    no_records: bool = False
    leaving: bool = False
    installed_at: float = 0

    def is_gone(self, target: Target) -> bool:
        return target in self.gone or (self.no_records and target.name.startswith("sh.helm.release.v1."))


@dataclass(frozen=True, slots=True)
class AuditReport:
    """What audit logs show of a release."""

    release: ReleaseId
    requests: tuple[AuditRequest, ...]  # oldest first
    removed: Removed | None
    files: tuple[LogFile, ...]
    dropped: int  # requests that there was no room to keep
