"""The leader's work on releases: the workers that take them from the queue, the full scans, and the repairs."""

import math
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from guardian.core.ids import ReleaseId
from guardian.core.repair import Intent, Result
from guardian.core.times import Clock
from guardian.core.view import Gap, ReleaseView
from guardian.reconcile.reconciler import Reading, Reconciler, Requeue
from guardian.reconcile.report import Views
from guardian.repair.choose import Candidate, choose_repair, is_still_wanted
from guardian.repair.gate import Gate
from guardian.repair.holds import Hold, RepairLimits
from guardian.rules.schema import Rules
from guardian.runtime import Backoff, Loops, Priority, WorkQueue, log, surviving
from guardian.store.cache import MemoryCache

BATCH = 50
# Two workers take only urgent work, so that no number of slow status changes and retries can delay a deletion.
WORKERS = (Priority.URGENT, Priority.URGENT, Priority.ROUTINE, Priority.ROUTINE)
_FAILED = Requeue(failed=True)
_BACKUPS_BEFORE_READY = 200  # Thousands of first backups take minutes, and must not make an install time out.
_GATHER = 0.5  # watches that break together heal together, and one scan serves them all
_REPAIR_WORKERS = 4
_LOOK_AGAIN = 3  # seconds until an interrupted repair is looked at again, if its Helm may still be at work


@dataclass
class Controller:
    """Reconciles the releases that the queue hands out, and those of a full scan."""

    queue: WorkQueue
    reconciler: Reconciler
    leading: Callable[[], bool]
    scan_interval: float
    start_repairs: Callable[[list[ReleaseId]], None]
    # These are called after a verdict, while the release is held.
    follow: Callable[[ReleaseId], None]
    keep_backup: Callable[[ReleaseId], bool]
    prove: Callable[[ReleaseId], bool]

    def start(self, loops: Loops) -> None:
        for lowest in WORKERS:
            loops.start("reconciling", partial(self.work, lowest, timeout=5))

    def work(self, lowest: Priority = Priority.ROUTINE, timeout: float = 0) -> None:
        """Reconciles one batch. A standby only saves the records that its webhook saw; a new leader scans anyway."""
        with self.queue.take(BATCH, timeout, lowest) as batch:
            if batch and self.leading():
                self.requeue(self._reconcile(batch))
            else:
                self.requeue({release: Requeue(failed=not self._kept(release)) for release in batch}, may_repair=False)

    def refresh(self, release: ReleaseId) -> ReleaseView:
        """Reconciles the release now, for the repair that is at work on it. Returns what was read."""
        with self.queue.hold(release):
            reading = self.reconciler.read([release])
            self.requeue({release: self._publish(reading, release)}, may_repair=False)
            self._proved(release)
        return reading.snapshot.views[release]

    def scan(
        self,
        lacking_backups: Iterable[ReleaseId],
        progress: Callable[[], None],
        only_backups_left: Callable[[], None] = lambda: None,
    ) -> Reading:
        """Reads the whole scope in bulk, and then reconciles each release that no worker has held meanwhile."""
        with self.queue.scanning():
            reading, results = self.reconciler.read(), {}
            snapshot = reading.snapshot
            # A release that looks broken goes first, so that its alert does not wait for thousands of sound ones.
            for release in sorted(snapshot.views, key=lambda release: snapshot.views[release].looks_intact):
                progress()
                with self.queue.claim(release) as claimed:
                    if claimed:
                        results[release] = self._publish(reading, release)
            self.reconciler.finish_scan(reading)
            if not snapshot.listed:  # the scan as a whole is tried again
                return reading
            # Repairs begin only now, so that haltAbove counts all that the scan found.
            self.requeue(results)
            for done, release in enumerate({*results, *lacking_backups}):
                progress()
                if done == _BACKUPS_BEFORE_READY:
                    only_backups_left()
                with self.queue.claim(release) as claimed:
                    if claimed and not self._kept(release):
                        self.requeue({release: _FAILED})
        return reading

    def requeue(self, results: dict[ReleaseId, Requeue], *, may_repair: bool = True) -> None:
        """This is the one place that decides when a release is reconciled again."""
        for release, result in results.items():
            if result.after < math.inf:
                self.queue.add([release], result.after)
            if result.failed:  # once retries are as far apart as scans, the scans are enough
                self.queue.retry(release, give_up_at=self.scan_interval)
            elif may_repair and not result.repair:  # a repair that is due may yet fail
                self.queue.forget(release)
        if may_repair:
            self.start_repairs([release for release, result in results.items() if result.repair])

    def _reconcile(self, batch: list[ReleaseId]) -> dict[ReleaseId, Requeue]:
        with surviving(f"reading {batch[0]}" + (f" and {len(batch) - 1} more" if len(batch) > 1 else "")):
            reading = self.reconciler.read(batch)
            results = {release: self._publish(reading, release) for release in reading.snapshot.views}
            return {r: result if self._kept(r) else result._replace(failed=True) for r, result in results.items()}
        if len(batch) == 1:
            return {batch[0]: _FAILED}
        # One release broke the read, and must not take the others with it.
        return {release: result for each in batch for release, result in self._reconcile([each]).items()}

    def _publish(self, reading: Reading, release: ReleaseId) -> Requeue:
        if not self.leading():  # the process may have been paused since it read the release
            return Requeue()
        with surviving(f"reconciling {release}"):
            result = self.reconciler.reconcile(reading, release)
            self.follow(release)
            return result
        return _FAILED

    def _kept(self, release: ReleaseId) -> bool:
        """Keeps what a later repair needs. Returns False if the release must be reconciled again."""
        backed_up = False
        with surviving(f"keeping backups of {release}"):
            backed_up = self.keep_backup(release)
        return self._proved(release) and backed_up

    def _proved(self, release: ReleaseId) -> bool:
        with surviving(f"proving the record of {release}"):
            return not self.leading() or self.prove(release)
        return False


class Scanner:
    """Runs one full scan at a time: on a schedule, and whenever a watch may have missed something."""

    def __init__(
        self,
        scan: Callable[[Callable[[], None]], tuple[bool, tuple[Gap, ...]]],
        loops: Loops,
        interval: float,
        clock: Clock,
        leading: Callable[[], bool],
    ) -> None:
        """`scan` returns whether it could list the records, and what it could not read.

        It calls its argument if it has judged every release, and still has many backups to take.
        """
        self._scan, self._loops, self._clock, self._leading = scan, loops, clock, leading
        self._lock = threading.Lock()
        self._wanted = self._scheduled = False  # A scan counts as scheduled until it has ended.
        self._backoff = Backoff(1, min(interval, 15))
        self._gaps: tuple[Gap, ...] = ()
        self.results = {"complete": 0, "incomplete": 0, "failed": 0}
        self.last_at: float | None = None  # when the last scan that listed the records ended
        self.last_began: float | None = None  # when that scan began, by the monotonic clock
        self.last_seconds = 0.0

    @property
    def is_failing(self) -> bool:
        """Whether the last scan could not list the records."""
        return self._backoff.failing

    def request(self) -> None:
        """Makes sure that a scan begins after now."""
        with self._lock:
            self._wanted = True
            if self._scheduled:
                return
            self._scheduled = True
        self._loops.once(max(_GATHER if self.last_at else 0, self._backoff.left), "the scan", self._run)

    def _run(self) -> None:
        self._wanted = False
        try:
            if self._leading():
                self._scan_and_count()
        finally:
            with self._lock:
                self._scheduled = False
            if self._wanted:
                self.request()

    def _scan_and_count(self) -> None:
        began, listed = self._clock.monotonic(), False
        try:
            listed, gaps = self._scan(partial(self._note_judged, began))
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
            self._note_judged(began)

    def _note_judged(self, began: float) -> None:
        self.last_at, self.last_seconds = self._clock.now(), self._clock.monotonic() - began
        self.last_began = began
        self._backoff.succeed()


@dataclass
class Repairer:
    """Carries out the rules' repairs on threads of their own, so that none delays an alert or another repair.

    A release has one repair at a time. The repairer never waits: the controller decides when.
    """

    gate: Gate
    limits: RepairLimits
    cache: MemoryCache
    views: Views
    rules: Callable[[], Rules]
    clock: Clock
    leading: Callable[[], bool]
    requeue: Callable[[dict[ReleaseId, Requeue]], None]
    # All releases wait in one line, whatever their namespace.
    queue: WorkQueue = field(default_factory=lambda: WorkQueue(group=lambda release: ""))

    def start(self, loops: Loops) -> None:
        for _ in range(_REPAIR_WORKERS):
            loops.start("repairing", partial(self.work, timeout=30))

    def submit(self, releases: Iterable[ReleaseId]) -> None:
        """The oldest finding goes first. By name alone, each new leader would serve the same few releases."""
        self.queue.add(sorted(releases, key=lambda release: (self._first_seen(release), release)))

    def work(self, timeout: float = 0) -> None:
        """Attends to one release."""
        with self.queue.take(1, timeout) as batch:
            results = dict.fromkeys(batch, Requeue(failed=True))
            for release in batch:
                with surviving(f"repairing {release}"):
                    view = self.views.get(release)
                    results = {release: self._attend(view)} if view and self.leading() else {}
        self.requeue(results)

    def _first_seen(self, release: ReleaseId) -> float:
        return min((finding.first_seen for finding in self.cache.get(release).findings), default=0)

    def _attend(self, view: ReleaseView) -> Requeue:
        memory, now = self.cache.get(view.release), self.clock.now()
        choice = choose_repair(memory, view, self.rules(), now)
        if choice.interrupted:
            return self._resume(view.release, choice.interrupted)
        if choice.candidates and (reasons := self.limits.holds(memory, now)):  # this spares the cluster a plan
            self.gate.hold(choice.candidates[0], *map(Hold, reasons))
            return Requeue()
        held = []
        for candidate in choice.candidates:
            proposal = self.gate.propose(view, candidate)
            if not self._is_still_chosen(proposal.view, candidate):
                return Requeue(after=0)  # the fresh read found something else
            if proposal.holds:
                held.append(proposal)  # which must not keep another rule from its repair
            elif self.rules().repairs.mode != "enforce":
                self.gate.dry_run(proposal)
                return Requeue()
            else:
                return Requeue() if self.gate.carry_out(proposal).result is Result.HELD else Requeue(after=0)
        if held:
            self.gate.carry_out(held[0])
        return Requeue(failed=any(proposal.unread for proposal in held))

    def _is_still_chosen(self, view: ReleaseView, candidate: Candidate) -> bool:
        choice = choose_repair(self.cache.get(view.release), view, self.rules(), self.clock.now())
        return candidate.request in [each.request for each in choice.candidates]

    def _resume(self, release: ReleaseId, intent: Intent) -> Requeue:
        """No other thread repairs this release, so a rule's intent is from a leader that was cut off."""
        outcome = self.gate.resume(release, intent, lambda memory: is_still_wanted(memory, intent, self.rules()))
        return Requeue(after=0 if outcome else _LOOK_AGAIN)
