"""The findings on the guardian itself. The daemon raises them, and no check on a release does."""

from guardian.core.finding import FindingType, Subject
from guardian.core.guard import Cause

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
    Cause.STORE_UNWRITABLE: FindingType("StoreFailing", Subject.GUARDIAN, "cannot save its memory"),
    Cause.RECEIVER_FAILING: FindingType("ReceiverDown", Subject.GUARDIAN, "cannot reach a receiver"),
    Cause.BACKUPS_MISSING: FindingType("BackupsMissing", Subject.GUARDIAN, "lacks a backup"),
    Cause.MATCHES_NOTHING: FindingType("MatchesNothing", Subject.GUARDIAN, "has an entry that matches no release"),
}
