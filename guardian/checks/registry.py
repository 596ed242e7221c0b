"""The list of all checks. Whatever needs every check, or every type of finding, takes it from here."""

from importlib import import_module

from guardian.checks.interface import Check
from guardian.checks.own import PROTECTION_ENDED, RULES_REFUSED
from guardian.core.finding import FindingType
from guardian.core.repair import Action

# Each module has a CHECK. They run in this order, and each sees the findings of those before it.
_MODULES = (
    "release.records",
    "release.presence",
    "upgrades.check",
    "objects",
    "workloads.check",
    "dependencies.check",
    "data.check",
    "backends.check",
    "drift.check",
)

CHECKS: tuple[Check, ...] = tuple(import_module(f"guardian.checks.{name}").CHECK for name in _MODULES)
CHECK_OF = {each: check for check in CHECKS for each in check.reports}
REMEMBERED = tuple(check.remembers for check in CHECKS if check.remembers)
FINDING_TYPES = (*CHECK_OF, RULES_REFUSED, PROTECTION_ENDED)
OBJECT_CHECKS = frozenset(each for each in FINDING_TYPES if each.has_object)
DELETION_CHECKS = frozenset(each for each in FINDING_TYPES if each.deletion)


def repaired_by(action: Action) -> tuple[FindingType, ...]:
    """Returns the findings that the action is for."""
    return tuple(each for each in FINDING_TYPES if action in each.repairs)
