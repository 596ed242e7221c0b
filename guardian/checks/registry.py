"""The list of all checks. Whatever needs every check, or every type of finding, takes it from here."""

from guardian.checks import crds, objects, presence, records, references, upgrades
from guardian.checks.backends import check as backends
from guardian.checks.cutoff import check as cutoff
from guardian.checks.data import check as data
from guardian.checks.dependencies import check as dependencies
from guardian.checks.drift import check as drift
from guardian.checks.interface import Check
from guardian.checks.workloads import check as workloads
from guardian.core.finding import FindingType, Subject
from guardian.core.guard import Cause
from guardian.core.repair import Action

# The findings on the guardian itself. The daemon raises them, and no check on a release does.
RULES_REFUSED = FindingType("RulesRefused", Subject.GUARDIAN, "has refused its rules")
PROTECTION_ENDED = FindingType(
    "ProtectionEnded",
    Subject.GUARDIAN,
    "has lost a part of its rules",
    causes=("protect", "backup", "receivers"),
    per_operation=True,
)
# The type that each of a running daemon's problems is announced as.
TYPE_OF = {
    Cause.BLIND: FindingType("Blind", Subject.GUARDIAN, "cannot read all that it guards"),
    Cause.WEBHOOK_UNREACHED: FindingType("WebhookUnreached", Subject.GUARDIAN, "is not asked by the API server"),
    Cause.RULES_REFUSED: RULES_REFUSED,
    Cause.STORE_UNWRITABLE: FindingType("StoreFailing", Subject.GUARDIAN, "cannot write to its store"),
    Cause.RECEIVER_FAILING: FindingType("ReceiverDown", Subject.GUARDIAN, "cannot reach a receiver"),
    Cause.BACKUPS_MISSING: FindingType("BackupsMissing", Subject.GUARDIAN, "lacks a backup"),
    Cause.MATCHES_NOTHING: FindingType("MatchesNothing", Subject.GUARDIAN, "has an entry that matches no release"),
}


# They run in this order, and each sees the findings of those before it.
CHECKS: tuple[Check, ...] = (
    records.CHECK,
    presence.CHECK,
    upgrades.CHECK,
    objects.CHECK,
    workloads.CHECK,
    dependencies.CHECK,
    data.CHECK,
    cutoff.CHECK,
    backends.CHECK,
    references.CHECK,
    crds.CHECK,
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
