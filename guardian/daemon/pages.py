"""Serves the status page. All its readers share one report and one read of a release, so many cost little more."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from aiohttp import web

from guardian.checks.read import stages
from guardian.core.ids import ReleaseId
from guardian.core.memory import Memory
from guardian.core.record import Body
from guardian.core.report import Freshness
from guardian.core.view import ReleaseView, Scope
from guardian.daemon.replica import Replica
from guardian.kube.api import Api
from guardian.page.data import Details, PageData, rows_of
from guardian.page.views import HEADERS, missing_page, overview, release_page
from guardian.read.scan import Collector
from guardian.runtime import Loops, WorkQueue, surviving

# A report is reused for this many times as long as it took to build, which caps its share of a core.
_REUSE_FACTOR = 30
_LONGEST_REUSE = 4  # seconds
_WAIT_FOR_DETAILS = 1  # After this many seconds the page goes out without them, and its next update has them.
_KEPT = 100  # releases
_READ_AGAIN_AFTER = 30  # seconds; no watch follows the objects of a removed release
_PAUSE = 0.2  # after each read, which bounds what the page's readers can cost the API server


class _Read(NamedTuple):
    memory: Memory
    view: ReleaseView | None
    version: object  # of the release, when the read was asked for
    began: float
    future: "Future[Details]"
    earlier: Details | None


class ReleaseDetails:
    """Reads what a release's page shows and no scan keeps: older revisions' charts, and a removed release's objects.

    It reads one release at a time, and only while someone has its page open.
    """

    def __init__(self, api: Api, scope: Scope, loops: Loops) -> None:
        self._api, self._scope = api, scope
        self._latest: dict[ReleaseId, _Read] = {}
        self._lock, self._queue = threading.Lock(), WorkQueue()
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
                read = _Read(memory, view, version, now, Future(), read.future.result() if read and is_same else None)
                self._queue.add([release])
            self._latest[release] = read
            if len(self._latest) > _KEPT:
                del self._latest[next(iter(self._latest))]
        return read.future, read.earlier

    def _work(self, stopped: threading.Event) -> None:
        with self._queue.take(1, timeout=30) as batch, self._lock:
            reads = [self._latest[release] for release in batch if release in self._latest]
        for read in (read for read in reads if not read.future.done()):
            details = Details()
            with surviving(f"reading {read.memory.release} for its page"):
                details = self._read(read.memory, read.view)
            read.future.set_result(details)
            stopped.wait(_PAUSE)

    def _read(self, memory: Memory, view: ReleaseView | None) -> Details:
        release = memory.release
        collector = Collector(self._api, replace(self._scope, name=release.name), stages())
        own = None if view else collector.collect({release: memory}, (), [release], {}).views[release]
        bodies = collector.recent_bodies(view or own or ReleaseView(release))
        charts = {number: Body(0, chart=b.chart, chart_version=b.chart_version) for number, b in bodies.items()}
        return Details(own, charts)


class Pages:
    def __init__(self, started: Callable[[], Replica]) -> None:
        self._started = started
        # One page is drawn at a time, so that readers cannot take the threads that /metrics needs.
        self._drawing = asyncio.Lock()
        self._data: PageData | None = None
        self._reuse_until = 0.0

    @cached_property
    def _details(self) -> ReleaseDetails:
        replica = self._started()
        return ReleaseDetails(replica.api, replica.scope, replica.loops)

    async def overview(self, request: web.Request) -> web.Response:
        return await self._draw(lambda data: overview(data, request.query))

    async def release(self, request: web.Request) -> web.Response:
        replica, release = self._started(), ReleaseId(**request.match_info)
        view, details = replica.views.get(release), Details()
        if not (replica.scope.covers(release) and (release in replica.cache or (view and view.records))):
            return await self.missing(request)
        if replica.freshness.current().is_current:
            reading, earlier = self._details.request(replica.cache.get(release), view)
            if not (reading.done() or earlier):
                await asyncio.wait([asyncio.wrap_future(reading)], timeout=_WAIT_FOR_DETAILS)
            details = reading.result() if reading.done() else earlier or details
        return await self._draw(lambda data: release_page(data, release, request.query, details))

    async def missing(self, request: web.Request) -> web.Response:
        """Redirects an address that can mean only one page. Every link is relative, to stay under a proxy's prefix."""
        raw_path = request.rel_url.raw_path
        root, parts = "../" * (raw_path.count("/") - 1) or "./", list(filter(None, request.rel_url.parts[1:]))
        if parts and raw_path.endswith("/"):
            query = f"?{urlencode(request.query)}" if request.query else ""
            raise web.HTTPFound(root + "/".join(quote(part, safe="") for part in parts) + query)
        if parts[:1] == ["releases"] and len(parts) < 3:
            raise web.HTTPFound(root + (f"?{urlencode({'q': parts[1]})}" if parts[1:] else ""))
        return await self._draw(lambda data: missing_page(data, parts, root), status=404)

    async def _draw(self, draw: Callable[[PageData], str], status: int = 200) -> web.Response:
        replica = self._started()
        async with self._drawing:
            html = await asyncio.to_thread(lambda: draw(self._current_data(replica)))
        return web.Response(status=status, text=html, content_type="text/html", headers=HEADERS)

    def _current_data(self, replica: Replica) -> PageData:
        """A change of freshness shows at once, whatever the age of the report."""
        freshness, data = replica.freshness.current(), self._data
        if data is None or time.monotonic() >= self._reuse_until or _has_changed(data.freshness, freshness):
            began = time.thread_time()
            data = self._data = _page_data(replica, freshness)
            self._reuse_until = time.monotonic() + min(_REUSE_FACTOR * (time.thread_time() - began), _LONGEST_REUSE)
        return data


def _has_changed(before: Freshness, after: Freshness) -> bool:
    return before != after._replace(as_of=before.as_of)


def _page_data(replica: Replica, freshness: Freshness) -> PageData:
    report = replica.report(freshness)
    memories = {
        release: memory for release, memory in replica.cache.memories().items() if replica.scope.covers(release)
    }
    return PageData(
        report=report,
        rows=rows_of(report, memories, replica.rules(), replica.guard()),
        memories=memories,
        views=replica.views.all(),
        rules=replica.rules(),
        hints=replica.hints,
        server=urlsplit(replica.api.server).netloc.rpartition("@")[2],
        namespaces=replica.scope.namespaces,
        last_scan_at=replica.scanner.last_at,
        freshness=freshness,
        guard=replica.guard(),
        limit_holds=lambda memory: replica.limits.holds(memory, report.time),
    )
