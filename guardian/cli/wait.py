"""guardian wait"""

import click

from guardian.cli import ERROR, examples, options, render
from guardian.cli.session import Session
from guardian.collect.scan import Collector
from guardian.engine.judge import judge
from guardian.engine.rollout import GRACE, Ending, Rollout, RolloutTracker, follow_rollout
from guardian.model.checks import Check
from guardian.model.memory import Memory
from guardian.model.snapshot import Scope
from guardian.model.text import printable
from guardian.model.times import format_duration
from guardian.rules.load import load_rules

_EXIT_CODES = {Ending.SUCCEEDED: 0, Ending.FAILED: 1, Ending.TIMED_OUT: 1, Ending.UNREADABLE: ERROR}
_ON_THE_RECORD = (Check.RELEASE_FAILED, Check.RELEASE_UNINSTALLING, Check.RECORD_UNREADABLE)


@click.command("wait", epilog=examples("wait shop -n prod", "wait shop -n prod --timeout 15m --grace 2m"))
@options.release
@options.option("--timeout", default="5m", callback=options.duration, help="How long the rollout may take.")
@options.option(
    "--grace",
    default=f"{GRACE}s",
    callback=options.duration,
    help="How long a fault that may end by itself, such as a crash loop, may last.",
)
@options.shared
def command(session: Session, release: str, timeout: float, grace: float) -> None:
    """Wait until a release has rolled out, or cannot.

    Exits 0 once the newest revision is deployed and every workload has rolled out. Exits 1 with the diagnosis as
    soon as one cannot recover, or at the timeout. Exits 2 if the release cannot be read.
    """
    recorded, gaps = session.recorded_releases()
    found, api = session.find_release(release, recorded, gaps), session.api
    tracker = RolloutTracker(session.hints, grace, show=lambda line: click.echo(line, err=True))
    collector = Collector(api, Scope((found.namespace,), found.name))
    rollout = follow_rollout(collector, found, tracker, api.clock, timeout)
    render.say(*_diagnosis(session, rollout), _verdict(rollout, timeout))
    click.get_current_context().exit(_EXIT_CODES[rollout.ending])


def _diagnosis(session: Session, rollout: Rollout) -> list[str]:
    lines, view, now = [], rollout.view, session.api.clock.now()
    if rollout.ending is Ending.FAILED and not rollout.blamed and not rollout.failed_revision:
        # The gate goes by no rules, so the defaults word what is wrong with the record.
        memory = judge(Memory(view.release), view, load_rules(None), session.hints, now)
        for finding in memory.findings if memory else ():
            if finding.check in _ON_THE_RECORD:
                lines += render.advice_lines(finding.message, finding.hint)
    for each in rollout.blamed:
        lines += render.advice_lines(f"{each.object} {each.text}. {each.advice}".rstrip(), each.hint)
    return lines


def _verdict(rollout: Rollout, timeout: float) -> str:
    view = rollout.view
    subject = f"Revision {view.revision} of {view.release}" if view.records else str(view.release)
    if rollout.ending is Ending.SUCCEEDED:
        how = ", by a rollback," if view.body and view.body.rollback else ""
        return render.bold(f"{subject} is deployed{how} and has rolled out.", "green")
    if rollout.ending is Ending.UNREADABLE:
        gap = rollout.gaps[0]
        verdict = f"Cannot tell whether {view.release} has rolled out: cannot read {gap.what}: {gap.reason}."
    elif rollout.ending is Ending.TIMED_OUT:
        state = "" if view.status in ("deployed", "") else f", and is still {view.status}"
        verdict = f"{subject} has not rolled out after {format_duration(timeout)}{state}."
    elif rollout.failed_revision:
        verdict = f"Revision {rollout.failed_revision} of {view.release} failed, and revision {view.revision} followed."
    elif not view.records:
        verdict = f"{subject} was removed."
    else:
        verdict = f"{subject} is {view.status}, and cannot roll out."
    return render.bold(printable(verdict), "red")
