"""guardian repair"""

import sys
from contextlib import suppress

import click

from guardian.cli import options, render
from guardian.cli.session import Session
from guardian.engine.announce import event_subjects
from guardian.engine.choose import ByHand, Candidate, choose_repair
from guardian.engine.gate import Gate, Proposal
from guardian.kube.api import Api
from guardian.kube.identity import who_am_i
from guardian.model.actions import Action
from guardian.model.errors import GuardianError
from guardian.model.notice import Notice, Status
from guardian.model.record import PENDING
from guardian.model.repair import Outcome, Result
from guardian.model.snapshot import ReleaseView
from guardian.model.text import printable
from guardian.model.times import format_duration
from guardian.notify.events import EventNotifier
from guardian.store.cache import MemoryCache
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
@options.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
@options.option("--force", is_flag=True, help="Continue despite another manager, a running hook or an older backup.")
@options.option("--outside-namespace", is_flag=True, help="Also touch objects outside the release's namespace.")
@options.option(
    "--volumes",
    is_flag=True,
    help="Allow creating empty claims, or a rollback that deletes claims, volumes, Namespaces or CRDs.",
)
@options.option("--no-hooks", is_flag=True, help="For finish-uninstall: leave out the chart's hooks.")
@options.shared
def command(session: Session, release: str, action: str | None, dry_run: bool, yes: bool, **permits: bool) -> None:
    """Show a plan to repair a release, ask, and carry it out.

    Exits 0 when done, 1 if the repair was refused or failed, and 2 on an error.
    """
    # A daemon that did not learn of an accepted removal might restore the release.
    accepts = any(each == action and each.spec.removes_release for each in Action) and session.state != "none"
    inspection = session.inspect(release, use=Use.CHECK if dry_run else Use.AMEND if accepts else Use.REPAIR)
    inspection.scan()
    view = inspection.view(session.find_release(release, inspection.known(), inspection.views.unknown))
    if not view.complete and inspection.views.unknown:
        raise session.read_error(inspection.views.unknown[0])
    cache, now = inspection.cache, inspection.clock.now()
    render.say(*render.heading(inspection.report(), session.api.server), _status_line(view, now))
    gate = Gate(
        api=session.api,
        cache=cache,
        clock=inspection.clock,
        refresh=inspection.refresh,
        hints=inspection.hints,
        rules=lambda: inspection.rules,
        actor=None if dry_run else who_am_i(session.api),
        show_step=lambda step: click.echo(printable(f"{step} ..."), err=True),
        show_private=_show_helms_error,
    )
    by_hand = ByHand(next((each for each in Action if each == action), None), permits)
    choice = choose_repair(cache.get(view.release), view, by_hand, now)
    proposals = [gate.propose(view, candidate) for candidate in choice.candidates]
    for proposal in proposals:
        render.say(*_lines(proposal))
    if len(proposals) > 1:
        raise _refusal("Only you know whether the uninstall was meant. Choose with --action.")
    idle = proposal.plan and not (proposal.plan.steps or proposal.plan.left or cache.get(view.release).repairs.intent)
    if idle and action is None:
        raise _refusal("There is nothing to repair.")
    if dry_run:
        click.get_current_context().exit(REFUSED if proposal.holds else 0)
    if not (proposal.holds or yes):
        proposal = _confirmed(gate, proposal)
    outcome = gate.carry_out(proposal)
    cache.save(view.release)
    _post_event(session.api, cache, proposal, outcome)
    done = outcome.result is Result.DONE
    render.say(render.bold(outcome.message, "green" if done else "red"))
    click.get_current_context().exit(0 if done else REFUSED)


def _show_helms_error(text: str) -> None:
    """Helm's error can quote values, so it goes only to a terminal."""
    if sys.stderr.isatty():
        click.echo("\n".join(map(printable, text.splitlines())), err=True)


def _status_line(view: ReleaseView, now: float) -> str:
    if not view.records:
        return printable(f"{view.release} has no records.")
    line, newest = f"{view.release} is {view.status} at revision {view.revision}.", view.records[-1]
    if view.status in PENDING or view.status == "uninstalling":
        began = newest.created if view.status in PENDING else (view.body and view.body.deleted) or newest.written
        line += f" That began {format_duration(now - (began or 0))} ago, and its Helm may still be at work."
    return printable(line)


def _lines(proposal: Proposal) -> list[str]:
    lines, plan = ["", render.bold(f"Plan: {proposal.request.action}")], proposal.plan
    if plan:
        lines += [printable(f"  Wait for the old {obj} to go") for obj in plan.waits_for]
        for number, step in enumerate(plan.steps, 1):
            lines.append(printable(f"  {number}. {step.description}"))
            lines += ["     This overwrites:"] if step.fields else []
            lines += [printable(f"       {field}") for field in step.fields]
        lines += [printable(f"  Not restored: {left}") for left in plan.left]
        lines += [printable(f"  To finish, {remedy}") for remedy in plan.remedies]
    return [*lines, *(f"  {render.bold('Held:', 'red')} {reason}" for reason in proposal.holds), ""]


def _confirmed(gate: Gate, shown: Proposal) -> Proposal:
    try:
        agreed = click.confirm("Carry it out?", err=True)
    except click.Abort:
        raise _refusal("\nNothing was changed. Without a terminal, pass --yes.") from None
    if not agreed:
        raise _refusal("Nothing was changed.")
    fresh = gate.propose(shown.view, Candidate(shown.request, shown.finding))
    if not fresh.holds and fresh.plan != shown.plan:
        raise _refusal("The release changed while you read the plan, so nothing was done. Run the command again.")
    return fresh


def _refusal(message: str) -> click.exceptions.Exit:
    render.say(message)
    return click.exceptions.Exit(REFUSED)


def _post_event(api: Api, cache: MemoryCache, proposal: Proposal, outcome: Outcome) -> None:
    """Writes the repair's Event, unless a daemon uses the store. A daemon notifies and writes the Event itself."""
    if cache.store.settings is None:
        events = EventNotifier(api, lambda release: event_subjects(cache.store, cache.get(release)))
        with suppress(GuardianError):
            events.send([Notice(Status.REPAIR, proposal.finding, api.clock.now(), (), repair=outcome)])
