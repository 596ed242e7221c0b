"""What the page says of one finding: its text, what became of its repair, and the commands to copy."""

import hashlib
from typing import NamedTuple

from guardian.checks.release.records import running_hooks
from guardian.core.finding import Actor, Finding
from guardian.core.memory import Memory
from guardian.core.repair import Outcome, Result
from guardian.page.data import PageData
from guardian.page.passages import Passage, of_finding, of_repair
from guardian.rules.match import open_window
from guardian.rules.repairs import repair_rule

# A hold names the key or the flag that would lift it.
_LIFTED_BY = {"'outsideNamespace: true'": "--outside-namespace", "'volumes: true'": "--volumes", "--force": "--force"}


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
    memory, (message, *others) = data.memory(finding.release), of_finding(finding.message)
    commands = [*([Passage("", finding.hint)] if finding.hint else []), *(others if finding.confirmed else [])]
    repair = _unfinished_repair(finding, memory, data)
    if repair and finding.confirmed:
        others = [each for each in commands if not each.command.startswith("guardian repair ")]
        explain = Passage("", data.hints.guardian("explain", finding.release))
        # Without a way to lift the hold, the finding's own `guardian repair` would be held for the same reason.
        first = _repair_by_hand(repair, finding, data) or (explain if others != commands else None)
        commands = [first, *others] if first else commands
    outcome = of_repair(repair.message)[: None if finding.confirmed else 1] if repair else []
    name = hashlib.sha256(repr((finding.release, finding.key)).encode()).hexdigest()[:12]
    silence = silence_of(memory, data) if finding.state == "silenced" else None
    return Card(f"finding-{name}", finding, message.text, outcome, commands, silence)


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
    flags = set()
    if repair.result is Result.HELD and not data.limit_holds(memory):  # The limits hold only a rule's repair.
        flags = {flag for mention, flag in _LIFTED_BY.items() if mention in repair.message}
        flags |= {"--force"} if memory.observed.manager else set()
        view = data.views.get(finding.release)
        if not flags or (view and running_hooks(view)):  # --force would also overrun the hook.
            return None
    if not (memory.backup or memory.observed.has_records):
        return None
    if (rule and rule.repair and rule.repair.outside_namespace) or "--outside-namespace" in finding.hint:
        flags.add("--outside-namespace")
    if rule and rule.repair and rule.repair.volumes:
        flags.add("--volumes")
    lead = "Override that by hand" if flags & {"--force", "--volumes"} else "Repair it by hand"
    command = data.hints.guardian("repair", finding.release, f"--action={repair.action}", *sorted(flags))
    return Passage(f"{lead} (it asks first):", command)
