"""The front page: findings, then releases."""

from collections.abc import Mapping, Sequence

from guardian.page.cards import card
from guardian.page.data import FINDINGS_A_PAGE, PageData, Row, paginate, tally
from guardian.page.render import render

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
