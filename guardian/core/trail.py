"""A release's audit trail: its entries, how repeats fold, and what is dropped first. Part of the stored format."""

import re
from dataclasses import replace

from guardian.core.finding import Actor, Severity
from guardian.core.frozen import frozen
from guardian.core.ids import ObjectId
from guardian.core.repair import Action
from guardian.core.text import Passage
from guardian.core.times import format_time

Images = tuple[tuple[str, str], ...]  # the name and the image of each container


@frozen
class Chart:
    name: str = ""
    version: str = ""
    app_version: str = ""


@frozen
class ImageChange:
    object: ObjectId
    container: str
    before: str | None  # None for a new container
    after: str | None  # None for a container that was removed


@frozen
class Changes:
    """How a revision differs from the one that was deployed before it. Each list is cut short, but no count is."""

    chart: Chart
    from_chart: Chart | None = None  # None for an install
    from_revision: int | None = None
    images: tuple[ImageChange, ...] = ()
    image_count: int = 0
    images_known: bool = True  # False if some workload's images could not be told, before or after
    added: tuple[ObjectId, ...] = ()
    added_count: int = 0
    deleted: tuple[ObjectId, ...] = ()
    deleted_count: int = 0
    kept: tuple[ObjectId, ...] = ()  # They left the manifest, and were not seen to go.
    kept_count: int = 0


TRAIL_LENGTH = 200  # This many milestones are kept, and as many other entries.
GAP = "gap"
# The events that a receiver can ask for. Those about findings are not here, because they reach it as findings.
SUBSCRIBABLE = (
    *("installed", "upgraded", "rolled-back", "failed", "refused"),
    *("uninstalling", "removed", "reinstalled", "accepted", "imported", "silenced", "unsilenced"),
    *("protected", "unprotected", "backup-started", "backup-stopped", "backup-lost", "backup-dropped", "rules-changed"),
    *("repair-started", "repair-done", "repair-partial", "repair-failed", "repair-held", "repair-planned"),
)
EVENTS = (*SUBSCRIBABLE, "firing", "resolved", "ignored", "drift-changed", GAP)
# The events that tell a release's life: its deploys and removals. Only a newer milestone can push one out.
_MILESTONES = frozenset(
    {"installed", "upgraded", "rolled-back", "failed", "repair-done", "repair-partial", GAP}
    | {"uninstalling", "removed", "reinstalled", "accepted", "imported"}
)
_AFTER_A_SENTENCE = re.compile(r"(?<=\.) (?=[A-Z])")
_FOLDING = frozenset({"refused", "repair-held", "repair-planned"})  # These change nothing, so they can recur for ever.


@frozen
class Entry:
    """One entry of a release's trail."""

    number: int  # Counts up within the release. A folded entry stands for the `count` numbers that end with this one.
    time: float
    event: str
    message: str
    revision: int | None = None
    actor: Actor | None = None
    check: str | None = None
    object: ObjectId | None = None
    action: str | None = None
    changes: Changes | None = None
    count: int = 1  # how often this happened in a row
    first_time: float | None = None  # when the repeats or the gap began
    severity: Severity | None = None  # of a finding that fires
    passages: tuple[Passage, ...] = ()  # what the page shows, if the message has commands

    @property
    def began(self) -> float:
        return self.time if self.first_time is None else self.first_time

    @property
    def summary(self) -> str:
        """What happened and how often, without advice. A finding's first sentence says what is wrong."""
        text = self.passages[0].text if self.passages else self.message
        if self.event in ("firing", "drift-changed"):
            text = _AFTER_A_SENTENCE.split(text, maxsplit=1)[0]
        return text if self.count == 1 else f"{text} This happened {self.count} times since {format_time(self.began)}."


@frozen
class Dropped:
    """The entries of one sort that the trail had no room for."""

    milestones: bool
    count: int
    first_time: float
    last_time: float

    def as_entry(self) -> Entry:
        what = "1 entry" if self.count == 1 else f"{self.count} entries"
        sort = "about deploys and removals" if self.milestones else "other than deploys and removals"
        period = f"from {format_time(self.first_time)} to {format_time(self.last_time)}"
        message = f"The trail had no room for {what} {sort}, {period}."
        # No real entry has a number below 1, and the page needs a different number for each row.
        return Entry(-2 if self.milestones else -1, self.last_time, GAP, message, first_time=self.first_time)


def appended(trail: tuple[Entry, ...], entry: Entry) -> tuple[Entry, ...]:
    """Returns the trail with the entry at its end. An entry that repeats the last one is folded into it."""
    if trail and entry.event in _FOLDING:
        last = trail[-1]
        folded = replace(entry, count=last.count + 1, first_time=last.began)
        if replace(folded, number=last.number, time=last.time, count=last.count, first_time=last.first_time) == last:
            return (*trail[:-1], folded)
    return (*trail, entry)


def _is_milestone(entry: Entry) -> bool:
    """A reapply is no milestone, because a rule may go on undoing someone's edits for weeks."""
    return entry.event in _MILESTONES and entry.action != Action.REAPPLY


def trimmed(
    trail: tuple[Entry, ...], dropped: tuple[Dropped, ...], length: int
) -> tuple[tuple[Entry, ...], tuple[Dropped, ...]]:
    """Returns the newest `length` milestones and the newest `length` other entries, and all that is now dropped."""
    if len(trail) <= length:
        return trail, dropped
    by_sort = {each.milestones: each for each in dropped}
    lost: set[int] = set()
    for milestones in (True, False):
        for entry in [each for each in trail if _is_milestone(each) == milestones][:-length]:
            lost.add(entry.number)
            so_far = by_sort.get(milestones) or Dropped(milestones, 0, entry.began, entry.time)
            first, last = min(so_far.first_time, entry.began), max(so_far.last_time, entry.time)
            by_sort[milestones] = Dropped(milestones, so_far.count + entry.count, first, last)
    return tuple(entry for entry in trail if entry.number not in lost), tuple(by_sort.values())
