"""Alerts about the guardian itself: its rules are refused, or they have ended all protection.

They are findings on a stand-in release, so the rules route them and the senders deliver them like any other.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from guardian.alerts.announce import announce
from guardian.alerts.receivers.base import Notifier
from guardian.alerts.senders import Senders
from guardian.checks.own import PROTECTION_ENDED, RULES_REFUSED
from guardian.core.finding import Finding, FindingType
from guardian.core.ids import Cluster, ReleaseId
from guardian.core.memory import Memory
from guardian.core.text import printable
from guardian.core.times import DAY, Clock
from guardian.rules.decide import decide
from guardian.rules.receivers import Receiver
from guardian.rules.repairs import backup_matchers
from guardian.rules.schema import Rule, Rules
from guardian.runtime.loops import Loops
from guardian.store.base import Store
from guardian.store.cache import MemoryCache
from guardian.store.document import decode, encode

_ENDED_ALERT_LASTS = DAY  # The change may have been meant, and there is no other way to acknowledge it.
# By the finding's cause: the part of the rules, and what it means when that part has become empty.
_SAFEGUARDS: dict[str, tuple[Callable[[Rules], object], str]] = {
    "protect": (lambda rules: rules.protect, "protect any release"),
    "backup": (backup_matchers, "back up any release"),
    "receivers": (lambda rules: rules.receivers, "name any receiver"),
}


class OwnAlerts:
    def __init__(
        self,
        release: ReleaseId,
        rules: Rules,
        events: Notifier,
        loops: Loops,
        *,
        cluster: Cluster,
        clock: Clock,
        leading: Callable[[], bool],
        runbook_base: str,
        keep_last_rules: bool,
    ) -> None:
        self._release, self._keep_last_rules, self._cluster, self._clock = release, keep_last_rules, cluster, clock
        self._cache = MemoryCache(Store(), clock)
        self.senders = Senders(self._cache, events, loops, cluster=cluster, leading=leading, runbook_base=runbook_base)
        self._previous = rules
        self._receivers: tuple[Receiver, ...] = ()
        self._saved: tuple[Memory | None, str] = None, ""

    @property
    def protection_ended(self) -> bool:
        finding = self._memory.finding(PROTECTION_ENDED)
        return finding is not None and finding.state == "firing"

    def saved_form(self) -> str:
        """Returns what the next leader must know in order to repeat no alert and to resolve each one."""
        memory = self._memory
        if memory is not self._saved[0]:
            is_open = memory.findings or memory.delivery.outbox
            self._saved = memory, encode(memory).decode() if is_open else ""
        return self._saved[1]

    def take_over(self, saved_form: str, previous: Rules, where: str) -> None:
        """Goes on from where the last leader was. `previous` are its rules."""
        self._previous = previous
        memory = decode(saved_form.encode(), where).memory if saved_form else None
        self._hold(lambda _: memory if memory and memory.release == self._release else Memory(self._release))

    def sync(self, rules: Rules, refusal: str) -> None:
        """Opens and closes the alerts by today's rules."""
        memory, now = self._memory, self._clock.now()
        found = [*self._refused(memory, refusal, now), *self._ended(memory, rules, now)]
        self._previous = rules
        findings = tuple(_decided(found, rules, memory, now))
        # An emptied file names no receivers, so the last ones stay until they have been told.
        is_open = any(finding.state != "silenced" for finding in (*findings, *memory.findings))
        if rules.receivers or not (is_open or memory.delivery.outbox):
            self._receivers = rules.receivers
        routing = rules.model_copy(update={"receivers": self._receivers})
        if not (self._keep_last_rules or any(RULES_REFUSED in (rule.check or ()) for rule in rules.rules)):
            only_events = Rule.model_construct(check=(RULES_REFUSED,), notify=())  # receivers must opt in
            routing = routing.model_copy(update={"rules": (only_events, *rules.rules)})
        self.senders.configure(routing)
        self._hold(lambda memory: announce(replace(memory, findings=findings), routing, now, self._cluster))

    @property
    def _memory(self) -> Memory:
        return self._cache.get(self._release)

    def _hold(self, change: Callable[[Memory], Memory]) -> None:
        self.senders.track(self._cache.update(self._release, change))
        self._cache.publish_unsaved(self._release)

    def _refused(self, memory: Memory, refusal: str, now: float) -> Iterator[Finding]:
        if refusal:
            first, *rest = refusal.splitlines()
            message = f"The guardian's new rules are refused, so the last good rules stay in force. {first}"
            message += f" (and {len(rest)} more)" if rest else ""
            earlier = memory.finding(RULES_REFUSED)
            yield self._finding(RULES_REFUSED, message, earlier.since if earlier else now)

    def _ended(self, memory: Memory, rules: Rules, now: float) -> Iterator[Finding]:
        """Yields the finding until each lost part is back."""
        empty = [cause for cause, (part, _) in _SAFEGUARDS.items() if not part(rules)]
        just_lost = [cause for cause in empty if _SAFEGUARDS[cause][0](self._previous)]
        earlier = memory.finding(PROTECTION_ENDED)
        still_lost = [cause for cause in empty if earlier and cause in _lost_parts(earlier)]
        if just_lost:
            lost = just_lost + (still_lost if earlier and earlier.state != "silenced" else [])
            what = " or ".join(_SAFEGUARDS[cause][1] for cause in dict.fromkeys(lost))
            message = f"The guardian's rules have changed, and no longer {what}."
            yield _with_lost_parts(self._finding(PROTECTION_ENDED, message, now), lost)
        elif earlier and still_lost:
            yield earlier

    def _finding(self, check: FindingType, message: str, since: float) -> Finding:
        return Finding(check, self._release, printable(message), "guardian rules lint RULES_FILE", since, since)


def _with_lost_parts(finding: Finding, lost: list[str]) -> Finding:
    """The next leader needs the whole list, and the stored format keeps that list in `stage`."""
    return replace(finding, cause=lost[0], stage=" ".join(lost))


def _lost_parts(finding: Finding) -> list[str]:
    return finding.stage.split()


def _decided(found: list[Finding], rules: Rules, memory: Memory, now: float) -> Iterator[Finding]:
    for finding in filter(None, (decide(rules, finding, memory, now) for finding in found)):
        # A silenced alert is withdrawn, so that nobody is told "resolved" of protection that is still gone.
        is_over = finding.check is PROTECTION_ENDED and now - finding.since >= _ENDED_ALERT_LASTS
        yield replace(finding, state="silenced") if is_over else finding
