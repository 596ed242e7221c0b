"""guardian explain"""

import click

from guardian.commands import options, render
from guardian.commands.explain import audit_log
from guardian.commands.main import ERROR, examples
from guardian.commands.session import Session
from guardian.core.text import printable, some
from guardian.core.times import format_time
from guardian.page.explanation import FAULTLESS, Explanation, explanation_json


@click.command("explain", epilog=examples("explain shop -n prod", "explain shop -n prod --audit-log audit.log"))
@options.release
@options.output
@options.option(
    "--audit-log",
    "logs",
    multiple=True,
    type=click.Path(allow_dash=True, readable=False),
    metavar="FILE",
    help="A Kubernetes audit log, to show who did what: JSON lines, plain or gzip. Repeatable; - is stdin.",
)
@options.shared
def command(session: Session, release: str, output: str, logs: tuple[str, ...]) -> None:
    """Show what is known of one release, and what to do next.

    It lists the release's findings, revisions, objects and trail, also after the release has gone.
    """
    if logs:
        _with_logs(session, release, output, logs)
        return
    with render.progress() as progress:
        inspection = session.inspect(release, progress=progress)
        inspection.scan()
        found = session.find_release(release, inspection.known(), inspection.views.unknown)
        explanation = audit_log.explanation_of(inspection, inspection.report(), found)
    session.note_access()
    if output == "table":
        render.say(*render.heading(explanation.report, session.api.server), *_lines(explanation))
    else:
        render.dump(explanation_json(explanation), output)
    click.get_current_context().exit(ERROR if explanation.report.unknown else 0)


def _with_logs(session: Session, release: str, output: str, logs: tuple[str, ...]) -> None:
    with render.progress() as progress:
        result = audit_log.read_audit_logs(session, release, logs, progress)
    if output != "table":
        render.dump(audit_log.audit_json(result), output)
    elif explanation := result.explanation:
        heading = render.heading(explanation.report, session.api.server)
        render.say(*audit_log.summary_lines(result), *heading, *_lines(explanation), "", *audit_log.lines(result))
    else:
        render.say(*audit_log.summary_lines(result), *audit_log.lines(result))
    # From the log alone, nothing is said of how the release is now, so the cluster need not have been read.
    is_incomplete = audit_log.gaps_in(result.audit) or (result.explanation and result.report.unknown)
    click.get_current_context().exit(ERROR if is_incomplete else 0)


def _lines(explanation: Explanation) -> list[str]:
    memory, report = explanation.memory, explanation.report
    facts = [
        explanation.status,
        memory.observed.revision and f"revision {memory.observed.revision}",
        f"{memory.observed.chart} {memory.observed.chart_version}",
    ]
    lines = [
        f"Release: {render.bold(str(memory.release))} {printable(', '.join(str(f) for f in facts if f and f != ' '))}",
        printable(f"Managed by: {memory.observed.manager or 'Helm alone, as far as can be told'}"),
        "",
    ]
    for finding in report.findings:
        lines += render.finding_lines(finding, report.time)
    if explanation.revisions:
        rows = [
            (r.revision, r.status, format_time(r.created), f"{r.chart} {r.chart_version}")
            for r in explanation.revisions
        ]
        lines += [*render.table(("REVISION", "STATUS", "CREATED", "CHART"), rows), ""]
    if explanation.objects:
        lines += [*render.table(("OBJECT", "STATE", "DETAIL"), explanation.objects), ""]
    if explanation.dependencies:
        needs = [(d.object, d.state, "; ".join(filter(None, [d.reason, d.detail]))) for d in explanation.dependencies]
        lines += [*render.table(("DEPENDENCY", "STATE", "DETAIL"), needs), ""]
    if memory.trail:
        lines += [*render.trail_lines([(memory.release, entry) for entry in memory.trail_with_gaps]), ""]
    lines += render.gap_lines(report)
    if not explanation.steps:
        return lines if report.findings or report.unknown else [*lines, _without_findings(explanation)]
    return [*lines, render.bold("Next, whichever applies:"), *(f"  {printable(step)}" for step in explanation.steps)]


def _without_findings(explanation: Explanation) -> str:
    """Returns the last line. A rule may ignore a fault that the tables show, and then all is not well."""
    faults = [f"{each.object} is {each.state}" for each in explanation.objects if each.state not in FAULTLESS]
    faults += [f"{each.object} is missing" for each in explanation.dependencies if each.state == "missing"]
    if explanation.status != "deployed":
        faults.insert(0, f"the release is {explanation.status}")
    if explanation.memory.lifecycle.removal or not faults:
        return "Nothing needs doing."
    return printable(f"No finding is open, but {some(faults)}.")
