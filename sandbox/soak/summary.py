"""The counts, by kind of operation, by kind of fault and by check."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from statistics import median

from guardian.checks.registry import FINDING_TYPES
from sandbox.soak.faults import KINDS
from sandbox.soak.oracle import Incident, Journal, ReceivedNotice, SoakError, SoakResult, Span, by_namespace

HEADINGS = "missed", "false alarms", "wrong repairs", "claims deleted", "false exit 0"
# The check on broken references has no finding of its own, so it is counted by its cause.
_BROKEN_REFERENCE = "a broken reference"
CHECKS = (*sorted(check.name for check in FINDING_TYPES), _BROKEN_REFERENCE)


def summary(journal: Journal, notices: Sequence[ReceivedNotice], verdict: SoakResult) -> Iterator[str]:
    columns = verdict.columns

    def table(title: str, spans: Sequence[Span], kind_of: Callable[[SoakError], str]) -> Iterator[str]:
        counts = [Counter(span.kind for span in spans), *(Counter(map(kind_of, column)) for column in columns)]
        yield _row(title, "times", *HEADINGS)
        for kind in sorted(set().union(*counts)):
            yield _row(kind, *(count[kind] for count in counts))
        yield _row("all", len(spans), *verdict.counts)
        yield ""

    def last_fault(mistake: SoakError) -> str:
        return next((fault.kind for fault in reversed(journal.faults) if fault.began <= mistake.time), "none")

    yield from table("operation", journal.operations, lambda m: m.operation.kind if m.operation else "none")
    yield from table("latest fault", journal.faults, last_fault)
    yield from _checks(journal, notices)
    if unused := sorted(set(KINDS) - {fault.kind for fault in journal.faults}):
        yield f"the run ended before these faults had a turn: {', '.join(unused)}"
    if delays := [max(notice.arrived - incident.due, 0) for incident, notice in _told(journal, notices)]:
        yield f"{len(delays)} incidents told after {median(delays):.1f}s (median), {max(delays):.1f}s (longest)"
    repairs = Counter(f"{notice.action} {notice.result}" for notice in notices if notice.action)
    yield f"repair notices: {', '.join(f'{times} {what}' for what, times in sorted(repairs.items())) or 'none'}"
    answers = Counter(f"{a.command} exited {a.code}" for operation in journal.operations for a in operation.answers)
    yield f"asked during a problem: {', '.join(f'{what} {times} times' for what, times in sorted(answers.items()))}"
    for heading, column in zip(HEADINGS, columns, strict=True):
        for mistake in column:
            where = f"{o.kind} of {o.namespace}/{o.release}" if (o := mistake.operation) else "no operation"
            yield f"{heading}: at {mistake.time:.2f}, {where}: {mistake.text}"


def _checks(journal: Journal, notices: Sequence[ReceivedNotice]) -> Iterator[str]:
    """Yields how often each check was provoked and told. A check that was only tolerated counts as neither."""
    provoked, told = provoked_checks(journal), Counter(_name(incident) for incident, _ in _told(journal, notices))
    yield _row("check", "provoked", "told")
    for check in CHECKS:
        yield _row(check, provoked[check], told[check])
    yield _row("all", provoked.total(), told.total())
    yield ""
    if unused := [check for check in CHECKS if not provoked[check]]:
        yield f"the run ended before these checks had a turn: {', '.join(unused)}"


def provoked_checks(journal: Journal) -> Counter[str]:
    return Counter(_name(incident) for operation in journal.operations for incident in operation.incidents)


def _name(incident: Incident) -> str:
    return _BROKEN_REFERENCE if incident.cause == "reference" else incident.check


def _told(journal: Journal, notices: Sequence[ReceivedNotice]) -> Iterator[tuple[Incident, ReceivedNotice]]:
    for part, own in by_namespace(journal, notices):
        for operation in part.operations:
            for incident in operation.incidents:
                if notice := operation.first_notice(own, "firing", incident):
                    yield incident, notice


def _row(name: str, *cells: object) -> str:
    return f"{name:26}" + "".join(f"{cell!s:>15}" for cell in cells)
