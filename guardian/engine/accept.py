"""A person's word that a removal was meant."""

from dataclasses import replace

from guardian.detect.findings import track
from guardian.model.errors import GuardianError
from guardian.model.finding import Check
from guardian.model.memory import Memory

_ABSENCES = (Check.RELEASE_VANISHED, Check.RELEASE_ORPHANED, Check.RELEASE_REINSTALLED)


def forget(memory: Memory, now: float) -> Memory:
    if memory.accepted:
        return memory
    if not (memory.removal or memory.finding(Check.RELEASE_ORPHANED)):
        raise GuardianError(f"{memory.release} has not vanished, so there is no removal to accept")
    memory = replace(memory, accepted=now, reinstalled_at=None, looks=memory.looks + 1)
    memory = memory.noting(now, "accepted", "The removal was accepted.")
    return track(memory, tuple(finding for finding in memory.findings if finding.check not in _ABSENCES), now)
