"""The data that the pages are rendered from."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from guardian.detect.hints import Hints
from guardian.model.finding import Finding, Severity
from guardian.model.ids import ReleaseId
from guardian.model.memory import Memory
from guardian.model.report import Report
from guardian.model.snapshot import ReleaseView

T = TypeVar("T")
FINDINGS_A_PAGE = 50


@dataclass(frozen=True, slots=True)
class PageData:
    report: Report
    memories: Mapping[ReleaseId, Memory]
    views: Mapping[ReleaseId, ReleaseView]  # none on a standby
    hints: Hints
    server: str
    namespaces: tuple[str, ...]
    last_scan_at: float | None
    interval: float
    standby: bool

    @property
    def overdue(self) -> bool:
        """Whether the next scan is late. The extra minute keeps a long scan from counting as a stopped one."""
        if self.standby or self.last_scan_at is None:
            return False
        return self.report.time - self.last_scan_at > 3 * self.interval + 60

    @property
    def complete(self) -> bool:
        return not self.report.unknown and not self.overdue

    def memory(self, release: ReleaseId) -> Memory:
        return self.memories.get(release) or Memory(release)


@dataclass(frozen=True, slots=True)
class Page(Generic[T]):
    """One page of a long list."""

    items: Sequence[T]
    number: int
    before: int
    total: int

    @property
    def through(self) -> int:
        return self.before + len(self.items)


def paginate(items: Sequence[T], requested: str, size: int) -> Page[T]:
    """Returns the requested page. A number past the end gives the last page, because the list may have shrunk."""
    number = int(requested) if requested.isdecimal() and len(requested) < 10 else 1
    number = max(1, min(number, -(-len(items) // size)))
    before = (number - 1) * size
    return Page(items[before : before + size], number, before, len(items))


def tally(findings: Sequence[Finding]) -> dict[str, int]:
    """Returns the number of findings at each level, worst first."""
    counts = Counter(finding.level for finding in findings)
    return {name: counts[name] for name in (*map(str, reversed(Severity)), "waiting", "silenced") if counts[name]}
