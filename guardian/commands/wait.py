"""guardian wait: follows a release's rollout, read after read, until it has succeeded or cannot."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import click

from guardian.checks.read import stages
from guardian.checks.records import RECORD_UNREADABLE, RELEASE_FAILED, RELEASE_UNINSTALLING
from guardian.checks.workloads.read import PODS
from guardian.checks.workloads.rollout import JobEnd, ObjectProgress, Phase, Traces, rollout_progress
from guardian.commands import options, render
from guardian.commands.main import ERROR, examples
from guardian.commands.session import Session
from guardian.core.fields import Json, number, text
from guardian.core.hints import Hints
from guardian.core.ids import API_VERSION, JOB, POD, ObjectId, ReleaseId
from guardian.core.memory import Memory
from guardian.core.record import PENDING
from guardian.core.report import object_json
from guardian.core.text import printable, some
from guardian.core.times import format_duration
from guardian.core.view import Gap, LiveObject, ReleaseView, Scope, Unseen, is_gone
from guardian.health.pods import last_restart, read_event
from guardian.kube.api import EVENTS, Api, named
from guardian.read.reader import Reader
from guardian.read.scan import Collector
from guardian.reconcile.judge import judge
from guardian.rules.load import load_rules

# The reasons of the last Event that Kubernetes writes for a Job.
_FAILURES = (
    "BackoffLimitExceeded",
    "DeadlineExceeded",
    "PodFailurePolicy",
    "FailedIndexes",
    "MaxFailedIndexesExceeded",
)
_ENDS = {"Completed": JobEnd.COMPLETED} | dict.fromkeys(_FAILURES, JobEnd.FAILED)
GRACE = 30
STABLE_FOR = 10  # A container without a readiness probe is Ready until its first crash.
_POLL = 1
_SETTLE, _SETTLE_AFTER_A_FAULT = 2, 10  # Controllers take a moment to react to a deploy, and a fault may come back.
_ON_THE_RECORD = (RELEASE_FAILED, RELEASE_UNINSTALLING, RECORD_UNREADABLE)


def read_traces(reader: Reader, view: ReleaseView, *, restarts: bool) -> Traces:
    traces = Traces({}, {})
    for obj in (*view.declared, *view.operated) if view.status == "deployed" else ():
        seen = view.lookup(obj)
        if seen is Unseen.ABSENT and obj.type == JOB:
            traces.jobs[obj] = _job_end(reader, obj)
        health = seen.health if isinstance(seen, LiveObject) else None
        if restarts and health and health.unprobed and health.is_current and (health.selector or obj.type == POD):
            fields = "" if health.selector else named(obj.name)
            times = reader.read(PODS, obj.namespace, last_restart, labels=health.selector, fields=fields, whole=True)
            traces.restarts[obj] = None if isinstance(times, Unseen) else max(times, default=0)
    return traces


def _job_end(reader: Reader, job: ObjectId) -> JobEnd:
    """Each deploy may run a Job of this name, so only the Events of the newest one count."""

    def digest(event: Json) -> tuple[float, int, str, str]:
        read, version = read_event(event), number(event, "metadata", "resourceVersion") or 0
        return read.last, version, text(event, "involvedObject", "uid"), read.reason

    fields = f"involvedObject.kind=Job,involvedObject.name={job.name}"
    events = reader.read(EVENTS, job.namespace, digest, fields=fields, whole=True)
    if isinstance(events, Unseen):
        return JobEnd.UNREAD
    ends = (_ENDS[reason] for _, _, uid, reason in events if reason in _ENDS and uid == max(events)[2])
    return next(ends, JobEnd.UNTOLD)


class Ending(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    TIMED_OUT = "timed-out"
    UNREADABLE = "unreadable"  # A read is forbidden, or failed until the time was up.


_EXIT_CODES = {Ending.SUCCEEDED: 0, Ending.FAILED: 1, Ending.TIMED_OUT: 1, Ending.UNREADABLE: ERROR}


class Goal(NamedTuple):
    """What a deploy must achieve. Without a goal, it is enough that the release runs, even if by a rollback."""

    revision: int | None = None
    stable_for: float = STABLE_FOR


@dataclass(frozen=True, slots=True)
class Rollout:
    ending: Ending
    view: ReleaseView
    objects: tuple[ObjectProgress, ...] = ()
    blamed: tuple[ObjectProgress, ...] = ()
    replaced_revision: int | None = None  # the revision that was waited for, if another has taken its place
    gaps: tuple[Gap, ...] = ()


class RolloutTracker:
    """Judges one read after another. It reads no clock, so that a test can choose the times."""

    def __init__(
        self,
        hints: Hints,
        grace: float = GRACE,
        show: Callable[[str], None] = lambda line: None,
        goal: Goal | None = None,
    ) -> None:
        self._hints, self._grace, self._show, self.is_a_gate = hints, grace, show, goal is not None
        self.goal = goal or Goal(stable_for=_SETTLE)
        self._followed: list[str] = []  # the UIDs of the records that have been the newest
        self._faults: dict[tuple[ObjectId, str], float] = {}  # when each pod or object was first seen failing
        self._well_since: dict[ObjectId | ReleaseId, float | None] = {}  # None while it is not well
        self._completed: set[ObjectId] = set()
        self._shown: dict[object, str] = {}

    def observe(
        self, view: ReleaseView, gaps: tuple[Gap, ...], now: float, *, time_is_up: bool, traces: Traces | None = None
    ) -> Rollout | None:
        """Returns how the rollout has ended, or None if it goes on."""
        if view.known and view.records and view.records[-1].revision < (self.goal.revision or 0):
            self._say(view.release, f"Revision {self.goal.revision} of {view.release} does not exist yet")
            return Rollout(Ending.TIMED_OUT, view) if time_is_up else None
        if view.known and (ended := self._judge_records(view)):
            return ended
        progress = self._progress(view, traces or Traces({}, {}), now) if view.known else ()
        for each in progress:
            self._say(each.object, f"{each.object} {each.text}")
        if failed := tuple(each for each in progress if self._has_failed(each, now)):
            return Rollout(Ending.FAILED, view, progress, failed)
        waiting = tuple(each for each in progress if each.phase not in (Phase.CURRENT, Phase.UNCHECKED))
        is_unread = not view.known or any(each.phase is Phase.UNREAD for each in waiting)
        for gap in gaps if is_unread else ():
            self._say(gap.what, f"Cannot read {gap.what}: {gap.reason}")
        is_final = view.known and all(gap.is_forbidden for gap in gaps)  # Waiting grants no rights.
        if is_unread and gaps and (time_is_up or is_final):
            return Rollout(Ending.UNREADABLE, view, progress, waiting, gaps=gaps)
        if view.known and view.status == "deployed":
            deployed_for = now - self._since(view.release, view.records[-1].written, now)
            if not waiting and deployed_for >= min(_SETTLE, self.goal.stable_for):
                return Rollout(Ending.SUCCEEDED, view, progress)
        return Rollout(Ending.TIMED_OUT, view, progress, waiting) if time_is_up else None

    def _judge_records(self, view: ReleaseView) -> Rollout | None:
        if replaced := self._replaced_revision(view):
            return Rollout(Ending.FAILED, view, replaced_revision=replaced)
        if view.status not in (*PENDING, "deployed") or is_gone(view.namespace) or (view.body and view.body.problem):
            return Rollout(Ending.FAILED, view)
        if view.records[-1].uid not in self._followed:
            self._followed.append(view.records[-1].uid)
            self._faults, self._well_since, self._completed = {}, {}, set()
        self._say(view.release, f"Revision {view.revision} of {view.release} is {view.status}")
        return None

    def _replaced_revision(self, view: ReleaseView) -> int | None:
        """Under --atomic, a failed revision is the newest only for a moment, and then its rollback succeeds."""
        if self.goal.revision:
            return self.goal.revision if view.records and view.revision != self.goal.revision else None
        is_rollback = self.is_a_gate and view.body is not None and view.body.rollback
        for record in view.records[:-1]:
            was_followed = record.uid in self._followed
            if was_followed and record.status == "failed":
                return record.revision
            if is_rollback and record is view.records[-2] and (was_followed or record.status in ("failed", *PENDING)):
                return record.revision
        return None

    def _progress(self, view: ReleaseView, traces: Traces, now: float) -> tuple[ObjectProgress, ...]:
        traces = traces._replace(
            jobs=traces.jobs | dict.fromkeys(self._completed & traces.jobs.keys(), JobEnd.COMPLETED)
        )
        found = {each.object: each for each in rollout_progress(view, traces, self._hints, now)}
        return tuple(self._if_stable(each, traces.restarts.get(obj) or 0, now) for obj, each in found.items())

    def _if_stable(self, progress: ObjectProgress, restarted: float, now: float) -> ObjectProgress:
        """A workload counts as current only once it has stayed so for a while."""
        obj, health = progress.object, progress.health
        if health is None:
            if progress.phase is not Phase.UNREAD:
                self._well_since[obj] = None
            return progress
        if health.finished:
            self._completed.add(obj)
            return progress
        needed = self.goal.stable_for if health.unprobed else min(_SETTLE, self.goal.stable_for)
        if any(faulty == obj for faulty, _ in self._faults):
            needed = max(needed, min(_SETTLE_AFTER_A_FAULT, self._grace))
        if not needed or now - max(self._since(obj, health.changed, now), restarted) >= needed:
            return progress
        why = ", as a container has no readiness probe" if health.unprobed else ""
        text = f"{progress.text}, and must stay so for {format_duration(needed)}{why}"
        return progress._replace(phase=Phase.PROGRESSING, text=text)

    def _since(self, subject: ObjectId | ReleaseId, changed: float | None, now: float) -> float:
        """What is well at first sight has been so since its last change, whose time is cut to a whole second."""
        began = min(changed + 1, now) if changed and subject not in self._well_since else now
        since = self._well_since[subject] = self._well_since.get(subject) or began
        return since

    def _has_failed(self, progress: ObjectProgress, now: float) -> bool:
        """A fault's time counts from when it was first seen, since a crash loop shows only between restarts."""
        if progress.phase is Phase.FAILING:
            return now - self._faults.setdefault((progress.object, progress.pod), now) >= self._grace
        return progress.phase is Phase.FAILED

    def _say(self, subject: object, line: str) -> None:
        if self._shown.get(subject) != line:
            self._shown[subject] = line
            self._show(printable(line))


def follow_rollout(api: Api, release: ReleaseId, tracker: RolloutTracker, timeout: float) -> Rollout:
    """Reads the release once a second, and for a gate its traces too. It uses no memory and writes nothing."""
    collector, clock = Collector(api, Scope((release.namespace,), release.name), stages()), api.clock
    deadline = clock.monotonic() + timeout
    while True:
        time_is_up = clock.monotonic() >= deadline
        snapshot = collector.collect({}, (), [release], {})
        view = snapshot.views.get(release) or ReleaseView(release)
        gaps = (*snapshot.unknown, *snapshot.skipped) if view.known else snapshot.unknown
        traces = None
        if tracker.is_a_gate and view.known:
            reader = Reader(api, collector.scope)
            traces = read_traces(reader, view, restarts=tracker.goal.stable_for > 0)
            gaps = (*reader.unknown.values(), *reader.skipped.values(), *gaps)
        if rollout := tracker.observe(view, gaps, clock.now(), time_is_up=time_is_up, traces=traces):
            return rollout
        time.sleep(max(min(_POLL, deadline - clock.monotonic()), 0))


@click.command("wait", epilog=examples("wait shop -n prod", "wait shop -n prod --revision 8 --timeout 15m --grace 2m"))
@options.release
@options.option("--timeout", default="5m", callback=options.duration, help="How long the rollout may take.")
@options.option(
    "--grace",
    default=f"{GRACE}s",
    callback=options.duration,
    help="How long a fault that may end by itself, such as a crash loop, may last.",
)
@options.option(
    "--stable-for",
    default=f"{STABLE_FOR}s",
    callback=options.duration,
    help="How long a container with no readiness probe must stay up.",
)
@options.option(
    "--revision",
    type=click.IntRange(min=1),
    metavar="N",
    help="The revision that must roll out. Name it to accept a rollback of a failed upgrade. [default: the newest]",
)
@options.output
@options.shared_except("rules", "state", "cluster-name")
def command(
    session: Session, release: str, timeout: float, grace: float, stable_for: float, revision: int | None, output: str
) -> None:
    """Wait until a release has rolled out, or cannot.

    Exits 0 once the newest revision is deployed and every workload has rolled out, and names what it could not check.
    Exits 1 with the diagnosis as soon as a workload cannot recover or the deploy is rolled back, or at the timeout.
    Exits 2 if the release cannot be read.
    """
    recorded, gaps = session.recorded_releases()
    found, api = session.find_release(release, recorded, gaps), session.api
    goal = Goal(revision, stable_for)
    tracker = RolloutTracker(session.hints, grace, lambda line: click.echo(line, err=True), goal)
    rollout = follow_rollout(api, found, tracker, timeout)
    verdict = printable(_verdict(rollout, goal, timeout))
    if output == "table":
        colour = "green" if rollout.ending is Ending.SUCCEEDED else "red"
        render.say(*_diagnosis(session, rollout), render.bold(verdict, colour))
    else:
        render.dump({"apiVersion": API_VERSION, "context": api.login.context} | _json(rollout, verdict), output)
    click.get_current_context().exit(_EXIT_CODES[rollout.ending])


def _diagnosis(session: Session, rollout: Rollout) -> list[str]:
    lines, view, now = [], rollout.view, session.api.clock.now()
    if rollout.ending is Ending.FAILED and not rollout.blamed and not rollout.replaced_revision:
        # The gate goes by no rules, so the defaults word what is wrong with the record.
        memory = judge(Memory(view.release), view, load_rules(None), session.hints, now)
        for finding in memory.findings if memory else ():
            if finding.check in _ON_THE_RECORD:
                lines += render.advice_lines(finding.message, finding.hint)
    for each in rollout.blamed:
        lines += render.advice_lines(f"{each.object} {each.text}. {each.advice}".rstrip(), each.hint)
    return lines


def _verdict(rollout: Rollout, goal: Goal, timeout: float) -> str:
    view = rollout.view
    subject = f"Revision {view.revision} of {view.release}" if view.records else str(view.release)
    is_rollback = view.body is not None and view.body.rollback
    if rollout.ending is Ending.SUCCEEDED:
        unchecked = [each.object for each in rollout.objects if each.phase is Phase.UNCHECKED]
        rest = f" Unchecked: {some(unchecked, 5)}." if unchecked else ""
        return f"{subject} is deployed{', by a rollback,' if is_rollback else ''} and has rolled out.{rest}"
    if rollout.ending is Ending.UNREADABLE:
        gap = rollout.gaps[0]
        return f"Cannot tell whether {view.release} has rolled out: cannot read {gap.what}: {gap.reason}."
    if rollout.ending is Ending.TIMED_OUT:
        after = f"after {format_duration(timeout)}"
        if view.records and view.records[-1].revision < (goal.revision or 0):
            return f"Revision {goal.revision} of {view.release} does not exist {after}; the newest is {view.revision}."
        if view.known and view.status == "deployed" and not rollout.blamed:
            return f"{subject} was deployed only a moment ago, which is too soon to tell."
        state = "" if view.status in ("deployed", "") else f", and is still {view.status}"
        return f"{subject} has not rolled out {after}{state}."
    if replaced := rollout.replaced_revision:
        failed = any(each.revision == replaced and each.status in ("failed", *PENDING) for each in view.records)
        verdict = f"Revision {replaced} of {view.release} {'failed' if failed else 'is not the newest'}, and revision"
        if is_rollback:
            return f"{verdict} {view.revision} is a rollback. To wait for that, add --revision {view.revision}."
        return f"{verdict} {view.revision} followed."
    return f"{subject} is {view.status}, and cannot roll out." if view.records else f"{subject} was removed."


def _json(rollout: Rollout, verdict: str) -> Json:
    return {
        "namespace": rollout.view.release.namespace,
        "release": rollout.view.release.name,
        "revision": rollout.view.revision,
        "result": rollout.ending.value,
        "message": verdict,
        "objects": [
            {
                "object": object_json(each.object),
                "state": each.phase.value,
                "message": printable(f"{each.object} {each.text}. {each.advice}".rstrip()),
                "hint": each.hint or None,
            }
            for each in rollout.objects
        ],
        "unknown": [{"what": gap.what, "reason": gap.reason} for gap in rollout.gaps],
    }
