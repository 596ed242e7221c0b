"""The stages in which the checks read, besides the records and the objects of the manifest."""

from guardian.checks.dependencies.read import SurroundingsStage
from guardian.checks.drift.read import DriftStage
from guardian.checks.read_changes import ChangeStage
from guardian.checks.registry import CHECKS
from guardian.checks.workloads.read import PodStage
from guardian.read.deploys import DeployStage
from guardian.read.rollbacks import RollbackStage
from guardian.read.round import Stage


def stages() -> list[Stage]:
    """Returns new stages, for one collector."""
    return [
        PodStage(),
        SurroundingsStage([check.needs for check in CHECKS if check.needs]),
        DriftStage(),
        ChangeStage([check.compares for check in CHECKS if check.compares]),
        DeployStage(),
        RollbackStage(),
    ]
