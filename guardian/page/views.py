"""The pages, their templates, and the headers that they are sent with."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.resources import files
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from guardian import __version__
from guardian.core.ids import ReleaseId
from guardian.core.lifecycle import State
from guardian.core.memory import Memory
from guardian.core.text import Passage, counted, printable
from guardian.core.times import format_duration, format_time
from guardian.core.trail import Chart
from guardian.core.view import ReleaseView
from guardian.page.data import FINDINGS_A_PAGE, Details, PageData, Row, card, paginate, silence_of, tally
from guardian.page.explanation import FAULTLESS, Explanation, ObjectState, Revision, dependency_states, explain
from guardian.page.timeline import draw, in_order, is_noticed
from guardian.reconcile.report import summarise
from guardian.rules.sources import nearest

_STYLE, _SCRIPT = (
    (files("guardian.page") / "templates" / name).read_text("utf-8") for name in ("style.css", "live.js")
)
_STYLE_HASH, _SCRIPT_HASH = (base64.b64encode(hashlib.sha256(t.encode()).digest()).decode() for t in (_STYLE, _SCRIPT))
_POLICY = (
    "default-src 'none'",
    f"style-src 'sha256-{_STYLE_HASH}'",
    f"script-src 'sha256-{_SCRIPT_HASH}'",
    "connect-src 'self'",
    "img-src data:",  # the empty icon, without which a browser asks for /favicon.ico
    "form-action 'self'",
    "base-uri 'none'",
    "frame-ancestors 'none'",
)
HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}

_PARAMETERS = "q", "findings", "releases", "objects", "dependencies", "revisions", "deploys"
_TONES = {
    **dict.fromkeys(("deployed", "healthy"), "good"),
    **dict.fromkeys(("vanished", "missing", "failing", "failed", "uninstalling", "orphaned"), "critical"),
    **dict.fromkeys(("superseded", "removed", "uninstalled", "present", "expired", "remembered"), "quiet"),
}
_MOST_SUGGESTED = 10
RELEASES_A_PAGE = 100
OBJECTS_A_PAGE = 100
REVISIONS_A_PAGE = 20


def _shown(value: object) -> object:
    """Makes a value printable. HTML escaping keeps control characters, which can reverse a line or add a command."""
    return value if isinstance(value, Markup) else printable(str(value), 4000)


def _address(release: ReleaseId) -> str:
    return f"releases/{quote(release.namespace, safe='')}/{quote(release.name, safe='')}"


def _page_link(query: Mapping[str, str], name: str, number: int) -> str:
    """Turns one list to another page, and keeps the filter and the pages of the other lists."""
    kept = {key: query[key][:200] for key in _PARAMETERS if query.get(key)}
    return f"?{urlencode({**kept, name: number}, errors='replace')}#{name}"


_environment = Environment(
    loader=PackageLoader("guardian.page"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_shown,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.globals |= {"style": Markup(_STYLE), "script": Markup(_SCRIPT), "version": __version__}
_environment.globals["assets"] = _STYLE_HASH[:8] + _SCRIPT_HASH[:8]
_environment.filters |= {
    "address": _address,
    "counted": counted,
    "duration": format_duration,
    "moment": lambda seconds: format_time(seconds).replace("T", " ").removesuffix("Z"),
    "passages": lambda entry: entry.passages or (Passage(entry.message),),
    "tone": lambda status: _TONES.get(status, "warning"),
}
_environment.tests["noticed"] = is_noticed


def render(template: str, data: PageData, query: Mapping[str, str], **names: object) -> str:
    turn = partial(_page_link, query)
    return _environment.get_template(template).render(data=data, now=data.report.time, turn=turn, **names)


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


def overview(data: PageData, query: Mapping[str, str]) -> str:
    search = " ".join(query.get("q", "")[:200].split())
    rows: Sequence[Row] = data.rows
    findings = data.report.findings
    for word in set(search.casefold().split()):
        rows = [row for row in rows if row.matches(word)]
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
        is_accepted=memory.lifecycle.state is State.ACCEPTED,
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
