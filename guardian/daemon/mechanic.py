"""Carries out the rules' repairs, one at a time and on a thread of its own, so that none delays an alert."""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from guardian.daemon.agenda import Agenda
from guardian.daemon.loops import keep_running, surviving
from guardian.engine import holds
from guardian.engine.gate import Gate
from guardian.engine.guard import Guard
from guardian.model.finding import Check, Finding
from guardian.model.ids import ReleaseId
from guardian.model.memory import Memory
from guardian.model.repair import Action, Intent, Outcome, Request
from guardian.model.times import MINUTE
from guardian.rules.repairs import repair_due, repair_rule

_AFTER_A_FAILURE = MINUTE  # or one fault would spend the whole limit at once
_ABANDONED = 10 * MINUTE  # longer than any repair takes


class Mechanic:
    def __init__(self, guard: Guard, leading: Callable[[], bool], own: ReleaseId | None, looks: Agenda) -> None:
        self._guard, self._leading, self._own, self._looks = guard, leading, own, looks
        self._agenda = Agenda()
        self._gate = Gate(guard, leading=leading, policy=self._policy)

    def start(self, stopped: threading.Event) -> None:
        keep_running("repairing", self._work, stopped)

    def consider(self, releases: Iterable[ReleaseId]) -> None:
        memories = map(self._guard.ledger.get, releases)
        self._agenda.add(
            memory.release for memory in memories if memory.findings or memory.repair or memory.last_outcome
        )

    def _work(self) -> None:
        with self._agenda.taking(1) as due:
            for release in sorted(due):
                if self._leading() and release in self._guard.views:
                    with surviving(f"repairing {release}"):
                        self._attend(self._guard.ledger.get(release))

    def _attend(self, memory: Memory) -> None:
        if memory.repair and self._take_over(memory, memory.repair):
            return
        wanted = self._wanted(memory)
        if wanted is None:
            return
        finding, request = wanted
        if reasons := self._policy(memory):  # spares the cluster a plan that cannot be used
            self._gate.hold(finding, request, *reasons)
            return
        proposal = self._gate.propose(self._guard.views[memory.release], request)
        still = self._wanted(self._guard.ledger.get(memory.release))
        if still is None or still[1] != request:
            self._looks.add([memory.release])  # the fresh look found something else
        elif self._guard.rules.repairs.mode != "enforce":
            self._gate.rehearse(replace(proposal, finding=finding))
        elif self._leading() and self._gate.carry_out(replace(proposal, finding=finding)).result != "held":
            self._looks.add([memory.release])

    def _wanted(self, memory: Memory) -> tuple[Finding, Request] | None:
        """The repair that is due now. One that is due later goes on the agenda."""
        rules, now, last = self._guard.rules, time.time(), memory.last_outcome
        ruled = [(finding, rule) for finding in memory.findings if (rule := repair_rule(rules, finding, memory))]
        if not ruled:
            if last:
                self._guard.ledger.update(memory.release, lambda memory: replace(memory, last_outcome=None))
            return None
        # The release as a whole comes before its objects.
        ruled.sort(key=lambda pair: (max(repair_due(rules, pair[0], memory), now), pair[0].object is not None))
        finding, rule = ruled[0]
        rest = memory.repaired[-1] + _AFTER_A_FAILURE if last and last.result == "failed" and memory.repaired else 0
        if (wait := max(repair_due(rules, finding, memory), rest) - now) > 0:
            self._agenda.add([memory.release], wait)
        if wait > 0 or finding.state == "waiting":
            return None
        assert rule.repair
        only = None
        if finding.check is Check.OBJECT_MISSING:
            only = tuple(
                f.object for f, other in ruled if f.object and other.name == rule.name and f.state != "waiting"
            )
        repair = rule.repair
        return finding, Request(repair.action, rule.name, repair.outside_namespace, repair.volumes, only=only)

    def _take_over(self, memory: Memory, intent: Intent) -> bool:
        """Deals with a repair that has no outcome. This is the only thread that repairs, so a rule's was cut off."""
        request, finding = intent.request, self._gate.finding_for(memory, intent.request)
        fresh, why = time.time() - intent.began < _ABANDONED, ""
        if request.rule is None and fresh:
            return False  # a person is at it
        if request.rule and request.action is Action.RESTORE and self._guard.rules.repairs.mode == "enforce":
            proposal = self._gate.propose(self._guard.views[memory.release], request)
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
        guard, own = self._guard, memory.release == self._own or memory.chart == "helm-guardian"
        resuming = memory.repair is not None and memory.repair.request.rule is not None
        everyone = guard.ledger.memories().values()
        return list(holds.by_policy(memory, everyone, guard.rules, time.time(), own=own, resuming=resuming))
