"""Whether this replica leads. It does once it holds the Lease and has taken up the leader's work."""

from collections.abc import Callable

from guardian.daemon.lease import RENEW_EVERY, Lease
from guardian.daemon.logs import log
from guardian.daemon.loops import Loops, surviving
from guardian.kube.errors import ApiError

_TICK = 0.25


class Leadership:
    def __init__(self, lease: Lease | None, on_renewal: Callable[[ApiError | None], None] = lambda _: None) -> None:
        """Without a Lease there is only one replica, which always leads. `on_renewal` gets each try's error."""
        self._lease, self._on_renewal = lease, on_renewal
        self._term: int | None = None  # the Lease's term that this replica took up the work in
        self._lease_known = lease is None
        self._stopped = False

    def leading(self) -> bool:
        return self._term is not None and self._term == self._current_term()

    @property
    def is_standby(self) -> bool:
        return self._lease_known and self._current_term() is None

    @property
    def holds_lease(self) -> bool:
        """Whether this replica leads, or is taking up the leader's work."""
        return self._current_term() is not None

    @property
    def leader(self) -> str:
        return self._lease.leader if self._lease else ""

    @property
    def leaders_problem(self) -> str:
        return self._lease.holders_problem if self._lease else ""

    def start(
        self, loops: Loops, *, on_start: Callable[[], None], on_stop: Callable[[], None], then: Callable[[], None]
    ) -> None:
        if self._lease:
            loops.every(RENEW_EVERY, "the lease", self._renew)
        loops.every(_TICK, "taking the lead", lambda: self.sync(on_start, on_stop, then))

    def sync(self, on_start: Callable[[], None], on_stop: Callable[[], None], then: Callable[[], None]) -> None:
        """`on_start` must succeed before this replica leads. `then` is called once it does."""
        term = self._current_term()
        if self._term is not None and self._term != term:
            self._term = None
            log("info" if self._stopped else "warning", "this replica no longer leads")
            on_stop()
        if self._term is None and term is not None:
            on_start()
            self._term = term
            log("info", "this replica leads")
            then()

    def stop(self) -> None:
        self._stopped = True

    def resign(self) -> None:
        if self._lease:
            with surviving("giving up the lease"):
                self._lease.resign()

    def _current_term(self) -> int | None:
        if self._stopped:
            return None
        return 0 if self._lease is None else self._lease.term

    def _renew(self) -> None:
        assert self._lease
        try:
            self._lease.renew()
        except ApiError as error:
            log("warning", f"cannot renew or read the lease: {error}")
            self._on_renewal(error)
        else:
            self._lease_known = True
            self._on_renewal(None)
