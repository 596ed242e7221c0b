"""guardian check"""

import time
from collections import Counter
from dataclasses import replace

import click

from guardian.cli import ERROR, examples, options, render
from guardian.cli.junit import as_junit
from guardian.cli.session import Session
from guardian.kube.errors import ApiError
from guardian.model.finding import Finding, Severity
from guardian.model.report import Report, report_json
from guardian.model.snapshot import Gap
from guardian.model.text import counted
from guardian.store.base import StoreUnreachable


@click.command("check", epilog=examples("check", "check -n prod --fail-on critical", "check -o junit > helm.xml"))
@options.optional_release
@options.selector
@options.output_in("junit")
@options.option(
    "--fail-on",
    type=click.Choice([severity.value for severity in Severity], case_sensitive=False),
    default="warning",
    help="The lowest severity that causes exit code 1.",
)
@options.option(
    "--fail-on-waiting", is_flag=True, help="Also fail on findings that still wait for their rule's 'for' time."
)
@options.shared
def command(
    session: Session, release: str | None, selector: str | None, output: str, fail_on: str, fail_on_waiting: bool
) -> None:
    """Scan once, and say what is wrong. Never writes to the cluster.

    Exits 1 if a finding is firing; else 2 if anything could not be read; else 0.
    """
    states = ("firing", "waiting") if fail_on_waiting else ("firing",)

    def fails(finding: Finding) -> bool:
        return finding.state in states and finding.severity.rank >= Severity(fail_on).rank

    def dump(report: Report) -> None:
        if output == "junit":
            click.echo(as_junit(report, fails))
        elif output != "table":
            render.dump(report_json(report), output)

    try:
        with render.progress() as progress:
            inspection = session.inspect(release or "", selector or "", progress)
            snapshot = inspection.scan()
            inspection.keep_backups()
    except (ApiError, StoreUnreachable) as error:
        if output != "table":
            gap = Gap("the cluster", str(error))
            empty = Report(
                session.api.login.context, time.time(), "none", unknown=(gap,), cluster=session.hints.cluster
            )
            dump(empty)
        raise
    report = inspection.report()
    if release and snapshot.listed:
        present = [summary.release for summary in report.releases] + [finding.release for finding in report.findings]
        session.find_release(release, present or snapshot.views, report.unknown)
    absent = session.absent_namespaces(inspection.known())
    report = replace(report, unknown=(*report.unknown, *(Gap("a namespace of -n", remark) for remark in absent)))
    dump(report)
    if not snapshot.listed and not report.releases:
        raise session.read_error(report.unknown[0])
    if session.access_note:
        render.note(session.access_note)
    scope = ", ".join(filter(None, [session.scope_name, release and f"release {release}", selector]))
    is_empty = not (report.releases or report.findings or report.unknown)
    nothing = f"Nothing was checked: there is no release in {scope}." + " -A checks every namespace." * bool(
        session.namespaces
    )
    if output == "table":
        lines = [render.bold(nothing, "yellow")] if is_empty else _lines(report)
        render.say(*render.heading(report, f"{session.api.server}, {scope}"), *lines)
    elif is_empty:
        render.note(nothing)
    for remark in absent:
        render.note(remark)
    click.get_current_context().exit(1 if any(map(fails, report.findings)) else ERROR if report.unknown else 0)


def _lines(report: Report) -> list[str]:
    lines = [line for finding in report.findings for line in render.finding_lines(finding, report.time)]
    lines += render.gap_lines(report)
    tally = Counter(finding.level for finding in report.findings)
    verdict = ", ".join(f"{count} {word}" for word, count in tally.items()) or "no findings"
    if report.unknown:
        verdict += "; the scan is incomplete"
    objects = counted(sum(summary.objects for summary in report.releases), "object")
    all_clear = not (report.findings or report.unknown)
    checked = f"Checked {counted(len(report.releases), 'release')} and {objects}"
    return [*lines, render.bold(f"{checked}: {verdict}.", "green" if all_clear else None)]
