"""The HTTP routes. They only read."""

import asyncio
import json
from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from guardian.core.report import report_json
from guardian.core.times import format_time
from guardian.daemon.metrics import registry_for
from guardian.daemon.pages import Pages
from guardian.daemon.replica import Replica
from guardian.daemon.webhook import AdmissionServer


def application(
    current: Callable[[], Replica | None],
    webhook: AdmissionServer | None,
    cluster_name: str,
    stopping: Callable[[], bool],
) -> web.Application:
    """Returns the HTTP application. `current` returns None until the store is open."""
    registry = registry_for(current, webhook.results if webhook else {}, cluster_name)

    def started() -> Replica:
        if replica := current():
            return replica
        raise web.HTTPServiceUnavailable(text="waiting for the API server\n", headers={"Refresh": "5"})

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
        return web.json_response(text=await asyncio.to_thread(_report_text, started()))

    @web.middleware
    async def near_misses(request: web.Request, handler: Handler) -> web.StreamResponse:
        is_unknown = isinstance(request.match_info.http_exception, web.HTTPNotFound)
        return await (pages.missing if is_unknown and request.method == "GET" and current() else handler)(request)

    pages, app = Pages(started), web.Application(middlewares=[near_misses])
    routes = {"/metrics": metrics, "/healthz": health, "/readyz": readiness, "/api/v1/report": report}
    app.add_routes(web.get(path, handler) for path, handler in routes.items())
    app.add_routes([web.get("/", pages.overview), web.get("/releases/{namespace}/{name}", pages.release)])
    return app


def _report_text(replica: Replica) -> str:
    freshness = replica.freshness.current()
    about = {"asOf": format_time(freshness.as_of) if freshness.as_of else None, "leader": freshness.leader or None}
    return json.dumps(report_json(replica.report(freshness)) | about)
