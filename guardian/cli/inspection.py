"""Makes and connects the engine's parts for one CLI command."""

from collections.abc import Callable, Collection
from dataclasses import replace

from guardian.collect.scan import Collector
from guardian.detect.hints import Hints
from guardian.engine.reconciler import Reconciler
from guardian.engine.report import make_report
from guardian.engine.views import Views
from guardian.kube.api import Api
from guardian.model.clock import Clock
from guardian.model.ids import ReleaseId
from guardian.model.report import Report
from guardian.model.snapshot import Gap, ReleaseView, Scope, Snapshot
from guardian.rules.schema import Rules
from guardian.store.base import StoreError
from guardian.store.cache import MemoryCache


class Inspection:
    """One command's reconciler, with its cache and views. It runs without a queue, and saves before it returns."""

    def __init__(
        self,
        api: Api,
        cache: MemoryCache,
        *,
        scope: Scope,
        rules: Rules,
        hints: Hints,
        clock: Clock,
        progress: Callable[[str], None],
    ) -> None:
        self._api, self.cache, self.scope, self.rules, self.hints, self.clock = api, cache, scope, rules, hints, clock
        self.collector, self.views = Collector(api, scope, progress), Views()
        self.save_error: StoreError | None = None
        self._backup_gaps: list[Gap] = []
        self._reconciler = Reconciler(self.collector, cache, self.views, rules=lambda: rules, hints=hints, clock=clock)

    def scan(self) -> Snapshot:
        """Reconciles the whole scope. A failure to save memory is reported as a gap, and hides no finding."""
        reading = self._reconciler.read()
        for release in reading.snapshot.views:
            self._reconciler.reconcile(reading, release)
        self._reconciler.finish_scan(reading)
        self._save()
        return reading.snapshot

    def keep_backups(self) -> None:
        if not (self.rules.backup or self.rules.rules) or self.save_error:
            return
        from guardian.engine.backups import Backups  # most checks have no use for the repair code that this imports

        backups = Backups(self._api, self.cache, rules=lambda: self.rules, clock=self.clock)
        try:
            views = {r: None if self.views.is_outdated(r) else view for r, view in self.views.all().items()}
            self._backup_gaps = backups.keep_all(views)
        except StoreError as error:
            self.save_error = error
        self._save()

    def refresh(self, release: ReleaseId) -> ReleaseView:
        """Reconciles one release, and returns what was read."""
        for _ in range(3):  # a daemon may save a verdict meanwhile
            self.cache.refresh(release)
            reading = self._reconciler.read([release])
            result = self._reconciler.reconcile(reading, release)
            self.cache.save(release)
            if not (result.failed and reading.snapshot.views[release].complete):
                break
        return reading.snapshot.views[release]

    def known(self) -> Collection[ReleaseId]:
        """Returns the releases that have records or a memory."""
        return [release for release, view in self.views.all().items() if view.records or release in self.cache]

    def view(self, release: ReleaseId) -> ReleaseView:
        return self.views.get(release) or ReleaseView(release)

    def report(self) -> Report:
        context = self._api.login.context
        report = make_report(
            self.cache, self.views, self.scope, self.hints, self.rules, context=context, now=self.clock.now()
        )
        unsaved = [Gap("the memory", f"what this run found is not saved: {self.save_error}")] if self.save_error else []
        return replace(report, unknown=(*report.unknown, *self._backup_gaps, *unsaved))

    def _save(self) -> None:
        try:
            self.cache.save_all()
        except StoreError as error:
            self.save_error = error
