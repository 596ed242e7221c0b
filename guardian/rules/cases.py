"""Reads the cases of `guardian rules test`, and runs each through the code that decides real findings."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import Field

from guardian.checks.registry import OBJECT_CHECKS
from guardian.checks.workloads.check import WORKLOAD_CHECKS
from guardian.core.finding import Finding
from guardian.core.ids import ObjectId, ReleaseId
from guardian.core.lifecycle import Observed
from guardian.core.memory import Memory
from guardian.rules.decide import (
    copied_labels,
    decide,
    deciding_rule,
    open_window,
    receivers_of,
    repair_due,
    repair_rule,
)
from guardian.rules.load import load_rules
from guardian.rules.schema import Rules
from guardian.rules.sections import Section, validate
from guardian.rules.sources import Mistake, Node, Place, RulesError, documents, quoted, readable_sources, suggestion
from guardian.rules.values import (
    ActionOrNone,
    ApiVersion,
    CheckName,
    Duration,
    Flag,
    LabelValue,
    Many,
    Moment,
    Name,
    NamespaceName,
    ReleaseName,
    SeverityName,
    StateName,
    Word,
    exact_duration,
)

_NONE = "none"


class Given(Section):
    check: CheckName
    namespace: NamespaceName
    release: ReleaseName
    chart: Name | None = None
    target_namespace: NamespaceName | None = Field(None, alias="targetNamespace")
    kind: Word | None = None
    name: Name | None = None
    cause: Word | None = None
    down: Flag = False
    labels: dict[str, LabelValue] | None = None
    namespace_labels: dict[str, LabelValue] | None = Field(None, alias="namespaceLabels")


class Expected(Section):
    """Only the keys that are written are compared."""

    state: StateName | None = None
    severity: SeverityName | None = None
    rule: Name | None = None
    receivers: Many[Word] | None = None
    labels: dict[str, LabelValue] | None = None
    repair: ActionOrNone | None = None


class Case(Section):
    name: Name | None = None
    finding: Given
    age: Duration = 0
    time: Moment | None = None
    expect: Expected


class Cases(Section):
    api_version: ApiVersion = Field(alias="apiVersion")
    cases: Many[Case] = ()


def load_cases_and_rules(cases: Path, rules: Path | None) -> tuple[Rules, list[tuple[Case, Node]]]:
    """Returns the rules and the cases. A RulesError lists the mistakes of both together."""
    mistakes: list[Mistake] = []
    written = _read(cases, mistakes)
    try:
        loaded = load_rules(rules)
    except RulesError as error:
        raise RulesError([*mistakes, *error.mistakes]) from None
    if mistakes:
        raise RulesError(mistakes)
    return loaded, written


def _read(path: Path, mistakes: list[Mistake]) -> list[tuple[Case, Node]]:
    written: list[tuple[Case, Node]] = []
    sources = readable_sources(path, mistakes, "cases")
    for source in sources:
        before = len(written), len(mistakes)
        for document in documents(source, mistakes):
            if part := validate(Cases, document, mistakes):
                written += zip(part.cases, document.each("cases"), strict=True)
        if before == (len(written), len(mistakes)):
            mistakes.append(Mistake(Place(source.name, 1, 1), "there are no cases, so nothing would be tested"))
    if not (sources or mistakes):
        mistakes.append(Mistake(Place(str(path)), "there are no cases in this folder"))
    mistakes.extend(mistake for case, node in written for mistake in _case_mistakes(case, node))
    return written


def _case_mistakes(case: Case, node: Node) -> Iterator[Mistake]:
    """Yields a mistake for a case that expects nothing, or whose finding cannot occur. Such a case proves nothing."""
    if not case.expect.model_fields_set:
        keys = ", ".join(Expected.model_fields)
        yield Mistake(node.closest(["expect"]).place, f"this case expects nothing; give one of {keys}")
    check, cause = case.finding.check, case.finding.cause
    for key in {"kind", "name"} & case.finding.model_fields_set if check not in OBJECT_CHECKS else ():
        yield Mistake(node.closest(["finding", key]).place, f"{check} is about a whole release, so it has no {key!r}")
    place = node.closest(["finding", "cause"]).place
    if cause and check.causes:
        if cause.lower() not in check.causes:
            yield Mistake(place, f"unknown cause{quoted(cause)}; {suggestion(cause, check.causes)}")
    elif cause and check not in WORKLOAD_CHECKS:
        yield Mistake(place, f"{check} has no 'cause'")


def failures(rules: Rules, case: Case, node: Node) -> list[Mistake]:
    """Returns one mistake for each expectation that is not met, at the place where the expectation is written."""
    if case.time is None:  # A case must not pass or fail by the hour at which it is run.
        rules = rules.model_copy(update={"windows": ()})
    now = case.time or case.age
    finding, memory = _finding_and_memory(case.finding, began=now - case.age)
    rule, decided = deciding_rule(rules, finding, memory), decide(rules, finding, memory, now)
    repair, why_repair = _repair(rules, decided, memory, case.age)
    state = decided.state if decided else "ignored"
    why = f"rule {rule.name!r} decides"
    window = open_window(rules, memory, now) if state == "silenced" else None
    receivers = receivers_of(rules, rule, decided, memory) if decided and state == "firing" else ()
    outcome = {
        "state": (state, f"the window {window.name!r} is open" if window else why),
        "severity": (decided.severity if decided else _NONE, why),
        "rule": (rule.name or "", "the first that matches"),
        "receivers": (_shown(receivers), f"{why}; it is {state}"),
        "labels": (_shown(copied_labels(rules, memory) | (rule.labels or {})), why),
        "repair": (repair, why_repair),
    }
    subject = f"case {case.name!r}" if case.name else "this case"
    return [
        Mistake(
            node.closest(["expect", key]).place, f"{subject} expects {key} {_shown(wanted)}, and gets {got} ({note})"
        )
        for key, (got, note) in outcome.items()
        if (wanted := getattr(case.expect, key)) is not None and _shown(wanted) != got
    ]


def _finding_and_memory(given: Given, began: float) -> tuple[Finding, Memory]:
    """Builds the case's finding and memory. The finding began, and was first seen, at `began`."""
    release = ReleaseId(given.namespace, given.release)
    target = given.target_namespace or given.namespace
    obj = ObjectId("", given.kind or "", target, given.name or "") if given.check in OBJECT_CHECKS else None
    observed = Observed(
        chart=given.chart or "",
        target_namespace=target,
        labels=given.labels or {},
        namespace_labels={"kubernetes.io/metadata.name": given.namespace} | (given.namespace_labels or {}),
    )
    memory = Memory(release, observed)
    return Finding(given.check, release, "", "", began, began, object=obj, cause=given.cause, down=given.down), memory


def _repair(rules: Rules, decided: Finding | None, memory: Memory, age: float) -> tuple[str, str]:
    """Returns the action that is due, and the reason."""
    if decided is None:
        return _NONE, "it is ignored"
    if decided.state == "silenced":
        return _NONE, "a window holds it"
    rule = repair_rule(rules, decided, memory)
    if rule is None or rule.repair is None:
        return _NONE, "no rule repairs it"
    due = repair_due(rules, decided, memory) - decided.first_seen
    return rule.repair.action if age >= due else _NONE, f"rule {rule.name!r} repairs from {exact_duration(due)}"


def _shown(value: str | tuple[str, ...] | dict[str, str]) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {text}" for name, text in sorted(value.items())) + "}"
    return f"[{', '.join(sorted(set(value)))}]" if isinstance(value, tuple) else str(value)
