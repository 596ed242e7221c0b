"""Reads what a release's page shows and no scan keeps: older revisions' charts, and a removed release's objects."""

import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import NamedTuple

from guardian.core.ids import ReleaseId
from guardian.core.memory import Memory
from guardian.core.record import Body
from guardian.core.view import ReleaseView, Scope
from guardian.daemon.loops import Loops
from guardian.kube.api import Api
from guardian.page.data import Details
from guardian.read.scan import Collector

_KEPT = 100  # releases
_READ_AGAIN_AFTER = 30  # seconds; no watch follows the objects of a removed release
_PAUSE = 0.2  # after each read, which bounds what the page's readers can cost the API server


class _Read(NamedTuple):
    version: object  # of the release, when the read was asked for
    began: float
    future: "Future[Details]"
    earlier: Details | None


class ReleaseDetails:
    """Reads one release at a time, and only while someone has its page open. All readers share the result."""

    def __init__(self, api: Api, scope: Scope) -> None:
        self._api, self._scope = api, scope
        self._lock = threading.Lock()
        self._latest: dict[ReleaseId, _Read] = {}
        self._line: SimpleQueue[tuple[Memory, ReleaseView | None, Future[Details]]] = SimpleQueue()

    def start(self, loops: Loops) -> None:
        loops.start("reading a release for its page", lambda: self._work(loops.stopped))

    def request(self, memory: Memory, view: ReleaseView | None) -> tuple["Future[Details]", Details | None]:
        """Returns the current read, and the result of the one before, to show until that has ended.

        `view` is the leader's. A standby has none, and that of a removed release lacks its objects.
        """
        release, now = memory.release, self._api.clock.monotonic()
        view = None if memory.lifecycle.removal else view
        version = [record.uid for record in view.records] if view else memory.verdict_id
        # A record never changes its chart, so records are read again only in case a read has failed.
        lifetime = _READ_AGAIN_AFTER * (10 if view else 1)
        with self._lock:
            read = self._latest.pop(release, None)
            if read is None or (read.future.done() and (read.version != version or now - read.began > lifetime)):
                is_same = read is not None and read.version == version
                read = _Read(version, now, Future(), read.future.result() if read and is_same else None)
                if self._line.qsize() < _KEPT:
                    self._line.put((memory, view, read.future))
                else:
                    read.future.set_result(Details())
            self._latest[release] = read
            if len(self._latest) > _KEPT:
                del self._latest[next(iter(self._latest))]
        return read.future, read.earlier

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
