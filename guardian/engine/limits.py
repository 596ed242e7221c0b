"""The limits that hold a rule's repair, counted across all releases."""

import threading
from collections.abc import Callable, Iterable, Iterator

from guardian.model.ids import ReleaseId
from guardian.model.lifecycle import State
from guardian.model.memory import Memory
from guardian.rules.repairs import repair_rule
from guardian.rules.schema import Rules
from guardian.rules.windows import open_window


class RepairLimits:
    """Keeps the counts current as memories change, so that a question costs the same in a fleet of any size.

    A reason holds no time or count, since each new reason is announced.
    """

    def __init__(self, rules: Callable[[], Rules], own_release: ReleaseId | None, memories: Iterable[Memory]) -> None:
        self._rules, self._own_release = rules, own_release
        self._lock = threading.Lock()
        self._with_findings: dict[ReleaseId, Memory] = {}
        self._needing: set[ReleaseId] = set()
        self._counted_by = rules()
        self._started: dict[ReleaseId, tuple[float, ...]] = {}
        self._reserved: dict[ReleaseId, float] = {}
        for memory in memories:
            self.track(memory)

    def track(self, memory: Memory) -> None:
        release = memory.release
        with self._lock:
            self._with_findings.pop(release, None)
            self._started.pop(release, None)
            if memory.findings:
                self._with_findings[release] = memory
            if memory.repairs.started:
                self._started[release] = memory.repairs.started
            if _needs_repair(memory, self._counted_by):
                self._needing.add(release)
            else:
                self._needing.discard(release)
            if release not in self._needing or self._reserved.get(release) in memory.repairs.started:
                self._reserved.pop(release, None)

    def holds(self, memory: Memory, now: float) -> list[str]:
        """Returns the reasons why no rule may repair this release now."""
        with self._lock:
            return list(self._holds(memory, now))

    def reserve(self, memory: Memory, now: float) -> list[str]:
        """Like `holds`. If there is no reason, the repair counts from this moment, before its intent is saved."""
        with self._lock:
            reasons = list(self._holds(memory, now))
            if not reasons and not memory.repairs.intent:
                self._reserved[memory.release] = now
            return reasons

    def release(self, release: ReleaseId) -> None:
        """Ends a reservation, once it is certain whether the intent was saved."""
        with self._lock:
            self._reserved.pop(release, None)

    def _holds(self, memory: Memory, now: float) -> Iterator[str]:
        rules, intent = self._rules(), memory.repairs.intent
        settings = rules.repairs
        if memory.lifecycle.imported:  # This reason stands alone, so that it is announced only once.
            yield "it was imported from an export, so a person must start its restore, with 'guardian repair'"
            return
        if settings.mode == "disabled":
            yield "repairs are disabled"
        if memory.release == self._own_release or memory.observed.chart == "helm-guardian":
            yield "it is the guardian's own release"
        if memory.lifecycle.state is State.ACCEPTED:
            yield "its removal was accepted"
        if memory.silenced(now):
            yield "it is silenced"
        elif window := open_window(rules, memory, now):
            yield f"it is silenced by the window {window.name}"
        if intent and intent.request.rule:
            return  # an interrupted repair was counted when it began
        if intent:
            yield "another repair of it is under way"
        if rules is not self._counted_by:
            self._counted_by = rules
            self._needing = {release for release, other in self._with_findings.items() if _needs_repair(other, rules)}
        if len(self._needing) > settings.halt_above:
            yield f"more than {settings.halt_above} releases need repair at once (haltAbove)"
        everyones = [time for times in self._started.values() for time in times]
        everyones += [time for release, time in self._reserved.items() if release != memory.release]
        limits = ("perRelease", settings.per_release, memory.repairs.started), ("total", settings.total, everyones)
        for name, limit, times in limits:
            if sum(now - time < limit.seconds for time in times) >= limit.number:
                yield f"the limit '{name}' on repairs is reached"


def _needs_repair(memory: Memory, rules: Rules) -> bool:
    """An imported release waits for a person, and must not halt the repairs of the others meanwhile."""
    firing = (finding for finding in memory.all_findings if finding.state == "firing")
    return not memory.lifecycle.imported and any(repair_rule(rules, finding, memory) for finding in firing)
