"""What a daemon would hold, made up."""

from guardian.detect.hints import Hints
from guardian.model.checks import Check
from guardian.model.finding import Finding, Severity
from guardian.model.ids import ObjectId, ReleaseId
from guardian.model.memory import Memory
from guardian.model.observed import Observed
from guardian.model.report import Report, Summary
from guardian.model.snapshot import Gap
from guardian.page.data import PageData

NOW = 1_800_000_000.0


def release(number: int) -> ReleaseId:
    return ReleaseId("shop", f"web-{number:04}")


def missing(of: ReleaseId, name: str = "web") -> Finding:
    obj = ObjectId("", "Service", of.namespace, name)
    message, hint = f"{obj} is missing.", f"guardian repair {of.name}"
    return Finding(
        Check.OBJECT_MISSING, of, message, hint, NOW, NOW, 1, obj, severity=Severity.CRITICAL, state="firing"
    )


def fleet(releases: int, broken: int = 0) -> list[Memory]:
    return [
        Memory(
            release(n),
            Observed(revision=1, status="deployed", has_records=True),
            findings=(missing(release(n)),) * (n < broken),
        )
        for n in range(releases)
    ]


def page_data(memories: list[Memory], *, unknown: tuple[Gap, ...] = (), scanned: float = NOW) -> PageData:
    summaries = tuple(
        Summary(m.release, 1, m.observed.status, "web", "1.0.0", 5) for m in memories if m.observed.has_records
    )
    findings = tuple(finding for memory in memories for finding in memory.findings)
    report = Report("prod", NOW, "none", None, summaries, findings, unknown)
    return PageData(
        report, {m.release: m for m in memories}, {}, Hints(), "api.example", (), scanned, 60, standby=False
    )
