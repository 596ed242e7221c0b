"""Reconciles releases: reads them, judges each one, and says when to come back.

The caller must hold a release while it publishes a verdict on it. In the daemon, the work queue sees to that.
"""

import math
import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from guardian.alerts.announce import announce
from guardian.checks.registry import CHECKS
from guardian.core.hints import Hints
from guardian.core.ids import ReleaseId
from guardian.core.memory import Memory
from guardian.core.times import Clock
from guardian.core.view import Gap, ReleaseView, Snapshot
from guardian.read.scan import Collector
from guardian.reconcile.judge import judge, next_change
from guardian.reconcile.lifecycle import Tombstone, apply_tombstones
from guardian.reconcile.report import Views, blind_spots
from guardian.repair.choose import choose_repair, without_spent_outcome
from guardian.repair.intents import with_noted_repair
from guardian.rules.coverage import note_coverage
from guardian.rules.schema import Rules
from guardian.store.cache import MemoryCache


class Requeue(NamedTuple):
    """When a release must be reconciled again, unless an event comes first."""

    failed: bool = False  # something could not be read or written, so come back with a backoff
    after: float = math.inf  # seconds until time alone changes something
    repair: bool = False  # a repair is due now


@dataclass(frozen=True, slots=True)
class Reading:
    """A snapshot, with the memories that were current when the reading began."""

    snapshot: Snapshot
    memories: Mapping[ReleaseId, Memory]


class _Quiet(NamedTuple):
    """The inputs of a verdict that found nothing. While all three stay the same, so does the verdict."""

    view: ReleaseView
    memory: Memory
    rules: Rules


class Reconciler:
    def __init__(
        self,
        collector: Collector,
        cache: MemoryCache,
        views: Views,
        *,
        rules: Callable[[], Rules],
        hints: Hints,
        clock: Clock,
        in_daemon: bool = False,
        unwatched: bool = False,
    ) -> None:
        """Only a daemon knows the receivers, acts on the rules' repairs, and scans more than once."""
        self._collector, self._cache, self._views = collector, cache, views
        self._rules, self._hints, self._clock, self._in_daemon = rules, hints, clock, in_daemon
        self._unwatched = unwatched
        self._guarded_since = (cache.store.settings and cache.store.since) or clock.now()
        self._quiet: dict[ReleaseId, _Quiet] = {}
        self._tombstones: dict[ReleaseId, list[Tombstone]] = {}
        self._tombstones_lock = threading.Lock()

    def add_tombstone(self, tombstone: Tombstone) -> None:
        with self._tombstones_lock:
            self._tombstones.setdefault(tombstone.record.release, []).append(tombstone)

    def is_quiet(self, release: ReleaseId) -> bool:
        """Whether the last verdict found nothing, and neither the memory nor the rules have changed since."""
        quiet = self._quiet.get(release)
        return quiet is not None and quiet.memory is self._cache.get(release) and quiet.rules is self._rules()

    def reset(self) -> None:
        """Forgets all that was read. A replica that no longer leads cannot keep it current."""
        self._quiet.clear()
        self._views.clear()

    def read(self, only: Collection[ReleaseId] | None = None) -> Reading:
        """Reads these releases in bulk, or the whole scope. It judges nothing, so it needs to hold no release."""
        quiet = {}
        if only is None:
            memories = self._cache.memories()
            quiet = {release: last.view for release, last in self._quiet.copy().items() if self.is_quiet(release)}
        else:
            memories = {release: self._cache.get(release) for release in only if release in self._cache}
        return Reading(self._collector.collect(memories, self._rules().expected, only, quiet), memories)

    def finish_scan(self, reading: Reading) -> None:
        """Notes what a full scan could not read."""
        covers, unreadable = self._collector.scope.covers, self._cache.store.unreadable.copy()
        gaps = (Gap(f"the stored document of {release}", why) for release, why in unreadable.items() if covers(release))
        self._views.failed = (*reading.snapshot.unknown, *gaps)
        self._views.skipped = reading.snapshot.skipped

    def reconcile(self, reading: Reading, release: ReleaseId) -> Requeue:
        """Judges one release of the reading, and puts the result into the cache."""
        try:
            return self._reconcile(reading, release)
        except Exception:  # A daemon survives this, and must not then pass its last verdict for a current one.
            self._quiet.pop(release, None)
            self._views.put(ReleaseView(release), (Gap(f"the release {release}", "judging it failed; see the log"),))
            raise

    def _reconcile(self, reading: Reading, release: ReleaseId) -> Requeue:
        view, rules, now = reading.snapshot.views[release], self._rules(), self._clock.now()
        basis = earlier.verdict_id if (earlier := reading.memories.get(release)) else 0
        overtaken = basis != (self._cache.get(release).verdict_id if release in self._cache else 0)
        tombstones = () if overtaken else self._tombstones_before(view)
        memory = self._cache.update(release, partial(self._next_memory, view, tombstones, basis, rules, now))
        self._discard(release, tombstones)
        self._quiet.pop(release, None)
        if view.known and not view.records and release not in self._cache:
            self._views.drop(release)
        else:
            unread = *reading.snapshot.unknown, *reading.snapshot.skipped
            self._views.put(view, blind_spots(view, memory, rules, unread))
        failed = overtaken or not view.complete
        if not self._in_daemon:
            return Requeue(failed)
        changes_at = next_change(memory, view, rules, now)
        if not failed and changes_at == math.inf and _is_at_rest(memory, view, now):
            self._quiet[release] = _Quiet(view, memory, rules)
            return Requeue()
        choice = choose_repair(memory, view, rules, now)
        comes_back = min(changes_at, choice.next_at)
        return Requeue(failed, comes_back - self._clock.now(), repair=choice.is_due)

    def _next_memory(
        self, view: ReleaseView, tombstones: tuple[Tombstone, ...], basis: int, rules: Rules, now: float, memory: Memory
    ) -> Memory | None:
        """This is a change for the cache, which may replay it on what another process has saved."""
        if memory.verdict_id == basis:
            after = judge(
                memory, view, rules, self._hints, now, tombstones, self._cache.store.retention, self._unwatched
            )
        else:  # The other process's verdict may be the later one. But only this process saw the deletions.
            after = apply_tombstones(memory, tombstones, now, records_remain=memory.observed.has_records)
        if after is None or not self._in_daemon:
            return after
        if view.known:
            after = with_noted_repair(note_coverage(after, rules, now), view, now)
        return announce(without_spent_outcome(after, rules), rules, now, self._hints.cluster, self._guarded_since)

    def _tombstones_before(self, view: ReleaseView) -> tuple[Tombstone, ...]:
        """A record that is still in the view was deleted after the read, so its tombstone is for the next one."""
        if not view.known or view.release not in self._tombstones:
            return ()
        present = {record.uid for record in view.records}
        with self._tombstones_lock:
            return tuple(each for each in self._tombstones[view.release] if each.record.uid not in present)

    def _discard(self, release: ReleaseId, used: tuple[Tombstone, ...]) -> None:
        if used:
            with self._tombstones_lock:
                if rest := [each for each in self._tombstones.pop(release) if each not in used]:
                    self._tombstones[release] = rest


def _is_at_rest(memory: Memory, view: ReleaseView, now: float) -> bool:
    """Whether a verdict that has no timer holds for as long as the records and objects stay as they are."""
    if view.status != "deployed" or memory.findings or memory.repairs.intent or memory.lifecycle.removal:
        return False
    # It is left to the scans to drop an old request, and a backup that no rule selects.
    if memory.admissions.attempts or (memory.coverage and memory.coverage.backup_unselected_at):
        return False
    return not any(check.is_restless(view, now) for check in CHECKS if check.is_restless)
