"""The kubeconfig's `oidc` auth provider: uses the ID token, and refreshes and saves it when it has expired."""

import base64
import json
import os
import ssl
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote_plus, urlencode

import urllib3

from guardian.core.errors import GuardianError
from guardian.core.fields import text
from guardian.core.text import printable
from guardian.kube.credentials import Credential, bearer
from guardian.kube.kubeconfig import Entry, User, load
from guardian.kube.kubeconfig_edit import require_writable, save_provider_config
from guardian.kube.proxy import proxy_from_environment
from guardian.kube.tls import tls_context
from guardian.kube.transport import describe_failure, open_pool, through

_REFRESH_EARLY = 10  # seconds
_TIMEOUT = urllib3.Timeout(connect=5, read=12)
_ONLY_REDIRECTS = urllib3.Retry(connect=0, read=0, other=0, redirect=3, respect_retry_after_header=False)


class _Answer(NamedTuple):
    status: int
    document: object


class OidcProvider:
    """A source of credentials for one user entry."""

    def __init__(self, user: Entry) -> None:
        self._user = user

    def __call__(self) -> Credential:
        config = self._config()
        for key in ("idp-issuer-url", "client-id"):
            if not config.get(key):
                raise GuardianError(f"{self._user} needs {key} in its auth-provider")
        token = config.get("id-token", "")
        if not token or self._expiry(token) < time.time() + _REFRESH_EARLY:
            token = self._refresh(config)
        return Credential(bearer(token), expires=self._expiry(token))

    def _config(self) -> Mapping[str, str]:
        """Reads the file again, because kubectl or Helm may have used up the refresh token and saved a new one."""
        latest = load([self._user.file]).users.get(self._user.name) if self._user.file.is_file() else None
        provider = (latest or self._user).parse(User).auth_provider
        return provider.config if provider else {}

    def _expiry(self, token: str) -> float:
        try:
            _, claims, _ = token.split(".")
            return float(json.loads(base64.urlsafe_b64decode(claims + "==")).get("exp", 0))
        except (ValueError, TypeError, AttributeError):
            raise GuardianError(f"the id-token of {self._user} is not a JWT") from None

    def _refresh(self, config: Mapping[str, str]) -> str:
        if not config.get("refresh-token"):
            raise GuardianError(f"{self._user} has no valid id-token, and no refresh-token; log in again")
        require_writable(self._user)  # A refresh token may work only once, and losing the next one logs the user out.
        discovery = self._request(config, config["idp-issuer-url"].rstrip("/") + "/.well-known/openid-configuration")
        endpoint = text(discovery.document, "token_endpoint")
        if discovery.status != 200 or not endpoint:
            raise self._error(f"names no token_endpoint ({discovery.status})")
        answer = self._exchange(config, endpoint)
        if answer.status != 200:
            raise self._error(f"refused the refresh token ({answer.status}); log in again")
        tokens = {name: text(answer.document, name.replace("-", "_")) for name in ("id-token", "refresh-token")}
        save_provider_config(self._user, {name: token for name, token in tokens.items() if token})
        if not tokens["id-token"]:
            raise self._error("gave no id_token; log in again with the scope 'openid'")
        return tokens["id-token"]

    def _exchange(self, config: Mapping[str, str], endpoint: str) -> _Answer:
        """Sends the client's ID and secret in a header, and then in the form, because issuers differ in this."""
        form = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
        client, secret = config["client-id"], config.get("client-secret", "")
        headers = urllib3.make_headers(basic_auth=f"{quote_plus(client)}:{quote_plus(secret)}")
        answer = self._request(config, endpoint, form, headers)
        if answer.status == 200:
            return answer
        return self._request(
            config, endpoint, form | {"client_id": client} | ({"client_secret": secret} if secret else {})
        )

    def _request(
        self,
        config: Mapping[str, str],
        url: str,
        form: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> _Answer:
        proxy = None
        try:
            proxy = proxy_from_environment(url, os.environ)  # The cluster's proxy-url is not for its issuer.
            with open_pool(proxy, self._tls(config)) as pool:
                response = pool.request(
                    "POST" if form else "GET",
                    url,
                    body=urlencode(form) if form else None,
                    headers={"Content-Type": "application/x-www-form-urlencoded", **(headers or {})} if form else {},
                    timeout=_TIMEOUT,
                    retries=False if form else _ONLY_REDIRECTS,
                )
        except (ValueError, KeyError):
            raise self._error("has an address that is not an http(s) URL") from None
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self._error(f"cannot be reached{through(proxy)}: {describe_failure(error)}") from None
        try:
            return _Answer(response.status, response.json())
        except ValueError:
            return _Answer(response.status, None)

    def _tls(self, config: Mapping[str, str]) -> ssl.SSLContext:
        data, file = config.get("idp-certificate-authority-data"), config.get("idp-certificate-authority")
        try:
            return tls_context(base64.b64decode(data) if data else Path(file).read_bytes() if file else b"")
        except (OSError, ValueError):
            raise GuardianError(f"the idp-certificate-authority of {self._user} is missing or damaged") from None

    def _error(self, problem: str) -> GuardianError:
        return GuardianError(printable(f"the OIDC issuer of {self._user} {problem}"))
