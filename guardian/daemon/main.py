"""The daemon's process: its start, its HTTP routes, and its end on a signal."""

import asyncio
import gc
import json
import signal
import ssl
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from guardian import __version__
from guardian.admission.handler import AdmissionHandler
from guardian.core.errors import GuardianError
from guardian.core.report import report_json
from guardian.core.times import format_time
from guardian.daemon.metrics import registry_for
from guardian.daemon.pages import Pages
from guardian.daemon.replica import Replica
from guardian.daemon.settings import Config, RulesFile
from guardian.daemon.webhook import AdmissionServer
from guardian.kube.api import Api
from guardian.kube.errors import ApiError, Forbidden
from guardian.runtime import Backoff, log, set_up_log
from guardian.store.choose import Use, open_store

# These are seconds after SIGTERM. The process ends within 5.
_HAND_OVER_BY = 3
_SERVE_UNTIL = 4  # a Service sends new connections for a while after its pod has begun to stop
_CLOSE_BY = 4.4
_SAVE_BY = 4.7
# A port-forward arrives from these. The rest of the loopback range is not local: Istio hands on traffic from 127.0.0.6.
_LOCAL = ("127.0.0.1", "::1")
_NOT_LOCAL = (
    "The status page and /api/v1/report have no login, so they answer only 127.0.0.1 and ::1.\n"
    "Use kubectl port-forward. To open them to everyone who can reach this port, set page.expose=true in the chart,"
    " or run the daemon with --page all.\n"
)


def run(api: Api, config: Config) -> None:
    set_up_log()
    gc.set_threshold(50_000, 20, 20)  # Each full collection walks every release, and finds next to nothing.
    asyncio.new_event_loop().run_until_complete(_Daemon(api, config).serve())


class _Daemon:
    def __init__(self, api: Api, config: Config) -> None:
        self._api, self._config = api, config
        self._rules_file = RulesFile(
            config.rules, has_webhook=config.webhook is not None, keep_last=config.keep_last_rules
        )
        self._webhook = AdmissionServer(config.webhook, self._handler, self._home) if config.webhook else None
        self._replica: Replica | None = None
        self._threads = ThreadPoolExecutor()  # apart from those of the routes, so that no reader can delay a stop

    async def serve(self) -> None:
        loop, ending = asyncio.get_running_loop(), asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, ending.set)
        loop.add_signal_handler(signal.SIGHUP, lambda: self._replica.reload_rules() if self._replica else None)
        routes = application(lambda: self._replica, self._webhook, self._config, ending.is_set)
        port = await _listen(web.AppRunner(routes, access_log=None), self._config.listen)
        if self._webhook and self._config.webhook:
            await _listen(self._webhook.runner, self._config.webhook.listen, self._webhook.credentials.tls)
        log("info", f"helm-guardian {__version__} listens on {self._config.listen[0]}:{port}")
        starting, ended = loop.run_in_executor(self._threads, self._start, port), asyncio.ensure_future(ending.wait())
        either: list[asyncio.Future[Any]] = [starting, ended]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if starting.done():
            starting.result()
        await ended
        if self._replica:
            await self._stop(self._replica)
        log("info", "stopped")

    async def _stop(self, replica: Replica) -> None:
        """Hands the Lease over at once, and then serves the webhook until no more requests can be expected."""
        began, handing_over = time.monotonic(), asyncio.wrap_future(self._threads.submit(replica.stop))
        if self._webhook is None:
            await asyncio.wait([handing_over], timeout=_HAND_OVER_BY)
            return
        log("info", f"stopping; the webhook is served for {_SERVE_UNTIL}s more")
        await self._webhook.drain(serve_until=began + _SERVE_UNTIL, close_by=began + _CLOSE_BY)
        left = max(began + _SAVE_BY - time.monotonic(), 0)
        await asyncio.wait([asyncio.wrap_future(self._threads.submit(replica.sync.flush, left))], timeout=left)

    def _start(self, port: int) -> None:
        """Starts the replica, and retries while the API server is down.

        An error that needs a person ends the process.
        """
        backoff = Backoff(1, 10)
        while self._replica is None:
            try:
                store = open_store(self._config.state, lambda: self._api, Use.RUN)
                self._replica = Replica(self._api, self._config, self._rules_file, store, port)
            except GuardianError as error:
                cause = error if isinstance(error, ApiError) else error.__context__
                if not isinstance(cause, ApiError) or isinstance(cause, Forbidden) or cause.status == 404:
                    raise
                log("warning", f"cannot start yet: {error}")
                time.sleep(backoff.fail())
        scope = ", ".join(self._config.namespaces) or "all namespaces"
        log("info", f"guarding {scope} of {self._api.server}; store: {self._replica.store.name}")
        self._replica.start()
        if self._webhook:
            self._replica.loops.every(1, "the webhook's certificate", self._webhook.credentials.reload)

    def _home(self) -> str:
        return self._replica.probe.namespace if self._replica else ""

    def _handler(self) -> AdmissionHandler | None:
        return self._replica.admission if self._replica else None


async def _listen(runner: web.AppRunner, address: tuple[str, int], tls: ssl.SSLContext | None = None) -> int:
    """Returns the port. An empty host means every address, of IPv4 and of IPv6."""
    await runner.setup()
    try:
        await web.TCPSite(runner, address[0] or None, address[1], ssl_context=tls, backlog=1024).start()
    except OSError as error:
        raise GuardianError(f"cannot listen on {address[0]}:{address[1]}: {error.strerror}") from None
    port: int = runner.addresses[0][1]
    return port


def application(
    current: Callable[[], Replica | None],
    webhook: AdmissionServer | None,
    config: Config,
    stopping: Callable[[], bool],
) -> web.Application:
    """Returns the HTTP application. `current` returns None until the store is open."""
    registry = registry_for(current, webhook.results if webhook else {}, config.hints.cluster.name)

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

    for_everyone = {"/metrics": metrics, "/healthz": health, "/readyz": readiness}

    @web.middleware
    async def reach(request: web.Request, handler: Handler) -> web.StreamResponse:
        """Covers unknown addresses too, because their page suggests the names of releases."""
        if config.page == "all" or request.remote in _LOCAL or request.match_info.handler in for_everyone.values():
            return await handler(request)
        raise web.HTTPForbidden(text=_NOT_LOCAL)

    pages, app = Pages(started), web.Application(middlewares=[reach, near_misses])
    app.add_routes(web.get(path, handler) for path, handler in for_everyone.items())
    app.add_routes([web.get("/api/v1/report", report)])
    app.add_routes([web.get("/", pages.overview), web.get("/releases/{namespace}/{name}", pages.release)])
    return app


def _report_text(replica: Replica) -> str:
    freshness = replica.freshness.current()
    about = {"asOf": format_time(freshness.as_of) if freshness.as_of else None, "leader": freshness.leader or None}
    return json.dumps(report_json(replica.report(freshness)) | about)
