"""Records a person's word that a removal was meant. Pure."""

from dataclasses import replace

from guardian.detect.findings import track
from guardian.engine.judge import as_new_verdict
from guardian.model.checks import Check
from guardian.model.errors import GuardianError
from guardian.model.finding import Actor
from guardian.model.lifecycle import State
from guardian.model.memory import Memory


def was_removed(memory: Memory) -> bool:
    return bool(memory.lifecycle.removal) or any(finding.check.spec.absence for finding in memory.findings)


def accept(memory: Memory, now: float, actor: Actor | None) -> Memory:
    memory = as_new_verdict(replace(memory, lifecycle=memory.lifecycle.accepted(now)), now)
    return memory.with_entry(now, "accepted", "The removal was accepted.", actor=actor)


def forget(memory: Memory, now: float, actor: Actor | None = None) -> Memory:
    """Accepts a removal that has already happened, and ends the findings about it."""
    if memory.lifecycle.state is State.ACCEPTED:
        return memory
    if not was_removed(memory):
        raise GuardianError(
            f"{memory.release} has not vanished, so there is no removal to accept;"
            " to announce one, use 'guardian silence --allow-removal'"
        )
    is_back = memory.lifecycle.state is not State.VANISHED and not memory.finding(Check.RELEASE_ORPHANED)
    memory = accept(memory, now, actor)
    lifecycle = memory.lifecycle.returned() if is_back else memory.lifecycle
    memory = replace(memory, lifecycle=replace(lifecycle, reinstalls=replace(lifecycle.reinstalls, last=None)))
    return track(memory, tuple(finding for finding in memory.findings if not finding.check.spec.absence), now)
