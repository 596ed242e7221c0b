"""Runs the full scans: on a schedule, and whenever a watch may have missed something."""

import threading
from collections.abc import Callable
from datetime import UTC, datetime

from apscheduler.schedulers.background import BackgroundScheduler

from guardian.core.times import Clock
from guardian.core.view import Gap
from guardian.daemon.loops import Backoff, Loops, log

_GATHER = 0.5  # watches that break together heal together, and one scan serves them all


class Scanner:
    def __init__(
        self,
        scan: Callable[[], tuple[bool, tuple[Gap, ...]]],
        interval: float,
        clock: Clock,
        leading: Callable[[], bool],
    ) -> None:
        """`scan` returns whether it could list the records, and what it could not read."""
        self._scan, self.interval, self._leading = scan, interval, leading
        self._wanted, self._backoff = threading.Event(), Backoff(1, min(interval, 15))
        self._clock = clock
        self._gaps: tuple[Gap, ...] = ()
        self.results = {"complete": 0, "incomplete": 0, "failed": 0}
        self.last_at: float | None = None  # when the last scan that listed the records ended
        self.last_began: float | None = None  # when that scan began, by the monotonic clock
        self.last_seconds = 0.0

    def start(self, loops: Loops) -> None:
        # The job only raises a flag: APScheduler drops a run that is late, or that is due during another.
        scheduler = BackgroundScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None, "coalesce": True})
        scheduler.add_job(self.request, "interval", seconds=self.interval, start_date=datetime.now(UTC))
        scheduler.start()
        loops.start("the scan", lambda: self._step(loops.stopped))

    @property
    def is_failing(self) -> bool:
        """Whether the last scan could not list the records."""
        return self._backoff.failing

    def request(self) -> None:
        self._wanted.set()

    def _step(self, stopped: threading.Event) -> None:
        if not self._wanted.wait(30):
            return
        stopped.wait(max(_GATHER if self.last_at else 0, self._backoff.left))
        self._wanted.clear()
        if not self._leading():
            return
        began, listed = self._clock.monotonic(), False
        try:
            listed, gaps = self._scan()
        finally:
            if not listed:
                self.results["failed"] += 1
                self._backoff.fail()
                self.request()
        for gap in set(gaps) - set(self._gaps):
            log("warning", f"cannot read {gap.what}: {gap.reason}")
        self._gaps = gaps
        if listed:
            self.results["incomplete" if gaps else "complete"] += 1
            self.last_at, self.last_seconds = self._clock.now(), self._clock.monotonic() - began
            self.last_began = began
            self._backoff.succeed()
