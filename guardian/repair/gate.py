"""The one gate that every repair passes, by rule or by hand, for real or as a dry run."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from guardian.core.errors import GuardianError
from guardian.core.finding import Actor, Finding
from guardian.core.hints import Hints
from guardian.core.ids import CLAIM, STATEFUL_SET, VOLUME, Kind, ObjectId, ReleaseId
from guardian.core.memory import Memory, without_uids
from guardian.core.repair import Action, Intent, Outcome, RepairRequest, Result
from guardian.core.text import Passage, printable, some
from guardian.core.times import Clock
from guardian.core.view import LiveObject, ReleaseView, is_gone
from guardian.helm.codec import BadRecord
from guardian.helm.document import BadManifest
from guardian.kube.api import Api
from guardian.kube.errors import ApiError
from guardian.repair.choose import Candidate, earlier_target, finding_for
from guardian.repair.holds import Hold, RepairLimits, by_age, by_plan, by_state, holds_by_proof, with_remedies
from guardian.repair.intents import Interrupted, begin, record_outcome, with_withheld
from guardian.repair.plan import (
    CannotRepair,
    Plan,
    Planner,
    Progress,
    RepairContext,
    RepairFailed,
    TryAgain,
    planner_of,
)
from guardian.repair.records import record_uids
from guardian.rules.decide import silenced_until
from guardian.rules.load import load_rules
from guardian.rules.schema import Rules
from guardian.store.base import WriteUnconfirmed
from guardian.store.cache import MemoryCache

_MOST_ATTEMPTS = 10  # A repair that itself ends the process must not be resumed for ever.


@dataclass(frozen=True)
class Proposal:
    """A plan for a release as it was just read, and whatever holds the plan back."""

    request: RepairRequest
    finding: Finding
    view: ReleaseView
    plan: Plan | None
    holds: tuple[Hold, ...]
    unread: bool = False  # a read failed, so another try may find no hold

    def held(self, *reasons: str) -> "Proposal":
        """Returns the proposal with these holds as well."""
        return replace(self, holds=(*self.holds, *map(Hold, reasons)))


@dataclass(frozen=True, kw_only=True)
class Gate:
    api: Api
    cache: MemoryCache
    clock: Clock
    refresh: Callable[[ReleaseId], ReleaseView]  # reconciles the release now, and returns what that read
    planner: Callable[[Action], Planner] = planner_of
    hints: Hints = field(default_factory=Hints)
    rules: Callable[[], Rules] = lambda: load_rules(None)  # They say which drift a reapply leaves alone.
    # A command gives these.
    actor: Actor | None = None
    older_than: float = 0  # An operation that began less than this many seconds ago is not yet taken for stuck.
    show_step: Callable[[str], None] = lambda description: None
    show_private: Callable[[str], None] = lambda text: None  # gets Helm's own error, which can quote values
    # The daemon gives these.
    limits: RepairLimits | None = None
    leading: Callable[[], bool] = lambda: True
    announce: Callable[[Memory, float], Memory] = lambda memory, now: memory

    def propose(
        self, judged: ReleaseView, candidate: Candidate, coming_kinds: frozenset[Kind] = frozenset()
    ) -> Proposal:
        """Reads the release afresh and plans the repair. It changes nothing in the release.

        The plan counts on the `coming_kinds`, whose CRDs an earlier restore creates.
        """
        request, release = candidate.request, judged.release
        view = self.refresh(release)
        memory, now = self.cache.get(release), self.clock.now()
        holds = [Hold(reason) for reason in self.limits.holds(memory, now)] if self.limits else []
        holds += by_state(request, memory, view, now)
        holds += by_age(view, self.older_than, self.api.clock.now()) if self.older_than else ()
        went_with_namespace = is_gone(judged.namespace) and not view.records
        if view.known and view.records[-1:] != judged.records[-1:] and not went_with_namespace:
            holds.append(Hold("the record changed after the guardian checked the release"))
        plan, unread = None, not view.complete
        if view.complete:
            backup = partial(self.cache.store.read_backup, release)
            go_on = partial(self._go_on, request, view)
            context = RepairContext(
                self.api,
                request,
                view,
                memory,
                backup,
                go_on,
                self.hints,
                self.rules(),
                coming_kinds,
                self._labels_of_namespace,
            )
            try:
                plan = self.planner(request.action).plan(context)
                holds += by_plan(request, view, plan)
                holds += map(Hold, holds_by_proof(context, plan))
                if not plan.steps and not memory.repairs.intent:
                    left = "; ".join(["nothing is missing that this repair may create", *plan.left])
                    holds.append(Hold(left, plan.needs_permits, plan.remedies, refuses=not plan.needs_permits))
            except (BadRecord, BadManifest) as error:
                holds.append(Hold(f"a record cannot be used: {error}", refuses=True))
            except TryAgain as error:
                holds.append(Hold(str(error)))
            except CannotRepair as error:
                holds.append(Hold(str(error), error.lifted_by, refuses=not error.lifted_by))
            except ApiError as error:
                holds.append(Hold(str(error)))
                unread = True
        return Proposal(request, candidate.finding, view, plan, tuple(holds), unread)

    def carry_out(self, proposal: Proposal) -> Outcome:
        """Saves the intent, takes each step, and saves the outcome. Raises Interrupted if it must leave off."""
        request, plan, release = proposal.request, proposal.plan, proposal.view.release
        now, holds = self.clock.now(), proposal.holds
        if self.limits and not holds:  # another release's repair may have begun since this one was planned
            holds = tuple(map(Hold, self.limits.reserve(self.cache.get(release), now)))
        if holds or plan is None:
            return self.hold(Candidate(request, proposal.finding), *holds)
        earlier = request.action is Action.ROLLBACK and earlier_target(self.cache.get(release), proposal.view, request)
        records, deployed = proposal.view.records, earlier or proposal.view.last_deployed
        intent = Intent(
            request,
            now,
            records[-1].uid if records else "",
            deployed.revision if deployed else None,
            accepted_losses=_losses_of(plan, proposal.view) if request.volumes else (),
        )
        self._save_intent(release, intent)
        if request.action is Action.RESTORE:
            self.cache.update(release, partial(with_withheld, plan.needs_volumes))
        try:
            for step in plan.steps:
                self._go_on(request, proposal.view)
                self.show_step(step.description)
                step.act()
            plan.verify()
            outcome = _of_plan(request, Result.PARTIAL if plan.is_partial else Result.DONE, plan.summary, plan)
        except (CannotRepair, RepairFailed, ApiError, BadRecord) as error:
            outcome = _outcome(request, Result.FAILED, f"The {request.action} failed: {error}.")
            if isinstance(error, RepairFailed) and error.private:
                self.show_private(error.private)
        self._settle(release)
        return self._conclude(proposal.finding, outcome, ends=intent)

    def resume(self, release: ReleaseId, intent: Intent, wanted: Callable[[Memory], bool]) -> Outcome | None:
        """Finishes a repair that has no outcome, or records why it cannot. Returns None if it is too early to tell."""
        request, view = intent.request, self.refresh(release)
        if not view.complete:
            return None
        now = self.clock.now()
        finding = finding_for(self.cache.get(release), request.action, now)
        progress, why = self.planner(request.action).progress(view, intent, now), ""
        if progress is Progress.RUNNING:
            return None
        if progress is Progress.DONE:
            message = f"The {request.action} was interrupted, but had done its work."
            return self._conclude(finding, _outcome(request, Result.DONE, message), ends=intent)
        if progress is Progress.OVERTAKEN:
            why = ", and someone else has changed the release since"
        elif intent.attempt >= _MOST_ATTEMPTS:
            why = f" {intent.attempt} times, so the guardian gives up"
        elif request.rule:
            proposal = self.propose(view, Candidate(request, finding))
            if proposal.unread or proposal.view.records[-1:] != view.records[-1:]:
                return None
            nothing_left = proposal.plan is not None and not proposal.plan.steps
            if not (nothing_left or wanted(self.cache.get(release))):
                why = ", and no rule asks for it any more"
            elif proposal.holds:
                outcome = _of_holds(request, Result.FAILED, "was interrupted, and cannot go on", proposal.holds)
                return self._conclude(finding, outcome, ends=intent)
            else:
                return self.carry_out(proposal)
        message = f"The {request.action} was interrupted{why}."
        return self._conclude(finding, _outcome(request, Result.FAILED, message), ends=intent)

    def hold(self, candidate: Candidate, *holds: Hold) -> Outcome:
        refused = any(hold.refuses for hold in holds)
        outcome = _of_holds(candidate.request, Result.HELD, "is refused" if refused else "is held", holds)
        return self._conclude(candidate.finding, replace(outcome, refused=refused))

    def dry_run(self, proposal: Proposal) -> Outcome:
        """Records the plan of a proposal that nothing holds."""
        request, plan = proposal.request, proposal.plan
        assert plan
        message = f"Dry run. The {request.action} would do this: {some((step.in_one_line for step in plan.steps), 10)}."
        return self._conclude(proposal.finding, _of_plan(request, Result.PLANNED, message, plan))

    def _labels_of_namespace(self, namespace: str) -> dict[str, str]:
        neighbours = (memory for release, memory in self.cache.memories().items() if release.namespace == namespace)
        latest = max(neighbours, key=lambda memory: memory.observed.records_changed, default=None)
        return (latest.observed.namespace_labels if latest else None) or {}

    def _save_intent(self, release: ReleaseId, intent: Intent) -> None:
        try:
            self._require_leading()
            self.cache.persist(release, lambda memory: self.announce(begin(memory, intent, self.actor), intent.began))
        except WriteUnconfirmed:
            raise  # The write may have landed, so the reservation stays.
        except GuardianError:
            self._end_reservation(release)
            raise
        self._end_reservation(release)

    def _end_reservation(self, release: ReleaseId) -> None:
        if self.limits:
            self.limits.release(release)

    def _conclude(self, finding: Finding, outcome: Outcome, ends: Intent | None = None) -> Outcome:
        self._require_leading()
        now = self.clock.now()
        notify = outcome.rule is not None or self.cache.store.settings is not None  # only a daemon sends notices

        def change(memory: Memory) -> Memory:
            after = record_outcome(memory, outcome, finding, now, actor=self.actor, ends=ends, notify=notify)
            return memory if after is memory else self.announce(after, now)

        self.cache.update(finding.release, change)
        return outcome

    def _require_leading(self) -> None:
        if not self.leading():
            raise Interrupted("this replica no longer leads")

    def _go_on(self, request: RepairRequest, view: ReleaseView) -> None:
        """Raises if the repair must stop. A restore takes many steps, and a person may act between any two."""
        self._require_leading()
        if not request.action.creates_objects:
            return
        self.cache.refresh_if_changed(view.release)
        memory = self.cache.get(view.release)
        accepted_at, intent = memory.lifecycle.accepted_at, memory.repairs.intent
        if accepted_at and intent and accepted_at > intent.began:
            raise CannotRepair("its removal was accepted meanwhile")
        if request.rule and silenced_until(self.rules(), memory, self.clock.now()):
            raise CannotRepair("it was silenced meanwhile")
        if record_uids(self.api, view.release, memory.observed.driver or "secret") - {r.uid for r in view.records}:
            raise CannotRepair("someone has installed or upgraded it meanwhile")

    def _settle(self, release: ReleaseId) -> None:
        """Memory must take in the new objects while the intent stands, or they would pass for someone else's doing."""
        for _ in range(3):
            self._require_leading()
            with suppress(GuardianError):
                if self.refresh(release).complete:
                    return
        self.cache.update(release, without_uids)


def _losses_of(plan: Plan, view: ReleaseView) -> tuple[ObjectId, ...]:
    """Returns what holds data and is deleted by the plan, or is created again empty."""
    holders = (obj for obj in plan.touches if obj.type in (CLAIM, VOLUME, STATEFUL_SET))
    created = (obj for obj in holders if not isinstance(seen := view.lookup(obj), LiveObject) or seen.deleting)
    return *(each.object for each in plan.effects.data_deleted), *created


def _outcome(request: RepairRequest, result: Result, message: str) -> Outcome:
    return Outcome(request.action, result, printable(message.rstrip()), request.rule)


def _of_plan(request: RepairRequest, result: Result, summary: str, plan: Plan) -> Outcome:
    """Returns the outcome of a plan, with what the plan leaves out and how to finish that."""
    if not plan.left:
        return _outcome(request, result, summary)
    text = f"{summary} Not restored: {'; '.join(plan.left)}"
    message = with_remedies(text, plan.remedies) if plan.remedies else f"{text}."
    return replace(_outcome(request, result, message), passages=_passages(text, plan.remedies))


def _of_holds(request: RepairRequest, result: Result, predicate: str, holds: tuple[Hold, ...]) -> Outcome:
    subject = f"The {request.action} {predicate}"
    text = f"{subject}: {'; '.join(hold.reason for hold in holds)}"
    return replace(
        _outcome(request, result, f"{subject}: {'; '.join(map(str, holds))}."),
        lifted_by=tuple(sorted({permit for hold in holds for permit in hold.lifted_by})),
        passages=_passages(text, tuple(remedy for hold in holds for remedy in hold.remedies)),
    )


def _passages(text: str, remedies: tuple[Passage, ...]) -> tuple[Passage, ...]:
    steps = [
        Passage(printable(f"{'Then' if number else 'To finish,'} {remedy.text}"), remedy.command)
        for number, remedy in enumerate(remedies)
    ]
    return (Passage(printable(f"{text}.")), *steps) if steps else ()
