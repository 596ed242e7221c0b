"""Tracks whether what a replica knows is current, so that its page and its report never pass old news for new."""

from collections.abc import Callable
from typing import NamedTuple

from guardian.core.report import Freshness
from guardian.core.times import MINUTE, Clock, format_duration
from guardian.kube.api import NAMESPACES, Api
from guardian.kube.errors import ApiError, Forbidden, NotFound

PROBE_EVERY = 2
_PROBE_TIMEOUT = 3
_UNWATCHED_AFTER = 3  # seconds; a watch that expires is open again sooner
_SILENT_AFTER = 10  # seconds without an answer, as after a pause of the process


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
