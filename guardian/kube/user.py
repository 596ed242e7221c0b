"""Turns a kubeconfig's user entry into credentials and impersonation headers, in client-go's order."""

import base64
import math
import ssl
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from guardian.core.errors import GuardianError
from guardian.core.fields import Json
from guardian.core.times import MINUTE
from guardian.kube.credentials import Credential, bearer
from guardian.kube.exec_plugin import ExecPlugin
from guardian.kube.kubeconfig import Entry, User
from guardian.kube.oidc import OidcProvider
from guardian.kube.tls import tls_context

_REREAD_FILES = MINUTE  # The kubelet and other agents rotate token and certificate files.


class TokenFile:
    """A source of credentials that reads a file. While the file is unreadable or empty, the last token serves."""

    def __init__(self, file: Path, fallback: str = "") -> None:
        self._file, self._token = file, fallback

    def __call__(self) -> Credential:
        problem = "the file is empty"
        try:
            self._token = self._file.read_text(errors="replace").strip() or self._token
        except OSError as error:
            problem = str(error.strerror)
        except ValueError:
            problem = "that is not a file's name"
        if not self._token:
            raise GuardianError(f"cannot read a token from {self._file}: {problem}")
        return Credential(bearer(self._token), expires=time.time() + _REREAD_FILES)


def credential_source(entry: Entry, cluster_info: Json) -> Callable[[], Credential]:
    """Returns a function that gets the user's current credential. `cluster_info` is for an exec plugin."""
    user = entry.parse(User)
    source = _main_source(entry, user, cluster_info)
    expires_in = _REREAD_FILES if user.client_certificate else math.inf

    def fetch() -> Credential:
        credential = source()
        key_pair = credential.key_pair or _key_pair(entry, user)
        if key_pair:
            try:
                tls_context(verify=False, key_pair=key_pair)
            except ssl.SSLError as error:
                is_weak = str(error.reason).endswith(("TOO_SMALL", "TOO_WEAK"))
                problem = "is too weak for OpenSSL; use RSA-2048 and SHA-256, or better" if is_weak else "is damaged"
                raise GuardianError(f"the client certificate or key of {entry} {problem}") from None
        expires = min(credential.expires, time.time() + expires_in)
        return Credential(credential.authorization, key_pair, expires, credential.prompted)

    return fetch


def _main_source(entry: Entry, user: User, cluster_info: Json) -> Callable[[], Credential]:
    has_password = user.username or user.password
    if has_password and (user.token or user.token_file):
        raise GuardianError(f"{entry} has both a token and a username or password; keep one")
    if user.exec and user.auth_provider:
        raise GuardianError(f"{entry} has both exec and auth-provider; keep one")
    if user.auth_provider and user.auth_provider.name != "oidc":
        raise GuardianError(
            f"{entry} has the auth-provider {user.auth_provider.name!r}, which kubectl no longer supports; "
            "use your provider's exec plugin, such as gke-gcloud-auth-plugin or kubelogin"
        )
    plugin = ExecPlugin(user.exec, entry, cluster_info) if user.exec else None
    if user.token_file:
        return TokenFile(entry.path(user.token_file), fallback=user.token)
    if user.token:
        return lambda: Credential(bearer(user.token))
    if has_password:
        return lambda: Credential("Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode())
    if user.auth_provider:
        return OidcProvider(entry)
    if plugin and not (user.client_certificate or user.client_certificate_data):
        return plugin
    return Credential


def _key_pair(entry: Entry, user: User) -> bytes:
    certificate = entry.file_or_data("client-certificate", user.client_certificate, user.client_certificate_data)
    if not certificate:
        return b""
    key = entry.file_or_data("client-key", user.client_key, user.client_key_data)
    if not key:
        raise GuardianError(f"{entry} has a client certificate, but no client-key or client-key-data")
    return certificate + b"\n" + key


def impersonation_headers(entry: Entry) -> list[tuple[str, str]]:
    """Returns the headers for `as`, `as-uid`, `as-groups` and `as-user-extra`. A name can occur several times."""
    user = entry.parse(User)
    headers = [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if user.as_user:
        headers.append(("Impersonate-User", user.as_user))
    elif headers:
        raise GuardianError(f"{entry} has as-uid, as-groups or as-user-extra, which need a user in 'as'")
    if not all(value.isprintable() for _, value in headers):
        raise GuardianError(f"{entry} impersonates a name with control characters")
    return [(name, value.encode().decode("latin-1")) for name, value in headers]  # so that UTF-8 is sent
