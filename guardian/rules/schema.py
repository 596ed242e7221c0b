"""The keys of a rules file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
)

from guardian.core.finding import Finding, Severity
from guardian.core.ids import ReleaseId
from guardian.core.memory import Memory
from guardian.core.selector import selects
from guardian.core.times import DAY, HOUR, MINUTE
from guardian.rules.values import (
    NO_VALUE,
    ActionName,
    ApiVersion,
    CheckName,
    Count,
    Duration,
    EventName,
    FieldPath,
    FilePath,
    Flag,
    LabelKey,
    Limit,
    Many,
    Mode,
    Name,
    NamespaceGlob,
    NamespaceName,
    Rate,
    Refusal,
    ReleaseGlob,
    ReleaseName,
    Schedule,
    Selector,
    SeverityName,
    Some,
    Timezone,
    Url,
    WindowLength,
    Word,
    WordGlob,
)


@dataclass(frozen=True)
class MatchKey:
    """A matcher key that must equal a fact. The fact is of the release, or of one of its findings."""

    of_release: Callable[[Memory], Any] | None = None
    of_finding: Callable[[Finding], Any] | None = None

    def matches(self, wanted: Any, memory: Memory, finding: Finding | None) -> bool:
        """A fact that is unknown or absent matches nothing."""
        if self.of_release:
            fact = self.of_release(memory)
        else:
            fact = self.of_finding(finding) if self.of_finding and finding else None
        return fact is not None and self.accepts(wanted, fact)

    def accepts(self, wanted: Any, fact: Any) -> bool:
        return bool(wanted == fact)


@dataclass(frozen=True)
class GlobKey(MatchKey):
    """A matcher key whose value is a list of globs."""

    any_case: bool = False

    def accepts(self, wanted: tuple[str, ...], fact: str) -> bool:
        return fits(wanted, fact, any_case=self.any_case)


class ChartKey(GlobKey):
    """The matcher key for a chart's name. An upgrade to the wrong chart must not take a release out of its rules."""

    def matches(self, wanted: Any, memory: Memory, finding: Finding | None) -> bool:
        return super().matches(wanted, memory, finding) or any(fits(wanted, name) for name in memory.upgrades.charts)


class SelectorKey(MatchKey):
    """A matcher key whose value is a label selector."""

    def accepts(self, wanted: str, fact: Mapping[str, str]) -> bool:
        return selects(wanted, fact)


def fits(globs: tuple[str, ...], text: str, *, any_case: bool = False) -> bool:
    if any_case:
        return any(fnmatchcase(text.lower(), glob.lower()) for glob in globs)
    return any(fnmatchcase(text, glob) for glob in globs)


@dataclass(frozen=True)
class ReceiverKind:
    """A kind of receiver."""

    notifier: str  # the class that sends to it, as module:name
    http: bool = True  # its URL must start with http:// or https://
    withdrawals: bool = False  # it may keep alerts, and so must be told when one is withdrawn
    stateful: bool = False  # it always keeps alerts, so an alert that was withdrawn needs no resolution
    extra: str = ""  # the optional package that it needs


T = TypeVar("T")


class Section(BaseModel):
    # Building validators is put off because most checks run with no rules to validate.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True)

    @field_validator("*", mode="before")
    @classmethod
    def _written_keys_have_values(cls, value: object, info: ValidationInfo) -> object:
        """A half-written `match:` would otherwise widen its rule to everything. Only a section may be left empty."""
        if value is None and cls.model_fields[info.field_name or ""].default != ():
            raise ValueError(NO_VALUE)
        return value

    @model_serializer(mode="wrap")
    def _without_unwritten_keys(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if value is not None}


class Matcher(Section):
    """Every key that is given must match. Of a list, any one item must."""

    # This is the table of matcher keys: each key's type, the fact that it is compared with, and its description.
    namespace: Annotated[Some[NamespaceGlob] | None, GlobKey(lambda m: m.release.namespace)] = Field(
        None, description="Where the release's records are stored."
    )
    target_namespace: Annotated[
        Some[NamespaceGlob] | None, GlobKey(lambda m: m.observed.target_namespace or m.release.namespace)
    ] = Field(None, alias="targetNamespace", description="Where the release's objects go by default.")
    release: Annotated[Some[ReleaseGlob] | None, GlobKey(lambda m: m.release.name)] = Field(
        None, description="The release's name."
    )
    chart: Annotated[Some[WordGlob] | None, ChartKey(lambda m: m.observed.chart)] = Field(
        None, description="The chart's name, without its version."
    )
    kind: Annotated[Some[WordGlob] | None, GlobKey(of_finding=lambda f: f.object and f.object.kind, any_case=True)] = (
        Field(None, description="The kind of the finding's object, in any letter case.")
    )
    name: Annotated[Some[Name] | None, GlobKey(of_finding=lambda f: f.object and f.object.name)] = Field(
        None, description="The name of the finding's object."
    )
    cause: Annotated[Some[WordGlob] | None, GlobKey(of_finding=lambda f: f.cause, any_case=True)] = Field(
        None, description="The finding's cause, in any letter case."
    )
    down: Annotated[Flag | None, MatchKey(of_finding=lambda f: f.down)] = Field(
        None, description="Whether a workload concerned is gone or has no replica ready."
    )
    release_selector: Annotated[Selector | None, SelectorKey(lambda m: m.observed.labels)] = Field(
        None, alias="releaseSelector", description="The release's labels, in kubectl's -l syntax."
    )
    namespace_selector: Annotated[Selector | None, SelectorKey(lambda m: m.observed.namespace_labels)] = Field(
        None, alias="namespaceSelector", description="Its namespace's labels as last seen, in kubectl's -l syntax."
    )


class BackupEntry(Matcher):
    """The releases to back up. Every matcher key that is given must match."""

    dependencies: Flag | None = Field(
        None, description="Also keeps the Secrets, ConfigMaps and ServiceAccounts that the pods need. Default: false."
    )


class ProtectEntry(Matcher):
    """The releases to protect. Every matcher key that is given must match."""

    refuse: Some[Refusal] | None = Field(None, description="The upgrades to refuse: replace, data-loss. Default: none.")
    deployers: Some[Name] | None = Field(
        None, description="Globs for the only users who may upgrade or roll back. Default: everyone."
    )


class Expectation(Section):
    """A release that must exist."""

    namespace: NamespaceName = Field(description="Where its records are stored.")
    release: ReleaseName = Field(description="Its exact name.")


class Endpoint(Section):
    """Where a receiver is. Give one of the two."""

    url: Url | None = Field(None, repr=False, description="Its URL.")
    url_file: FilePath | None = Field(None, alias="urlFile", description="A file that holds it, read at each use.")


class AlertmanagerEndpoint(Section):
    """Where an Alertmanager's peers are. Each address of a host name is a peer. Give one of the two."""

    url: Some[Url] | None = Field(None, repr=False, description="The base URL of each peer.")
    url_file: FilePath | None = Field(None, alias="urlFile", description="A file with one URL on each line.")


AnyEndpoint = Endpoint | AlertmanagerEndpoint


class Receiver(Section):
    """Someone for the daemon to tell. Give one kind."""

    name: Word = Field(description="What 'notify' and the metrics call it.")
    match: Matcher | None = Field(None, description="The findings and releases that it is told of. Default: all.")
    min_severity: SeverityName = Field(
        Severity.INFO, alias="minSeverity", description="The lowest severity that it is told of. Default: info."
    )
    events: Some[EventName] | None = Field(None, description="The trail's events that it is told of. Default: none.")
    findings: Flag = Field(True, description="Whether it is told of findings and their repairs. Default: true.")
    # This is the table of the kinds of receiver.
    alertmanager: Annotated[
        AlertmanagerEndpoint | None,
        ReceiverKind("guardian.alerts.receivers.alertmanager:AlertmanagerNotifier", withdrawals=True, stateful=True),
    ] = Field(None, description="An Alertmanager, or a cluster of them.")
    webhook: Annotated[Endpoint | None, ReceiverKind("guardian.alerts.receivers.webhook:WebhookNotifier")] = Field(
        None, description="Gets a POST of JSON for each notice."
    )
    apprise: Annotated[
        Endpoint | None,
        ReceiverKind("guardian.alerts.receivers.chat:ChatNotifier", http=False, withdrawals=True, extra="apprise"),
    ] = Field(None, description="Slack, Teams, PagerDuty, mail and more, by Apprise URL.")

    @property
    def kind(self) -> ReceiverKind:
        return RECEIVER_KINDS[self._given]

    @property
    def endpoint(self) -> AnyEndpoint:
        endpoint: AnyEndpoint = getattr(self, self._given)
        return endpoint

    @property
    def _given(self) -> str:
        return next(name for name in RECEIVER_KINDS if getattr(self, name))


class Repairs(Section):
    """How far the rules' repairs may go."""

    mode: Mode = Field("dry-run", description="Default: dry-run, which only records each plan.")
    per_release: Rate = Field(Limit(2, DAY), alias="perRelease", description="For one release. Default: 2/24h.")
    total: Rate = Field(Limit(5, HOUR), description="For all releases together. Default: 5/1h.")
    halt_above: Count = Field(
        10, alias="haltAbove", description="If more releases need repair at once, none gets it. Default: 10."
    )


class Repair(Section):
    """What to do about the finding."""

    action: ActionName = Field(description="unlock, rollback, restore or reapply.")
    after: Duration = Field(30 * MINUTE, description="Since the daemon first saw the finding. Default: 30m.")
    outside_namespace: Flag = Field(
        False, alias="outsideNamespace", description="May touch objects outside the release's namespace."
    )
    volumes: Flag = Field(
        False,
        description="May create claims again, empty. Lets a rollback delete claims, volumes, Namespaces and CRDs.",
    )


class Rule(Section):
    """The first rule that matches a finding decides it. The defaults supply what it leaves out."""

    name: Name | None = Field(None, description="Shown with each finding that it decides. Default: rule-N.")
    check: Some[CheckName] | None = Field(None, description="The checks that it applies to. Default: all.")
    match: Matcher | None = Field(None, description="The findings that it applies to. Default: all.")
    for_: Duration | None = Field(None, alias="for", description="How long a finding waits before it fires.")
    severity: SeverityName | None = Field(None, description="How serious the finding is.")
    ignore: Flag = Field(False, description="Drops the finding, unless an expected release has vanished.")
    notify: Many[Word] | None = Field(None, description="The receivers to tell. Default: all.")
    labels: dict[str, Name] | None = Field(None, description="Added to its alerts and to its metric.")
    repair: Repair | None = Field(None, description="Needs 'check' and 'match'.")


class IgnoredDrift(Section):
    """Fields that may differ from the manifest."""

    paths: Some[FieldPath] = Field(description="Such as .spec.replicas. Each covers all below it, and * is any text.")
    match: Matcher | None = Field(None, description="The releases and objects that it applies to. Default: all.")


class Window(Section):
    """A silence that recurs."""

    name: Name = Field(description="Shown in the trail, and with each release that it silences.")
    match: Matcher | None = Field(None, description="The releases that it silences. Default: all.")
    cron: Schedule = Field(description="When it opens, in cron's five fields.")
    for_: WindowLength = Field(alias="for", description="How long it stays open.")
    timezone: Timezone = Field("UTC", description="The time zone of 'cron'. Default: UTC.")


class CopyLabels(Section):
    """Kubernetes labels to put on every alert, whichever rule decides it."""

    namespace: Some[LabelKey] | None = Field(None, description="Labels of the release's namespace.")
    release: Some[LabelKey] | None = Field(None, description="Labels of the release, from Helm's --labels.")


class Rules(Section):
    """Rules for helm-guardian."""

    api_version: ApiVersion = Field(alias="apiVersion")
    expect: Many[Expectation] = Field((), description="Releases that must exist, even with no memory of them.")
    protect: Many[ProtectEntry] = Field(
        (), description="Releases whose removal is refused. Needs the admission webhook."
    )
    backup: Many[BackupEntry] = Field(
        (), description="Releases whose last deployed record is kept. A restore rule implies it."
    )
    repairs: Repairs = Field(default_factory=Repairs.model_construct, description="How far the rules' repairs may go.")
    ignore_drift: Many[IgnoredDrift] = Field((), alias="ignoreDrift", description="Fields that are never drift.")
    windows: Many[Window] = Field((), description="Silences that recur.")
    copy_labels: CopyLabels = Field(
        default_factory=CopyLabels.model_construct, alias="copyLabels", description="Labels to put on every alert."
    )
    receivers: Many[Receiver] = Field((), description="Whom the daemon tells.")
    rules: Many[Rule] = Field((), description="Tried in order, before the defaults.")

    @cached_property
    def expected(self) -> frozenset[ReleaseId]:
        return frozenset(ReleaseId(entry.namespace, entry.release) for entry in self.expect)


def _table(section: type[Section], row: type[T]) -> dict[str, T]:
    fields = section.model_fields.items()
    return {name: mark for name, field in fields for mark in field.metadata if isinstance(mark, row)}


MATCH_KEYS = _table(Matcher, MatchKey)
FINDING_KEYS = tuple(name for name, key in MATCH_KEYS.items() if key.of_finding)
RECEIVER_KINDS = _table(Receiver, ReceiverKind)


def key_name(field: str) -> str:
    """Returns a matcher key as a rules file spells it."""
    return Matcher.model_fields[field].alias or field
