"""Follows a release's rollout, read after read, until it has succeeded or cannot."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from guardian.collect.scan import Collector
from guardian.detect.hints import Hints
from guardian.detect.rollout import ObjectProgress, Phase, rollout_progress
from guardian.model.clock import Clock
from guardian.model.ids import ObjectId, ReleaseId
from guardian.model.record import PENDING
from guardian.model.snapshot import Gap, ReleaseView, is_gone
from guardian.model.text import printable

GRACE = 30
_POLL = 1
# A container without a readiness probe is Ready until its first crash, so success must last for some seconds.
_SETTLE, _SETTLE_AFTER_A_FAULT = 2, 10


class Ending(Enum):
    SUCCEEDED = auto()
    FAILED = auto()
    TIMED_OUT = auto()
    UNREADABLE = auto()  # The guardian cannot tell, because a read is forbidden or failed until the time was up.


@dataclass(frozen=True, slots=True)
class Rollout:
    ending: Ending
    view: ReleaseView
    blamed: tuple[ObjectProgress, ...] = ()
    failed_revision: int | None = None
    gaps: tuple[Gap, ...] = ()


class RolloutTracker:
    """Judges one read after another. It reads no clock, so that a test can choose the times."""

    def __init__(self, hints: Hints, grace: float = GRACE, show: Callable[[str], None] = lambda line: None) -> None:
        self._hints, self._grace, self._show = hints, grace, show
        self._followed: list[str] = []  # the UIDs of the records that have been the newest
        self._faults: dict[tuple[ObjectId, str], float] = {}  # when each pod or object was first seen failing
        self._current_since: float | None = None
        self._shown: dict[object, str] = {}

    def observe(self, view: ReleaseView, gaps: tuple[Gap, ...], now: float, *, time_is_up: bool) -> Rollout | None:
        """Returns how the rollout has ended, or None if it goes on."""
        if view.known and (ended := self._judge_records(view)):
            return ended
        progress = list(rollout_progress(view, self._hints, now)) if view.known else []
        for each in progress:
            self._say(each.object, f"{each.object} {each.text}")
        if failed := tuple(each for each in progress if self._has_failed(each, now)):
            return Rollout(Ending.FAILED, view, failed)
        waiting = tuple(each for each in progress if each.phase is not Phase.CURRENT)
        is_unread = not view.known or any(each.phase is Phase.UNREAD for each in waiting)
        for gap in gaps if is_unread else ():
            self._say(gap.what, f"Cannot read {gap.what}: {gap.reason}")
        is_final = view.known and all(gap.is_forbidden for gap in gaps)  # Waiting grants no rights.
        if is_unread and gaps and (time_is_up or is_final):
            return Rollout(Ending.UNREADABLE, view, waiting, gaps=gaps)
        if is_unread or waiting or view.status != "deployed":
            self._current_since = None
            return Rollout(Ending.TIMED_OUT, view, waiting) if time_is_up else None
        self._current_since = self._current_since or now
        has_lasted = now - self._current_since >= (min(_SETTLE_AFTER_A_FAULT, self._grace) if self._faults else _SETTLE)
        return Rollout(Ending.SUCCEEDED, view) if has_lasted or time_is_up else None

    def _judge_records(self, view: ReleaseView) -> Rollout | None:
        # Under --atomic, a failed revision is the newest only for a moment, and then its rollback succeeds.
        for record in view.records[:-1]:
            if record.uid in self._followed and record.status == "failed":
                return Rollout(Ending.FAILED, view, failed_revision=record.revision)
        if view.status not in (*PENDING, "deployed") or is_gone(view.namespace) or (view.body and view.body.problem):
            return Rollout(Ending.FAILED, view)
        if view.records[-1].uid not in self._followed:
            self._followed.append(view.records[-1].uid)
            self._faults, self._current_since = {}, None
        self._say(view.release, f"Revision {view.revision} of {view.release} is {view.status}")
        return None

    def _has_failed(self, progress: ObjectProgress, now: float) -> bool:
        """A fault's time counts from when it was first seen, since a crash loop shows only between restarts."""
        if progress.phase is Phase.FAILING:
            return now - self._faults.setdefault((progress.object, progress.pod), now) >= self._grace
        return progress.phase is Phase.FAILED

    def _say(self, subject: object, line: str) -> None:
        if self._shown.get(subject) != line:
            self._shown[subject] = line
            self._show(printable(line))


def follow_rollout(
    collector: Collector, release: ReleaseId, tracker: RolloutTracker, clock: Clock, timeout: float
) -> Rollout:
    """Reads the release once a second. It uses no memory and writes nothing."""
    deadline = clock.monotonic() + timeout
    while True:
        time_is_up = clock.monotonic() >= deadline
        snapshot = collector.collect({}, (), [release], {})
        view = snapshot.views.get(release) or ReleaseView(release)
        gaps = (*snapshot.unknown, *snapshot.skipped) if view.known else snapshot.unknown
        if rollout := tracker.observe(view, gaps, clock.now(), time_is_up=time_is_up):
            return rollout
        time.sleep(max(min(_POLL, deadline - clock.monotonic()), 0))
