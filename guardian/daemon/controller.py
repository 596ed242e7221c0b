"""The leader's work: full scans on a schedule, and a look at whatever an event or a timer touches."""

import threading
import time
from collections.abc import Callable, Collection
from datetime import UTC, datetime

from apscheduler.schedulers.background import BackgroundScheduler

from guardian.daemon.config import Config
from guardian.daemon.logs import log
from guardian.daemon.loops import Backoff, Heartbeats, keep_running, surviving
from guardian.daemon.repairer import Repairer
from guardian.daemon.triggers import Triggers
from guardian.daemon.workqueue import WorkQueue
from guardian.engine.backups import Backups
from guardian.engine.judge import next_change
from guardian.engine.reconciler import Reconciler
from guardian.model.ids import ReleaseId
from guardian.model.snapshot import Snapshot

_GATHER = 0.5  # watches that break together heal together, and one scan serves them all
_LOOKERS = 4  # so that a read which hangs for one release does not hold up the others
_FIRST_RETRY = 1.0


class Controller:
    def __init__(
        self, reconciler: Reconciler, config: Config, leading: Callable[[], bool], heartbeats: Heartbeats
    ) -> None:
        self.reconciler, self._interval, self._leading, self._heartbeats = (
            reconciler,
            config.interval,
            leading,
            heartbeats,
        )
        self._scan_wanted, self._scan_backoff = threading.Event(), Backoff(_FIRST_RETRY, min(config.interval, 15))
        self._retries: dict[ReleaseId, float] = {}
        self.queue = WorkQueue()
        self.triggers = Triggers(reconciler, self.queue, self.request_scan)
        self.backups = Backups(reconciler, config.backup_budget, owns_the_store=True)
        self._repairer = Repairer(reconciler, leading, config.own_release, self.queue)
        self.scans = {"complete": 0, "incomplete": 0, "failed": 0}
        self.last_scan_at: float | None = None
        self.scan_seconds = 0.0

    def start(self, stopped: threading.Event) -> None:
        # The job only raises a flag: APScheduler drops a run that is late, or that is due during another.
        scheduler = BackgroundScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None, "coalesce": True})
        scheduler.add_job(self.request_scan, "interval", seconds=self._interval, start_date=datetime.now(UTC))
        scheduler.start()
        self._repairer.start(stopped)
        keep_running("the scan", lambda: self._scan(stopped), stopped)
        for _ in range(_LOOKERS):
            keep_running("a look after an event", self._follow_up, stopped)

    def request_scan(self) -> None:
        self._scan_wanted.set()

    def _scan(self, stopped: threading.Event) -> None:
        self._scan_wanted.wait()
        stopped.wait(_GATHER if self.last_scan_at else 0)
        self._scan_wanted.clear()
        if not self._leading():
            return
        began, gaps = time.monotonic(), self.reconciler.last_scan.unknown
        with self._heartbeats.working("the scan"):
            snapshot = self._reconcile()
        for gap in snapshot.unknown:
            if gap not in gaps:
                log("warning", f"cannot read {gap.what}: {gap.reason}")
        self.scans["failed" if not snapshot.listed else "incomplete" if snapshot.unknown else "complete"] += 1
        if snapshot.listed:
            self.last_scan_at, self.scan_seconds = time.time(), time.monotonic() - began
            self._scan_backoff.succeed()
        else:
            stopped.wait(self._scan_backoff.fail())
            self.request_scan()

    def _follow_up(self) -> None:
        with self.queue.taking(1) as due, self._heartbeats.working("a look after an event"):
            if due and self._leading():
                self._reconcile(due)
            self.reconciler.cache.flush()

    def _reconcile(self, only: Collection[ReleaseId] | None = None) -> Snapshot:
        began, snapshot = time.time(), self.reconciler.reconcile(only)
        if self._leading():
            self._after(snapshot, began, whole=only is None)
        return snapshot

    def _after(self, snapshot: Snapshot, began: float, *, whole: bool) -> None:
        sure = whole and snapshot.listed
        self.triggers.follow((self.reconciler.views if sure else snapshot.views).values(), only=sure)
        now = time.time()
        for release in snapshot.views:
            # A timer may have run out during the look. One past the next scan is worked out again then.
            wait = next_change(self.reconciler.cache.get(release), self.reconciler.rules, began) - now
            if wait < 2 * self._interval:
                self.queue.add([release], wait)
        self._repairer.consider(snapshot.views)
        unsettled = {*snapshot.unsettled, *self._keep_backups(snapshot.views)}
        self._retry(snapshot.views, () if whole and not snapshot.listed else unsettled)

    def _keep_backups(self, releases: Collection[ReleaseId]) -> list[ReleaseId]:
        """Returns those that a failure has left without one."""
        with surviving("keeping backups"):
            self.backups.keep(releases)
            return []
        return self.backups.lacking()

    def _retry(self, looked_at: Collection[ReleaseId], unsettled: Collection[ReleaseId]) -> None:
        for release in looked_at:
            if release not in unsettled:
                self._retries.pop(release, None)
            elif (delay := self._retries.get(release, _FIRST_RETRY / 4)) < self._interval:
                self._retries[release] = delay * 2
                self.queue.add([release], delay)
