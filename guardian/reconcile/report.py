"""What this process last read of each release, what it could not read, and the report that is built from both."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from guardian.checks.interface import Applies, Question
from guardian.checks.registry import CHECKS, FINDING_TYPES
from guardian.core import ids
from guardian.core.finding import Finding, FindingType, Subject
from guardian.core.guard import Guard
from guardian.core.hints import Hints
from guardian.core.ids import ObjectId, ReleaseId
from guardian.core.memory import Memory
from guardian.core.record import Record
from guardian.core.report import Freshness, Report, Summary
from guardian.core.selector import selects
from guardian.core.text import some
from guardian.core.times import format_time
from guardian.core.view import Gap, ReleaseView, Scope, Unseen
from guardian.rules.decide import deciding_rule, ignores_path, is_protected, silenced_until
from guardian.rules.match import matches_release
from guardian.rules.schema import Rules
from guardian.store.cache import MemoryCache


class Views:
    """The latest view of each release. Only the worker that holds a release writes its entry, so no lock is needed."""

    def __init__(self) -> None:
        self._latest: dict[ReleaseId, ReleaseView] = {}
        self._unread: set[ReleaseId] = set()
        self._blind_spots: dict[ReleaseId, tuple[Gap, ...]] = {}
        # What the last full scan could not read.
        self.failed: tuple[Gap, ...] = ()
        self.skipped: tuple[Gap, ...] = ()

    @property
    def unknown(self) -> tuple[Gap, ...]:
        """Everything that could hide a problem in the whole scope."""
        return self.unknown_for(self._blind_spots)

    def unknown_for(self, releases: Container[ReleaseId]) -> tuple[Gap, ...]:
        """Returns the last scan's failed reads, and the blind spots of these releases. Each read is named once."""
        alike: dict[str, list[Gap]] = defaultdict(list, {gap.what: [gap] for gap in self.failed})
        for release, gaps in sorted(self._blind_spots.copy().items()):
            for gap in gaps if release in releases else ():
                alike[gap.what].append(gap._replace(releases=(release,)))
        return tuple(map(_merged, alike.values()))

    def get(self, release: ReleaseId) -> ReleaseView | None:
        return self._latest.get(release)

    def all(self) -> dict[ReleaseId, ReleaseView]:
        return self._latest.copy()

    def is_outdated(self, release: ReleaseId) -> bool:
        """Whether the last try to read the release failed, so that its view is an earlier one."""
        return release in self._unread

    def put(self, view: ReleaseView, blind_spots: tuple[Gap, ...] = ()) -> None:
        if blind_spots:
            self._blind_spots[view.release] = blind_spots
        else:
            self._blind_spots.pop(view.release, None)
        if view.known:
            self._latest[view.release] = view
            self._unread.discard(view.release)
        else:
            self._latest.setdefault(view.release, view)
            self._unread.add(view.release)

    def drop(self, release: ReleaseId) -> None:
        self._latest.pop(release, None)
        self._blind_spots.pop(release, None)
        self._unread.discard(release)

    def clear(self) -> None:
        self._latest.clear()
        self._unread.clear()
        self._blind_spots.clear()


def _merged(gaps: list[Gap]) -> Gap:
    releases = tuple(dict.fromkeys(release for gap in gaps for release in gap.releases))
    checks = tuple(sorted({check for gap in gaps for check in gap.checks}))
    effect = f", so {some(releases)} cannot be checked for {some(checks, 10)}" if checks else ""
    return gaps[0]._replace(reason=gaps[0].reason + effect, releases=releases, checks=checks)


WHOLE_CLUSTER = "the cluster"


def make_report(
    cache: MemoryCache, views: Views, scope: Scope, hints: Hints, rules: Rules, *, context: str, now: float
) -> Report:
    summaries: list[Summary] = []
    findings: list[Finding] = []
    selected, skipped = set(), {gap.what: gap for gap in views.skipped}
    memories, latest = cache.memories(), views.all()
    for release in sorted(filter(scope.covers, latest.keys() | memories.keys())):
        memory, view = memories.get(release) or Memory(release), latest.get(release)
        if views.is_outdated(release):  # Its labels were not read, so the selector may select it.
            selected.add(release)
        if scope.selector and not selects(
            scope.selector, release_labels(memory, view.records[-1] if view and view.records else None)
        ):
            continue
        selected.add(release)
        if view and view.uncompared:
            skipped.update({each.gap.what: each.gap for each in view.uncompared.values()})
        for finding in memory.findings:
            if views.is_outdated(release) or not _was_read(finding, view):
                finding = _unconfirmed(finding, hints)
            findings.append(finding)
        if view.records if view else memory.observed.has_records:
            summaries.append(summarise(memory, view, rules, now))
    unknown = (*views.unknown_for(selected), *_unreadable_records(findings))
    for gap in unknown:
        skipped.pop(gap.what, None)
    return Report(
        context,
        now,
        store=cache.store.name,
        remembers_since=cache.store.since,
        releases=tuple(summaries),
        findings=tuple(sorted(findings, key=lambda finding: finding.urgency)),
        unknown=unknown,
        skipped=tuple(skipped.values()),
        cluster=hints.cluster,
    )


def _unreadable_records(findings: list[Finding]) -> list[Gap]:
    """The finding may be silenced, or too mild to fail a check, while it hides a critical one."""
    return [
        Gap(f"the objects of {each.release}", "its record cannot be read", releases=(each.release,))
        for each in findings
        if each.check.hides_objects
    ]


def as_guarded(report: Report, guard: Guard, guarded: tuple[str, ...] = ()) -> Report:
    """Returns the report, in which the rules protect a release only while a daemon's webhook is reached.

    `guarded` are that daemon's namespaces, unless it guards all.
    """
    releases = (
        replace(each, protected=Scope(guarded).covers(each.release) and guard.protects(each.release))
        if each.protected
        else each
        for each in report.releases
    )
    return replace(report, releases=tuple(releases))


def as_remembered(report: Report, freshness: Freshness, hints: Hints) -> Report:
    """Returns a daemon's report, marked as incomplete unless this replica has a current view of the cluster."""
    if freshness.is_current and not freshness.standby:
        return report
    if freshness.is_current:
        why = f"this replica is a standby; this is what the leader, {freshness.leader}, has saved"
    else:
        known = f"was known at {format_time(freshness.as_of)}" if freshness.as_of else "is remembered"
        why = f"{freshness.problem}; this is what {known}"
    findings = tuple(_unconfirmed(each, hints) if each.confirmed else each for each in report.findings)
    # The gaps of this replica's last scan say nothing once another replica leads.
    gaps = () if freshness.standby else report.unknown
    return replace(report, findings=findings, unknown=(*gaps, Gap(WHOLE_CLUSTER, why)))


def _unconfirmed(finding: Finding, hints: Hints) -> Finding:
    """The finding's own hint could undo whatever has fixed the release since."""
    return replace(finding, confirmed=False, hint=hints.guardian("explain", finding.release))


def release_labels(memory: Memory, newest: Record | None) -> dict[str, str]:
    """Returns the labels that -l selects by."""
    own = (newest.labels if newest else None) or memory.observed.labels
    return {**own, "name": memory.release.name, "status": memory.observed.status or (newest.status if newest else "")}


def _was_read(finding: Finding, view: ReleaseView | None) -> bool:
    unread = Unseen.UNKNOWN, Unseen.SKIPPED
    return view is not None and (finding.object is None or view.lookup(finding.object) not in unread)


def summarise(memory: Memory, view: ReleaseView | None, rules: Rules, now: float) -> Summary:
    """Returns a release's row. Where the view has no records, the row says what is remembered."""
    observed, read = memory.observed, view if view and view.records else None
    return Summary(
        memory.release,
        (read.revision if read else observed.revision) or 0,
        read.status if read else memory.display_status,
        observed.chart,
        observed.chart_version,
        len(read.declared if read else observed.objects),
        observed.app_version,
        protected=bool(rules.protect) and is_protected(rules, memory),
        backup_revision=memory.backup.revision if memory.backup else None,
        silenced_until=silenced_until(rules, memory, now),
    )


def blind_spots(view: ReleaseView, memory: Memory, rules: Rules, unread: Sequence[Gap]) -> tuple[Gap, ...]:
    """Returns the gaps that leave the view incomplete, and those among `unread` that a check needs."""
    gaps: list[Gap] = []
    if not view.complete:
        gaps += view.gaps or [Gap(f"the release {view.release}", "it changed while it was read; try again")]
    for obj, (gap, path, _) in view.uncompared.items():
        is_reported = any(_reports(rules, memory, check, obj) for check in gap.checks)
        if is_reported and not (path and ignores_path(rules, memory, obj, path)):
            gaps.append(gap)
    for question in _open_questions(view, memory, rules) if unread and view.known else ():
        checks = tuple(c for c in question.checks if _reports(rules, memory, c, question.object, question.cause))
        gaps += [
            gap._replace(checks=checks)
            for gap in unread
            if checks and gap.read and gap.read.kind in question.kinds
            if gap.read.namespace in (None, question.namespace)
        ]
    return tuple(dict.fromkeys(gaps))


def _reports(rules: Rules, memory: Memory, check: FindingType, obj: ObjectId | None, cause: str | None = None) -> bool:
    """Whether the rules would report some finding of this check on this object."""
    findings = (
        Finding(check, memory.release, "", "", 0, 0, object=obj, cause=each, down=down)
        for each in ([cause] if cause else [None, *check.causes])
        for down in (False, True)
    )
    return any(not deciding_rule(rules, finding, memory).ignore for finding in findings)


def _open_questions(view: ReleaseView, memory: Memory, rules: Rules) -> Iterator[Question]:
    is_present = view.is_present and not memory.lifecycle.removal
    for check in CHECKS:
        if is_present or check.applies is Applies.ALWAYS:
            yield from check.open_questions(view, memory)
    if is_present and memory.observed.namespace_labels is None:
        yield from _about_namespace_labels(memory, rules)


def _about_namespace_labels(memory: Memory, rules: Rules) -> Iterator[Question]:
    """A rule that selects namespaces by their labels may make a finding fire that would otherwise pass."""
    for rule in rules.rules:
        if rule.ignore or rule.match is None or rule.match.namespace_selector is None:
            continue
        if matches_release(rule.match.model_copy(update={"namespace_selector": None}), memory):
            checks = rule.check or [check for check in FINDING_TYPES if check.subject is not Subject.GUARDIAN]
            yield Question(checks, None, [ids.NAMESPACE], memory.release.namespace)
