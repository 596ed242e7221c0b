"""guardian repair, of one release or with --all"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import click

from guardian.alerts.announce import event_subjects
from guardian.alerts.receivers.events import EventNotifier
from guardian.checks.workloads.rollout import wait_hint
from guardian.commands import options, render
from guardian.commands.main import ERROR, examples
from guardian.commands.session import Inspection, NoSuchRelease, Session
from guardian.commands.wait import Ending, RolloutTracker, follow_rollout
from guardian.core.errors import GuardianError
from guardian.core.ids import ReleaseId
from guardian.core.notice import RepairNotice
from guardian.core.record import RepairNote
from guardian.core.repair import Action, Outcome, Result
from guardian.core.text import counted, printable, some
from guardian.core.times import MINUTE, format_duration
from guardian.core.view import ReleaseView
from guardian.helm.effects import Cause, Deletion
from guardian.kube.identity import who_am_i
from guardian.repair.choose import ByHand, Candidate, calls_for_repair, choose_repair, is_needed
from guardian.repair.gate import Gate, Proposal
from guardian.repair.records import leave_note
from guardian.repair.recovery import Recovery
from guardian.rules.decide import silenced_until
from guardian.store.choose import Use

REFUSED = 1
_STUCK_AFTER = 15 * MINUTE
_NOTHING = "There is nothing to repair."
_EXAMPLES = (
    "repair shop -n prod --dry-run",
    "repair shop -n prod --if-needed --older-than 30m --yes",
    "repair --all --outside-namespace",
)
_OPERATOR_STARTS_WITHIN = 2 * MINUTE


@dataclass
class RepairCommand:
    """One run of `guardian repair`."""

    session: Session
    inspection: Inspection
    by_hand: ByHand
    older_than: float | None
    dry_run: bool
    yes: bool

    @cached_property
    def gate(self) -> Gate:
        inspection = self.inspection
        return Gate(
            api=self.session.api,
            cache=inspection.cache,
            clock=inspection.clock,
            refresh=inspection.refresh,
            hints=inspection.hints,
            rules=lambda: inspection.rules,
            actor=None if self.dry_run else who_am_i(self.session.api),
            older_than=self._least_age,
            show_step=lambda step: render.note(f"{step} ..."),
            show_private=_show_helms_error,
        )

    @property
    def _least_age(self) -> float:
        """Only a person can check that no Helm is still at work on a young operation."""
        if self.older_than is not None:
            return self.older_than
        return 0 if sys.stdin.isatty() and not self.yes else _STUCK_AFTER

    def say_heading(self) -> None:
        self.session.note_access()
        render.say(*render.heading(self.inspection.report(), self.session.api.server))

    def status_line(self, view: ReleaseView) -> str:
        if not view.records:
            return printable(f"{view.release} has no records.")
        line = f"{view.release} is {view.status} at revision {view.revision}."
        if (began := view.operation_began) is not None:
            age = format_duration(self.session.api.clock.now() - began)
            line += f" That began {age} ago, and its Helm may still be at work."
        return printable(line)

    def is_idle(self, proposal: Proposal) -> bool:
        """Whether the plan has no step, and no interrupted repair waits for its outcome."""
        has_intent = self.inspection.cache.get(proposal.view.release).repairs.intent
        return proposal.plan is not None and not (proposal.plan.steps or has_intent)

    def carry_out(self, proposal: Proposal, prefix: str = "") -> Result:
        """Carries the proposal out unless it is held, tells of the outcome, and returns its result."""
        release, cache = proposal.view.release, self.inspection.cache
        outcome = self.gate.carry_out(proposal)
        cache.save(release)
        if cache.store.settings is None:  # A daemon that uses the store notifies and writes the Event itself.
            events = EventNotifier(self.session.api, lambda release: event_subjects(cache.store, cache.get(release)))
            with suppress(GuardianError):
                events.send([RepairNotice(proposal.finding, outcome, time=self.session.api.clock.now())])
        misses_the_daemon = cache.store.is_stand_in or (cache.store.settings and not cache.saving)
        if misses_the_daemon and outcome.result is not Result.HELD:
            self._leave_note(release, outcome)
        render.say(render.bold(prefix + outcome.message, "green" if outcome.result is Result.DONE else "red"))
        return outcome.result

    def _leave_note(self, release: ReleaseId, outcome: Outcome) -> None:
        """A daemon watches the records, so a note there reaches its trail."""
        api, actor = self.session.api, self.gate.actor
        for newest in self.inspection.view(release).records[-1:]:
            user = actor.name if actor else ""
            note = RepairNote(int(api.clock.now()), outcome.action, outcome.result, user, newest.helms_version)
            try:
                leave_note(api, newest, note)
            except GuardianError as error:
                render.note(f"The daemon's trail will not show this repair, as the record took no note: {error}")


def plan_lines(proposal: Proposal) -> list[str]:
    lines, plan = ["", render.bold(f"Plan: {proposal.request.action}")], proposal.plan
    if plan:
        lines += [printable(f"  Wait for the old {obj} to go") for obj in plan.waits_for]
        for number, step in enumerate(plan.steps, 1):
            lines.append(printable(f"  {number}. {step.description}"))
            lines += ["     This overwrites:"] if step.fields else []
            lines += [printable(f"       {field}") for field in step.fields]
        if outside := [obj for obj in plan.touches if obj.namespace != proposal.view.release.namespace]:
            lines.append(printable(f"  Touches outside the namespace: {some(outside, 20)}"))
        lines += [printable(f"  Deletes data: {_describe_deletion(each)}") for each in plan.effects.data_deleted]
        lines += [printable(f"  Not restored: {left}") for left in plan.left]
        lines += [printable(f"  To finish, {remedy}") for remedy in plan.remedies]
    lines += [f"  {render.bold('Refused:' if hold.refuses else 'Held:', 'red')} {hold}" for hold in proposal.holds]
    return [*lines, ""]


def _describe_deletion(deletion: Deletion) -> str:
    why = {
        Cause.DROPPED: "which leaves the manifest",
        Cause.HOOK: "which is a hook that Helm deletes when it runs it",
        Cause.TAKEN_ALONG: f"which goes with {deletion.through}",
        Cause.SCALED_DOWN: f"which {deletion.through} deletes when it is scaled down",
        Cause.RECLAIMED: "which is released, and would no longer be retained",
    }
    return f"{deletion.object}, {why[deletion.cause]}"


def ask(question: str) -> None:
    """Ends the command unless the user agrees."""
    try:
        agreed = click.confirm(question, err=True)
    except click.Abort:
        raise ending("\nNothing was changed. Without a terminal, pass --yes.") from None
    if not agreed:
        raise ending("Nothing was changed.")


def ending(message: str, code: int = REFUSED) -> click.exceptions.Exit:
    render.say(message)
    return click.exceptions.Exit(code)


def _show_helms_error(text: str) -> None:
    """Helm's error can quote values, so it goes only to a terminal."""
    if sys.stderr.isatty():
        click.echo("\n".join(map(printable, text.splitlines())), err=True)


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
    removes = by_hand.action is not None and by_hand.action.removes_release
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
            remarks = f"There is no release {release} in {session.anywhere}.", *session.absent_namespaces(())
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
    plan = proposals[0].plan
    # A deploy that follows would create the claims of `needs_volumes` empty, so the pipeline must stop for a person.
    if if_needed and len(proposals) == 1 and plan and run.is_idle(proposals[0]) and not plan.needs_volumes:
        raise ending("\n".join([*(printable(f"No repair brings back {each}") for each in plan.left), _NOTHING]), 0)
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


def _why_left_alone(run: RepairCommand, view: ReleaseView, fitting: Action) -> str:
    """A pipeline runs --if-needed unattended, so without --action it undoes nothing that a person may have meant."""
    if run.older_than and view.operation_began is None:
        return "No Helm operation is stuck."
    if fitting is Action.REAPPLY:
        return "The release has drifted, which --action reapply would undo."
    if fitting is Action.ROLLBACK and view.status == "deployed":
        return "Another chart has replaced the release, which --action rollback would undo."
    return ""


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
        render.say(_NOTHING)
    elif run.dry_run or not ready:
        render.say(render.bold(f"{counted(len(ready), 'release')} can be repaired, and {len(unrepaired)} cannot."))
    else:
        if not run.yes:
            ask(f"Repair {counted(len(ready), 'release')}?")
        unrepaired = [each.view.release for each in recovery.proposals if not _recover(run, recovery, each)]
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


def _recover(run: RepairCommand, recovery: Recovery, shown: Proposal) -> bool:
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
    rollout = follow_rollout(run.session.api, release, RolloutTracker(run.inspection.hints), _OPERATOR_STARTS_WITHIN)
    if rollout.ending is not Ending.SUCCEEDED:
        hint = wait_hint(run.inspection.hints, rollout.view)
        render.say(printable(f"{release} does not run yet. See why with: {hint}"))
