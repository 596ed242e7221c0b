"""What the page says of one finding: its text, what became of its repair, and the commands to copy."""

import hashlib
from typing import NamedTuple

from guardian.checks.release.records import running_hooks
from guardian.core.finding import Actor, Finding
from guardian.core.memory import Memory
from guardian.core.repair import Outcome, Permit, Result
from guardian.core.text import Passage
from guardian.page.data import PageData
from guardian.rules.match import open_window
from guardian.rules.repairs import repair_rule


class SilenceNote(NamedTuple):
    until: float
    reason: str = ""
    actor: Actor | None = None
    window: str = ""
    allows_removal: bool = False


class Card(NamedTuple):
    id: str  # stays the same while the finding does, so that an update keeps the reader's focus on it
    finding: Finding
    message: str
    repair: list[Passage]  # why the rule's repair has not been done
    commands: list[Passage]
    silence: SilenceNote | None


def card(finding: Finding, data: PageData) -> Card:
    memory = data.memory(finding.release)
    hint = Passage("", finding.hint) if finding.hint else None
    repair = _unfinished_repair(finding, memory, data)
    outcome = list(repair.passages or [Passage(repair.message)]) if repair else []
    commands = [hint, finding.advice]
    if not finding.confirmed:
        outcome, commands = outcome[:1], [hint]
    elif repair:
        by_hand = _repair_by_hand(repair, finding, data)
        if finding.hint.split()[:2] == ["guardian", "repair"]:  # That would be held for the same reason.
            commands[0] = by_hand or Passage("", data.hints.guardian("explain", finding.release))
        else:
            commands.insert(0, by_hand)
    name = hashlib.sha256(repr((finding.release, finding.key)).encode()).hexdigest()[:12]
    silence = silence_of(memory, data) if finding.state == "silenced" else None
    return Card(
        f"finding-{name}", finding, finding.message_without_advice, outcome, list(filter(None, commands)), silence
    )


def silence_of(memory: Memory, data: PageData) -> SilenceNote | None:
    """Returns the release's silence, or else its open window."""
    if (own := memory.silence) and memory.silenced(data.report.time):
        return SilenceNote(own.until, own.reason, own.actor, allows_removal=own.allow_removal)
    window = open_window(data.rules, memory, data.report.time)
    return SilenceNote(window.until, window=window.name) if window else None


def _unfinished_repair(finding: Finding, memory: Memory, data: PageData) -> Outcome | None:
    """Returns the last outcome of the rule that repairs this finding, if it was held, has failed or was a dry run."""
    last, rule = memory.repairs.last_outcome, repair_rule(data.rules, finding, memory)
    if last is None or rule is None or memory.repairs.intent:
        return None
    return last if last.rule == rule.name and last.result is not Result.DONE else None


def _repair_by_hand(repair: Outcome, finding: Finding, data: PageData) -> Passage | None:
    """Returns the command for the rule's action, with the flags that lift its hold. None if no flag would."""
    memory, rule = data.memory(finding.release), repair_rule(data.rules, finding, data.memory(finding.release))
    flags: set[Permit] = set()
    if repair.result is Result.HELD and not data.limit_holds(memory):  # The limits hold only a rule's repair.
        flags = set(repair.lifted_by)
        view = data.views.get(finding.release)
        if not flags or (view and running_hooks(view)):  # --force would also overrun the hook.
            return None
    if not (memory.backup or memory.observed.has_records):
        return None
    if (rule and rule.repair and rule.repair.outside_namespace) or Permit.OUTSIDE_NAMESPACE in finding.hint.split():
        flags.add(Permit.OUTSIDE_NAMESPACE)
    if rule and rule.repair and rule.repair.volumes:
        flags.add(Permit.VOLUMES)
    lead = "Override that by hand" if flags & {Permit.FORCE, Permit.VOLUMES} else "Repair it by hand"
    command = data.hints.guardian("repair", finding.release, f"--action={repair.action}", *sorted(flags))
    return Passage(f"{lead} (it asks first):", command)
