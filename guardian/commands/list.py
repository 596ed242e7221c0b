"""guardian list"""

from collections import Counter, defaultdict
from dataclasses import replace

import click

from guardian.commands import options, render
from guardian.commands.clusters import side_by_side
from guardian.commands.main import ERROR, examples
from guardian.commands.session import Inspection, Session
from guardian.core.guard import Cause
from guardian.core.ids import ReleaseId
from guardian.core.report import Report, Summary, report_json
from guardian.core.selector import selects
from guardian.core.text import counted
from guardian.core.times import format_time
from guardian.core.view import Gap, Scope
from guardian.reconcile.report import as_guarded, release_labels, summarise
from guardian.rules.decide import is_protected, wants_backup
from guardian.store.base import Store

_HEADINGS = (
    "NAMESPACE",
    "RELEASE",
    "STATUS",
    "CHART",
    "APP VERSION",
    "PROTECTED",
    "BACKUP",
    "SILENCED UNTIL",
    "FINDINGS",
)


@click.command("list", epilog=examples("list", "list -n prod -l team=shop -o json"))
@options.selector
@options.output
@options.shared
@side_by_side()
def command(session: Session, selector: str | None, output: str) -> None:
    """List the releases, and whether each is protected, backed up or silenced.

    A release that is gone is listed while it has a finding or a backup. Exits 2 if anything could not be read.
    """
    with render.progress() as progress:
        inspection = session.inspect(selector=selector or "", progress=progress)
        snapshot = inspection.scan()
    report = inspection.report()
    if not snapshot.listed and not report.releases:
        raise session.read_error(report.unknown[0])
    releases = sorted([*report.releases, *_gone(inspection, report)], key=lambda summary: summary.release)
    absent, store = session.absent_namespaces(inspection.known()), inspection.cache.store
    gaps = [Gap("a namespace of -n", remark) for remark in absent]
    gaps += [Gap("the daemon's store", store.doubt)] * store.is_stand_in
    lost = session.lost_backups(inspection.cache)
    releases = [_as_it_is(summary, store, lost) for summary in releases]
    report = as_guarded(replace(report, releases=tuple(releases), unknown=(*report.unknown, *gaps)), session.guard)
    if output == "table":
        render.say(*render.heading(report, f"{session.api.server}, {session.scope_name}"), *_lines(inspection, report))
    else:
        render.dump(report_json(report), output)
    unprotected = _why_unprotected(inspection)
    for remark in filter(None, [session.access_note if output != "table" else "", *absent, unprotected]):
        render.note(remark)
    click.get_current_context().exit(ERROR if report.unknown else 0)


def _as_it_is(summary: Summary, store: Store, lost: set[ReleaseId]) -> Summary:
    """Corrects what the rules and the memory say of a release, by what is known of the store and its daemon."""
    if summary.release in lost:
        summary = replace(summary, backup_revision=None)
    if store.is_stand_in:
        return replace(summary, protected=None)
    is_guarded = not store.settings or Scope(store.settings.namespaces).covers(summary.release)
    return summary if is_guarded else replace(summary, protected=False)


def _gone(inspection: Inspection, report: Report) -> list[Summary]:
    listed, scope = {summary.release for summary in report.releases}, inspection.scope
    return [
        summarise(memory, None, inspection.rules, report.time)
        for release, memory in inspection.cache.memories().items()
        if scope.covers(release) and release not in listed and (memory.findings or memory.backup)
        if selects(scope.selector, release_labels(memory, None))
    ]


def _why_unprotected(inspection: Inspection) -> str:
    """Says why releases that the rules select are not protected. Every command says so if the daemon is down."""
    guard, memories = inspection.guard, inspection.cache.memories().values()
    if guard.protecting or not any(is_protected(inspection.rules, memory) for memory in memories):
        return ""
    problem = guard.problem(Cause.NO_DAEMON, Cause.WEBHOOK_UNREACHED)
    return problem.message if problem else " ".join(guard.notes)


def _lines(inspection: Inspection, report: Report) -> list[str]:
    levels: dict[ReleaseId, Counter[str]] = defaultdict(Counter)
    for finding in report.findings:
        levels[finding.release][finding.level] += 1
    unread = {release for gap in report.unknown for release in gap.releases}
    rows = [
        (
            *each.release,
            each.status,
            f"{each.chart}-{each.chart_version}".strip("-") or "-",
            each.app_version or "-",
            *_coverage(each, inspection),
            ", ".join(f"{count} {level}" for level, count in levels[each.release].items())
            or ("unknown" if each.release in unread else "-"),
        )
        for each in report.releases
    ]
    totals = {
        "protected": sum(bool(each.protected) for each in report.releases),
        "backed up": sum(each.backup_revision is not None for each in report.releases),
        "silenced": sum(each.silenced_until is not None for each in report.releases),
    }
    summary = f"{counted(len(rows), 'release')}: {', '.join(f'{count} {what}' for what, count in totals.items())}."
    if inspection.cache.store.is_stand_in:
        summary = f"{counted(len(rows), 'release')}."
    return [*([*render.table(_HEADINGS, rows), ""] if rows else []), *render.gap_lines(report), render.bold(summary)]


def _coverage(summary: Summary, inspection: Inspection) -> tuple[str, ...]:
    if inspection.cache.store.is_stand_in:
        return ("unknown",) * 3
    silenced = format_time(summary.silenced_until) if summary.silenced_until else "-"
    return {True: "yes", False: "no", None: "unknown"}[summary.protected], _backup(summary, inspection), silenced


def _backup(summary: Summary, inspection: Inspection) -> str:
    memory = inspection.cache.get(summary.release)
    if memory.backup is None or summary.backup_revision is None:
        return "missing" if memory.backup or wants_backup(inspection.rules, memory) else "no"
    deployed = memory.observed.deployed_revision
    behind = f", not {deployed}" if deployed not in (None, memory.backup.revision) else ""
    return f"revision {memory.backup.revision}{behind}"
