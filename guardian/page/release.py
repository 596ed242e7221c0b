"""One release's page."""

from collections.abc import Mapping
from dataclasses import replace

from guardian.engine.story import tell
from guardian.model.ids import ReleaseId
from guardian.model.snapshot import ReleaseView
from guardian.model.story import ObjectState, Story
from guardian.page.board import FINDINGS_A_PAGE, Board, leaf, tally
from guardian.page.render import render
from guardian.page.timeline import draw, in_order

OBJECTS_A_PAGE = 100
REVISIONS_A_PAGE = 20
_WELL = ("healthy", "present", "expired")


def release_page(board: Board, release: ReleaseId, query: Mapping[str, str]) -> str | None:
    """None for a release that is neither seen nor remembered."""
    view = board.views.get(release)
    if release not in board.memories and not (view and view.records):
        return None
    story = _story(board, release, view)
    findings = story.report.findings
    hints = {finding.hint for finding in findings}
    objects = sorted(story.objects, key=lambda state: (state.state in _WELL, state.state == "present"))
    return render(
        "release.html",
        board,
        root="../../",
        q="",
        story=story,
        memory=story.memory,
        tally=tally(findings),
        findings=leaf(findings, query.get("findings", ""), FINDINGS_A_PAGE),
        steps=[step for step in story.steps if step not in hints],
        objects=leaf(objects, query.get("objects", ""), OBJECTS_A_PAGE),
        revisions=leaf(story.revisions[::-1], query.get("revisions", ""), REVISIONS_A_PAGE),
        looked=bool(view and view.known),
        drawing=draw(story.memory.trail, story.revisions),
        trail=in_order(story.memory.trail)[::-1],
    )


def no_such_release(board: Board, release: ReleaseId) -> str:
    return render("missing.html", board, root="../../", release=release)


def _story(board: Board, release: ReleaseId, view: ReleaseView | None) -> Story:
    memory = board.memory(release)
    report = replace(
        board.report, releases=(), findings=tuple(f for f in board.report.findings if f.release == release)
    )
    if view is not None:
        return tell(report, memory, view, board.hints)
    objects = tuple(ObjectState(obj.id, "remembered", "") for obj in memory.objects)
    return Story(report, memory, memory.standing, (), objects, ())
