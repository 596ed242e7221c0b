"""Which of an object's differences `check` reports, for the commands that must agree with it."""

from collections.abc import Sequence

from guardian.model.checks import Check
from guardian.model.drift import Difference, DriftCause
from guardian.model.finding import Finding
from guardian.model.ids import ObjectId
from guardian.model.memory import Memory
from guardian.rules.decide import deciding_rule
from guardian.rules.drift import ignores_path
from guardian.rules.schema import Rules


def reported(rules: Rules, memory: Memory, obj: ObjectId, differences: Sequence[Difference]) -> list[Difference]:
    """Returns all the differences that the object's finding stands for. The finding itself lists only the first 50."""
    found = [each for each in differences if not ignores_path(rules, memory, obj, each.field.path)]
    found = [each for each in found if each.cause is not DriftCause.BY_PROGRAM] or found
    if not found:
        return []
    cause = min((each.cause for each in found), key=list(DriftCause).index)
    return found if is_reported(rules, memory, Check.OBJECT_DRIFTED, obj, cause.value) else []


def is_reported(rules: Rules, memory: Memory, check: Check, obj: ObjectId, cause: str | None = None) -> bool:
    """Whether the object has this finding, or no rule would ignore the finding."""
    finding = Finding(check, memory.release, "", "", 0, 0, object=obj, cause=cause)
    return memory.finding(check, obj) is not None or not deciding_rule(rules, finding, memory).ignore
