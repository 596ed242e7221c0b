"""Leader election with a Lease. A replica leads once it holds the Lease and has taken up the leader's work."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

from guardian.core.fields import Json, mapping, number, text
from guardian.core.guard import Guard, Pulse
from guardian.core.text import printable
from guardian.kube.api import LEASES, Api
from guardian.kube.errors import ApiError, Conflict, NotFound
from guardian.runtime import Loops, log, surviving
from guardian.store.cluster import LEASE
from guardian.store.pulse import ANNOTATION, encode_guard, pulse_of

DURATION = 15
LEADS_FOR = 10  # after a renewal was sent; the rest of the duration is the margin
RENEW_EVERY = 2
_TICK = 0.25
_TIMEOUT = 3
_PROBLEM = "helm-guardian/stale"


class Lease:
    def __init__(
        self,
        api: Api,
        namespace: str,
        identity: str,
        monotonic: Callable[[], float] = time.monotonic,
        *,
        problem: Callable[[], str] = lambda: "",
        guard: Callable[[], Guard] = Guard,
        follow: Callable[[Pulse | None], None] = lambda _: None,
    ) -> None:
        """The holder notes its `problem` on the Lease, so that a standby does not take old findings for current.

        It publishes its `guard` there too. While a replica does not lead, it is told to `follow` the last one.
        """
        self._guard, self._follow = guard, follow
        self._problem, self.holders_problem = problem, ""
        self._api, self._namespace, self._identity, self._monotonic = api, namespace, identity, monotonic
        self._leads_until, self._terms = 0.0, 0
        self._seen, self._seen_at = "", 0.0
        self._holder = ""
        self._resigned = False

    @property
    def term(self) -> int | None:
        """A number that changes after every lapse, or None while the Lease is not held.

        It depends on the clock alone, so that no hanging request can prolong it.
        """
        return self._terms if self._monotonic() < self._leads_until and not self._resigned else None

    @property
    def leader(self) -> str:
        """The identity of the replica that leads. It is empty if the Lease is free, or has not been renewed lately."""
        if self.term is not None:
            return self._identity
        is_renewed = self._monotonic() - self._seen_at < LEADS_FOR
        return self._holder if is_renewed and self._holder != self._identity else ""

    def renew(self) -> None:
        """Renews the Lease, or acquires it if it is free or has expired."""
        began, lease = self._monotonic(), self._read()
        spec = mapping(lease, "spec")
        holder = text(spec, "holderIdentity")
        # Commands tell a daemon's age by this, and share only the API server's clock with it.
        stamp = datetime.fromtimestamp(self._api.clock.now(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if self.term is None:
            self._follow(pulse_of(lease))
        self._holder, self.holders_problem = holder, printable(text(lease, "metadata", "annotations", _PROBLEM), 300)
        if holder != self._identity:
            self._leads_until = 0
            if holder and not self._has_expired(lease):
                return
            spec = {"acquireTime": stamp, "leaseTransitions": (number(spec, "leaseTransitions") or 0) + 1}
        spec |= {"holderIdentity": self._identity, "renewTime": stamp, "leaseDurationSeconds": DURATION}
        if not self._resigned and self._write(lease, spec):
            if self.term is None:  # another replica may have led meanwhile
                self._terms += 1
            self._leads_until = began + LEADS_FOR

    def resign(self) -> None:
        """Releases the Lease, so that a standby can take over at once."""
        self._resigned = True
        for _ in range(2):  # a renewal may be on its way
            lease = self._read()
            spec = mapping(lease, "spec")
            if text(spec, "holderIdentity") != self._identity or self._write(lease, spec | {"holderIdentity": ""}):
                return

    def _has_expired(self, lease: Json) -> bool:
        """Whether this replica has seen no change to the Lease for DURATION.

        The holder's clock may be far from ours.
        """
        version, now = text(lease, "metadata", "resourceVersion"), self._monotonic()
        if version != self._seen:
            self._seen, self._seen_at = version, now
        return now - self._seen_at >= DURATION

    def _read(self) -> Json:
        try:
            return self._api.get(LEASES.path(self._namespace, LEASE), timeout=_TIMEOUT)
        except NotFound:
            return {}

    def _write(self, lease: Json, spec: Json) -> bool:
        own = {_PROBLEM: self._problem(), ANNOTATION: encode_guard(self._guard())}
        annotations = mapping(lease, "metadata", "annotations") | own
        body = {
            "metadata": (mapping(lease, "metadata") or {"name": LEASE}) | {"annotations": annotations},
            "spec": spec,
        }
        try:
            path = LEASES.path(self._namespace, LEASE if lease else "")
            self._api.send("PUT" if lease else "POST", path, body, timeout=_TIMEOUT)
        except Conflict:
            return False
        return True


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
        """Starts threads of its own. The scheduler goes by the wall clock, which may jump."""

        def renew() -> None:
            self._renew()
            loops.stopped.wait(RENEW_EVERY)

        def follow() -> None:
            self.sync(on_start, on_stop, then)
            loops.stopped.wait(_TICK)

        if self._lease:
            loops.start("the lease", renew)
        loops.start("taking the lead", follow)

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
