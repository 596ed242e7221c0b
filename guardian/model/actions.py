"""The table of repair actions. Whatever the rest of the code must know about an action is declared here."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from guardian.model.checks import Check


@dataclass(frozen=True, slots=True)
class ActionSpec:
    module: str  # in guardian.repair; it has the functions `plan` and `progress`
    checks: tuple[Check, ...]  # the findings that the action is for
    removes_release: bool = False  # such an action accepts the removal first, and no rule may ask for it
    creates_objects: bool = False  # such an action takes many steps, and may need a backup


class Action(StrEnum):
    """A kind of repair. The values are released names."""

    spec: ActionSpec

    def __new__(cls, name: str, spec: ActionSpec) -> Self:
        action = str.__new__(cls, name)
        action._value_, action.spec = name, spec
        return action

    UNLOCK = "unlock", ActionSpec("unlock", (Check.RELEASE_PENDING,))
    ROLLBACK = "rollback", ActionSpec("rollback", (Check.RELEASE_PENDING, Check.RELEASE_FAILED, Check.RELEASE_REPLACED))
    RESTORE = (
        "restore",
        ActionSpec(
            "restore",
            (
                *(Check.RELEASE_VANISHED, Check.RELEASE_ORPHANED, Check.RELEASE_UNINSTALLING, Check.OBJECT_MISSING),
                *(Check.DEPENDENCY_MISSING, Check.API_REMOVED),
            ),
            creates_objects=True,
        ),
    )
    REAPPLY = "reapply", ActionSpec("reapply", (Check.OBJECT_DRIFTED,))
    FINISH_UNINSTALL = "finish-uninstall", ActionSpec("uninstall", (Check.RELEASE_UNINSTALLING,), removes_release=True)


RULE_ACTIONS = tuple(action for action in Action if not action.spec.removes_release)
