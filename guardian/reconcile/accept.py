"""Records a person's word that a removal was meant. Pure."""

from dataclasses import replace

from guardian.checks.registry import CHECK_OF, CHECKS, REMEMBERED
from guardian.core.errors import GuardianError
from guardian.core.finding import BROKEN_REFERENCE, Actor, Finding
from guardian.core.lifecycle import State
from guardian.core.memory import Memory, accept, as_new_verdict
from guardian.core.text import some, with_reason
from guardian.reconcile.judge import track


def was_removed(memory: Memory) -> bool:
    return bool(memory.lifecycle.removal) or any(finding.check.absence for finding in memory.findings)


def is_back(memory: Memory) -> bool:
    """Whether the release was removed, and has been installed again."""
    return was_removed(memory) and memory.lifecycle.state is not State.VANISHED and not memory.is_orphaned


def has_something_to_forget(memory: Memory) -> bool:
    return was_removed(memory) or any(map(can_be_accepted, memory.findings))


def can_be_accepted(finding: Finding) -> bool:
    """Whether the finding rests on memory alone, so that it would stay even though the change was meant."""
    return CHECK_OF[finding.check].can_accept(finding)


def is_harm(finding: Finding) -> bool:
    """Whether it is about what a deploy has broken, and not about something that was lost."""
    return bool(CHECK_OF[finding.check].compares) or finding.cause == BROKEN_REFERENCE


def forget(memory: Memory, now: float, actor: Actor | None = None, reason: str = "") -> Memory:
    """Accepts a removal that has already happened, and ends the findings about it."""
    if memory.lifecycle.state is State.ACCEPTED:
        return memory
    if not memory.lifecycle.removal and (losses := list(filter(can_be_accepted, memory.findings))):
        for state in REMEMBERED:
            memory = state.slot.put(memory, state.accept(state.slot.of(memory), losses))
        memory = as_new_verdict(memory, now)
        for noun in (finding.check.accepted_as for finding in losses if not finding.object):
            memory = memory.with_entry(now, "accepted", with_reason(f"The {noun} was accepted.", reason), actor=actor)
        harms = list(filter(is_harm, losses))
        for what in (f"{finding.check} on {finding.object}" for finding in harms):
            memory = memory.with_entry(now, "accepted", with_reason(f"{what} was accepted.", reason), actor=actor)
        if objects := [finding.object for finding in losses if finding.object and finding not in harms]:
            memory = memory.with_entry(
                now, "accepted", with_reason(f"The loss of {some(objects)} was accepted.", reason), actor=actor
            )
        memory = track(memory, tuple(finding for finding in memory.findings if finding not in losses), now)
        if not was_removed(memory):
            return memory
    if not was_removed(memory):
        raise GuardianError(
            f"{memory.release} has not vanished and has lost no data, so there is no removal to accept;"
            " to announce one, use 'guardian silence --allow-removal'"
        )
    runs = is_back(memory)
    memory = accept(memory, now, actor, reason, "reinstall" if runs else "removal")
    lifecycle = memory.lifecycle.returned() if runs else memory.lifecycle
    memory = replace(memory, lifecycle=replace(lifecycle, reinstalls=replace(lifecycle.reinstalls, last=None)))
    for check in CHECKS:
        if check.remembers and any(each.absence for each in check.reports):
            memory = check.remembers.slot.put(memory, check.remembers.slot.empty)
    return track(memory, tuple(finding for finding in memory.findings if not finding.check.absence), now)
