"""One release's page."""

from collections.abc import Mapping
from dataclasses import replace

from guardian.engine.explain import dependency_states, explain
from guardian.model.explanation import Explanation, ObjectState
from guardian.model.ids import ReleaseId
from guardian.model.snapshot import ReleaseView
from guardian.page.data import FINDINGS_A_PAGE, PageData, paginate, tally
from guardian.page.render import render
from guardian.page.timeline import draw, in_order

OBJECTS_A_PAGE = 100
REVISIONS_A_PAGE = 20
_HEALTHY_STATES = ("healthy", "present", "expired")


def release_page(data: PageData, release: ReleaseId, query: Mapping[str, str]) -> str | None:
    """Returns the page's HTML, or None for a release that has neither records nor a memory."""
    view = data.views.get(release)
    if release not in data.memories and not (view and view.records):
        return None
    explanation = _explanation(data, release, view)
    findings = explanation.report.findings
    hints = {finding.hint for finding in findings}
    objects = sorted(explanation.objects, key=lambda state: (state.state in _HEALTHY_STATES, state.state == "present"))
    dependencies = sorted(explanation.dependencies, key=lambda state: state.state in _HEALTHY_STATES)
    return render(
        "release.html",
        data,
        root="../../",
        q="",
        explanation=explanation,
        memory=explanation.memory,
        tally=tally(findings),
        findings=paginate(findings, query.get("findings", ""), FINDINGS_A_PAGE),
        steps=[step for step in explanation.steps if step not in hints],
        objects=paginate(objects, query.get("objects", ""), OBJECTS_A_PAGE),
        dependencies=paginate(dependencies, query.get("dependencies", ""), OBJECTS_A_PAGE),
        revisions=paginate(explanation.revisions[::-1], query.get("revisions", ""), REVISIONS_A_PAGE),
        records_read=bool(view and view.known),
        drawing=draw(explanation.memory.trail_with_gaps, explanation.revisions),
        trail=in_order(explanation.memory.trail_with_gaps)[::-1],
    )


def no_such_release(data: PageData, release: ReleaseId) -> str:
    return render("missing.html", data, root="../../", release=release)


def _explanation(data: PageData, release: ReleaseId, view: ReleaseView | None) -> Explanation:
    memory = data.memory(release)
    report = replace(data.report, releases=(), findings=tuple(f for f in data.report.findings if f.release == release))
    if view is not None:
        return explain(report, memory, view, data.hints)
    objects = tuple(ObjectState(obj.id, "remembered", "") for obj in memory.observed.objects)
    return Explanation(
        report, memory, memory.display_status, (), objects, (), dependency_states(memory, ReleaseView(release), 0)
    )
