"""The findings on the guardian's own rules. The daemon raises them, and no check on a release does."""

from guardian.core.finding import FindingType, Subject

RULES_REFUSED = FindingType("RulesRefused", Subject.GUARDIAN, "has refused its rules")
PROTECTION_ENDED = FindingType(
    "ProtectionEnded",
    Subject.GUARDIAN,
    "has lost a part of its rules",
    causes=("protect", "backup", "receivers"),
    per_operation=True,
)
