"""The front page: findings, then releases."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from guardian.model.finding import Finding
from guardian.model.ids import ReleaseId
from guardian.model.report import Summary
from guardian.page.data import FINDINGS_A_PAGE, PageData, paginate, tally
from guardian.page.render import render

RELEASES_A_PAGE = 100


class Row(NamedTuple):
    summary: Summary
    findings: list[Finding]  # worst first

    def matches(self, words: list[str]) -> bool:
        about = self.summary
        levels = (f"{finding.check} {finding.severity} {finding.state}" for finding in self.findings)
        text = " ".join((str(about.release), about.status, about.chart, about.chart_version, *levels)).casefold()
        return all(word in text for word in words)


def overview(data: PageData, query: Mapping[str, str]) -> str:
    rows, findings = _rows(data), data.report.findings
    search = " ".join(query.get("q", "")[:200].split())
    shown = [row for row in rows if row.matches(search.casefold().split())] if search else rows
    releases = {row.summary.release for row in shown}
    return render(
        "overview.html",
        data,
        root="./",
        q=search,
        tally=tally(findings),
        all_releases=len(rows),
        findings=paginate([f for f in findings if f.release in releases], query.get("findings", ""), FINDINGS_A_PAGE),
        releases=paginate(shown, query.get("releases", ""), RELEASES_A_PAGE),
    )


def _rows(data: PageData) -> list[Row]:
    """Returns a row for each release, including removed ones. Releases with the worst findings come first."""
    findings: dict[ReleaseId, list[Finding]] = defaultdict(list)
    for finding in data.report.findings:
        findings[finding.release].append(finding)
    summaries = {summary.release: summary for summary in data.report.releases}
    gone = (release for release, memory in data.memories.items() if memory.observed.revision)
    order = dict.fromkeys([*findings, *sorted({*summaries, *gone})])
    return [Row(summaries.get(release) or _remembered(data, release), findings[release]) for release in order]


def _remembered(data: PageData, release: ReleaseId) -> Summary:
    memory = data.memory(release)
    status = memory.display_status
    return Summary(
        release,
        memory.observed.revision or 0,
        status,
        memory.observed.chart,
        memory.observed.chart_version,
        len(memory.observed.objects),
    )
