"""The one pass that serves a check, a scheduled scan and a watch event alike. Two threads may run it at once."""

import threading
import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from guardian.collect.scan import Collector
from guardian.detect.hints import Hints
from guardian.detect.tombstones import Tombstone
from guardian.engine.announce import announce
from guardian.engine.judge import is_at_rest, judge
from guardian.model.finding import Finding
from guardian.model.ids import ReleaseId
from guardian.model.memory import Memory
from guardian.model.report import Report, Summary
from guardian.model.selector import selects
from guardian.model.snapshot import Gap, ReleaseView, Snapshot, Unseen
from guardian.rules.schema import Rules
from guardian.store.cache import MemoryCache


class Reconciler:
    def __init__(
        self, collector: Collector, cache: MemoryCache, rules: Rules, hints: Hints, *, announcing: bool = False
    ) -> None:
        self.collector, self.cache, self.rules, self.hints = collector, cache, rules, hints
        self.scope, self._announcing = collector.scope, announcing
        self.last_scan = Snapshot({})
        self.views: dict[ReleaseId, ReleaseView] = {}  # the last look at each release that proved something
        self._blind: frozenset[ReleaseId] = frozenset()
        self._began: dict[ReleaseId, float] = {}  # when the last look that proved something began
        self._tombstones: dict[ReleaseId, list[Tombstone]] = defaultdict(list)
        self._at_rest: dict[ReleaseId, tuple[Memory, ReleaseView, Rules]] = {}
        self._lock = threading.Lock()

    def tombstone(self, tombstone: Tombstone) -> None:
        with self._lock:
            self._tombstones[tombstone.record.release].append(tombstone)

    def reconcile(self, only: Collection[ReleaseId] | None = None) -> Snapshot:
        began, memories = time.monotonic(), self.cache.memories()
        snapshot = self.collector.collect(memories, self.rules.expected, only)
        views: dict[ReleaseId, ReleaseView] = {}
        crossed: set[ReleaseId] = set()
        with self.cache.store.batch():
            for release, view in snapshot.views.items():
                with self.cache.store.lock(release):
                    if self._began.get(release, 0) > began:
                        continue  # a later look has overtaken this one
                    looks = memories[release].looks if release in memories else 0
                    tombstones = self._take_tombstones(view) if self.cache.get(release).looks == looks else []
                    if tombstones or not self._is_as_it_was(view):
                        rules = self.rules
                        judging = partial(self._judge, view, looks, tombstones, crossed, time.time())
                        after = self.cache.update(release, judging)
                        if is_at_rest(after, view) and release not in crossed:
                            self._at_rest[release] = after, view, rules
                        else:
                            self._at_rest.pop(release, None)
                    else:
                        view = self._at_rest[release][1]  # one copy is enough
                    views[release] = view
                    if view.known and release not in crossed:
                        self._began[release] = began
        unreadable = self.cache.store.unreadable.copy()
        gaps = [Gap(f"the memory of {r}", why) for r, why in unreadable.items() if self.scope.covers(r)]
        snapshot = replace(snapshot, unknown=(*snapshot.unknown, *gaps), unsettled=snapshot.unsettled | crossed)
        self._keep(views, began if only is None and snapshot.listed else 0)
        if only is None:
            self.last_scan = replace(snapshot, views={})
        return snapshot

    def _is_as_it_was(self, view: ReleaseView) -> bool:
        """Then judging it again would give the same, and most of a quiet scan is saved."""
        memory, last, rules = self._at_rest.get(view.release, (None, None, None))
        return memory is self.cache.get(view.release) and rules == self.rules and view == last

    def _judge(
        self,
        view: ReleaseView,
        looks: int,
        tombstones: list[Tombstone],
        crossed: set[ReleaseId],
        now: float,
        memory: Memory,
    ) -> Memory | None:
        if memory.looks != looks:  # someone saved another look meanwhile, which may be the later one
            view, tombstones = ReleaseView(view.release), []
            crossed.add(view.release)
        after = judge(memory, view, self.rules, self.hints, now, tombstones)
        return after and self.announced(after, now)

    def announced(self, memory: Memory, now: float) -> Memory:
        """Only a daemon knows the receivers."""
        return announce(memory, self.rules, now) if self._announcing else memory

    def _take_tombstones(self, view: ReleaseView) -> list[Tombstone]:
        """A record that is still in the view was deleted after it, and is for the next look."""
        if not view.known or view.release not in self._tombstones:
            return []
        there = {record.uid for record in view.records}
        with self._lock:
            tombstones = self._tombstones.pop(view.release, [])
            if later := [tombstone for tombstone in tombstones if tombstone.record.uid in there]:
                self._tombstones[view.release] = later
        return [tombstone for tombstone in tombstones if tombstone.record.uid not in there]

    def _keep(self, views: dict[ReleaseId, ReleaseView], forget_before: float) -> None:
        with self._lock:
            self._blind = frozenset({r for r, view in views.items() if not view.known} | (self._blind - views.keys()))
            kept = self.views | {r: view for r, view in views.items() if view.known or r not in self.views}
            for release in [r for r in kept if r not in views and self._began.get(r, 0) < forget_before]:
                del kept[release]
                self._began.pop(release, None)
            self.views = kept

    def known(self) -> list[ReleaseId]:
        """The releases that are there, or that are remembered."""
        memories = self.cache.memories()
        return [release for release, view in self.views.items() if view.records or release in memories]

    def report(self) -> Report:
        releases: list[Summary] = []
        findings: list[Finding] = []
        views = self.views
        for release in sorted(filter(self.scope.covers, views.keys() | self.cache.memories().keys())):
            memory, view = self.cache.get(release), views.get(release)
            labels = (view.records[-1].labels if view and view.records else None) or memory.labels
            if not selects(self.scope.selector, {**labels, "name": release.name, "status": memory.status}):
                continue
            findings.extend(self._as_known(finding, view) for finding in memory.findings)
            chart = memory.chart, memory.chart_version
            if view and view.revision is not None:
                releases.append(Summary(release, view.revision, view.status, *chart, len(view.declared)))
            elif view is None and memory.has_records:
                releases.append(Summary(release, memory.revision or 0, memory.status, *chart, len(memory.objects)))
        store = self.cache.store
        return Report(
            self.collector.api.login.context,
            time.time(),
            store.name,
            store.since,
            tuple(releases),
            tuple(sorted(findings, key=lambda finding: finding.urgency)),
            self.last_scan.unknown,
            self.last_scan.skipped,
        )

    def _as_known(self, finding: Finding, view: ReleaseView | None) -> Finding:
        unread = view is None or (finding.object is not None and view.lookup(finding.object) is Unseen.UNKNOWN)
        if finding.release not in self._blind and not unread:
            return finding
        # Its own hint could undo whatever has mended the release since.
        return replace(finding, confirmed=False, hint=self.hints.guardian("explain", finding.release))
