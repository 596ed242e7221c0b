"""Reads what a release's page shows and no scan keeps: older revisions' charts, and a removed release's objects."""

import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from queue import Empty, SimpleQueue

from guardian.collect.scan import Collector
from guardian.daemon.loops import Loops
from guardian.kube.api import Api
from guardian.model.ids import ReleaseId
from guardian.model.memory import Memory
from guardian.model.record import Body
from guardian.model.snapshot import ReleaseView, Scope
from guardian.page.data import Details

_KEPT = 100  # releases
_READ_AGAIN_AFTER = 30  # seconds; no watch follows the objects of a removed release
_PAUSE = 0.2  # after each read, which bounds what the page's readers can cost the API server


class ReleaseDetails:
    """Reads one release at a time, and only while someone has its page open. All readers share the result."""

    def __init__(self, api: Api, scope: Scope) -> None:
        self._api, self._scope = api, scope
        self._lock = threading.Lock()
        self._latest: dict[ReleaseId, tuple[object, Future[Details]]] = {}
        self._line: SimpleQueue[tuple[Memory, ReleaseView | None, Future[Details]]] = SimpleQueue()

    def start(self, loops: Loops) -> None:
        loops.start("reading a release for its page", lambda: self._work(loops.stopped))

    def request(self, memory: Memory, view: ReleaseView | None) -> "Future[Details]":
        """`view` is the leader's. A standby has none, and that of a removed release lacks its objects."""
        release, period = memory.release, self._api.clock.monotonic() // _READ_AGAIN_AFTER
        view = None if memory.lifecycle.removal else view
        # Records do not change their chart, so they are read again only now and then, in case a read has failed.
        version = ([record.uid for record in view.records], period // 10) if view else (memory.verdict_id, period)
        with self._lock:
            known, future = self._latest.pop(release, (None, None))
            if future is None or (future.done() and known != version):
                known, future = version, Future()
                if self._line.qsize() >= _KEPT:
                    future.set_result(Details())
                    return future
                self._line.put((memory, view, future))
            self._latest[release] = known, future
            if len(self._latest) > _KEPT:
                del self._latest[next(iter(self._latest))]
        return future

    def _work(self, stopped: threading.Event) -> None:
        with suppress(Empty):
            memory, view, future = self._line.get(timeout=30)
            details = Details()
            try:
                details = self._read(memory, view)
            finally:
                future.set_result(details)
            stopped.wait(_PAUSE)

    def _read(self, memory: Memory, view: ReleaseView | None) -> Details:
        release = memory.release
        collector = Collector(self._api, replace(self._scope, name=release.name))
        own = None if view else collector.collect({release: memory}, (), [release], {}).views[release]
        bodies = collector.recent_bodies(view or own or ReleaseView(release))
        charts = {number: Body(0, chart=b.chart, chart_version=b.chart_version) for number, b in bodies.items()}
        return Details(own, charts)
