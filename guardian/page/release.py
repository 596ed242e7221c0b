"""One release's page."""

from collections.abc import Mapping
from dataclasses import replace

from guardian.engine.explain import dependency_states, explain
from guardian.engine.report import summarise
from guardian.model.changes import Chart
from guardian.model.explanation import FAULTLESS, Explanation, ObjectState, Revision
from guardian.model.ids import ReleaseId
from guardian.model.memory import Memory
from guardian.model.snapshot import ReleaseView
from guardian.page.cards import card, silence_of
from guardian.page.data import FINDINGS_A_PAGE, Details, PageData, paginate, tally
from guardian.page.render import render
from guardian.page.timeline import draw, in_order

OBJECTS_A_PAGE = 100
REVISIONS_A_PAGE = 20


def release_page(data: PageData, release: ReleaseId, query: Mapping[str, str], details: Details) -> str:
    memory = data.memory(release)
    # The leader's own view of a removed release says nothing of its objects.
    view = details.view or (None if memory.lifecycle.removal else data.views.get(release))
    explanation = _explanation(data, memory, view, details)
    findings = paginate(explanation.report.findings, query.get("findings", ""), FINDINGS_A_PAGE)
    cards = [card(finding, data) for finding in findings.items]
    offered = {finding.hint for finding in explanation.report.findings}
    offered.update(passage.command for each in cards for passage in each.commands)
    has_repair = any(each.repair for each in cards)
    steps = [s for s in explanation.steps if s not in offered and not (has_repair and s.startswith("guardian repair "))]
    objects = sorted(explanation.objects, key=lambda state: (state.state in FAULTLESS, state.state == "present"))
    dependencies = sorted(explanation.dependencies, key=lambda state: state.state in FAULTLESS)
    trail = in_order(memory.trail_with_gaps)[::-1]
    return render(
        "release.html",
        data,
        query,
        root="../../",
        explanation=explanation,
        memory=memory,
        summary=summarise(memory, view, data.rules, data.report.time),
        silence=silence_of(memory, data),
        tally=tally(explanation.report.findings),
        findings=findings,
        cards=cards,
        steps=steps,
        objects=paginate(objects, query.get("objects", ""), OBJECTS_A_PAGE),
        dependencies=paginate(dependencies, query.get("dependencies", ""), OBJECTS_A_PAGE),
        revisions=paginate(
            _with_charts(explanation.revisions, memory)[::-1], query.get("revisions", ""), REVISIONS_A_PAGE
        ),
        deploys=paginate([entry for entry in trail if entry.changes], query.get("deploys", ""), REVISIONS_A_PAGE),
        records_read=bool(view and view.known),
        drawing=draw(memory.trail_with_gaps, explanation.revisions),
        trail=trail,
    )


def _explanation(data: PageData, memory: Memory, view: ReleaseView | None, details: Details) -> Explanation:
    release = memory.release
    report = replace(data.report, releases=(), findings=tuple(f for f in data.report.findings if f.release == release))
    if view is not None:
        return explain(report, memory, view, data.hints, details.charts)
    objects = tuple(ObjectState(obj.id, "remembered", "") for obj in memory.observed.objects)
    return Explanation(
        report, memory, memory.display_status, (), objects, (), dependency_states(memory, ReleaseView(release), 0)
    )


def _with_charts(revisions: tuple[Revision, ...], memory: Memory) -> list[Revision]:
    """Only the newest records are opened. The trail knows the charts of older revisions that the guardian saw."""
    logged = {entry.revision: entry.changes.chart for entry in memory.trail if entry.changes}
    charts = ((each, logged.get(each.revision, Chart())) for each in revisions)
    return [each if each.chart else each._replace(chart=c.name, chart_version=c.version) for each, c in charts]
