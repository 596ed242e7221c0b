"""Lays out the drawn timeline.

Each step gets a column of one width, however much time lies between: an incident takes a second and its history a
month, and no scale shows both. Pauses are drawn as breaks that say how long they were.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from guardian.checks.registry import DELETION_CHECKS
from guardian.core.finding import Severity
from guardian.core.times import MINUTE, format_duration, format_time
from guardian.core.trail import Entry
from guardian.page.explanation import Revision

MOST_STEPS = 40
COLUMN, LANE, AXIS, WHO = 104, 54, 46, 30
_LETTERS = 15  # that fit in a column
_PAUSE = 10 * MINUTE

LANES = REVISIONS, DELETIONS, FINDINGS, REPAIRS, SILENCES = "Revisions", "Deletions", "Findings", "Repairs", "Silences"
_EVENTS = {
    "created": (REVISIONS, "quiet"),
    "installed": (REVISIONS, "good"),
    "upgraded": (REVISIONS, "good"),
    "rolled-back": (REVISIONS, "warning"),
    "failed": (REVISIONS, "critical"),
    "reinstalled": (REVISIONS, "warning"),
    "gap": (REVISIONS, "warning"),
    "uninstalling": (DELETIONS, "critical"),
    "removed": (DELETIONS, "critical"),
    "refused": (DELETIONS, "warning"),
    "accepted": (DELETIONS, "quiet"),
    "resolved": (FINDINGS, "good"),
    "repair-started": (REPAIRS, "info"),
    "repair-planned": (REPAIRS, "quiet"),
    "repair-held": (REPAIRS, "warning"),
    "repair-done": (REPAIRS, "good"),
    "repair-partial": (REPAIRS, "warning"),
    "repair-failed": (REPAIRS, "critical"),
    "silenced": (SILENCES, "info"),
    "unsilenced": (SILENCES, "quiet"),
}


class TimelineStep(NamedTuple):
    entry: Entry  # the last, of several alike
    x: int
    y: int
    lane: str
    tone: str
    label: str
    detail: str
    who: str
    clock: str
    day: str
    new_day: bool
    pause: str


class Drawing(NamedTuple):
    steps: list[TimelineStep]
    lanes: dict[str, int]  # the top of each
    left_out: int
    width: int
    floor: int  # where the lanes end, and the actors' row begins
    height: int
    column: int = COLUMN


def in_order(entries: Iterable[Entry]) -> list[Entry]:
    """Sorts entries by time. The cluster's times are whole seconds, so entries of one second keep their order."""
    return sorted(entries, key=lambda entry: (int(entry.time), entry.number))


def is_noticed(entry: Entry) -> bool:
    """Whether the entry's time is when the guardian noticed it. The event can be much earlier, if no daemon ran."""
    return entry.event in ("firing", "resolved", "drift-changed", "removed", "reinstalled")


def draw(trail: Sequence[Entry], revisions: Sequence[Revision]) -> Drawing:
    runs = [
        list(run) for _, run in groupby(in_order([*_revisions_without_entry(trail, revisions), *trail]), _grouping_key)
    ]
    earlier, runs = runs[:-MOST_STEPS], runs[-MOST_STEPS:]
    used = {_lane_and_tone(run[-1])[0] for run in runs} | {REVISIONS, DELETIONS, REPAIRS}
    lanes = {name: AXIS + row * LANE for row, name in enumerate(name for name in LANES if name in used)}
    steps: list[TimelineStep] = []
    for run in runs:
        steps.append(_step(run, steps[-1] if steps else None, lanes))
    floor = AXIS + len(lanes) * LANE
    return Drawing(steps, lanes, sum(map(len, earlier)), len(steps) * COLUMN, floor, floor + WHO)


def _revisions_without_entry(trail: Sequence[Entry], revisions: Sequence[Revision]) -> list[Entry]:
    """Returns entries for revisions from before the trail began, and for one that has no outcome yet."""
    logged = {entry.revision for entry in trail if _lane_and_tone(entry)[0] == REVISIONS}
    return [
        Entry(0, revision.created, "created", f"Revision {revision.revision} is {revision.status}.", revision.revision)
        for revision in revisions
        if revision.revision not in logged
    ]


def _grouping_key(entry: Entry) -> object:
    """Entries with the same key are drawn as one step, such as twenty objects that were deleted in one second."""
    return int(entry.time), entry.event, entry.revision, entry.check, entry.action, entry.actor and entry.actor.user


def _lane_and_tone(entry: Entry) -> tuple[str, str]:
    if entry.event == "firing":
        if entry.check in DELETION_CHECKS:
            return DELETIONS, entry.severity or Severity.CRITICAL
        return FINDINGS, entry.severity or Severity.WARNING
    return _EVENTS.get(entry.event, (FINDINGS, "quiet"))


def _step(run: list[Entry], before: TimelineStep | None, lanes: dict[str, int]) -> TimelineStep:
    entry = run[-1]
    lane, tone = _lane_and_tone(entry)
    label, detail = entry.event.removeprefix("repair-"), entry.action or ""
    if lane == REVISIONS:
        detail = f"revision {entry.revision}" if entry.revision else ""
    elif entry.check:
        detail = entry.check.removeprefix("Release")
        if lane == DELETIONS:
            kinds = {each.object.kind for each in run if each.object}
            label, detail = entry.check.removeprefix("Object").lower(), kinds.pop() if len(kinds) == 1 else "objects"
    count = sum(each.count for each in run)
    moment, last = format_time(entry.time), format_time(before.entry.time) if before else ""
    waited = entry.time - before.entry.time if before else 0
    return TimelineStep(
        entry,
        before.x + COLUMN if before else COLUMN // 2,
        lanes[lane] + 14,
        lane,
        tone,
        _truncate(f"{count} {label}" if count > 1 else label),
        _truncate(detail),
        _truncate(_short_name(entry.actor.user)) if entry.actor else "",
        f"seen {moment[11:19]}" if is_noticed(entry) else moment[11:19],
        moment[:10],
        moment[:10] != last[:10],
        format_duration(waited) if waited >= _PAUSE else "",
    )


def _short_name(user: str) -> str:
    """Drops the prefix that all service accounts share. The tooltip and the table show the whole name."""
    return user.rpartition(":")[2] if user.startswith("system:") else user


def _truncate(text: str) -> str:
    return text if len(text) <= _LETTERS else f"{text[: _LETTERS - 1]}…"
