"""Serves the admission webhook on its own TLS port, and probes it. If anything fails, the request is allowed."""

import asyncio
import hmac
import json
import re
import ssl
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from aiohttp import web

from guardian.admission.handler import AdmissionHandler
from guardian.admission.protection import Stake
from guardian.admission.request import read_request
from guardian.core.errors import GuardianError
from guardian.core.fields import Json, mapping, text
from guardian.core.memory import Act
from guardian.daemon.settings import WebhookConfig
from guardian.kube.api import CONFIG_MAPS, JSON, Api
from guardian.kube.errors import ApiError
from guardian.runtime import log, surviving
from guardian.store.cluster import ROLE

MAX_BODY = 8 << 20  # an update of a full record carries it twice, in base64
_READ_TIMEOUT = 2.3  # seconds, of the 3 that the API server waits
_SAVE_TIMEOUT = 0.4
_QUIET = 0.05  # seconds without a request, after which a burst of requests is taken to be over
_TOKEN = re.compile(rb"[\w.~-]{16,200}")
_MARKED = {"metadata": {"name": "guardian-probe", "labels": {ROLE: "probe"}}}
_PROBE_TIMEOUT = 5  # seconds; the API server waits 3 for the webhook
_UNREACHED = (
    "The API server does not reach the webhook, so no removal is refused and nobody is named. Likely causes: a firewall"
    " or a NetworkPolicy blocks port {port} of the guardian's pods from the control plane; the"
    " ValidatingWebhookConfiguration is gone, or has another CA bundle or token; the certificate has expired."
)
_UNKNOWN = (
    "The guardian cannot tell whether the API server reaches its webhook, so no release counts as protected. Its dry"
    " run of a ConfigMap in {namespace} fails: {error}"
)


class Credentials:
    """The webhook's certificate and token. They are reloaded when their files change, so a renewal needs no restart."""

    def __init__(self, config: WebhookConfig) -> None:
        self._config, self.tls = config, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._seen: list[bytes] = []
        self.token = b""
        self.reload()

    def reload(self) -> None:
        config = self._config
        found = [_read(path) for path in (config.cert, config.key, config.token_file)]
        if found == self._seen:
            return
        renewal, self._seen, token = bool(self._seen), found, found[2].strip()
        if not _TOKEN.fullmatch(token):
            raise GuardianError(
                f"the token in {config.token_file} must be 16 to 200 letters, digits, '-', '_', '.' or '~'"
            )
        try:
            # A spare context is tried first, because a failed load would break the one in use.
            for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.tls):
                context.load_cert_chain(config.cert, config.key, password=b"")
        except OSError:
            raise GuardianError(f"{config.cert} and {config.key} are not a certificate and its key, in PEM") from None
        self.token = token
        if renewal:
            log("info", "the webhook's certificate and token were reloaded")


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(1 << 20)
    except OSError as error:
        raise GuardianError(f"cannot read {path}: {error.strerror}") from None


def _answer(review: Json, answer: Json) -> web.Response:
    response = {"uid": text(review, "uid"), **answer}
    return web.json_response({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})


class AdmissionServer:
    def __init__(
        self, config: WebhookConfig, handler: Callable[[], AdmissionHandler | None], home: Callable[[], str]
    ) -> None:
        self._home = home
        self.credentials, self._handler = Credentials(config), handler
        self._readers = ThreadPoolExecutor(16, "admission")
        self.results: Counter[str] = Counter(allowed=0, refused=0, doubted=0, rejected=0)
        self._draining, self._under_way, self._last_answer = False, 0, 0.0
        application = web.Application(client_max_size=MAX_BODY)
        application.router.add_post("/admit/{token}", self._serve)
        self.runner = web.AppRunner(application, access_log=None)

    async def drain(self, *, serve_until: float, close_by: float) -> None:
        """Goes on judging, and then closes the port and every connection. The times are of the monotonic clock.

        The API server allows a request whose connection breaks, and does not send it again. So each answer tells it to
        close that connection. An idle connection cannot be told, and is closed last, in a pause between requests.
        """
        self._draining = True
        await asyncio.sleep(serve_until - time.monotonic())
        while (now := time.monotonic()) < close_by and (self._under_way or now - self._last_answer < _QUIET):
            await asyncio.sleep(_QUIET / 5)
        await asyncio.wait([asyncio.create_task(self.runner.cleanup())], timeout=_QUIET)

    async def _serve(self, request: web.Request) -> web.Response:
        self._under_way += 1
        try:
            response = await self._admit(request)
        finally:
            self._under_way, self._last_answer = self._under_way - 1, time.monotonic()
        if self._draining:
            response.force_close()
        return response

    async def _admit(self, request: web.Request) -> web.Response:
        try:
            review = await self._review(request)
        except web.HTTPException:
            self.results["rejected"] += 1
            raise
        if _is_probe(review):
            return _answer(review, {"allowed": True, "warnings": [_probe_warning(self._home())]})
        result, refusal = "doubted", None
        with surviving("the webhook allows a request that it could not check"):
            result, refusal = await self._judge(review)
        self.results[result] += 1
        answer: Json = {"allowed": refusal is None}
        if refusal:  # Helm hides a refusal's text, and prints a warning
            answer |= {"status": {"code": 403, "reason": "Forbidden", "message": refusal}, "warnings": [refusal]}
        return _answer(review, answer)

    async def _review(self, request: web.Request) -> Json:
        if not hmac.compare_digest(request.match_info["token"].encode(errors="replace"), self.credentials.token):
            raise web.HTTPForbidden(text="wrong token\n")
        if (request.content_length or 0) > MAX_BODY:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY, request.content_length or 0)
        try:
            review = mapping(json.loads(await request.read()), "request")
        except (ValueError, RecursionError):
            review = {}
        if not text(review, "uid"):
            raise web.HTTPBadRequest(text="not an AdmissionReview\n")
        return review

    async def _judge(self, review: Json) -> tuple[str, str | None]:
        handler, admission = self._handler(), read_request(review)
        if handler is None or admission is None:
            return "allowed" if handler else "doubted", None
        memories, result, at = handler.concerned(admission), "allowed", handler.clock.now()
        stakes = handler.stakes(admission, memories, at)
        refused = handler.already_denied(admission, stakes, at)
        if stakes and not refused:
            result = "doubted"
            with surviving(f"the webhook allows a request on {stakes[0].subject.release} that it could not check"):
                refused = await self._read(partial(handler.refusal, admission, stakes, time.monotonic()))
                result = "allowed"
        if refused:
            handler.note_denied(admission, refused, at)
            if admission.act is Act.UNINSTALL:  # Helm's next request may reach another replica, which must know.
                await self._save(partial(handler.cache.save, refused.subject.release))
            return "refused", handler.explanation(refused, admission, stakes, at)
        if record := handler.record_to_back_up(admission, memories):
            await self._save(partial(handler.back_up, record))
        handler.note_allowed(admission, memories, at)
        return result, None

    async def _read(self, refusal: Callable[[], Stake | None]) -> Stake | None:
        try:
            return await asyncio.wait_for(asyncio.wrap_future(self._readers.submit(refusal)), _READ_TIMEOUT)
        except TimeoutError:
            raise GuardianError("its records could not be read in time") from None

    async def _save(self, save: Callable[[], None]) -> None:
        """Waits a moment for the save. The answer does not depend on it, so a failure is left to the usual retries."""
        with suppress(TimeoutError, GuardianError):
            await asyncio.wait_for(asyncio.wrap_future(self._readers.submit(save)), _SAVE_TIMEOUT)


def _is_probe(review: Json) -> bool:
    """Whether the request is a probe. Only a dry run is, so that the mark gets nothing past the webhook."""
    return review.get("dryRun") is True and text(review, "object", "metadata", "labels", ROLE) == "probe"


def _probe_warning(namespace: str) -> str:
    """It names the guardian's namespace, so that another guardian's webhook does not pass for this one's."""
    return f"the webhook of helm-guardian in {namespace} was reached"


def _reaches_webhook(api: Api, namespace: str) -> bool:
    """Raises ApiError if the dry run itself fails."""
    path, body = CONFIG_MAPS.path(namespace), json.dumps(_MARKED).encode()
    with api.open("POST", path, {"dryRun": "All"}, {"Content-Type": JSON}, body, _PROBE_TIMEOUT) as response:
        response.read()
        return _probe_warning(namespace) in response.headers.get("Warning", "")


class Probe:
    """Learns whether the API server reaches the webhook. The webhook fails open, so nothing else would show it.

    The leader creates a marked ConfigMap as a dry run, and whichever replica is asked answers with a warning, which the
    API server hands back. It is no Secret, because a guardian that takes no backups may not create those. It probes
    once for each `request`, and at every `step` while that fails.
    """

    def __init__(self, api: Api, namespace: str, port: int) -> None:
        self._api, self.namespace, self._port = api, namespace, port
        self.reset()

    def reset(self) -> None:
        """Neither `reached` nor `failure` is set until the next probe has ended."""
        self.reached, self.failure, self._is_due = False, "", True

    def request(self) -> None:
        self._is_due = True

    def step(self) -> None:
        if self.reached and not self._is_due:
            return
        self._is_due = False
        try:
            self.reached = _reaches_webhook(self._api, self.namespace)
            self.failure = "" if self.reached else _UNREACHED.format(port=self._port)
        except ApiError as error:
            self.reached, self.failure = False, _UNKNOWN.format(namespace=self.namespace, error=error)
