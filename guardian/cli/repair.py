"""guardian repair"""

import sys
import time
from contextlib import suppress

import click

from guardian.cli import options, render
from guardian.cli.session import Session
from guardian.engine.announce import event_subjects
from guardian.engine.gate import Gate, Proposal
from guardian.engine.reconciler import Reconciler
from guardian.kube.identity import who_am_i
from guardian.model.actions import Action
from guardian.model.errors import GuardianError
from guardian.model.notice import Notice
from guardian.model.record import PENDING
from guardian.model.repair import Outcome, RepairRequest
from guardian.model.snapshot import ReleaseView
from guardian.model.text import printable
from guardian.model.times import format_duration
from guardian.notify.events import EventNotifier
from guardian.store.choose import Use

REFUSED = 1


@click.command("repair")
@options.release
@options.option(
    "--action",
    type=click.Choice([action.value for action in Action], case_sensitive=False),
    help="[default: the one that fits]",
)
@options.option("--dry-run", is_flag=True, help="Only show the plan.")
@options.option("-y", "--yes", is_flag=True, help="Do not ask.")
@options.option("--force", is_flag=True, help="Go on despite another manager, a running hook or an older backup.")
@options.option("--outside-namespace", is_flag=True, help="Also touch objects outside the release's namespace.")
@options.option("--volumes", is_flag=True, help="Also create claims again, empty; or let a rollback delete them.")
@options.option("--no-hooks", is_flag=True, help="For finish-uninstall: leave out the chart's hooks.")
@options.shared
def command(session: Session, release: str, action: str | None, dry_run: bool, yes: bool, **permits: bool) -> None:
    """Show a plan to repair a release, ask, and carry it out.

    Exits 0 when done, 1 if the repair was refused or failed, and 2 on an error.
    """
    # A daemon that did not learn of an accepted removal might restore the release.
    accepts = action == Action.FINISH_UNINSTALL and session.state != "none"
    reconciler = session.reconciler(release, use=Use.CHECK if dry_run else Use.AMEND if accepts else Use.REPAIR)
    snapshot = reconciler.reconcile()
    view = reconciler.views[session.the_one(release, reconciler.known(), snapshot.unknown)]
    if not view.complete and snapshot.unknown:
        raise session.blind(snapshot.unknown[0])
    render.say(*render.heading(reconciler.report(), session.api.server), _situation(view))
    gate = Gate(reconciler, None if dry_run else who_am_i(session.api))
    actions = [each for each in Action if each == action] if action else _fitting(view)
    proposals = [gate.propose(view, RepairRequest(each, rule=None, only=None, **permits)) for each in actions]
    for proposal in proposals:
        render.say(*_lines(proposal))
    if len(proposals) > 1:
        raise _refusal("Only you know whether the uninstall was meant. Choose with --action.")
    idle = proposal.plan and not (
        proposal.plan.steps or proposal.plan.left or reconciler.cache.get(view.release).repair
    )
    if idle and action is None:
        raise _refusal("There is nothing to repair.")
    if dry_run:
        click.get_current_context().exit(REFUSED if proposal.holds else 0)
    if not (proposal.holds or yes):
        proposal = _confirmed(gate, proposal)
    outcome = gate.carry_out(proposal, lambda step: click.echo(printable(f"{step} ..."), err=True))
    _leave_an_event(reconciler, proposal, outcome)
    if gate.private and sys.stderr.isatty():
        click.echo("\n".join(map(printable, gate.private.splitlines())), err=True)
    render.say(render.bold(outcome.message, "green" if outcome.result == "done" else "red"))
    click.get_current_context().exit(0 if outcome.result == "done" else REFUSED)


def _fitting(view: ReleaseView) -> list[Action]:
    if view.status == "uninstalling":
        return [Action.RESTORE, Action.FINISH_UNINSTALL]
    if view.status in PENDING:
        return [Action.ROLLBACK if view.last_deployed else Action.UNLOCK]
    return [Action.ROLLBACK if view.status in ("failed", "unknown") else Action.RESTORE]


def _situation(view: ReleaseView) -> str:
    if not view.records:
        return printable(f"{view.release} has no records.")
    line, newest = f"{view.release} is {view.status} at revision {view.revision}.", view.records[-1]
    if view.status in PENDING or view.status == "uninstalling":
        began = newest.created if view.status in PENDING else (view.body and view.body.deleted) or newest.written
        line += f" That began {format_duration(time.time() - (began or 0))} ago, and its Helm may still be at work."
    return printable(line)


def _lines(proposal: Proposal) -> list[str]:
    lines, plan = ["", render.bold(f"Plan: {proposal.request.action}")], proposal.plan
    if plan:
        lines += [printable(f"  Wait for the old {obj} to go") for obj in plan.waits_for]
        lines += [printable(f"  {number}. {step.description}") for number, step in enumerate(plan.steps, 1)]
        lines += [printable(f"  Not restored: {left}") for left in plan.left]
    return [*lines, *(f"  {render.bold('Held:', 'red')} {reason}" for reason in proposal.holds), ""]


def _confirmed(gate: Gate, shown: Proposal) -> Proposal:
    try:
        agreed = click.confirm("Carry it out?", err=True)
    except click.Abort:
        raise _refusal("\nNothing was changed. Without a terminal, pass --yes.") from None
    if not agreed:
        raise _refusal("Nothing was changed.")
    fresh = gate.propose(shown.view, shown.request)
    if not fresh.holds and fresh.plan != shown.plan:
        raise _refusal("The release changed while you read the plan, so nothing was done. Run the command again.")
    return fresh


def _refusal(message: str) -> click.exceptions.Exit:
    render.say(message)
    return click.exceptions.Exit(REFUSED)


def _leave_an_event(reconciler: Reconciler, proposal: Proposal, outcome: Outcome) -> None:
    """Where a daemon uses the store, it tells the receivers and writes the Event."""
    cache = reconciler.cache
    if cache.store.settings is None:
        events = EventNotifier(
            reconciler.collector.api, lambda release: event_subjects(cache.store, cache.get(release))
        )
        with suppress(GuardianError):
            events.send([Notice("repair", proposal.finding, time.time(), (), repair=outcome)])
