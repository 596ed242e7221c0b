"""What a daemon would hold, made up."""

from guardian.checks.objects import OBJECT_MISSING
from guardian.core.finding import Finding, Severity
from guardian.core.guard import Guard
from guardian.core.hints import Hints
from guardian.core.ids import ObjectId, ReleaseId
from guardian.core.lifecycle import Observed
from guardian.core.memory import Memory
from guardian.core.report import Freshness, Report
from guardian.core.view import Gap
from guardian.page.data import PageData, rows_of
from guardian.reconcile.report import as_remembered, summarise
from guardian.rules.load import load_rules

NOW = 1_800_000_000.0


def release(number: int) -> ReleaseId:
    return ReleaseId("shop", f"web-{number:04}")


def missing(of: ReleaseId, name: str = "web") -> Finding:
    obj = ObjectId("", "Service", of.namespace, name)
    message, hint = f"{obj} is missing.", f"guardian repair {of.name}"
    return Finding(
        OBJECT_MISSING, of, message, hint, NOW, NOW, 1, obj, hint_permits=(), severity=Severity.CRITICAL, state="firing"
    )


def fleet(releases: int, broken: int = 0) -> list[Memory]:
    return [
        Memory(
            release(n),
            Observed(revision=1, status="deployed", has_records=True, chart="redis", chart_version=f"19.0.{n}"),
            findings=(missing(release(n)),) * (n < broken),
        )
        for n in range(releases)
    ]


CURRENT = Freshness(as_of=NOW)


def page_data(
    memories: list[Memory], *, unknown: tuple[Gap, ...] = (), freshness=CURRENT, rules=None, limit_holds=()
) -> PageData:
    rules, by_release = rules or load_rules(None), {memory.release: memory for memory in memories}
    summaries = tuple(summarise(memory, None, rules, NOW) for memory in memories if memory.observed.has_records)
    findings = tuple(finding for memory in memories for finding in memory.findings)
    report = as_remembered(Report("prod", NOW, "none", None, summaries, findings, unknown), freshness, Hints())
    rows = rows_of(report, by_release, rules, Guard())
    return PageData(
        report,
        rows,
        by_release,
        {},
        rules,
        Hints(),
        "api.example",
        (),
        NOW,
        freshness,
        Guard(),
        lambda memory: limit_holds,
    )
