"""guardian check"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import click

from guardian.commands import options, render
from guardian.commands.clusters import side_by_side, unread_report
from guardian.commands.main import ERROR, examples
from guardian.commands.session import Session
from guardian.core.finding import Finding, Severity
from guardian.core.ids import ReleaseId
from guardian.core.report import Report, report_json
from guardian.core.text import counted, printable, some
from guardian.core.times import format_time
from guardian.core.view import Gap
from guardian.kube.errors import ApiError
from guardian.store.base import StoreUnreachable


def as_junit(report: Report, fails: Callable[[Finding], bool]) -> str:
    """A finding that does not fail the check goes into its case's output."""
    findings: dict[ReleaseId, list[Finding]] = defaultdict(list, {summary.release: [] for summary in report.releases})
    for finding in report.findings:
        findings[finding.release].append(finding)
    unread = {release: gap for gap in report.unknown for release in gap.releases}
    root = Element("testsuites", name="helm-guardian")
    suite = SubElement(root, "testsuite", name=printable(str(report.cluster) or report.context))
    suite.set("timestamp", format_time(report.time).removesuffix("Z"))
    for release, own in sorted(findings.items()):
        case = SubElement(suite, "testcase", classname=printable(release.namespace), name=printable(release.name))
        if failing := list(filter(fails, own)):
            checks = some(dict.fromkeys(finding.check for finding in failing), 10)
            SubElement(case, "failure", type=failing[0].check.name, message=checks).text = _describe(failing)
        elif release in unread:
            SubElement(case, "skipped", message=printable(f"not fully checked; see: read {unread[release].what}"))
        if others := [finding for finding in own if not fails(finding)]:
            SubElement(case, "system-out").text = _describe(others)
    for gap in report.unknown:
        case = SubElement(suite, "testcase", classname="helm-guardian", name=printable(f"read {gap.what}"))
        SubElement(case, "error", type="unknown", message=printable(gap.reason))
    for name, path in {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}.items():
        for element in (root, suite):
            element.set(name, str(len(suite.findall(path))))
    indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + str(tostring(root, encoding="us-ascii"), "ascii")


def _describe(findings: Iterable[Finding]) -> str:
    """XML cannot hold control characters, even as references."""
    parts = ((f"{each.check} ({each.level}): {each.message_with_actor}", each.hint) for each in findings)
    return "\n\n".join("\n".join(map(printable, lines)) for lines in parts)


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
@side_by_side()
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
            dump(replace(unread_report(session.api.login.context, error), cluster=session.hints.cluster))
        raise
    report = inspection.report()
    if release and snapshot.listed:
        present = [summary.release for summary in report.releases] + [finding.release for finding in report.findings]
        session.find_release(release, present or snapshot.views, report.unknown)
    absent = session.absent_namespaces(inspection.known()) if snapshot.listed else []
    report = replace(report, unknown=(*report.unknown, *(Gap("a namespace of -n", remark) for remark in absent)))
    dump(report)
    if not snapshot.listed and not report.releases:
        raise session.read_error(report.unknown[0])
    session.note_access()
    scope = ", ".join(filter(None, [session.scope_name, release and f"release {release}", selector]))
    is_empty = not (report.releases or report.findings or report.unknown)
    wanted = f"release with the labels {selector}" if selector else "release"
    nothing = f"Nothing was checked: there is no {wanted} in {session.anywhere}."
    nothing += " -A checks every namespace." if session.namespaces else ""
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
