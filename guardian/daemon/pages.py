"""Serves the status page. All its readers share one report, so that many open pages cost little more than one."""

import asyncio
import time
from collections.abc import Callable
from urllib.parse import quote, urlencode, urlsplit

from aiohttp import web

from guardian.core.freshness import Freshness
from guardian.core.ids import ReleaseId
from guardian.daemon.replica import Replica
from guardian.page.data import Details, PageData, rows_of
from guardian.page.render import HEADERS
from guardian.page.views import missing_page, overview, release_page

# A report is reused for this many times as long as it took to build, which caps its share of a core.
_REUSE_FACTOR = 30
_LONGEST_REUSE = 4  # seconds
_WAIT_FOR_DETAILS = 1  # After this many seconds the page goes out without them, and its next update has them.


class Pages:
    def __init__(self, started: Callable[[], Replica]) -> None:
        self._started = started
        self._drawing = (
            asyncio.Lock()
        )  # one page at a time, so that readers cannot take the threads that /metrics needs
        self._data: PageData | None = None
        self._reuse_until = 0.0

    async def overview(self, request: web.Request) -> web.Response:
        return await self._draw(lambda data: overview(data, request.query))

    async def release(self, request: web.Request) -> web.Response:
        replica, release = self._started(), ReleaseId(**request.match_info)
        view, details = replica.views.get(release), Details()
        if not (replica.scope.covers(release) and (release in replica.cache or (view and view.records))):
            return await self.missing(request)
        if replica.freshness.current().is_current:
            reading, earlier = replica.details.request(replica.cache.get(release), view)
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
        rows=rows_of(report, memories, replica.rules()),
        memories=memories,
        views=replica.views.all(),
        rules=replica.rules(),
        hints=replica.hints,
        server=urlsplit(replica.api.server).netloc.rpartition("@")[2],
        namespaces=replica.scope.namespaces,
        last_scan_at=replica.scanner.last_at,
        freshness=freshness,
        has_webhook=replica.config.webhook is not None,
        limit_holds=lambda memory: replica.limits.holds(memory, report.time),
    )
