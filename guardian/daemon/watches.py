"""Keeps watches open. Each heals by itself, and says when it may have missed something."""

import threading
import time
from collections.abc import Callable, Collection

from guardian.daemon.logs import log
from guardian.daemon.loops import Backoff, keep_running
from guardian.kube.api import Api
from guardian.kube.errors import ApiError, Expired, Forbidden
from guardian.kube.watch import WatchTarget, current_version, watch
from guardian.model.fields import Json, text
from guardian.model.times import MINUTE

OnEvent = Callable[[WatchTarget, str, Json], None]


class Watch:
    def __init__(self, api: Api, subject: WatchTarget, on_event: OnEvent, on_gap: Callable[[], object]) -> None:
        """`on_gap` is called once the watch is open, whenever something may have happened unseen before that."""
        self._api, self.subject, self._on_event, self._on_gap = api, subject, on_event, on_gap
        self._version, self._gap, self._was_allowed = "", True, False
        self._backoff, self._stopped = Backoff(0.5, 10), threading.Event()
        self.up, self.forbidden, self.failures = False, False, 0
        where = subject.namespace and f"in {subject.namespace}"
        self.name = " ".join(filter(None, [str(subject.resource), subject.role and f"({subject.role})", where]))
        keep_running(f"the watch on {self.name}", self._follow, self._stopped)

    def stop(self) -> None:
        self._stopped.set()

    def _follow(self) -> None:
        began = time.monotonic()
        try:
            self._version = self._version or current_version(self._api, self.subject)
            for kind, obj in watch(self._api, self.subject, self._version):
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
            self._on_event(self.subject, kind, obj)

    def _fail(self, error: ApiError) -> None:
        if not self._backoff.failing and not isinstance(error, Expired):
            log("warning", f"the watch on {self.name} is down: {error}")
        # A version that a restored or restarted server does not know fails in other ways than 410 too.
        if isinstance(error, Expired) or (self.up and self._backoff.failing):
            self._version = ""
        self.up, self.forbidden, self._gap = False, isinstance(error, Forbidden), True
        self.failures += 1
        # A right that was there is likely to be back soon: a server that is starting refuses until it has read RBAC.
        self._stopped.wait(max(self._backoff.fail(), MINUTE * (self.forbidden and not self._was_allowed)))


class Watches:
    def __init__(self, api: Api, on_event: OnEvent, on_gap: Callable[[], object]) -> None:
        self._api, self._on_event, self._on_gap = api, on_event, on_gap
        self._open: dict[WatchTarget, Watch] = {}
        self._lock = threading.Lock()

    def all(self) -> list[Watch]:
        return list(self._open.copy().values())

    def add(self, subjects: Collection[WatchTarget]) -> None:
        with self._lock:
            for subject in subjects:
                if subject not in self._open:
                    self._open[subject] = Watch(self._api, subject, self._on_event, self._on_gap)

    def keep_only(self, subjects: Collection[WatchTarget]) -> None:
        with self._lock:
            for subject in self._open.keys() - set(subjects):
                self._open.pop(subject).stop()
