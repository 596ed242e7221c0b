"""The HTTP routes. They only read."""

import asyncio
import json
from collections.abc import Callable
from urllib.parse import urlsplit

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from guardian.daemon.metrics import registry_for
from guardian.daemon.replica import Replica
from guardian.daemon.webhook import AdmissionServer
from guardian.model.ids import ReleaseId
from guardian.model.report import report_json
from guardian.page.data import PageData
from guardian.page.overview import overview
from guardian.page.release import no_such_release, release_page
from guardian.page.render import HEADERS


def application(
    current: Callable[[], Replica | None],
    webhook: AdmissionServer | None,
    cluster_name: str,
    stopping: Callable[[], bool],
) -> web.Application:
    """Returns the HTTP application. `current` returns None until the store is open."""
    registry = registry_for(current, webhook.results if webhook else {}, cluster_name)
    drawing = asyncio.Lock()  # one page at a time, so that readers cannot take the threads that /metrics needs

    def started() -> Replica:
        if replica := current():
            return replica
        raise web.HTTPServiceUnavailable(text="waiting for the API server\n")

    async def metrics(request: web.Request) -> web.Response:
        body = await asyncio.to_thread(generate_latest, registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def health(request: web.Request) -> web.Response:
        replica = current()
        if hung := replica and replica.loops.hung():
            return web.Response(status=503, text=f"hung: {', '.join(hung)}\n")
        return web.Response(text="ok\n")

    async def readiness(request: web.Request) -> web.Response:
        if stopping():
            return web.Response(status=503, text="stopping\n")
        ready = started().ready
        return web.Response(status=200 if ready else 503, text="ok\n" if ready else "the first scan is not done\n")

    async def report(request: web.Request) -> web.Response:
        replica = started()
        return web.json_response(text=await asyncio.to_thread(lambda: json.dumps(report_json(replica.report()))))

    async def page(request: web.Request) -> web.Response:
        replica = started()
        async with drawing:
            status, html = await asyncio.to_thread(_page, replica, request)
        return web.Response(status=status, text=html, content_type="text/html", headers=HEADERS)

    app = web.Application()
    routes = {"/metrics": metrics, "/healthz": health, "/readyz": readiness, "/api/v1/report": report}
    routes |= {"/": page, "/releases/{namespace}/{name}": page}
    app.add_routes(web.get(path, handler) for path, handler in routes.items())
    return app


def _page(replica: Replica, request: web.Request) -> tuple[int, str]:
    data = _page_data(replica)
    if not request.match_info:
        return 200, overview(data, request.query)
    release = ReleaseId(**request.match_info)
    html = release_page(data, release, request.query)
    return (200, html) if html else (404, no_such_release(data, release))


def _page_data(replica: Replica) -> PageData:
    return PageData(
        report=replica.report(),
        memories={r: memory for r, memory in replica.cache.memories().items() if replica.scope.covers(r)},
        views=replica.views.all(),
        hints=replica.hints,
        server=urlsplit(replica.api.server).netloc.rpartition("@")[2],
        namespaces=replica.scope.namespaces,
        last_scan_at=replica.scanner.last_at,
        interval=replica.config.interval,
        standby=not replica.leading(),
    )
