"""The list of all checks. Whatever needs every check, or every type of finding, takes it from here."""

from guardian.checks import objects
from guardian.checks.backends import check as backends
from guardian.checks.data import check as data
from guardian.checks.dependencies import check as dependencies
from guardian.checks.drift import check as drift
from guardian.checks.interface import Check
from guardian.checks.own import PROTECTION_ENDED, TYPE_OF
from guardian.checks.release import presence, records
from guardian.checks.upgrades import check as upgrades
from guardian.checks.workloads import check as workloads
from guardian.core.finding import FindingType
from guardian.core.repair import Action

# They run in this order, and each sees the findings of those before it.
CHECKS: tuple[Check, ...] = (
    records.CHECK,
    presence.CHECK,
    upgrades.CHECK,
    objects.CHECK,
    workloads.CHECK,
    dependencies.CHECK,
    data.CHECK,
    backends.CHECK,
    drift.CHECK,
)
CHECK_OF = {each: check for check in CHECKS for each in check.reports}
REMEMBERED = tuple(check.remembers for check in CHECKS if check.remembers)
FINDING_TYPES = (*CHECK_OF, *TYPE_OF.values(), PROTECTION_ENDED)
OBJECT_CHECKS = frozenset(each for each in FINDING_TYPES if each.has_object)
DELETION_CHECKS = frozenset(each for each in FINDING_TYPES if each.deletion)


def repaired_by(action: Action) -> tuple[FindingType, ...]:
    """Returns the findings that the action is for."""
    return tuple(each for each in FINDING_TYPES if action in each.repairs)
