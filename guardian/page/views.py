"""The pages: the front page, one release's, and the one for an address that names nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from guardian.core.ids import ReleaseId
from guardian.core.memory import Memory
from guardian.core.trail import Chart
from guardian.core.view import ReleaseView
from guardian.page.cards import card, silence_of
from guardian.page.data import FINDINGS_A_PAGE, Details, PageData, Row, paginate, tally
from guardian.page.render import render
from guardian.page.timeline import draw, in_order
from guardian.reconcile.explanation import FAULTLESS, Explanation, ObjectState, Revision, dependency_states, explain
from guardian.reconcile.report import summarise
from guardian.rules.sources import nearest

_MOST_SUGGESTED = 10


def missing_page(data: PageData, parts: Sequence[str], root: str) -> str:
    """Suggests the releases whose name is in the address, or is nearest to the address's end."""
    words = [part[:100].casefold() for part in parts[-4:]]
    releases = [row.summary.release for row in data.rows]
    meant = [release for release in releases if release.name in words]
    is_release = len(parts) == 3 and parts[0] == "releases"
    if is_release and not meant:
        neighbours = [release for release in releases if release.namespace == words[1]]
        name = nearest(words[2], tuple(release.name for release in neighbours))
        meant = [release for release in neighbours if release.name == name]
    meant.sort(key=lambda release: release.namespace not in words)
    asked = "/".join(parts[1:]) if is_release else ""
    return render("missing.html", data, {}, root=root, release=asked, suggested=meant[:_MOST_SUGGESTED])


RELEASES_A_PAGE = 100


def overview(data: PageData, query: Mapping[str, str]) -> str:
    search = " ".join(query.get("q", "")[:200].split())
    rows: Sequence[Row] = data.rows
    findings = data.report.findings
    for word in set(search.casefold().split()):
        rows = [row for row in rows if word in row.words]
    if search:
        shown = {row.summary.release for row in rows if row.findings}
        findings = tuple(finding for finding in findings if finding.release in shown)
    page = paginate(findings, query.get("findings", ""), FINDINGS_A_PAGE)
    return render(
        "overview.html",
        data,
        query,
        root="./",
        q=search,
        tally=tally(data.report.findings),
        findings=page,
        cards=[card(finding, data) for finding in page.items],
        releases=paginate(rows, query.get("releases", ""), RELEASES_A_PAGE),
    )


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
