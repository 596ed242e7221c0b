"""The HTTP routes. They only read."""

import asyncio
import json
import time
from collections.abc import Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from guardian.daemon.metrics import registry_for
from guardian.daemon.replica import Replica
from guardian.daemon.webhook import Webhook
from guardian.model.report import report_json


def application(current: Callable[[], Replica | None], webhook: Webhook | None) -> web.Application:
    """`current` gives None until the store could be opened."""
    registry = registry_for(current, webhook.results if webhook else {})

    def started() -> Replica:
        if replica := current():
            return replica
        raise web.HTTPServiceUnavailable(text="waiting for the API server\n")

    async def metrics(request: web.Request) -> web.Response:
        body = await asyncio.to_thread(generate_latest, registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def health(request: web.Request) -> web.Response:
        replica = current()
        if hung := replica and replica.pulses.hung(time.monotonic()):
            return web.Response(status=503, text=f"hung: {', '.join(hung)}\n")
        return web.Response(text="ok\n")

    async def readiness(request: web.Request) -> web.Response:
        ready = started().ready
        return web.Response(status=200 if ready else 503, text="ok\n" if ready else "the first scan is not done\n")

    async def report(request: web.Request) -> web.Response:
        replica = started()
        return web.json_response(text=await asyncio.to_thread(lambda: json.dumps(report_json(replica.report()))))

    app = web.Application()
    routes = {"/metrics": metrics, "/healthz": health, "/readyz": readiness, "/api/v1/report": report}
    app.add_routes(web.get(path, handler) for path, handler in routes.items())
    return app
