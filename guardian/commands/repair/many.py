"""guardian repair --all"""

from collections.abc import Iterator

from guardian.checks.workloads.rollout import wait_hint
from guardian.commands import render
from guardian.commands.main import ERROR
from guardian.commands.repair.shared import REFUSED, RepairCommand, ask, plan_lines
from guardian.commands.wait.follow import Ending, RolloutTracker, follow_rollout
from guardian.core.errors import GuardianError
from guardian.core.ids import ReleaseId
from guardian.core.repair import Result
from guardian.core.text import counted, printable, some
from guardian.core.times import MINUTE
from guardian.core.view import Scope
from guardian.read.scan import Collector
from guardian.repair.choose import calls_for_repair, choose_repair
from guardian.repair.gate import Proposal
from guardian.repair.recovery import Recovery
from guardian.rules.match import silenced_until

_OPERATOR_STARTS_WITHIN = 2 * MINUTE


def repair_all(run: RepairCommand) -> int:
    """Returns the exit code."""
    report = run.inspection.report()
    if report.unknown and not report.findings:
        raise run.session.read_error(report.unknown[0])
    run.session.require_namespaces(run.inspection.known())
    run.say_heading()
    for remark in run.session.absent_namespaces(run.inspection.known()):
        render.note(remark)
    recovery = Recovery(run.gate, list(_proposals(run)))
    for number, proposal in enumerate(recovery.proposals, 1):
        render.say(render.bold(f"[{number}/{len(recovery.proposals)}] {run.status_line(proposal.view)}"))
        render.say(*plan_lines(proposal)[1:])
    ready = [proposal for proposal in recovery.proposals if not proposal.holds]
    unrepaired = [proposal.view.release for proposal in recovery.proposals if proposal.holds]
    if not recovery.proposals:
        render.say("There is nothing to repair.")
    elif run.dry_run or not ready:
        render.say(render.bold(f"{counted(len(ready), 'release')} can be repaired, and {len(unrepaired)} cannot."))
    else:
        if not run.yes:
            ask(f"Repair {counted(len(ready), 'release')}?")
        unrepaired = [each.view.release for each in recovery.proposals if not _repair(run, recovery, each)]
        verdict = (
            f"Repaired {len(recovery.proposals) - len(unrepaired)} of {counted(len(recovery.proposals), 'release')}."
        )
        rest = f" Not repaired: {some(unrepaired, 20)}." if unrepaired else ""
        rest += f" Still lacking objects, as said above: {some(recovery.partial, 20)}." if recovery.partial else ""
        render.say("", render.bold(verdict + rest, "red" if unrepaired else "yellow" if rest else "green"))
    if report.unknown:
        render.say(*render.gap_lines(report))
    return REFUSED if unrepaired or recovery.partial else ERROR if report.unknown else 0


def _proposals(run: RepairCommand) -> Iterator[Proposal]:
    inspection, now = run.inspection, run.inspection.clock.now()
    for release, memory in sorted(inspection.cache.memories().items()):
        calling = (
            calls_for_repair(each, run.by_hand.action, checks_age=bool(run.older_than)) for each in memory.all_findings
        )
        if not (inspection.scope.covers(release) and any(calling)):
            continue
        if silenced_until(inspection.rules, memory, now):
            render.say(printable(f"{release} is left alone, because it is silenced. To repair it, name it."), "")
            continue
        view = inspection.view(release)
        first, *others = choose_repair(memory, view, run.by_hand, now).candidates
        proposal = run.gate.propose(view, first)
        unsure = ["only you know whether the uninstall was meant; choose with --action"] if others else []
        yield proposal.held(*unsure)


def _repair(run: RepairCommand, recovery: Recovery, shown: Proposal) -> bool:
    """One release's failure, whatever it is, must not end the recovery of the others."""
    release = shown.view.release
    try:
        proposal = recovery.next_proposal(shown)
        if run.is_idle(proposal) and not shown.holds and proposal.plan and not proposal.plan.left:
            render.say(render.bold(f"{release}: Nothing is missing any more.", "green"))
            return True
        if (result := run.carry_out(proposal, prefix=f"{release}: ")) not in (Result.DONE, Result.PARTIAL):
            return False
    except GuardianError as error:
        render.say(render.bold(f"{release}: The repair failed: {error}", "red"))
        return False
    recovery.note_done(proposal, result)
    if release in recovery.serving and shown is not recovery.proposals[-1]:
        _wait_for_pods(run, release)
    return True


def _wait_for_pods(run: RepairCommand, release: ReleaseId) -> None:
    render.note(f"Wait for {release} to run, since later releases may need it ...")
    api = run.session.api
    collector, tracker = Collector(api, Scope((release.namespace,), release.name)), RolloutTracker(run.inspection.hints)
    rollout = follow_rollout(collector, release, tracker, api.clock, _OPERATOR_STARTS_WITHIN)
    if rollout.ending is not Ending.SUCCEEDED:
        hint = wait_hint(run.inspection.hints, rollout.view)
        render.say(printable(f"{release} does not run yet. See why with: {hint}"))
