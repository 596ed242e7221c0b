"""Alerts about the guardian itself. The rules route them, under the name of the guardian's own release.

To add one, give its `Cause` a type in `checks/registry.py` and a default rule, and find it in `daemon/problems.py`.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from guardian.alerts.announce import announce_own
from guardian.alerts.receivers.base import Notifier, NotifierContext
from guardian.alerts.senders import Outboxes, Senders
from guardian.checks.registry import PROTECTION_ENDED, TYPE_OF
from guardian.core.finding import Finding, FindingType
from guardian.core.guard import Problem
from guardian.core.ids import ReleaseId
from guardian.core.memory import Memory
from guardian.core.notice import AlertNotice, Delivery, Notice, OwnState
from guardian.core.times import DAY, Clock
from guardian.rules.decide import backup_matchers, decide
from guardian.rules.receivers import Receiver
from guardian.rules.schema import Rules
from guardian.runtime import Loops

LINT = "guardian rules lint RULES_FILE"
_ENDED_ALERT_LASTS = DAY  # The change may have been meant, and there is no other way to acknowledge it.
# By the finding's cause: the part of the rules, and what it means when that part has become empty.
_SAFEGUARDS: dict[str, tuple[Callable[[Rules], object], str]] = {
    "protect": (lambda rules: rules.protect, "protect any release"),
    "backup": (backup_matchers, "back up any release"),
    "receivers": (lambda rules: rules.receivers, "name any receiver"),
}


class OwnAlerts(Outboxes):
    """Turns problems into alerts. It has senders of its own, since these may outlast the receivers of the rules."""

    def __init__(
        self,
        release: ReleaseId,
        rules: Rules,
        events: Notifier,
        loops: Loops,
        *,
        context: NotifierContext,
        clock: Clock,
        leading: Callable[[], bool],
    ) -> None:
        self._release, self._cluster, self._clock = release, context.cluster, clock
        self._previous = rules
        self._receivers: tuple[Receiver, ...] = ()
        self.state, self._lock = OwnState(), threading.Lock()
        self.senders = Senders(self, events, loops, context, leading)

    @property
    def protection_ended(self) -> bool:
        finding = self._finding(PROTECTION_ENDED)
        return finding is not None and finding.state == "firing"

    def take_over(self, state: OwnState, previous: Rules) -> None:
        """Goes on from where the last leader was. `previous` are its rules."""
        is_ours = all(finding.release == self._release for finding in state.findings)
        with self._lock:
            self.state, self._previous = state if is_ours else OwnState(), previous

    def sync(self, rules: Rules, problems: Iterable[Problem]) -> None:
        """Opens an alert for each new problem, and resolves those whose problem is gone."""
        now, named = self._clock.now(), Memory(self._release)  # Matchers find nothing but a namespace and a name.
        with self._lock:
            ended, lost = self._ended(rules, now)
            found = [*(self._continued(problem, now) for problem in problems), *ended]
            findings = tuple(_decided(found, rules, named, now))
            routing = self._routing(rules, findings)
            delivery = announce_own(self.state.delivery, findings, named, routing, now, self._cluster)
            self.state, self._previous = OwnState(findings, lost, delivery), rules
        self.senders.configure(routing)

    def waiting(self) -> Iterable[Notice]:
        return self.state.delivery.outbox

    def sendable(self) -> Iterable[Notice]:
        """None waits to be saved, since the store may be the problem."""
        return self.waiting()

    def firing(self) -> Iterable[AlertNotice]:
        return self.state.delivery.firing(self.state.findings)

    def change(self, release: ReleaseId, change: Callable[[Delivery], Delivery]) -> None:
        with self._lock:
            self.state = replace(self.state, delivery=change(self.state.delivery))

    def _finding(self, check: FindingType) -> Finding | None:
        return next((finding for finding in self.state.findings if finding.check is check), None)

    def _continued(self, problem: Problem, now: float) -> Finding:
        check = TYPE_OF[problem.cause]
        since = earlier.since if (earlier := self._finding(check)) else now
        return Finding(check, self._release, problem.message, problem.hint, since, since)

    def _ended(self, rules: Rules, now: float) -> tuple[list[Finding], tuple[str, ...]]:
        """Returns the ProtectionEnded finding until each lost part of the rules is back, and those parts."""
        empty = [cause for cause, (part, _) in _SAFEGUARDS.items() if not part(rules)]
        just_lost = [cause for cause in empty if _SAFEGUARDS[cause][0](self._previous)]
        earlier = self._finding(PROTECTION_ENDED)
        still_lost = [cause for cause in empty if cause in self.state.lost]
        if not just_lost:
            return ([earlier], self.state.lost) if earlier and still_lost else ([], ())
        lost = tuple(dict.fromkeys(just_lost + (still_lost if earlier and earlier.state != "silenced" else [])))
        what = " or ".join(_SAFEGUARDS[cause][1] for cause in lost)
        message = f"The guardian's rules have changed, and no longer {what}."
        return [Finding(PROTECTION_ENDED, self._release, message, LINT, now, now, cause=lost[0])], lost

    def _routing(self, rules: Rules, findings: tuple[Finding, ...]) -> Rules:
        """An emptied file names no receivers, so the last ones stay until they have been told."""
        is_open = any(finding.state == "firing" for finding in (*findings, *self.state.findings))
        if rules.receivers or not (is_open or self.state.delivery.outbox):
            self._receivers = rules.receivers
        return rules.model_copy(update={"receivers": self._receivers})


def _decided(found: list[Finding], rules: Rules, memory: Memory, now: float) -> Iterator[Finding]:
    for finding in filter(None, (decide(rules, finding, memory, now) for finding in found)):
        # A silenced alert is withdrawn, so that nobody is told "resolved" of protection that is still gone.
        is_over = finding.check is PROTECTION_ENDED and now - finding.since >= _ENDED_ALERT_LASTS
        yield replace(finding, state="silenced") if is_over else finding
