"""A credential, and the cache that renews it without holding up requests that cannot wait."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from guardian.core.errors import GuardianError
from guardian.kube.errors import Unauthorized

RENEW_EARLY = 10  # seconds


@dataclass(frozen=True)
class Credential:
    """What a request proves its user with."""

    authorization: str = field(default="", repr=False)  # the header's value
    key_pair: bytes = field(default=b"", repr=False)  # a PEM client certificate and its key
    expires: float = math.inf
    prompted: bool = False  # whether a plugin had the terminal, and so may have asked the user for it


def bearer(token: str) -> str:
    """Returns the Authorization header for a token, or nothing for an empty token."""
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise GuardianError("the token has characters that are not printable ASCII; check how it was copied")
    return f"Bearer {token}" if token else ""


class CredentialCache:
    """Keeps one credential until it expires or is rejected. All threads share one renewal."""

    def __init__(self, fetch: Callable[[], Credential]) -> None:
        self._fetch, self._lock = fetch, threading.Lock()
        self._renewal: Future[Credential] | None = None
        self._keep(fetch())

    def get(self, timeout: float | None = None) -> Credential:
        """Returns a valid credential. After `timeout` it raises, and the renewal goes on for later requests."""
        with self._lock:
            if time.time() < self._renew_at:
                return self.latest
            if self._renewal is None:
                self._renewal = Future()
                threading.Thread(target=self._renew, args=(self._renewal,), name="credentials", daemon=True).start()
            renewal = self._renewal
        try:
            return renewal.result(timeout)
        except TimeoutError:
            raise Unauthorized("the credentials were not renewed in time for this request") from None
        except GuardianError as error:
            raise Unauthorized(str(error)) from None

    def reject(self, credential: Credential) -> None:
        """Notes a 401. A late answer to a request with an older credential does not discard the new one."""
        with self._lock:
            if credential is self.latest:
                self._renew_at = 0.0

    def _keep(self, credential: Credential) -> None:
        early = credential.expires - RENEW_EARLY
        # A plugin with a cache gives the same token until the last moment, so it is asked early only once.
        self._renew_at = early if early > time.time() else credential.expires
        self.latest: Credential = credential

    def _renew(self, renewal: Future[Credential]) -> None:
        try:
            credential = self._fetch()
        except Exception as error:
            with self._lock:
                self._renewal = None
            renewal.set_exception(error)
        else:
            with self._lock:
                self._keep(credential)
                self._renewal = None
            renewal.set_result(credential)
