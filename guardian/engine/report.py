"""Builds the report that `check` prints and the daemon serves."""

from dataclasses import replace

from guardian.detect.hints import Hints
from guardian.engine.views import Views
from guardian.model.finding import Finding
from guardian.model.ids import ReleaseId
from guardian.model.memory import Memory
from guardian.model.report import Report, Summary
from guardian.model.selector import selects
from guardian.model.snapshot import ReleaseView, Scope, Unseen
from guardian.store.cache import MemoryCache


def make_report(cache: MemoryCache, views: Views, scope: Scope, hints: Hints, *, context: str, now: float) -> Report:
    summaries: list[Summary] = []
    findings: list[Finding] = []
    memories, latest = cache.memories(), views.all()
    for release in sorted(filter(scope.covers, latest.keys() | memories.keys())):
        memory, view = memories.get(release) or Memory(release), latest.get(release)
        if scope.selector and not selects(scope.selector, _labels(memory, view)):
            continue
        for finding in memory.findings:
            if views.is_outdated(release) or not _was_read(finding, view):
                # The finding's own hint could undo whatever has fixed the release since.
                finding = replace(finding, confirmed=False, hint=hints.guardian("explain", release))
            findings.append(finding)
        if summary := _summary(release, memory, view):
            summaries.append(summary)
    return Report(
        context,
        now,
        store=cache.store.name,
        remembers_since=cache.store.since,
        releases=tuple(summaries),
        findings=tuple(sorted(findings, key=lambda finding: finding.urgency)),
        unknown=views.unknown,
        skipped=views.skipped,
        cluster=hints.cluster,
    )


def _labels(memory: Memory, view: ReleaseView | None) -> dict[str, str]:
    own = (view.records[-1].labels if view and view.records else None) or memory.observed.labels
    return {**own, "name": memory.release.name, "status": memory.observed.status}


def _was_read(finding: Finding, view: ReleaseView | None) -> bool:
    return view is not None and (finding.object is None or view.lookup(finding.object) is not Unseen.UNKNOWN)


def _summary(release: ReleaseId, memory: Memory, view: ReleaseView | None) -> Summary | None:
    """Returns None for a release that has no records."""
    observed = memory.observed
    chart = observed.chart, observed.chart_version
    if view and view.revision is not None:
        return Summary(release, view.revision, view.status, *chart, len(view.declared))
    if view is None and observed.has_records:
        return Summary(release, observed.revision or 0, observed.status, *chart, len(observed.objects))
    return None
