"""Checks on whether a release is there at all: vanished, orphaned, reinstalled."""

from guardian.detect.case import Case
from guardian.detect.lifecycle import HOW_IT_WENT, orphans
from guardian.model.finding import Check
from guardian.model.ids import WORKLOADS
from guardian.model.memory import EXPIRES_AFTER, FADES_AFTER, HELD_FOR, Removal
from guardian.model.snapshot import is_gone
from guardian.model.text import counted, some


def check(case: Case) -> None:
    memory = case.memory
    if memory.accepted:
        return
    if memory.removal:
        _vanished(case, memory.removal)
    elif not case.view.records and not is_gone(case.view.namespace):
        _orphaned(case)
    if memory.reinstalled_at and case.now - memory.reinstalled_at < HELD_FOR:
        case.report(
            Check.RELEASE_REINSTALLED,
            f"The release was removed and installed again, {counted(memory.reinstalls, 'time')}.",
            case.hints.guardian("history", memory.release),
        )


def _vanished(case: Case, removal: Removal) -> None:
    memory, age = case.memory, case.now - removal.time
    if age >= EXPIRES_AFTER and not case.expected:
        return
    message = HOW_IT_WENT[removal.cause] + (", and is still gone." if age >= FADES_AFTER and memory.status else ".")
    if memory.deployed_revision:
        message += f" It last ran revision {memory.deployed_revision} ({memory.chart} {memory.chart_version})."
    if removal.cause != "never-seen":
        message += f" If that was meant, run: {case.hints.guardian('forget', memory.release)}"
    hint = case.restoring(case.hints.guardian("explain", memory.release))
    down = not memory.objects or any(obj.lasting and obj.id.type in WORKLOADS for obj in memory.objects)
    case.report(Check.RELEASE_VANISHED, message, hint, since=removal.time, cause=removal.cause, down=down)


def _orphaned(case: Case) -> None:
    left = orphans(case.memory, case.view)
    if not case.view.complete or not (left or case.view.searched):
        case.carry(lambda finding: finding.check is Check.RELEASE_ORPHANED)
    elif left:
        case.report(
            Check.RELEASE_ORPHANED,
            f"Helm's records are gone, but the objects are still there: {some(left)}."
            " Installing it again under the same name adopts them.",
            case.restoring(case.hints.kubectl("describe", left[0])),
            down=case.is_down(left),
        )
    elif case.memory.seen_deployed:
        message = "Helm's records are gone, and this user may not read the objects to see whether they went too."
        case.report(Check.RELEASE_ORPHANED, message, case.hints.guardian("history", case.memory.release))
