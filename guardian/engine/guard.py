"""The one pass that serves a check, a scheduled scan and a watch event alike."""

import time
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from guardian.collect.scan import Collector
from guardian.detect.hints import Hints
from guardian.engine.judge import judge
from guardian.model.finding import Finding
from guardian.model.ids import ReleaseId
from guardian.model.memory import Memory
from guardian.model.report import Report, Summary
from guardian.model.selector import selects
from guardian.model.snapshot import ReleaseView, Snapshot, Unseen
from guardian.rules.schema import Rules
from guardian.store.ledger import Ledger


class Guard:
    def __init__(self, collector: Collector, ledger: Ledger, rules: Rules, hints: Hints) -> None:
        self.collector, self.ledger, self.rules, self.hints = collector, ledger, rules, hints
        self.scope = collector.scope
        self.last_scan = Snapshot({})
        self.views: dict[ReleaseId, ReleaseView] = {}  # the last look at each release that proved something
        self._blind: set[ReleaseId] = set()

    def look(self, only: Collection[ReleaseId] | None = None) -> Snapshot:
        memories = self.ledger.memories()
        snapshot = self.collector.collect(memories, self.rules.expected, only)
        with self.ledger.store.batch():
            for release, view in snapshot.views.items():
                looks = memories[release].looks if release in memories else 0
                self.ledger.update(release, partial(self._judge, view, looks))
        blind = {release for release, view in snapshot.views.items() if not view.known}
        self._blind = blind | (self._blind - snapshot.views.keys())
        views = {**self.views, **{r: v for r, v in snapshot.views.items() if v.known or r not in self.views}}
        if only is None:
            self.last_scan = snapshot
            views = {release: views[release] for release in snapshot.views}
        self.views = views
        return snapshot

    def _judge(self, view: ReleaseView, looks: int, memory: Memory) -> Memory | None:
        if memory.looks != looks:  # someone saved another look meanwhile, which may be the later one
            view = ReleaseView(view.release)
        return judge(memory, view, self.rules, self.hints, time.time())

    def known(self) -> list[ReleaseId]:
        """The releases that are there, or that are remembered."""
        memories = self.ledger.memories()
        return [release for release, view in self.views.items() if view.records or release in memories]

    def _as_known(self, finding: Finding, view: ReleaseView) -> Finding:
        unread = finding.object is not None and view.sighting(finding.object) is Unseen.UNKNOWN
        if finding.release not in self._blind and not unread:
            return finding
        # Its own hint could undo whatever has mended the release since.
        return replace(finding, confirmed=False, hint=self.hints.guardian("explain", finding.release))

    def report(self) -> Report:
        releases: list[Summary] = []
        findings: list[Finding] = []
        for release, view in sorted(self.views.items()):
            memory = self.ledger.get(release)
            labels = view.records[-1].labels if view.records else None
            if selects(
                self.scope.selector, {**(labels or memory.labels), "name": release.name, "status": memory.status}
            ):
                findings.extend(self._as_known(finding, view) for finding in memory.findings)
                if view.revision is not None:
                    chart = memory.chart, memory.chart_version
                    releases.append(Summary(release, view.revision, view.status, *chart, len(view.declared)))
        store = self.ledger.store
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
