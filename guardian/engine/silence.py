"""A person's word that a release should be left in peace for a while."""

from dataclasses import replace

from guardian.model.errors import GuardianError
from guardian.model.finding import Actor
from guardian.model.memory import Memory, Silence
from guardian.model.times import format_time


def silence(memory: Memory, wish: Silence, actor: Actor | None, now: float) -> Memory:
    leave = ", and its removal is allowed" if wish.allow_removal else ""
    message = f"Silenced until {format_time(wish.until)}{leave}." + (f" Reason: {wish.reason}" if wish.reason else "")
    return replace(memory, silence=wish).with_entry(now, "silenced", message, actor=actor)


def lift(memory: Memory, actor: Actor | None, now: float) -> Memory:
    if not memory.silenced(now):
        raise GuardianError(f"{memory.release} is not silenced")
    return replace(memory, silence=None).with_entry(now, "unsilenced", "The silence was lifted.", actor=actor)


def apply_silence(before: Memory, memory: Memory, *, orphaned: bool, now: float) -> Memory:
    """Accepts a removal that the silence allowed, and ends a silence that has run out."""
    wish = memory.silence
    if wish is None:
        return memory
    # A removal that is first seen after the end gets the benefit of the doubt, unless the cluster dates it.
    in_time = memory.removal is None or memory.removal.time <= wish.until or memory.removal.time == now
    if wish.allow_removal and in_time:
        memory = replace(memory, reinstalls=before.reinstalls, reinstalled_at=before.reinstalled_at)
        if (memory.removal or orphaned) and not memory.accepted:
            memory = replace(memory, accepted=now).with_entry(now, "accepted", "The removal was allowed by a silence.")
    if now >= wish.until:
        memory = replace(memory, silence=None).with_entry(wish.until, "unsilenced", "The silence ran out.")
    return memory
