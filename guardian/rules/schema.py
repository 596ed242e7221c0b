"""The keys of a rules file, the combinations of them that are mistakes, and their JSON Schema for editors."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from pydantic import Field
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from guardian.checks.registry import FINDING_TYPES, repaired_by
from guardian.core.ids import ReleaseId
from guardian.core.repair import RULE_ACTIONS, Action
from guardian.core.report import FINDING_LABELS
from guardian.core.times import DAY, HOUR, MINUTE
from guardian.rules.match import Matcher, finding_keys_in
from guardian.rules.receivers import Receiver
from guardian.rules.sections import Section
from guardian.rules.sources import Mistake, Node, quoted
from guardian.rules.values import (
    REFUSALS,
    ActionName,
    ApiVersion,
    CheckName,
    Count,
    Duration,
    FieldPath,
    Flag,
    LabelKey,
    Limit,
    Many,
    Mode,
    Name,
    NamespaceName,
    Rate,
    Refusal,
    ReleaseName,
    Schedule,
    SeverityName,
    Some,
    Timezone,
    WindowLength,
    Word,
    is_true,
)

_OWN_LABELS = (*FINDING_LABELS, "alertname")


class BackupEntry(Matcher):
    """The releases to back up. Every matcher key that is given must match."""

    dependencies: Flag | None = Field(
        None, description="Also keeps the Secrets, ConfigMaps and ServiceAccounts that the pods need. Default: false."
    )

    @classmethod
    def conflicts(cls, node: Node) -> Iterator[Mistake]:
        return finding_keys_in(node, "backup")


class ProtectEntry(Matcher):
    """The releases to protect. Every matcher key that is given must match."""

    refuse: Many[Refusal] | None = Field(
        None, description="The upgrades and rollbacks to refuse: replace, data-loss. Default: both."
    )
    deployers: Some[Name] | None = Field(
        None, description="Globs for the only users who may upgrade or roll back. Default: everyone."
    )

    @property
    def refused(self) -> tuple[str, ...]:
        return REFUSALS if self.refuse is None else self.refuse

    @classmethod
    def conflicts(cls, node: Node) -> Iterator[Mistake]:
        return finding_keys_in(node, "protect")


class Expectation(Section):
    """A release that must exist."""

    namespace: NamespaceName = Field(description="Where its records are stored.")
    release: ReleaseName = Field(description="Its exact name.")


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

    @classmethod
    def conflicts(cls, node: Node) -> Iterator[Mistake]:
        labels = node.get("labels")
        for key, label in labels.value.items() if labels and isinstance(labels.value, dict) else ():
            if key in _OWN_LABELS:
                yield Mistake(label.start, f"the label {key!r} is the guardian's own")
            elif not re.fullmatch(r"(?!__)[A-Za-z_]\w{0,127}", key, re.ASCII):
                yield Mistake(label.start, f"bad label name{quoted(key)}; use letters, digits and '_'")
        if (repair := node.get("repair")) and isinstance(repair.value, dict):
            yield from _repair_conflicts(node, repair)


def _repair_conflicts(rule: Node, repair: Node) -> Iterator[Mistake]:
    place, match = repair.start, rule.get("match")
    if not (rule.get("check") and match and match.value):
        yield Mistake(place, "a rule that repairs needs 'check' and 'match'")
    if is_true(rule.closest(["ignore"]).text):
        yield Mistake(place, "a rule cannot both ignore and repair")
    action = next((action for action in Action if action == repair.closest(["action"]).text.strip().lower()), None)
    if action and action not in RULE_ACTIONS:
        harm = "delete a release" if action.removes_release else "rewrite a manifest"
        yield Mistake(place, f"{action} is by hand only: no rule may {harm}")
    for node in rule.each("check") if action else ():
        check = next((check for check in FINDING_TYPES if check.lower() == node.text.strip().lower()), None)
        if action and check and check not in repaired_by(action):
            yield Mistake(node.place, f"{action} is not for {check}; it is for {', '.join(repaired_by(action))}")
    if (outside := repair.get("outsideNamespace")) and is_true(outside.text):
        namespaces = [node.text for node in match.each("namespace")] if match else []
        if not namespaces or any(re.search(r"[*?\[]", namespace) for namespace in namespaces):
            why = "anyone who may write Secrets in a namespace can forge everything else"
            yield Mistake(outside.place, f"'outsideNamespace' needs a literal 'namespace' in 'match', since {why}")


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

    @classmethod
    def conflicts(cls, node: Node) -> Iterator[Mistake]:
        if matcher := node.get("match"):
            yield from finding_keys_in(matcher, "windows")


class CopyLabels(Section):
    """Kubernetes labels to put on every alert, whichever rule decides it."""

    namespace: Some[LabelKey] | None = Field(None, description="Labels of the release's namespace.")
    release: Some[LabelKey] | None = Field(None, description="Labels of the release, from Helm's --labels.")

    @classmethod
    def conflicts(cls, node: Node) -> Iterator[Mistake]:
        for label in (*node.each("namespace"), *node.each("release")):
            if (name := alert_label(label.text)) in (*_OWN_LABELS, "cluster", "cluster_id", "namespace"):
                yield Mistake(label.place, f"the label {name!r} is the guardian's own")


class Rules(Section):
    """Rules for helm-guardian."""

    api_version: ApiVersion = Field(alias="apiVersion")
    expect: Many[Expectation] = Field(
        (), description="Releases that must exist, even if the guardian has never seen them."
    )
    protect: Many[ProtectEntry] = Field(
        (), description="Releases whose removal is refused. Needs the admission webhook."
    )
    backup: Many[BackupEntry] = Field(
        (),
        description="Releases whose last deployed record is kept. A restore rule implies it."
        " Default: all with a cluster store, none with a state file.",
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


def alert_label(key: str) -> str:
    """Returns a Kubernetes label's key as a Prometheus label's name, such as app_kubernetes_io_team."""
    return re.sub(r"\W|^(?=\d)", "_", key, flags=re.ASCII)


def json_schema() -> dict[str, Any]:
    """Describes what people write, which is looser than the models."""
    return {"$schema": _AsWritten.schema_dialect, **Rules.model_json_schema(schema_generator=_AsWritten)}


class _AsWritten(GenerateJsonSchema):
    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        """None means that the key was left out; it cannot be written."""
        inner = self.generate_inner(schema["schema"])
        for form in inner.get("anyOf", ()):
            if form.get("type") == "array":
                form["minItems"] = 1
        return inner

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        inner = self.generate_inner(schema["schema"])
        return {"anyOf": [*inner["anyOf"], {"type": "null"}]} if schema.get("default") == () else inner

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        listed = super().tuple_schema(schema)
        return {"anyOf": [listed, listed["items"]]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
