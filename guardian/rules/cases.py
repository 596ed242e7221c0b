"""The keys of a file of cases for `guardian rules test`, and reading one."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import Field

from guardian.model.checks import OBJECT_CHECKS, WORKLOAD_CHECKS
from guardian.rules.document import Node, documents
from guardian.rules.load import load_rules
from guardian.rules.mistakes import Mistake, Place, RulesError, quoted, suggestion
from guardian.rules.schema import Rules, Section
from guardian.rules.sources import readable_sources
from guardian.rules.validate import validate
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
)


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
    if cause and check.spec.causes:
        if cause.lower() not in check.spec.causes:
            yield Mistake(place, f"unknown cause{quoted(cause)}; {suggestion(cause, check.spec.causes)}")
    elif cause and check not in WORKLOAD_CHECKS:
        yield Mistake(place, f"{check} has no 'cause'")
