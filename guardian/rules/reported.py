"""Which of an object's differences `check` reports, for the commands that must agree with it."""

from collections.abc import Sequence
from functools import partial

from guardian.model.checks import Check
from guardian.model.drift import Difference, main_cause, worth_reporting
from guardian.model.finding import Finding
from guardian.model.ids import ObjectId
from guardian.model.memory import Memory
from guardian.rules.decide import deciding_rule
from guardian.rules.drift import ignores_path
from guardian.rules.schema import Rules


def reported(rules: Rules, memory: Memory, obj: ObjectId, differences: Sequence[Difference]) -> list[Difference]:
    """Returns all the differences that the object's finding stands for. The finding itself lists only the first 50."""
    found = worth_reporting(differences, partial(ignores_path, rules, memory, obj))
    return found if found and is_reported(rules, memory, Check.OBJECT_DRIFTED, obj, main_cause(found).value) else []


def is_reported(rules: Rules, memory: Memory, check: Check, obj: ObjectId, cause: str | None = None) -> bool:
    """Whether the object has this finding, or no rule would ignore the finding."""
    finding = Finding(check, memory.release, "", "", 0, 0, object=obj, cause=cause)
    return memory.finding(check, obj) is not None or not deciding_rule(rules, finding, memory).ignore
