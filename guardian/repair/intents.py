"""Writes the beginning and the outcome of a repair into a release's memory. Pure."""

from dataclasses import replace

from guardian.core.errors import GuardianError
from guardian.core.finding import Actor, Finding
from guardian.core.ids import ObjectId
from guardian.core.lifecycle import State
from guardian.core.memory import Memory, accept
from guardian.core.notice import UNROUTED, RepairNotice
from guardian.core.repair import Action, Intent, Outcome, Result
from guardian.core.text import Passage, printable
from guardian.core.view import ReleaseView

_TIMES_KEPT = 1000
_NOTED: dict[str, str] = {Result.DONE: "was done", Result.PARTIAL: "was done in part", Result.FAILED: "failed"}


class Interrupted(GuardianError):
    """The repair must leave off. If its intent was saved, the intent stays for whoever leads next."""


def begin(memory: Memory, intent: Intent, actor: Actor | None) -> Memory:
    request, now, repairs = intent.request, intent.began, memory.repairs
    resuming = repairs.intent is not None and repairs.intent.request == request
    another = repairs.intent is not None and not resuming
    if request.rule and (memory.lifecycle.state is State.ACCEPTED or memory.silenced(now) or another):
        raise Interrupted("someone has silenced, forgotten or begun to repair the release since the plan was made")
    if request.action.removes_release:
        memory = accept(memory, now, actor)
    started = (*repairs.started, now)[-_TIMES_KEPT:] if request.rule and not resuming else repairs.started
    if resuming and repairs.intent:
        intent = replace(intent, attempt=repairs.intent.attempt + 1)
    elif repairs.intent:
        replaced = repairs.intent.request
        message = f"The {replaced.action} had no outcome yet, and another repair takes its place."
        memory = _with_entry(memory, now, Outcome(replaced.action, Result.FAILED, message, replaced.rule), actor)
    memory = replace(memory, repairs=replace(repairs, intent=intent, started=started))
    message = f"The {request.action} {'goes on after an interruption' if resuming else 'begins'}."
    return memory.with_entry(now, "repair-started", _signed(message, request.rule), actor=actor, action=request.action)


def record_outcome(
    memory: Memory,
    outcome: Outcome,
    finding: Finding,
    now: float,
    *,
    actor: Actor | None,
    ends: Intent | None,
    notify: bool,
) -> Memory:
    """Announces the outcome, unless it is no news. `ends` is the intent of a repair that had begun."""
    repairs = memory.repairs
    if ends:
        if repairs.intent is None or repairs.intent.began != ends.began:
            return memory  # another leader has taken the repair over, and a repair has one outcome
        repairs = replace(repairs, intent=None)
    elif (
        outcome.rule and (last := repairs.last_outcome) and (last.rule, last.message) == (outcome.rule, outcome.message)
    ):
        return memory if last == outcome else replace(memory, repairs=replace(repairs, last_outcome=outcome))
    if outcome.rule:
        repairs = replace(repairs, last_outcome=outcome)
    elif outcome.result in (Result.DONE, Result.PARTIAL):
        repairs = replace(repairs, last_outcome=None)
    notices = [RepairNotice(finding, outcome, time=now, to=(UNROUTED,))] if notify else []
    memory = replace(memory, repairs=repairs, delivery=memory.delivery.with_notices(*notices))
    return _with_entry(memory, now, outcome, actor)


def _with_entry(memory: Memory, now: float, outcome: Outcome, actor: Actor | None) -> Memory:
    message, passages = _signed(outcome.message, outcome.rule), outcome.passages
    if passages:
        passages = Passage(_signed(passages[0].text, outcome.rule)), *passages[1:]
    return memory.with_entry(
        now, f"repair-{outcome.result}", message, actor=actor, action=outcome.action, passages=passages
    )


def _signed(text: str, rule: str | None) -> str:
    return f"{text} (Rule {rule}.)" if rule else f"{text} (By hand.)"


def with_noted_repair(memory: Memory, view: ReleaseView, now: float) -> Memory:
    """Adds the repair that someone has made with a store of their own, and has noted on the newest record.

    Anyone who may write the record can write such a note, so its user is quoted and is not named as the actor.
    """
    note = view.records[-1].repair_note if view.known and view.records else None
    if note is None or note.time == memory.repairs.noted_at or note.result not in _NOTED:
        return memory
    memory = replace(memory, repairs=replace(memory.repairs, noted_at=note.time))
    if (action := next((each for each in Action if each == note.action), None)) is None:
        return memory
    by = f", by {printable(note.user, 250)}" if note.user else ""
    message = f"A {note.action} by hand {_NOTED[note.result]}{by}, as a note on the record says."
    time = min(max(note.time, view.records[-1].created), now)
    return memory.with_entry(time, f"repair-{note.result}", message, action=action)


def with_withheld(objects: tuple[ObjectId, ...], memory: Memory) -> Memory:
    """Notes what a restore leaves out for want of `volumes`, so that the next hint can have that flag."""
    return replace(memory, repairs=replace(memory.repairs, needs_volumes=objects))
