"""What the repair of one release and of many share: the gate, a plan's text, and telling of the outcome."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import click

from guardian.alerts.announce import event_subjects
from guardian.alerts.receivers.events import EventNotifier
from guardian.commands import render
from guardian.commands.session import Inspection, Session
from guardian.core.errors import GuardianError
from guardian.core.ids import ReleaseId
from guardian.core.notice import RepairNotice
from guardian.core.record import RepairNote
from guardian.core.repair import Outcome, Result
from guardian.core.text import printable, some
from guardian.core.times import MINUTE, format_duration
from guardian.core.view import ReleaseView
from guardian.helm.effects import Cause, Deletion
from guardian.kube.identity import who_am_i
from guardian.repair.choose import ByHand
from guardian.repair.gate import Gate, Proposal
from guardian.repair.records import leave_note

REFUSED = 1
_STUCK_AFTER = 15 * MINUTE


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
        if self.session.access_note:
            render.note(self.session.access_note)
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
    return [*lines, *(f"  {render.bold('Held:', 'red')} {reason}" for reason in proposal.holds), ""]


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
