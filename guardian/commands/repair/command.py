"""guardian repair"""

import click

from guardian.commands import options, render
from guardian.commands.main import examples
from guardian.commands.repair.many import repair_all
from guardian.commands.repair.shared import REFUSED, RepairCommand, ask, ending, plan_lines
from guardian.commands.session import NoSuchRelease, Session
from guardian.core.repair import Action, Result
from guardian.core.text import printable
from guardian.core.view import ReleaseView
from guardian.repair.choose import ByHand, Candidate, choose_repair, is_needed
from guardian.repair.gate import Proposal
from guardian.store.choose import Use

_NOTHING = "There is nothing to repair."
_EXAMPLES = (
    "repair shop -n prod --dry-run",
    "repair shop -n prod --if-needed --older-than 30m --yes",
    "repair --all --outside-namespace",
)


@click.command("repair", epilog=examples(*_EXAMPLES))
@options.optional_release
@options.option(
    "--action",
    type=click.Choice([action.value for action in Action], case_sensitive=False),
    help="What to do. [default: the action that fits]",
)
@click.option("--all", "everything", is_flag=True, help="Repair every release in scope that needs it, with one plan.")
@options.option("--if-needed", is_flag=True, help="Exit 0 if there is nothing to repair, or no such release.")
@options.option(
    "--older-than",
    callback=options.duration,
    metavar="DURATION",
    help="Do not repair an operation that has been stuck for less than this. With --if-needed, repair nothing else."
    " [default: 15m, unless you confirm on a terminal]",
)
@options.option("--dry-run", is_flag=True, help="Only show the plan.")
@options.yes
@options.option("--force", is_flag=True, help="Continue despite another manager, a running hook or an older backup.")
@options.option("--outside-namespace", is_flag=True, help="Also touch objects outside the release's namespace.")
@options.option(
    "--volumes",
    is_flag=True,
    help="Allow creating empty claims, and deleting claims, volumes, Namespaces or CRDs.",
)
@options.option("--no-hooks", is_flag=True, help="For finish-uninstall: leave out the chart's hooks.")
@options.shared
def command(
    session: Session,
    release: str | None,
    action: str | None,
    everything: bool,
    if_needed: bool,
    older_than: float | None,
    dry_run: bool,
    yes: bool,
    **permits: bool,
) -> None:
    """Show a plan to repair a release, ask, and carry it out.

    Exits 0 when done, 1 if a repair was refused, held, partial or failed, and 2 on an error.
    """
    if everything == bool(release):
        raise click.UsageError("name one release, or pass --all")
    by_hand = ByHand(next((each for each in Action if each == action), None), permits)
    removes = by_hand.action is not None and by_hand.action.spec.removes_release
    if everything and removes:
        raise click.UsageError(f"{action} deletes a release, so name that release instead of --all")
    # A daemon that did not learn of an accepted removal might restore the release.
    use = Use.CHECK if dry_run else Use.AMEND if removes and session.state != "none" else Use.REPAIR
    session.allows_absent_namespaces = if_needed
    inspection = session.inspect(release or "", use=use)
    inspection.scan()
    run = RepairCommand(session, inspection, by_hand, older_than, dry_run, yes)
    if release is None:
        raise click.exceptions.Exit(repair_all(run))
    try:
        view = inspection.view(session.find_release(release, inspection.known(), inspection.views.unknown))
    except NoSuchRelease:
        if if_needed:
            remarks = f"There is no release {release} in {session.scope_name}.", *session.absent_namespaces(())
            raise ending(printable(" ".join([*remarks, _NOTHING])), 0) from None
        raise
    if not view.complete and inspection.views.unknown:
        raise session.read_error(inspection.views.unknown[0])
    raise click.exceptions.Exit(0 if _repair(run, view, if_needed=if_needed) else REFUSED)


def _repair(run: RepairCommand, view: ReleaseView, *, if_needed: bool) -> bool:
    run.say_heading()
    render.say(run.status_line(view))
    memory, named = run.inspection.cache.get(view.release), run.by_hand.action
    candidates = choose_repair(memory, view, run.by_hand, run.inspection.clock.now()).candidates
    if if_needed and view.known:
        if named is None and (why := _why_left_alone(run, view, candidates[0].request.action)):
            raise ending(f"{_NOTHING} {why}", 0)
        if not any(is_needed(each.request.action, memory, view) for each in candidates):
            raise ending(_NOTHING, 0)
    proposals = [run.gate.propose(view, candidate) for candidate in candidates]
    if if_needed and len(proposals) == 1 and run.is_idle(proposals[0]) and not _needs_volumes(proposals[0]):
        left = proposals[0].plan.left if proposals[0].plan else ()
        raise ending("\n".join([*(printable(f"No repair brings back {each}") for each in left), _NOTHING]), 0)
    for proposal in proposals:
        render.say(*plan_lines(proposal))
    if len(proposals) > 1:
        raise ending("Only you know whether the uninstall was meant. Choose with --action.")
    if named is None and run.is_idle(proposal) and proposal.plan and not proposal.plan.left:
        raise ending(_NOTHING)
    if run.dry_run:
        return not proposal.holds
    if not (proposal.holds or run.yes):
        ask("Carry it out?")
        shown, proposal = proposal, run.gate.propose(proposal.view, Candidate(proposal.request, proposal.finding))
        if not proposal.holds and proposal.plan != shown.plan:
            raise ending("The release changed while you read the plan, so nothing was done. Run the command again.")
    return run.carry_out(proposal) is Result.DONE


def _needs_volumes(proposal: Proposal) -> bool:
    """A deploy that follows would create these claims empty, so the pipeline must stop for a person."""
    return proposal.plan is not None and bool(proposal.plan.needs_volumes)


def _why_left_alone(run: RepairCommand, view: ReleaseView, fitting: Action) -> str:
    """A pipeline runs --if-needed unattended, so without --action it undoes nothing that a person may have meant."""
    if run.older_than and view.operation_began is None:
        return "No Helm operation is stuck."
    if fitting is Action.REAPPLY:
        return "The release has drifted, which --action reapply would undo."
    if fitting is Action.ROLLBACK and view.status == "deployed":
        return "Another chart has replaced the release, which --action rollback would undo."
    return ""
