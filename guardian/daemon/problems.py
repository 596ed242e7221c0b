"""What a replica knows of itself: whether its picture of the cluster is current, and what keeps it from guarding.

`status`, the page, the metrics and the own alerts all show the result, and so never pass old news for new.
"""

import json
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from guardian.alerts.own import LINT
from guardian.core.guard import Cause, Guard, Problem, Pulse
from guardian.core.hints import Hints
from guardian.core.ids import ReleaseId
from guardian.core.memory import Memory
from guardian.core.report import Freshness
from guardian.core.text import counted, printable, some
from guardian.core.times import MINUTE, Clock, format_duration
from guardian.core.view import Gap
from guardian.kube.api import NAMESPACES, Api
from guardian.kube.errors import ApiError, Forbidden, NotFound
from guardian.rules.match import MATCH_KEYS, matches
from guardian.rules.schema import Rules
from guardian.store.pulse import DOWN_AFTER

PROBE_EVERY = 2
_PROBE_TIMEOUT = 3
_UNWATCHED_AFTER = 3  # seconds; a watch that expires is open again sooner
_SILENT_AFTER = 10  # seconds without an answer, as after a pause of the process
GRACE = 10  # seconds that a problem must last. A new pod's Service, a retry or a backup under way needs less.
_STARTING = "The daemon's first scan is not done."
_BACKUP_TAKES = 2  # seconds
_MATCH_EVERY = 5  # seconds; an entry that matches nothing is tried on every release


class Role(NamedTuple):
    """What a replica does at the moment."""

    leading: bool
    leader: str = ""  # the holder of a Lease that is being renewed
    # Of a standby.
    follows_store: bool = True
    leaders_problem: str = ""
    # Of the leader.
    scan_began: float | None = None  # of the last scan that listed the records, by the monotonic clock
    scan_ended: float | None = None
    scan_failed: bool = False
    unwatched_for: float = 0  # seconds since a watch on Helm's Secrets broke


class FreshnessTracker:
    """Is told of each probe of the API server. With a cluster store, the renewal of the Lease is that probe."""

    def __init__(self, clock: Clock, interval: float, role: Callable[[], Role], catch_up: Callable[[], None]) -> None:
        self._clock, self._interval, self._role, self._catch_up = clock, interval, role, catch_up
        self._error = ""
        self._answered_at = self._needs_scan_since = clock.monotonic()
        self._as_of: float | None = None

    def probed(self, error: ApiError | None) -> None:
        if error:
            self._error = str(error)
            return
        if self._outage():  # The watches may not have noticed yet that they missed something.
            self.needs_scan()
            self._catch_up()
        self._error, self._answered_at = "", self._clock.monotonic()
        self.current()

    def needs_scan(self) -> None:
        """Nothing counts as current until a scan that begins after now has ended."""
        self._needs_scan_since = self._clock.monotonic()

    def current(self) -> Freshness:
        role = self._role()
        if outage := self._outage():  # Who leads is not known either.
            return Freshness(f"the guardian cannot see the cluster: {outage}", self._as_of)
        problem = self._leaders_problem(role) if role.leading else _standbys_problem(role)
        if not problem:
            self._as_of = self._clock.now() - (self._clock.monotonic() - self._answered_at)
        return Freshness(problem, self._as_of, standby=not role.leading and bool(role.leader), leader=role.leader)

    def _outage(self) -> str:
        is_silent = self._clock.monotonic() - self._answered_at > _SILENT_AFTER
        return self._error or ("the API server has not answered" if is_silent else "")

    def _leaders_problem(self, role: Role) -> str:
        if role.unwatched_for > _UNWATCHED_AFTER:
            self.needs_scan()
            return "the guardian cannot watch Helm's Secrets"
        if role.scan_failed:
            return "the guardian cannot list Helm's Secrets"
        if role.scan_began is None or role.scan_ended is None:
            return "the guardian's first scan is not done"
        if role.scan_began < self._needs_scan_since:
            return "the guardian is scanning the cluster again, after an interruption"
        longest = 3 * self._interval + MINUTE  # The extra minute keeps a long scan from counting as a stopped one.
        if self._clock.now() - role.scan_ended <= longest:
            return ""
        self._as_of = role.scan_ended
        return f"no scan has finished for over {format_duration(longest)}"


def _standbys_problem(role: Role) -> str:
    if not role.leader:
        return "no replica leads, so none watches the cluster"
    if role.leaders_problem:
        return f"the leader says that {role.leaders_problem}"
    return "" if role.follows_store else "this standby has not caught up with what the leader has saved"


def probe(api: Api, namespace: str) -> ApiError | None:
    """Returns why the API server did not answer. It reads an object, since /version answers even without etcd."""
    try:
        api.get(NAMESPACES.path(name=namespace), timeout=_PROBE_TIMEOUT)
    except (Forbidden, NotFound):
        return None
    except ApiError as error:
        return error
    return None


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
