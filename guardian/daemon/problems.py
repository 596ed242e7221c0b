"""Finds what keeps the leader from guarding. `status`, the page, the metrics and the own alerts all show the result."""

import json
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from guardian.alerts.own import LINT
from guardian.core.guard import Cause, Guard, Problem, Pulse
from guardian.core.hints import Hints
from guardian.core.ids import ReleaseId
from guardian.core.memory import Memory
from guardian.core.text import counted, printable, some
from guardian.core.times import Clock
from guardian.core.view import Gap
from guardian.rules.match import MATCH_KEYS, matches
from guardian.rules.schema import Rules
from guardian.store.pulse import DOWN_AFTER

GRACE = 10  # seconds that a problem must last. A new pod's Service, a retry or a backup under way needs less.
_STARTING = "The daemon's first scan is not done."
_BACKUP_TAKES = 2  # seconds
_MATCH_EVERY = 5  # seconds; an entry that matches nothing is tried on every release


@dataclass(frozen=True, slots=True)
class Symptoms:
    """What the leader sees of itself at one moment."""

    rules: Rules
    refusal: str = ""  # of the rules on disk, with one line for each mistake
    has_scanned: bool = True  # since this replica began to lead
    stale: str = ""  # why its picture of the cluster is out of date, as a clause
    gaps: Collection[Gap] = ()
    has_webhook: bool = True
    reached: bool = True
    probe_failure: str = ""
    unsaved: bool = False
    failing_receivers: Collection[str] = ()
    lacking_backups: Collection[ReleaseId] = ()


def rules_refused(refusal: str) -> Problem:
    first, *rest = refusal.splitlines()
    message = f"The guardian's new rules are refused, so the last good rules stay in force. {first}"
    return Problem(Cause.RULES_REFUSED, message + (f" (and {len(rest)} more)" if rest else ""), LINT)


class Problems:
    """Turns symptoms into problems, once they have lasted."""

    def __init__(self, clock: Clock, memories: Callable[[], Iterable[Memory]], hints: Hints, home: str) -> None:
        """`home` is the daemon's namespace, or empty if it uses a state file."""
        self._clock, self._memories, self._hints, self._home = clock, memories, hints, home
        self._log = hints.logs(home) if home else hints.for_all("status", ())
        self._matched: tuple[Rules | None, float, list[str]] = None, 0, []
        self.take_over(None)

    def take_over(self, pulse: Pulse | None) -> None:
        """What the last leader said stands until this one has had the time to find it, so that no alert flaps."""
        last = pulse.guard if pulse and pulse.guard else Guard(notes=(_STARTING,), undecided=True)
        if pulse and self._clock.now() - pulse.time > DOWN_AFTER:
            last = Guard(last.problems, notes=(_STARTING,), undecided=True)
        self.guard = self._inherited = last
        self._lacking_since: dict[ReleaseId, float] = {}
        self._since: dict[Cause, float] = {}
        self._settled_at = math.inf

    def assess(self, seen: Symptoms) -> Guard:
        now, found = self._clock.monotonic(), {problem.cause: problem for problem in self._find(seen)}
        if seen.has_scanned:
            self._settled_at = min(self._settled_at, now + GRACE)
        self._since = {cause: self._since.get(cause, now) for cause in found}
        problems = {
            cause: problem
            for cause, problem in found.items()
            if now - self._since[cause] >= GRACE or cause is Cause.RULES_REFUSED or self.guard.problem(cause)
        }
        if now < self._settled_at:
            disproved = Cause.RULES_REFUSED, Cause.WEBHOOK_UNREACHED if seen.reached else None
            problems = {each.cause: each for each in self._inherited.problems if each.cause not in disproved} | problems
        # One failed probe may have met a replica that was just stopping.
        is_unrefuted = bool(self.guard.protecting) and seen.has_webhook and Cause.WEBHOOK_UNREACHED not in problems
        ordered = [problems[cause] for cause in Cause if cause in problems]
        shown = tuple(replace(each, message=printable(each.message, 1000)) for each in ordered)
        protecting = seen.reached or is_unrefuted
        awaits_probe = seen.has_webhook and not protecting and Cause.WEBHOOK_UNREACHED not in problems
        awaits_scan = self._inherited.undecided and not seen.has_scanned
        guard = Guard(shown, protecting, undecided=awaits_probe or awaits_scan, home=self._home)
        self.guard = replace(guard, notes=tuple(_notes(seen, guard)))
        return self.guard

    def _find(self, seen: Symptoms) -> Iterator[Problem]:
        listing = self._hints.for_all("list", ())
        if seen.refusal:
            yield rules_refused(seen.refusal)
        if seen.stale:
            yield Problem(Cause.BLIND, f"What happens to releases may go unseen, because {seen.stale}.", self._log)
        elif seen.gaps:
            unread = some(sorted(f"{gap.what} ({gap.reason})" for gap in seen.gaps))
            yield Problem(Cause.BLIND, f"The guardian cannot read {unread}.", self._log)
        if seen.unsaved:
            message = "The guardian cannot save what it finds, so a restart would lose it."
            yield Problem(Cause.STORE_UNWRITABLE, message, self._log)
        if seen.failing_receivers:
            message = f"Alerts do not get through to {some(sorted(seen.failing_receivers))}."
            yield Problem(Cause.RECEIVER_FAILING, message, self._log)
        if not seen.has_scanned:  # Until then its pod is not ready, and it does not know the releases.
            return
        if seen.probe_failure:
            yield Problem(Cause.WEBHOOK_UNREACHED, seen.probe_failure, self._hints.webhooks())
        elif seen.rules.protect and not seen.has_webhook:
            message = (
                "The rules have 'protect', but the daemon serves no admission webhook, so no removal is refused."
                " Set the chart's webhook.enabled, or pass --webhook-listen."
            )
            yield Problem(Cause.WEBHOOK_UNREACHED, message, "guardian run --help")
        if lacking := self._long_lacking(seen.lacking_backups):
            message = (
                f"The guardian has no current backup of {counted(len(lacking), 'release')}: {some(sorted(lacking))}."
                " The budget for backups may be spent, or the store may refuse Secrets."
            )
            yield Problem(Cause.BACKUPS_MISSING, message, listing)
        if idle := self._idle_entries(seen.rules):
            yield Problem(Cause.MATCHES_NOTHING, f"No release matches {some(idle)}.", listing)

    def _long_lacking(self, lacking: Collection[ReleaseId]) -> list[ReleaseId]:
        """While many backups are taken in turn, one is always under way, but never the same for long."""
        now = self._clock.monotonic()
        self._lacking_since = {release: self._lacking_since.get(release, now) for release in lacking}
        return [release for release, since in self._lacking_since.items() if now - since >= _BACKUP_TAKES]

    def _idle_entries(self, rules: Rules) -> list[str]:
        now = self._clock.monotonic()
        if rules is not self._matched[0] or now >= self._matched[1]:
            self._matched = rules, now + _MATCH_EVERY, list(_unmatched(rules, list(self._memories())))
        return self._matched[2]


def _unmatched(rules: Rules, memories: list[Memory]) -> Iterator[str]:
    """A release that is gone but remembered still counts, and an entry with no keys cannot be misspelt."""
    for section, entries in (("protect", rules.protect), ("backup", rules.backup)):
        for entry in entries:
            keys = entry.model_dump(mode="json", by_alias=True, include=set(MATCH_KEYS), exclude_none=True)
            if keys and not any(matches(entry, memory) for memory in memories):
                yield f"the {section} entry {json.dumps(keys, ensure_ascii=False)}"


def _notes(seen: Symptoms, guard: Guard) -> Iterator[str]:
    if not seen.has_scanned:
        yield _STARTING
    if not (guard.protecting or guard.problem(Cause.WEBHOOK_UNREACHED)):
        if seen.has_webhook:
            yield "The webhook has not been reached yet, so no release counts as protected."
        else:
            yield "The daemon serves no admission webhook, so it refuses no removal and names nobody."
    if not seen.rules.receivers:
        yield "No receiver is set, so alerts go only to Kubernetes Events and the metrics."
