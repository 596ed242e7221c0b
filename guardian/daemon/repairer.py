"""Carries out the rules' repairs, one at a time and on a thread of its own, so that none delays an alert."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from guardian.daemon.loops import Backoff, keep_running, surviving
from guardian.daemon.workqueue import WorkQueue
from guardian.engine import holds
from guardian.engine.gate import Gate, Proposal
from guardian.engine.reconciler import Reconciler
from guardian.model.actions import Action
from guardian.model.finding import Finding
from guardian.model.ids import ReleaseId
from guardian.model.memory import Memory
from guardian.model.repair import Intent, Outcome, RepairRequest
from guardian.model.times import MINUTE
from guardian.rules.repairs import repair_due, repair_rule
from guardian.rules.schema import Rule

_AFTER_A_FAILURE = MINUTE  # or one fault would spend the whole limit at once


class Repairer:
    def __init__(
        self, reconciler: Reconciler, leading: Callable[[], bool], own: ReleaseId | None, looks: WorkQueue
    ) -> None:
        self._reconciler, self._leading, self._own, self._looks = reconciler, leading, own, looks
        self._queue = WorkQueue()
        self._retries: dict[ReleaseId, Backoff] = {}
        self._unread = False  # whether a read failed for the release in hand
        self._gate = Gate(reconciler, leading=leading, policy=self._policy)

    def start(self, stopped: threading.Event) -> None:
        keep_running("repairing", self._work, stopped)

    def consider(self, releases: Iterable[ReleaseId]) -> None:
        memories = map(self._reconciler.cache.get, releases)
        self._queue.add(
            memory.release for memory in memories if memory.findings or memory.repair or memory.last_outcome
        )

    def _work(self) -> None:
        with self._queue.taking(1) as due:
            for release in sorted(due, key=self._place_in_line):
                if self._leading() and release in self._reconciler.views:
                    self._try(release)

    def _place_in_line(self, release: ReleaseId) -> tuple[float, ReleaseId]:
        """The longest wait first. By name alone, each new leader would serve the same few, and the last never."""
        return min((finding.first_seen for finding in self._reconciler.cache.get(release).findings), default=0), release

    def _try(self, release: ReleaseId) -> None:
        """After a request that failed, no event need come to bring the release back here."""
        self._unread = False
        with surviving(f"repairing {release}"):
            self._attend(self._reconciler.cache.get(release))
            if not self._unread:
                self._retries.pop(release, None)
                return
        self._queue.add([release], self._retries.setdefault(release, Backoff(1, MINUTE)).fail())

    def _propose(self, release: ReleaseId, request: RepairRequest) -> Proposal:
        proposal = self._gate.propose(self._reconciler.views[release], request)
        self._unread |= proposal.unread
        return proposal

    def _attend(self, memory: Memory) -> None:
        if memory.repair and self._take_over(memory, memory.repair):
            return
        wanted, held = self._wanted(memory), None
        if wanted and (reasons := self._policy(memory)):  # spares the cluster a plan that cannot be used
            self._gate.hold(wanted[0][0], wanted[0][1], *reasons)
            return
        for finding, request in wanted:
            proposal = replace(self._propose(memory.release, request), finding=finding)
            if request not in [still for _, still in self._wanted(self._reconciler.cache.get(memory.release))]:
                self._looks.add([memory.release])  # the fresh look found something else
                return
            if not proposal.holds:
                self._act(proposal)
                return
            held = held or proposal  # which must not keep another rule from its repair
        if held:
            self._gate.hold(held.finding, held.request, *held.holds)

    def _act(self, proposal: Proposal) -> None:
        if self._reconciler.rules.repairs.mode != "enforce":
            self._gate.rehearse(proposal)
        elif self._leading():
            self._gate.carry_out(proposal)
            self._looks.add([proposal.view.release])

    def _wanted(self, memory: Memory) -> list[tuple[Finding, RepairRequest]]:
        """The repairs that are due now, the release's before its objects'. One due later goes on the agenda."""
        rules, now, last = self._reconciler.rules, time.time(), memory.last_outcome
        ruled = [(finding, rule) for finding in memory.findings if (rule := repair_rule(rules, finding, memory))]
        if last and not ruled:
            self._reconciler.cache.update(memory.release, lambda memory: replace(memory, last_outcome=None))
        rest = memory.repaired[-1] + _AFTER_A_FAILURE if last and last.result == "failed" and memory.repaired else 0
        due: dict[RepairRequest, list[Finding]] = defaultdict(list)
        for finding, rule in sorted(ruled, key=lambda pair: pair[0].object is not None):
            if (wait := max(repair_due(rules, finding, memory), rest) - now) > 0:
                self._queue.add([memory.release], wait)
            elif finding.state != "waiting":
                due[_request(rule)].append(finding)
        return [
            (
                findings[0],
                replace(request, only=tuple(f.object for f in findings if f.object) if findings[0].object else None),
            )
            for request, findings in due.items()
        ]

    def _take_over(self, memory: Memory, intent: Intent) -> bool:
        """Deals with a repair that has no outcome. This is the only thread that repairs, so a rule's was cut off."""
        request, finding = intent.request, self._gate.finding_for(memory, intent.request)
        fresh, why = time.time() - intent.began < holds.ABANDONED, ""
        if request.rule is None and fresh:
            return False  # a person is at it
        rules = self._reconciler.rules
        granted = replace(request, only=None) in [_request(rule) for rule in rules.rules if rule.repair]
        if granted and request.action is Action.RESTORE and rules.repairs.mode == "enforce":
            proposal = self._propose(memory.release, request)
            if not proposal.holds:
                self._gate.carry_out(proposal)
                self._looks.add([memory.release])
                return True
            if not proposal.view.complete:
                return True
            why = f", and cannot go on: {'; '.join(proposal.holds)}"
        outcome = Outcome(request.action, "failed", f"The {request.action} was interrupted{why}.", request.rule)
        self._gate.conclude(finding, outcome, ends=True)
        self._looks.add([memory.release])
        return True

    def _policy(self, memory: Memory) -> list[str]:
        reconciler, own = self._reconciler, memory.release == self._own or memory.chart == "helm-guardian"
        resuming = memory.repair is not None and memory.repair.request.rule is not None
        everyone = reconciler.cache.memories().values()
        return list(holds.by_policy(memory, everyone, reconciler.rules, time.time(), own=own, resuming=resuming))


def _request(rule: Rule) -> RepairRequest:
    assert rule.repair
    return RepairRequest(rule.repair.action, rule.name, rule.repair.outside_namespace, rule.repair.volumes)
