"""Runs a user's test case through the code that decides real findings."""

from guardian.model.checks import OBJECT_CHECKS
from guardian.model.finding import Finding
from guardian.model.ids import ObjectId, ReleaseId
from guardian.model.memory import Memory
from guardian.model.observed import Observed
from guardian.rules.cases import Case, Given
from guardian.rules.decide import decide, deciding_rule, receivers_of
from guardian.rules.document import Node
from guardian.rules.mistakes import Mistake
from guardian.rules.repairs import repair_due, repair_rule
from guardian.rules.schema import Rules
from guardian.rules.values import exact_duration

_NONE = "none"


def failures(rules: Rules, case: Case, node: Node) -> list[Mistake]:
    """Returns one mistake for each expectation that is not met, at the place where the expectation is written."""
    finding, memory = _finding_and_memory(case.finding)
    rule, decided = deciding_rule(rules, finding, memory), decide(rules, finding, memory, case.age)
    repair, why_repair = _repair(rules, decided, memory, case.age)
    state = decided.state if decided else "ignored"
    why = f"rule {rule.name!r} decides"
    outcome = {
        "state": (state, why),
        "severity": (decided.severity if decided else _NONE, why),
        "rule": (rule.name or "", "the first that matches"),
        "receivers": (_shown(receivers_of(rules, rule) if state == "firing" else ()), f"{why}; it is {state}"),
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


def _finding_and_memory(given: Given) -> tuple[Finding, Memory]:
    """Builds the case's finding and memory. The finding began, and was first seen, at time 0."""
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
    return Finding(given.check, release, "", "", 0, 0, object=obj, cause=given.cause, down=given.down), memory


def _repair(rules: Rules, decided: Finding | None, memory: Memory, age: float) -> tuple[str, str]:
    """Returns the action that is due, and the reason."""
    if decided is None:
        return _NONE, "it is ignored"
    rule = repair_rule(rules, decided, memory)
    if rule is None or rule.repair is None:
        return _NONE, "no rule repairs it"
    due = repair_due(rules, decided, memory)
    return rule.repair.action if age >= due else _NONE, f"rule {rule.name!r} repairs from {exact_duration(due)}"


def _shown(value: str | tuple[str, ...]) -> str:
    return f"[{', '.join(sorted(set(value)))}]" if isinstance(value, tuple) else str(value)
