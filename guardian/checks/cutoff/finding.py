"""The finding and its causes."""

from guardian.core.finding import FindingType, Subject

STRANDED, REGENERATED = "claim-stranded", "secret-regenerated"
DATA_CUT_OFF = FindingType(
    "DataCutOff", Subject.OBJECT, "is cut off from its data", causes=(STRANDED, REGENERATED), next_command="forget"
)
