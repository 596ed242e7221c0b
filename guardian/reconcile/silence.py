"""Starts, lifts and expires silences. A silence mutes one release's alerts for a while."""

from dataclasses import replace

from guardian.core.errors import GuardianError
from guardian.core.finding import Actor
from guardian.core.lifecycle import State
from guardian.core.memory import Memory, Silence
from guardian.core.text import with_reason
from guardian.core.times import format_time
from guardian.rules.decide import open_window
from guardian.rules.schema import Rules


def silence(memory: Memory, requested: Silence, now: float) -> Memory:
    leave = ", and its removal is allowed" if requested.allow_removal else ""
    message = with_reason(f"Silenced until {format_time(requested.until)}{leave}.", requested.reason)
    return replace(memory, silence=requested).with_entry(now, "silenced", message, actor=requested.actor)


def lift(memory: Memory, actor: Actor | None, now: float) -> Memory:
    if not memory.silenced(now):
        raise GuardianError(f"{memory.release} is not silenced")
    return replace(memory, silence=None).with_entry(now, "unsilenced", "The silence was lifted.", actor=actor)


def apply_silence(before: Memory, memory: Memory, *, orphaned: bool, now: float) -> Memory:
    """Accepts a removal that the silence allowed, and ends a silence that has run out."""
    requested = memory.silence
    if requested is None:
        return memory
    # A removal that is first seen after the silence ends is allowed too, unless the cluster shows a later time.
    removal = memory.lifecycle.removal
    in_time = removal is None or removal.time <= requested.until or removal.time == now
    if requested.allow_removal and in_time:
        lifecycle = replace(memory.lifecycle, reinstalls=before.lifecycle.reinstalls)
        if (removal or orphaned) and lifecycle.state is not State.ACCEPTED:
            lifecycle = lifecycle.accepted(now)
            memory = memory.with_entry(now, "accepted", "The removal was allowed by a silence.")
        memory = replace(memory, lifecycle=lifecycle)
    if now >= requested.until:
        memory = replace(memory, silence=None).with_entry(requested.until, "unsilenced", "The silence ran out.")
    return memory


def note_window(before: Memory, memory: Memory, rules: Rules, now: float) -> Memory:
    """Writes into the trail when a window begins to mute findings, and when it stops.

    A window leaves no mark on a release without findings, so that it costs no write for each release that it covers.
    """
    was_muted, is_muted = (any(each.state == "silenced" for each in m.findings) for m in (before, memory))
    if was_muted == is_muted or before.silence or memory.silence:
        return memory
    if window := open_window(rules, memory, now):
        message = f"The window {window.name} is open until {format_time(window.until)}."
        return memory.with_entry(now, "silenced", message) if is_muted else memory
    was_lifted = bool(before.trail) and before.trail[-1].event == "unsilenced"
    return memory if was_lifted else memory.with_entry(now, "unsilenced", "The window has closed.")
