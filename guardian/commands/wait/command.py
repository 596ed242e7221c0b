"""guardian wait"""

import click

from guardian.checks.read import stages
from guardian.checks.release.records import RECORD_UNREADABLE, RELEASE_FAILED, RELEASE_UNINSTALLING
from guardian.checks.workloads.rollout import Phase
from guardian.commands import options, render
from guardian.commands.main import ERROR, examples
from guardian.commands.session import Session
from guardian.commands.wait.follow import GRACE, STABLE_FOR, Ending, Goal, Rollout, RolloutTracker, follow_rollout
from guardian.core.fields import Json
from guardian.core.ids import API_VERSION
from guardian.core.memory import Memory
from guardian.core.record import PENDING
from guardian.core.report import object_json
from guardian.core.text import printable, some
from guardian.core.times import format_duration
from guardian.core.view import Scope
from guardian.read.scan import Collector
from guardian.reconcile.judge import judge
from guardian.rules.load import load_rules

_EXIT_CODES = {Ending.SUCCEEDED: 0, Ending.FAILED: 1, Ending.TIMED_OUT: 1, Ending.UNREADABLE: ERROR}
_ON_THE_RECORD = (RELEASE_FAILED, RELEASE_UNINSTALLING, RECORD_UNREADABLE)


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
    collector = Collector(api, Scope((found.namespace,), found.name), stages())
    rollout = follow_rollout(collector, found, tracker, api.clock, timeout, api)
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
