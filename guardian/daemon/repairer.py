"""Carries out the rules' repairs on threads of their own, so that none delays an alert or another release's repair."""

from collections.abc import Callable, Iterable
from functools import partial

from guardian.core.ids import ReleaseId
from guardian.core.repair import Intent, Result
from guardian.core.times import Clock
from guardian.core.view import ReleaseView
from guardian.reconcile.reconciler import Requeue
from guardian.reconcile.report import Views
from guardian.repair.choose import Candidate, choose_repair, is_still_wanted
from guardian.repair.gate import Gate
from guardian.repair.holds import Hold, RepairLimits
from guardian.rules.schema import Rules
from guardian.runtime.loops import Loops, surviving
from guardian.runtime.workqueue import WorkQueue
from guardian.store.cache import MemoryCache

WORKERS = 4
_LOOK_AGAIN = 3  # seconds until an interrupted repair is looked at again, if its Helm may still be at work


class Repairer:
    """A bounded pool with one repair at a time for each release. It never waits: the controller decides when."""

    def __init__(
        self,
        gate: Gate,
        limits: RepairLimits,
        cache: MemoryCache,
        views: Views,
        *,
        rules: Callable[[], Rules],
        clock: Clock,
        leading: Callable[[], bool],
        requeue: Callable[[dict[ReleaseId, Requeue]], None],
    ) -> None:
        self._gate, self._limits, self._cache, self._views = gate, limits, cache, views
        self._rules, self._clock, self._leading, self._requeue = rules, clock, leading, requeue
        self._queue = WorkQueue(group=lambda release: "")  # one line, whatever the namespace

    def start(self, loops: Loops) -> None:
        for _ in range(WORKERS):
            loops.start("repairing", partial(self.work, timeout=30))

    def submit(self, releases: Iterable[ReleaseId]) -> None:
        """The oldest finding goes first. By name alone, each new leader would serve the same few releases."""
        self._queue.add(sorted(releases, key=lambda release: (self._first_seen(release), release)))

    def wait_until_idle(self, timeout: float) -> None:
        self._queue.wait_until_idle(timeout)

    def work(self, timeout: float = 0) -> None:
        """Attends to one release."""
        with self._queue.take(1, timeout) as batch:
            results = dict.fromkeys(batch, Requeue(failed=True))
            for release in batch:
                with surviving(f"repairing {release}"):
                    view = self._views.get(release)
                    results = {release: self._attend(view)} if view and self._leading() else {}
        self._requeue(results)

    def _first_seen(self, release: ReleaseId) -> float:
        return min((finding.first_seen for finding in self._cache.get(release).findings), default=0)

    def _attend(self, view: ReleaseView) -> Requeue:
        memory, now = self._cache.get(view.release), self._clock.now()
        choice = choose_repair(memory, view, self._rules(), now)
        if choice.interrupted:
            return self._resume(view.release, choice.interrupted)
        if choice.candidates and (reasons := self._limits.holds(memory, now)):  # this spares the cluster a plan
            self._gate.hold(choice.candidates[0], *map(Hold, reasons))
            return Requeue()
        held = []
        for candidate in choice.candidates:
            proposal = self._gate.propose(view, candidate)
            if not self._is_still_chosen(proposal.view, candidate):
                return Requeue(after=0)  # the fresh read found something else
            if proposal.holds:
                held.append(proposal)  # which must not keep another rule from its repair
            elif self._rules().repairs.mode != "enforce":
                self._gate.dry_run(proposal)
                return Requeue()
            else:
                return Requeue() if self._gate.carry_out(proposal).result is Result.HELD else Requeue(after=0)
        if held:
            self._gate.carry_out(held[0])
        return Requeue(failed=any(proposal.unread for proposal in held))

    def _is_still_chosen(self, view: ReleaseView, candidate: Candidate) -> bool:
        choice = choose_repair(self._cache.get(view.release), view, self._rules(), self._clock.now())
        return candidate.request in [each.request for each in choice.candidates]

    def _resume(self, release: ReleaseId, intent: Intent) -> Requeue:
        """No other thread repairs this release, so a rule's intent is from a leader that was cut off."""
        outcome = self._gate.resume(release, intent, lambda memory: is_still_wanted(memory, intent, self._rules()))
        return Requeue(after=0 if outcome else _LOOK_AGAIN)
