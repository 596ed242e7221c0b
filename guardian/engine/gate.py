"""The one gate that every repair passes, by rule or by hand, for real or as a dry run."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from guardian.engine import holds
from guardian.engine.accept import accept
from guardian.engine.reconciler import Reconciler
from guardian.helm.codec import BadRecord
from guardian.helm.document import BadManifest
from guardian.kube.errors import ApiError
from guardian.model.actions import Action
from guardian.model.errors import GuardianError
from guardian.model.finding import Actor, Finding
from guardian.model.ids import ReleaseId
from guardian.model.memory import Memory
from guardian.model.notice import UNROUTED, Notice
from guardian.model.repair import Intent, Outcome, RepairRequest
from guardian.model.snapshot import ReleaseView
from guardian.model.text import printable, some
from guardian.repair import restore, rollback, uninstall, unlock
from guardian.repair.plan import CannotRepair, Plan, RepairContext, RepairFailed
from guardian.repair.records import record_uids

_PLANNERS: dict[Action, Callable[[RepairContext], Plan]] = {
    Action.UNLOCK: unlock.plan,
    Action.ROLLBACK: rollback.plan,
    Action.RESTORE: restore.plan,
    Action.FINISH_UNINSTALL: uninstall.plan,
}
_TIMES_KEPT = 1000


class Interrupted(GuardianError):
    """The intent stays, for whoever leads next."""


@dataclass(frozen=True)
class Proposal:
    request: RepairRequest
    view: ReleaseView
    finding: Finding
    plan: Plan | None
    holds: tuple[str, ...]
    unread: bool = False  # a read failed, so another try may find no hold


class Gate:
    def __init__(
        self,
        reconciler: Reconciler,
        actor: Actor | None = None,
        leading: Callable[[], bool] = lambda: True,
        policy: Callable[[Memory], list[str]] = lambda memory: [],
    ) -> None:
        self._reconciler, self._actor, self._leading, self._policy = reconciler, actor, leading, policy
        self.private = ""  # what Helm said when it last failed

    def propose(self, judged: ReleaseView, request: RepairRequest) -> Proposal:
        """Reads everything afresh, and changes nothing in the release."""
        reconciler, release = self._reconciler, judged.release
        view = reconciler.reconcile([release]).views.get(release) or ReleaseView(release)
        memory = reconciler.cache.get(release)
        reasons = [*self._policy(memory), *holds.by_state(request, memory, view, time.time())]
        if view.known and view.records[-1:] != judged.records[-1:]:
            reasons.append("the record changed since it was judged")
        plan, unread = None, not view.complete
        if view.complete:
            backup = partial(reconciler.cache.store.read_backup, release)
            context = RepairContext(
                reconciler.collector.api, request, view, memory, backup, partial(self._go_on, request, view)
            )
            try:
                plan = _PLANNERS[request.action](context)
                reasons += holds.by_plan(request, view, plan)
                if not plan.steps and not memory.repair:
                    reasons.append("; ".join(["nothing is missing that it may put back", *plan.left]))
            except (BadRecord, BadManifest) as error:
                reasons.append(f"a record cannot be used: {error}")
            except (CannotRepair, ApiError) as error:
                reasons.append(str(error))
                unread = isinstance(error, ApiError)
        return Proposal(request, view, self.finding_for(memory, request), plan, tuple(map(printable, reasons)), unread)

    def carry_out(self, proposal: Proposal, progress: Callable[[str], None] = lambda step: None) -> Outcome:
        request, plan, release = proposal.request, proposal.plan, proposal.view.release
        if proposal.holds or plan is None:
            return self.hold(proposal.finding, request, *proposal.holds)
        self._reconciler.cache.update(release, partial(self._begin, proposal, time.time()), must_persist=True)
        try:
            for step in plan.steps:
                self._go_on(request, proposal.view)
                progress(step.description)
                step.act()
            plan.verify()
            result, message = "done", f"{plan.summary}{_left(plan)}"
        except (CannotRepair, RepairFailed, ApiError, BadRecord) as error:
            result, message = "failed", f"The {request.action} failed: {error}."
            self.private = error.private if isinstance(error, RepairFailed) else ""
        self._settle(release)
        return self.conclude(proposal.finding, Outcome(request.action, result, message, request.rule), ends=True)

    def hold(self, finding: Finding, request: RepairRequest, *reasons: str) -> Outcome:
        message = f"The {request.action} is held: {'; '.join(reasons)}."
        return self.conclude(finding, Outcome(request.action, "held", message, request.rule))

    def rehearse(self, proposal: Proposal) -> Outcome:
        request, plan = proposal.request, proposal.plan
        if proposal.holds or plan is None:
            return self.hold(proposal.finding, request, *proposal.holds)
        message = f"Dry run. The {request.action} would do this: {some((step.description for step in plan.steps), 10)}."
        return self.conclude(proposal.finding, Outcome(request.action, "planned", message + _left(plan), request.rule))

    def conclude(self, finding: Finding, outcome: Outcome, *, ends: bool = False) -> Outcome:
        outcome, now = replace(outcome, message=printable(outcome.message)), time.time()
        for_a_daemon = self._reconciler.cache.store.settings is not None or outcome.rule is not None

        def note(memory: Memory) -> Memory:
            if outcome.rule and not ends and outcome == memory.last_outcome:
                return memory
            memory = replace(memory, repair=None if ends else memory.repair)
            memory = replace(memory, last_outcome=outcome) if outcome.rule else memory
            memory = self._noting(memory, now, outcome.result, outcome.message, outcome.action, outcome.rule)
            notice = Notice("repair", finding, now, (UNROUTED,), repair=outcome)
            return self._reconciler.announced(memory.with_notices(notice) if for_a_daemon else memory, now)

        self._reconciler.cache.update(finding.release, note)
        return outcome

    def finding_for(self, memory: Memory, request: RepairRequest) -> Finding:
        """What the repair is about. By hand the rules may ignore that, and after a restart it may be over."""
        checks, now = request.action.spec.checks, time.time()
        stand_in = Finding(checks[0], memory.release, "", "", now, now, memory.revision)
        return next((finding for finding in memory.findings if finding.check in checks), stand_in)

    def _begin(self, proposal: Proposal, now: float, memory: Memory) -> Memory:
        request = proposal.request
        resuming = memory.repair is not None and memory.repair.request == request
        # Someone may have silenced or forgotten it since it was proposed.
        if request.rule and (memory.accepted or memory.silenced(now) or (memory.repair and not resuming)):
            raise Interrupted("its memory changed since the repair was planned")
        if request.action is Action.FINISH_UNINSTALL:
            memory = accept(memory, now, self._actor)
        if request.rule and not resuming:
            memory = replace(memory, repaired=(*memory.repaired, now)[-_TIMES_KEPT:])
        message = f"The {request.action} {'goes on after an interruption' if resuming else 'begins'}."
        memory = replace(memory, repair=Intent(request, now))
        return self._reconciler.announced(
            self._noting(memory, now, "started", message, request.action, request.rule), now
        )

    def _go_on(self, request: RepairRequest, view: ReleaseView) -> None:
        """A restore takes many steps, and a person may act between any two."""
        if not self._leading():
            raise Interrupted("this replica no longer leads")
        if request.action is not Action.RESTORE:
            return
        release, cache = view.release, self._reconciler.cache
        memory = stored.memory if (stored := cache.store.read(release)) else cache.get(release)
        if memory.accepted and memory.repair and memory.accepted > memory.repair.began:
            raise CannotRepair("its removal was accepted meanwhile")
        if request.rule and memory.silenced(time.time()):
            raise CannotRepair("it was silenced meanwhile")
        if record_uids(self._reconciler.collector.api, release, memory.driver or "secret") - {
            r.uid for r in view.records
        }:
            raise CannotRepair("someone has installed or upgraded it meanwhile")

    def _noting(self, memory: Memory, now: float, result: str, text: str, action: Action, rule: str | None) -> Memory:
        message = f"{text} ({f'Rule {rule}' if rule else 'By hand'}.)"
        return memory.with_entry(now, f"repair-{result}", message, actor=self._actor, action=action)

    def _settle(self, release: ReleaseId) -> None:
        """Memory takes in the new objects while the intent stands, or they would pass for someone else's doing."""
        for _ in range(3):
            with suppress(GuardianError):
                if release not in self._reconciler.reconcile([release]).unsettled:
                    return
        self._reconciler.cache.update(release, _unobserved)


def _unobserved(memory: Memory) -> Memory:
    """Without the old UIDs, the next look finds nothing re-created."""
    return replace(memory, objects=tuple(obj._replace(uid=None) for obj in memory.objects))


def _left(plan: Plan) -> str:
    return f" Not restored: {'; '.join(plan.left)}." if plan.left else ""
