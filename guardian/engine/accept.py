"""A person's word that a removal was meant."""

from dataclasses import replace

from guardian.detect.findings import track
from guardian.model.checks import Check
from guardian.model.errors import GuardianError
from guardian.model.finding import Actor
from guardian.model.memory import Memory


def was_removed(memory: Memory) -> bool:
    return bool(memory.removal) or any(finding.check.spec.absence for finding in memory.findings)


def accept(memory: Memory, now: float, actor: Actor | None) -> Memory:
    memory = replace(memory, accepted=now, looks=memory.looks + 1)
    return memory.with_entry(now, "accepted", "The removal was accepted.", actor=actor)


def forget(memory: Memory, now: float, actor: Actor | None = None) -> Memory:
    if memory.accepted:
        return memory
    if not was_removed(memory):
        raise GuardianError(
            f"{memory.release} has not vanished, so there is no removal to accept;"
            " to announce one, use 'guardian silence --allow-removal'"
        )
    gone = memory.removal or memory.finding(Check.RELEASE_ORPHANED)  # or else it is back, and guarded as before
    memory = replace(accept(memory, now, actor), accepted=now if gone else None, reinstalled_at=None)
    return track(memory, tuple(finding for finding in memory.findings if not finding.check.spec.absence), now)
