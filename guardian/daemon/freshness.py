"""Tracks whether what a replica knows is current, so that its page and its report never pass old news for new."""

from collections.abc import Callable
from typing import NamedTuple

from guardian.kube.api import NAMESPACES, Api
from guardian.kube.errors import ApiError, Forbidden, NotFound
from guardian.model.clock import Clock
from guardian.model.freshness import Freshness
from guardian.model.times import MINUTE, format_duration

PROBE_EVERY = 2
_PROBE_TIMEOUT = 3
_SILENT_AFTER = 10  # seconds without an answer, as after a pause of the process


class Role(NamedTuple):
    """What a replica does at the moment."""

    leading: bool
    leader: str = ""  # the holder of a Lease that is being renewed
    follows_store: bool = True
    scan_began: float | None = None  # of the last scan that listed the records, by the monotonic clock
    scan_ended: float | None = None


class FreshnessTracker:
    """Is told of each probe of the API server. With a cluster store, the renewal of the Lease is that probe."""

    def __init__(
        self, clock: Clock, interval: float, role: Callable[[], Role], request_scan: Callable[[], None]
    ) -> None:
        self._clock, self._interval, self._role, self._request_scan = clock, interval, role, request_scan
        self._error = ""
        self._answered_at = self._needs_scan_since = clock.monotonic()
        self._as_of: float | None = None

    def probed(self, error: ApiError | None) -> None:
        if error:
            self._error = str(error)
            return
        if self._outage():  # The watches may not have noticed yet that they missed something.
            self.needs_scan()
            self._request_scan()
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
        if role.scan_began is None or role.scan_ended is None:
            return "the guardian's first scan is not done"
        if role.scan_began < self._needs_scan_since:
            return "the guardian is scanning the cluster again, after an interruption"
        longest = 3 * self._interval + MINUTE  # The extra minute keeps a long scan from counting as a stopped one.
        is_overdue = self._clock.now() - role.scan_ended > longest
        return f"no scan has finished for over {format_duration(longest)}" if is_overdue else ""


def _standbys_problem(role: Role) -> str:
    if not role.leader:
        return "no replica leads, so none watches the cluster"
    return "" if role.follows_store else "this standby cannot follow what the leader saves"


def probe(api: Api, namespace: str) -> ApiError | None:
    """Returns why the API server did not answer. It reads an object, since /version answers even without etcd."""
    try:
        api.get(NAMESPACES.path(name=namespace), timeout=_PROBE_TIMEOUT)
    except (Forbidden, NotFound):
        return None
    except ApiError as error:
        return error
    return None
