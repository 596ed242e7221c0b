"""Keeps watches open. Each watch reconnects by itself, and reports when it may have missed events."""

import threading
import time
from collections.abc import Callable, Collection

from guardian.core.fields import Json, text
from guardian.core.times import MINUTE
from guardian.kube.api import Api
from guardian.kube.errors import ApiError, Expired, Forbidden
from guardian.kube.watch import WatchTarget, current_version, watch
from guardian.runtime import Backoff, Loops, log

OnEvent = Callable[[WatchTarget, str, Json], None]


class Watch:
    """One watch, followed in its own thread."""

    def __init__(
        self,
        api: Api,
        loops: Loops,
        target: WatchTarget,
        on_event: OnEvent,
        on_gap: Callable[[], object],
        *,
        optional: bool,
    ) -> None:
        """`on_gap` is called each time the watch opens, if events may have been missed before that.

        For an `optional` watch, the lack of the right is no fault.
        """
        self._optional = optional
        self._api, self.target, self._on_event, self._on_gap = api, target, on_event, on_gap
        self._version, self._gap, self._was_allowed = "", True, False
        self._backoff, self._stopped = Backoff(0.5, 10), threading.Event()
        self.up, self.forbidden, self.failures = False, False, 0
        self._up_until = time.monotonic()
        where = target.namespace and f"in {target.namespace}"
        self.name = " ".join(filter(None, [str(target.resource), target.role and f"({target.role})", where]))
        loops.start(f"the watch on {self.name}", self._follow, until=self._stopped)

    @property
    def down_for(self) -> float:
        return 0 if self.up else time.monotonic() - self._up_until

    def stop(self) -> None:
        self._stopped.set()

    def _follow(self) -> None:
        began = time.monotonic()
        try:
            if self._gap:
                self._version = _resumable(self._version, current_version(self._api, self.target))
            for kind, obj in watch(self._api, self.target, self._version):
                if self._stopped.is_set():
                    return
                self._take(kind, obj)
        except ApiError as error:
            self._fail(error)
            return
        self._backoff.succeed()
        self._stopped.wait(max(began + 1 - time.monotonic(), 0))  # a proxy may end every watch at once

    def _take(self, kind: str, obj: Json) -> None:
        if kind == "OPENED":
            self.up, self.forbidden, self._was_allowed = True, False, True
            if self._gap:
                self._on_gap()
                self._gap = False
            return
        self._version = text(obj, "metadata", "resourceVersion") or self._version
        self._backoff.succeed()
        if kind != "BOOKMARK":
            self._gap = True  # if the handler raises, the event is lost, and the watch opens again with a gap
            self._on_event(self.target, kind, obj)
            self._gap = False

    def _fail(self, error: ApiError) -> None:
        is_expected = isinstance(error, Expired) or (isinstance(error, Forbidden) and self._optional)
        if not self._backoff.failing and not is_expected:
            log("warning", f"the watch on {self.name} is down: {error}")
        # A version that a restored or restarted server does not know fails in other ways than 410 too.
        if isinstance(error, Expired) or (self.up and self._backoff.failing):
            self._version = ""
        self._up_until = time.monotonic() if self.up else self._up_until
        self.up, self.forbidden, self._gap = False, isinstance(error, Forbidden), True
        self.failures += 1
        # A starting API server answers 403 until it has loaded RBAC, so a watch that was allowed before retries soon.
        self._stopped.wait(max(self._backoff.fail(), MINUTE * (self.forbidden and not self._was_allowed)))


def _resumable(ours: str, current: str) -> str:
    """Returns the version to watch from. After an etcd restore ours may be ahead, and the watch would get no events."""
    ahead = ours.isdecimal() and current.isdecimal() and int(ours) > int(current)
    return current if ahead or not ours else ours


class Watches:
    def __init__(self, api: Api, loops: Loops, on_gap: Callable[[], object], namespaces: Collection[str] = ()) -> None:
        """With `namespaces`, a Role in each of them is enough, so any watch outside them is optional."""
        self._api, self._loops, self._on_gap, self._namespaces = api, loops, on_gap, namespaces
        self._open: dict[WatchTarget, Watch] = {}
        self._lock = threading.Lock()

    def all(self) -> list[Watch]:
        return list(self._open.copy().values())

    def add(self, target: WatchTarget, on_event: OnEvent) -> None:
        with self._lock:
            if target not in self._open:
                optional = bool(self._namespaces) and target.namespace not in self._namespaces
                self._open[target] = Watch(self._api, self._loops, target, on_event, self._on_gap, optional=optional)

    def keep_only(self, targets: Collection[WatchTarget]) -> None:
        with self._lock:
            for target in self._open.keys() - set(targets):
                self._open.pop(target).stop()
