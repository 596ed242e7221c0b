"""What the pages are rendered from: the daemon's data, and a card for each finding."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import Generic, NamedTuple, TypeVar

from guardian.checks.records import running_hooks
from guardian.core.finding import Actor, Finding, Severity
from guardian.core.guard import Guard
from guardian.core.hints import Hints
from guardian.core.ids import ReleaseId
from guardian.core.memory import Memory
from guardian.core.record import Body
from guardian.core.repair import Outcome, Permit, Result
from guardian.core.report import Freshness, Report, Summary
from guardian.core.text import Passage
from guardian.core.times import format_duration
from guardian.core.view import Gap, ReleaseView
from guardian.reconcile.report import WHOLE_CLUSTER, summarise
from guardian.rules.decide import open_window, repair_due, repair_rule
from guardian.rules.schema import Rule, Rules

T = TypeVar("T")
FINDINGS_A_PAGE = 50


class Row(NamedTuple):
    """One release in the overview."""

    summary: Summary
    findings: Sequence[Finding]  # worst first
    is_retired: bool  # The release is gone and raises nothing, so it is not counted.
    words: str  # what the filter searches

    def matches(self, word: str) -> bool:
        """A mark is not on the page as text, so it is found only by a word that begins with "is:"."""
        if not word.startswith("is:"):
            return word in self.words
        marks = {
            "is:protected": self.summary.protected,
            "is:backed-up": self.summary.backup_revision is not None,
            "is:silenced": self.summary.silenced_until is not None,
            "is:retired": self.is_retired,
        }
        return any(applies and mark.startswith(word) for mark, applies in marks.items())


class Details(NamedTuple):
    """What was read for one release's page alone."""

    view: ReleaseView | None = None
    charts: Mapping[int, Body] = MappingProxyType({})  # by revision


@dataclass(frozen=True)
class PageData:
    report: Report
    rows: Sequence[Row]
    memories: Mapping[ReleaseId, Memory]
    views: Mapping[ReleaseId, ReleaseView]  # none on a standby
    rules: Rules
    hints: Hints
    server: str
    namespaces: tuple[str, ...]
    last_scan_at: float | None
    freshness: Freshness
    guard: Guard
    limit_holds: Callable[[Memory], list[str]]  # why no rule may repair a release now

    @property
    def gaps(self) -> list[Gap]:
        """The failed reads, without the one that stands for the freshness, which has a notice of its own."""
        return [gap for gap in self.report.unknown if gap.what != WHOLE_CLUSTER]

    @cached_property
    def totals(self) -> dict[str, int]:
        counted = [row for row in self.rows if not row.is_retired]
        return {
            "releases": len(counted),
            "firing": sum(any(finding.state == "firing" for finding in row.findings) for row in counted),
            "protected": sum(bool(row.summary.protected) for row in counted),
            "backed up": sum(row.summary.backup_revision is not None for row in counted),
            "silenced": sum(row.summary.silenced_until is not None for row in counted),
            "retired": len(self.rows) - len(counted),
        }

    def memory(self, release: ReleaseId) -> Memory:
        return self.memories.get(release) or Memory(release)


def rows_of(report: Report, memories: Mapping[ReleaseId, Memory], rules: Rules, guard: Guard) -> list[Row]:
    """Returns a row for each release. Those with the worst findings come first, and retired ones last."""
    findings: dict[ReleaseId, list[Finding]] = {}
    for finding in report.findings:
        findings.setdefault(finding.release, []).append(finding)
    recorded = {summary.release: summary for summary in report.releases}
    gone = sorted(r for r, memory in memories.items() if r not in recorded and memory.observed.revision)
    rows = []
    for release in dict.fromkeys([*findings, *recorded, *gone]):
        summary = recorded.get(release) or summarise(memories.get(release) or Memory(release), None, rules, report.time)
        summary = summary if guard.protects(release) else replace(summary, protected=False)
        own = findings.get(release, ())
        is_retired = not own and (release not in recorded or summary.status == "uninstalled")
        rows.append(Row(summary, own, is_retired, _words(summary, own)))
    return sorted(rows, key=lambda row: row.is_retired)


def _words(about: Summary, findings: Sequence[Finding]) -> str:
    """The chart is spelt as `helm list` spells it."""
    words = f"{about.release} {about.status} {about.chart}-{about.chart_version} {about.app_version}"
    return " ".join([words, *(f"{each.check} {each.severity} {each.state}" for each in findings)]).casefold()


@dataclass(frozen=True, slots=True)
class Page(Generic[T]):
    """One page of a long list."""

    items: Sequence[T]
    number: int
    before: int
    total: int

    @property
    def through(self) -> int:
        return self.before + len(self.items)


def paginate(items: Sequence[T], requested: str, size: int) -> Page[T]:
    """Returns the requested page. A number past the end gives the last page, because the list may have shrunk."""
    number = int(requested) if requested.isdecimal() and len(requested) < 10 else 1
    number = max(1, min(number, -(-len(items) // size)))
    before = (number - 1) * size
    return Page(items[before : before + size], number, before, len(items))


def tally(findings: Sequence[Finding]) -> dict[str, int]:
    """Returns the number of findings at each level, worst first."""
    counts = Counter(finding.level for finding in findings)
    return {name: counts[name] for name in (*map(str, reversed(Severity)), "waiting", "silenced") if counts[name]}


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
    outlook: str  # what a rule is about to do


def card(finding: Finding, data: PageData) -> Card:
    memory = data.memory(finding.release)
    hint = Passage("", finding.hint) if finding.hint else None
    rule, last = repair_rule(data.rules, finding, memory), memory.repairs.last_outcome
    # The rule's last outcome is shown if it was held, has failed or was a dry run.
    is_unfinished = rule and last and last.rule == rule.name and last.result is not Result.DONE
    repair = last if is_unfinished and not memory.repairs.intent else None
    outcome = list(repair.passages or [Passage(repair.message)]) if repair else []
    commands = [hint, finding.advice]
    if not finding.confirmed:
        outcome, commands = outcome[:1], [hint]
    elif repair:
        by_hand = _repair_by_hand(repair, rule, finding, data)
        if finding.hint_permits is not None:  # The hint is a repair, which would be held for the same reason.
            commands[0] = by_hand or Passage("", data.hints.guardian("explain", finding.release))
        else:
            commands.insert(0, by_hand)
    name = hashlib.sha256(repr((finding.release, finding.key)).encode()).hexdigest()[:12]
    silence = silence_of(memory, data) if finding.state == "silenced" else None
    outlook = "" if repair else _outlook(rule, finding, memory, data)
    offered = list(filter(None, commands))
    return Card(f"finding-{name}", finding, finding.message_without_advice, outcome, offered, silence, outlook)


def _outlook(rule: Rule | None, finding: Finding, memory: Memory, data: PageData) -> str:
    """Says that a rule will repair the finding, so that the reader does not begin the same work unawares."""
    due = repair_due(data.rules, finding, memory)
    if intent := memory.repairs.intent:
        by = f"the rule {intent.request.rule}" if intent.request.rule else "hand"
        return f"A repair ({intent.request.action}) by {by} has begun."
    if rule is None or rule.repair is None or due == math.inf:
        return ""
    left = due - data.report.time
    what = f"repair this ({rule.repair.action}) " + (f"in {format_duration(left)}" if left >= 1 else "now")
    if data.rules.repairs.mode != "enforce":
        return f"The rule {rule.name} would {what}, but repairs are a dry run."
    if silence_of(memory, data):
        return f"The rule {rule.name} would {what}, but not while the release is silenced."
    return f"The rule {rule.name} will {what}, unless the repair is held or refused."


def silence_of(memory: Memory, data: PageData) -> SilenceNote | None:
    """Returns the release's silence, or else its open window."""
    if (own := memory.silence) and memory.silenced(data.report.time):
        return SilenceNote(own.until, own.reason, own.actor, allows_removal=own.allow_removal)
    window = open_window(data.rules, memory, data.report.time)
    return SilenceNote(window.until, window=window.name) if window else None


def _repair_by_hand(repair: Outcome, rule: Rule | None, finding: Finding, data: PageData) -> Passage | None:
    """Returns the command for the rule's action, with the flags that lift its hold. None if no flag would."""
    memory = data.memory(finding.release)
    flags: set[Permit] = set()
    if repair.result is Result.HELD and not data.limit_holds(memory):  # The limits hold only a rule's repair.
        flags = set(repair.lifted_by)
        view = data.views.get(finding.release)
        if not flags or (view and running_hooks(view)):  # --force would also overrun the hook.
            return None
    if not (memory.backup or memory.observed.has_records):
        return None
    hint_goes_outside = Permit.OUTSIDE_NAMESPACE in (finding.hint_permits or ())
    if hint_goes_outside or (rule and rule.repair and rule.repair.outside_namespace):
        flags.add(Permit.OUTSIDE_NAMESPACE)
    if rule and rule.repair and rule.repair.volumes:
        flags.add(Permit.VOLUMES)
    lead = "Override that by hand" if flags & {Permit.FORCE, Permit.VOLUMES} else "Repair it by hand"
    command = data.hints.guardian("repair", finding.release, f"--action={repair.action}", *sorted(flags))
    return Passage(f"{lead} (it asks first):", command)
