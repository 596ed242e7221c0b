"""Runs a user's test case through the code that decides real findings."""

from guardian.model.checks import OBJECT_CHECKS
from guardian.model.finding import Finding
from guardian.model.ids import ObjectId, ReleaseId
from guardian.model.memory import Memory
from guardian.model.observed import Observed
from guardian.rules.cases import Case, Given
from guardian.rules.decide import decide, deciding_rule
from guardian.rules.document import Node
from guardian.rules.mistakes import Mistake
from guardian.rules.repairs import repair_due, repair_rule
from guardian.rules.routing import copied_labels, receivers_of
from guardian.rules.schema import Rules
from guardian.rules.values import exact_duration
from guardian.rules.windows import open_window

_NONE = "none"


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
