"""Builds the report that `check` prints and the daemon serves."""

from dataclasses import replace

from guardian.detect.hints import Hints
from guardian.engine.views import Views
from guardian.model.finding import Finding
from guardian.model.memory import Memory
from guardian.model.record import Record
from guardian.model.report import Report, Summary
from guardian.model.selector import selects
from guardian.model.snapshot import ReleaseView, Scope, Unseen
from guardian.rules.repairs import is_protected
from guardian.rules.schema import Rules
from guardian.rules.windows import silenced_until
from guardian.store.cache import MemoryCache


def make_report(
    cache: MemoryCache, views: Views, scope: Scope, hints: Hints, rules: Rules, *, context: str, now: float
) -> Report:
    summaries: list[Summary] = []
    findings: list[Finding] = []
    memories, latest = cache.memories(), views.all()
    for release in sorted(filter(scope.covers, latest.keys() | memories.keys())):
        memory, view = memories.get(release) or Memory(release), latest.get(release)
        if scope.selector and not selects(
            scope.selector, release_labels(memory, view.records[-1] if view and view.records else None)
        ):
            continue
        for finding in memory.findings:
            if views.is_outdated(release) or not _was_read(finding, view):
                # The finding's own hint could undo whatever has fixed the release since.
                finding = replace(finding, confirmed=False, hint=hints.guardian("explain", release))
            findings.append(finding)
        if view.records if view else memory.observed.has_records:
            summaries.append(summarise(memory, view, rules, now))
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


def release_labels(memory: Memory, newest: Record | None) -> dict[str, str]:
    """Returns the labels that -l selects by."""
    own = (newest.labels if newest else None) or memory.observed.labels
    return {**own, "name": memory.release.name, "status": memory.observed.status or (newest.status if newest else "")}


def _was_read(finding: Finding, view: ReleaseView | None) -> bool:
    return view is not None and (finding.object is None or view.lookup(finding.object) is not Unseen.UNKNOWN)


def summarise(memory: Memory, view: ReleaseView | None, rules: Rules, now: float) -> Summary:
    """Returns a release's row. Where the view has no records, the row says what is remembered."""
    observed, read = memory.observed, view if view and view.records else None
    return Summary(
        memory.release,
        (read.revision if read else observed.revision) or 0,
        read.status if read else memory.display_status,
        observed.chart,
        observed.chart_version,
        len(read.declared if read else observed.objects),
        observed.app_version,
        protected=bool(rules.protect) and is_protected(rules, memory),
        backup_revision=memory.backup.revision if memory.backup else None,
        silenced_until=silenced_until(rules, memory, now),
    )
