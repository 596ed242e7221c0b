"""guardian explain"""

import click

from guardian.cli import ERROR, audit_log, options, render
from guardian.cli.session import Session
from guardian.engine.story import tell
from guardian.model.story import Story, story_json
from guardian.model.text import printable
from guardian.model.times import format_time


@click.command("explain")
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
    """Tell one release's story: revisions, objects, findings, timeline and what to do next."""
    if logs:
        _with_logs(session, release, output, logs)
        return
    with render.progress() as progress:
        guard = session.guard(release, progress=progress)
        snapshot = guard.look()
        found = session.the_one(release, guard.known(), snapshot.unknown)
        view = guard.views[found]
        story = tell(guard.report(), guard.ledger.get(found), view, guard.hints, guard.collector.recent_bodies(view))
    if output == "table":
        render.say(*render.heading(story.report, session.api.server), *_lines(story))
    else:
        render.dump(story_json(story), output)
    click.get_current_context().exit(ERROR if story.report.unknown else 0)


def _with_logs(session: Session, release: str, output: str, logs: tuple[str, ...]) -> None:
    with render.progress() as progress:
        inquiry = audit_log.inquire(session, release, logs, progress)
    if output != "table":
        render.dump(audit_log.inquiry_json(inquiry), output)
    elif story := inquiry.story:
        heading = render.heading(story.report, session.api.server)
        render.say(*audit_log.lead(inquiry), *heading, *_lines(story), "", *audit_log.lines(inquiry))
    else:
        render.say(*audit_log.lead(inquiry), *audit_log.lines(inquiry))


def _lines(story: Story) -> list[str]:
    memory, report = story.memory, story.report
    facts = [story.status, memory.revision and f"revision {memory.revision}", f"{memory.chart} {memory.chart_version}"]
    lines = [
        f"Release: {render.bold(str(memory.release))} {printable(', '.join(str(f) for f in facts if f and f != ' '))}",
        printable(f"Managed by: {memory.manager or 'Helm alone, as far as can be told'}"),
        "",
    ]
    for finding in report.findings:
        lines += render.finding_lines(finding, report.time)
    if story.revisions:
        rows = [(r.revision, r.status, format_time(r.created), f"{r.chart} {r.chart_version}") for r in story.revisions]
        lines += [*render.table(("REVISION", "STATUS", "CREATED", "CHART"), rows), ""]
    if story.objects:
        lines += [*render.table(("OBJECT", "STATE", "DETAIL"), story.objects), ""]
    if memory.trail:
        lines += [*render.trail([(memory.release, entry) for entry in memory.trail]), ""]
    lines += render.gap_lines(report)
    if not story.steps:
        return lines if report.findings or report.unknown else [*lines, "Nothing needs doing."]
    return [*lines, render.bold("Next, whichever applies:"), *(f"  {printable(step)}" for step in story.steps)]
