"""The `kubernetes` package's loaders, with a guard wherever they differ from kubectl."""
# mypy: allow-untyped-calls

import base64
import json
import math
import os
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal
from urllib.parse import quote, urlsplit

import msgspec
from kubernetes.client import Configuration
from kubernetes.config import ConfigException
from kubernetes.config.dateutil import parse_rfc3339
from kubernetes.config.incluster_config import InClusterConfigLoader
from kubernetes.config.kube_config import ConfigNode, FileOrData, KubeConfigLoader, KubeConfigMerger
from oauthlib.oauth2 import OAuth2Error  # type: ignore[import-untyped]

from guardian.core.errors import GuardianError
from guardian.core.fields import Json, mapping, mappings, text
from guardian.core.times import MINUTE
from guardian.kube.credentials import RENEW_EARLY, Credential, bearer
from guardian.kube.kubeconfig import parse, save_tokens
from guardian.kube.providers import Invalid, Issuer, Plugin, using
from guardian.kube.transport import Server, parse_proxy, proxy_from_environment, tls_context

REREAD_FILES = MINUTE  # The kubelet and other agents rotate token and certificate files.
_OIDC_USERS: dict[tuple[Path, str], threading.Lock] = {}  # Contexts that share a user must not all spend its token.
# The package checks no types. It would take the text "false" for true, and skip verification.
_TYPES: Json = {
    **dict.fromkeys(("user", "server", "tls-server-name", "token", "as", "as-uid"), str),
    **dict.fromkeys(("insecure-skip-tls-verify", "disable-compression"), bool),
    "as-groups": list[str],
    "as-user-extra": dict[str, list[str] | None],
    "args": list[str | None] | None,
    "interactiveMode": Literal["", "Never", "IfAvailable", "Always"] | None,
}
# kubectl refuses these together, and the package would choose one.
_CONFLICTS = [
    ({"certificate-authority", "certificate-authority-data"}, {"insecure-skip-tls-verify"}),
    ({"token", "tokenFile"}, {"username", "password"}),
    ({"exec"}, {"auth-provider"}),
    *(({key}, {f"{key}-data"}) for key in ("certificate-authority", "client-certificate", "client-key")),
]
_TOLD_TO_PLUGINS = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")


@contextmanager
def _explained(subject: str) -> Iterator[None]:
    """Replaces the package's errors, which can quote a whole user entry."""
    try:
        yield
    except Invalid as error:
        raise GuardianError(f"{subject}: {error}") from None
    except OSError as error:
        raise GuardianError(f"{subject}: cannot read {error.filename}: {error.strerror}") from None
    except (ConfigException, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise GuardianError(f"{subject} is not valid: a field is missing or malformed") from None


class Kubeconfig(KubeConfigMerger):
    """Several files as one."""

    def __init__(self, files: list[Path]) -> None:
        super().__init__("")  # It would split one file's name at a colon.
        self.where = os.pathsep.join(map(str, files))
        load = using(KubeConfigMerger.load_config, yaml=SimpleNamespace(safe_load=lambda file: parse(file.buffer)))
        for file in files:
            with _explained(f"the kubeconfig {file}"):
                load(self, str(file))
        # The package takes the last file's current context, which is the wrong cluster.
        self.current = next(filter(None, (text(file, "current-context") for file in self.config_files.values())), "")
        self.is_empty = not (self.current or any(map(self.entries, ("context", "cluster", "user"))))

    def entries(self, kind: str) -> dict[str, Json]:
        """Returns the fields of each context, cluster or user, by its name."""
        return {node["name"]: node[kind].value for node in self.config[f"{kind}s"].value} if self.config else {}

    def _merge(self, item: str, add_cfg: list[Json], path: str) -> None:
        """Drops null and empty fields. To Go they are absent, but the package would let them hide other fields."""
        kind, entries = item.removesuffix("s"), {}
        for entry in add_cfg:
            name = text(entry, "name")
            if name in entries:
                raise Invalid(f"the {kind} {name!r} is defined twice")
            fields = {key: value for key, value in (entry.get(kind) or {}).items() if value not in (None, "")}
            # The package would look for a user's files in the folder of the cluster's kubeconfig.
            for key in fields.keys() & {"client-certificate", "client-key", "tokenFile"}:
                fields[key] = os.path.abspath(os.path.join(os.path.dirname(path), fields[key]))
            entries[name] = {"name": name, kind: fields}
        super()._merge(item, entries.values(), path)


class _InMemory(FileOrData):
    """Gives a field's content in place of a file's name. The package would leave a `-data` key in a temporary file."""

    def __init__(self, entry: object, key: str, **options: Any) -> None:
        super().__init__(entry, key, **options)
        self._key = key

    def as_file(self) -> bytes:
        try:
            return Path(self._file).read_bytes() if self._file else base64.b64decode(self._data or "")
        except OSError as error:  # The file's name may be a key that was pasted into the wrong field.
            raise Invalid(f"cannot read the file in {self._key}: {error.strerror}") from None
        except ValueError:
            raise Invalid(f"the {self._key} is damaged") from None


class Loader(KubeConfigLoader):
    """One context: its server, whom it impersonates, and its user's credentials."""

    _user: Any
    _cluster: Any

    def __init__(self, config: Kubeconfig, context: str | None) -> None:
        self.context, contexts = context or config.current, config.entries("context")
        if not self.context or self.context not in contexts:
            problem = f"has no context {self.context!r}" if self.context else "sets no current context"
            known = ", ".join(contexts) or "none"
            raise GuardianError(f"the kubeconfig {config.where} {problem}; pass --context (it has: {known})")
        self._subject = f"the context {self.context!r} in the kubeconfig {config.where}"
        self.user_name = text(contexts[self.context], "user")
        self._plugin: Plugin | None = None
        with _explained(self._subject):
            if (cluster := text(contexts[self.context], "cluster")) not in config.entries("cluster"):
                raise Invalid(f"the cluster {cluster!r} is not defined")
            super().__init__(config.config, self.context, config_base_path=None)
            self._user = self._user or ConfigNode("user", {})
            for fields in (
                contexts[self.context],
                self._cluster.value,
                self._user.value,
                mapping(self._user.value, "exec"),
            ):
                _validate(fields)
            if not self._user.value.keys() & {"client-certificate", "client-certificate-data"}:
                self._user.value.pop("client-key", None)  # The package would read a key that is not used.
            self.impersonation = _impersonation(self._user.value)
            self._load_cluster_info()
            authority, verify = getattr(self, "ssl_ca_cert", b""), getattr(self, "verify_ssl", True)
            self.server = _server(self.host, authority, verify, self._cluster.value)
            self._cluster.value.pop("certificate-authority", None)  # A renewal must not need that file.

    def _load_cluster_info(self) -> None:
        vars(self).pop("cert_file", None)  # The package would not read a rotated certificate again.
        using(KubeConfigLoader._load_cluster_info, FileOrData=_InMemory)(self)

    def credential(self) -> Credential:
        """Returns the user's credential now. The package tries the kinds in another order than kubectl."""
        if not self.server.url.startswith("https://"):  # kubectl sends no credentials over plain HTTP.
            return Credential()
        user, self.token = self._user.value, ""
        self._expires = time.time() + REREAD_FILES if user.keys() & {"tokenFile", "client-certificate"} else math.inf
        with _explained(self._subject):
            self._load_cluster_info()
            if not (self._load_user_token() or self._load_user_pass_token() or self._load_oidc() or self.cert_file):
                self._load_from_exec_plugin()
            key_pair = _key_pair(self.cert_file, self.key_file)
        return Credential(self.token, key_pair, self._expires, prompted=bool(self._plugin and self._plugin.interactive))

    def _load_user_token(self) -> bool:
        """The package prefers `token` to `tokenFile`, and fails while the file is being replaced."""
        user = self._user.value
        if "tokenFile" in user:
            with suppress(OSError, ValueError):
                user["token"] = Path(user["tokenFile"]).read_text().strip() or user.get("token")
            if not user.get("token"):
                raise Invalid("cannot read a token from the file in tokenFile")
        if super()._load_user_token():
            self.token = bearer(self.token.removeprefix("Bearer "))
        return bool(self.token)

    def _load_user_pass_token(self) -> bool:
        """The package ignores a username without a password, and sends Latin-1 where kubectl sends UTF-8."""
        pair = ":".join(self._user.value.get(key, "") for key in ("username", "password"))
        self.token = "" if pair == ":" else f"Basic {base64.b64encode(pair.encode()).decode()}"
        return bool(self.token)

    def _load_oidc(self) -> bool:
        """The package goes on without credentials if it cannot use the auth-provider."""
        if "auth-provider" not in self._user:
            return False
        if text(self._user.value, "auth-provider", "name") != "oidc":
            raise Invalid("the auth-provider is not oidc; use a plugin, such as gke-gcloud-auth-plugin or kubelogin")
        file = Path(self._user.path)
        with _OIDC_USERS.setdefault((file.resolve(), self.user_name), threading.Lock()):
            # kubectl, Helm or another context may have spent the refresh token, and saved a new one.
            user = Kubeconfig([file] if file.is_file() else []).entries("user").get(self.user_name, self._user.value)
            config = {key: value for key, value in mapping(user, "auth-provider", "config").items() if value}
            config.setdefault("client-secret", "")  # The package needs one.
            # It would refresh five minutes early, which is the whole life of many tokens.
            if "id-token" not in config or _expiry(config["id-token"]) < time.time() + RENEW_EARLY:
                self._refresh_oidc(ConfigNode("auth-provider", {"config": config}))
        self.token, self._expires = bearer(config["id-token"]), min(self._expires, _expiry(config["id-token"]))
        return True

    def _refresh_oidc(self, provider: ConfigNode) -> None:
        config, save = provider["config"].value, partial(save_tokens, Path(self._user.path), self.user_name)
        if missing := [key for key in ("refresh-token", "idp-issuer-url", "client-id") if key not in config]:
            raise Invalid(f"the auth-provider has no valid id-token, and no {missing[0]}; log in again")
        save({})  # A refresh token may work only once, so it is not spent unless its successor can be saved.
        config["idp-issuer-url"] = config["idp-issuer-url"].rstrip("/")
        authority = _InMemory(config, "idp-certificate-authority").as_file()
        config.pop("idp-certificate-authority-data", None)  # The package would write it to a temporary file.
        with Issuer(_trusting(authority, "idp-certificate-authority"), save) as issuer:
            clients = dict.fromkeys(("ApiClient", "OAuth2Session"), lambda **_: issuer)
            try:
                using(KubeConfigLoader._refresh_oidc, **clients)(self, provider)
            except (OAuth2Error, ValueError, LookupError, TypeError):
                raise Invalid("the OIDC issuer's answer is malformed") from None

    def _load_from_exec_plugin(self) -> None:
        """The package's own method logs a failure and goes on without credentials, and writes the key to a file."""
        if "exec" not in self._user:
            return
        folder = self._get_base_path(self._user.path)
        self._plugin = self._plugin or Plugin(self._user.value["exec"], folder, self._told())
        status = self._plugin.status()
        self.token = bearer(text(status, "token"))
        self.cert_file, self.key_file = (text(status, f"client{part}Data").encode() for part in ("Certificate", "Key"))
        if bool(self.cert_file) != bool(self.key_file) or not (self.token or self.key_file):
            raise self._plugin.error("must give a token, or both a client certificate and its key")
        if (stamp := status.get("expirationTimestamp")) not in (None, "0001-01-01T00:00:00Z"):  # Go's zero time
            try:
                self._expires = parse_rfc3339(str(stamp)).timestamp()
            except ValueError:
                raise self._plugin.error("gave an expirationTimestamp that is not an RFC 3339 time") from None

    def _told(self) -> Json:
        """Returns what `provideClusterInfo` tells a plugin. The package would give the CA's path, not its content."""
        cluster = self._cluster.value
        told = {key: cluster.get(key) for key in _TOLD_TO_PLUGINS}
        told["certificate-authority-data"] = base64.b64encode(self.server.authority).decode()
        extensions = {text(item, "name"): item.get("extension") for item in mappings(cluster, "extensions")}
        config = extensions.get("client.authentication.k8s.io/exec")
        return {key: value for key, value in told.items() if value} | {"config": config}


class PodLoader(InClusterConfigLoader):
    """The server and the token of a pod, whose ServiceAccount is mounted at `account`."""

    def __init__(self, account: Path) -> None:
        super().__init__(str(account / "token"), str(account / "ca.crt"))
        with _explained(f"the pod's ServiceAccount at {account}"):
            try:
                self.load_and_set(Configuration())
            except ConfigException as error:  # This loader's texts are fixed.
                raise Invalid(error) from None
            self.server = _server(self.host, (account / "ca.crt").read_bytes(), True, {})
            self.namespace = (account / "namespace").read_text().strip() if (account / "namespace").exists() else ""

    def credential(self) -> Credential:
        with suppress(OSError, ValueError, ConfigException):  # While the file is unreadable, the last token serves.
            self._read_token_file()
        return Credential(bearer(self.token.removeprefix("bearer ")), expires=time.time() + REREAD_FILES)


def _validate(fields: Json) -> None:
    for key in fields.keys() & _TYPES.keys():
        try:
            msgspec.convert(fields[key], _TYPES[key])
        except msgspec.ValidationError as error:  # Its text has no value but an interactiveMode.
            raise Invalid(f"the field {key} is not valid: {error}") from None
    given = {key for key, value in fields.items() if value}
    for these, those in _CONFLICTS:
        if given & these and given & those:
            raise Invalid(f"it has both {min(given & these)} and {min(given & those)}; keep one")


def _impersonation(user: Json) -> list[tuple[str, str]]:
    """Returns the headers for `as` and its kin, which the package ignores. A name can occur several times."""
    headers = [("Impersonate-Uid", user["as-uid"])] if "as-uid" in user else []
    headers += [("Impersonate-Group", group) for group in user.get("as-groups", ())]
    for key, values in user.get("as-user-extra", {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values or ()]
    if "as" in user:
        headers.append(("Impersonate-User", user["as"]))
    elif headers:
        raise Invalid("as-uid, as-groups and as-user-extra need a user in 'as'")
    if not all(value.isprintable() for _, value in headers):
        raise Invalid("it impersonates a name with control characters")
    return [(name, value.encode().decode("latin-1")) for name, value in headers]  # so that UTF-8 is sent


def _expiry(token: str) -> float:
    """Returns when an ID token expires. To kubectl, one without `exp` has expired; the package would keep it."""
    try:
        _, claims, _ = token.split(".")
        return float(json.loads(base64.urlsafe_b64decode(claims + "==")).get("exp") or 0)
    except (ValueError, TypeError, AttributeError, OverflowError):
        raise Invalid("the id-token is not a JWT") from None


def _server(host: str, authority: bytes, verify: bool, cluster: Json) -> Server:
    url = host if "://" in host else f"http://{host}"  # For kubectl, a bare host:port means plain HTTP.
    if not (url.startswith(("https://", "http://")) and urlsplit(url).hostname and urlsplit(url).port != 0):
        raise Invalid("the server is not an http(s) URL")
    if authority:
        _trusting(authority, "certificate authority")
    # The package would let NO_PROXY overrule proxy-url.
    own, name = cluster.get("proxy-url"), text(cluster, "tls-server-name")
    proxy = parse_proxy(own, "the proxy-url of the cluster") if own else proxy_from_environment(url, os.environ)
    return Server(url, authority, proxy, verify, name, compress=not cluster.get("disable-compression"))


def _trusting(authority: bytes, name: str) -> ssl.SSLContext:
    try:
        return tls_context(authority)
    except ssl.SSLError:
        raise Invalid(f"the {name} is damaged: it must be PEM certificates") from None


def _key_pair(certificate: bytes, key: bytes) -> bytes:
    if not certificate:
        return b""
    if not key:
        raise Invalid("it has a client certificate, but no client-key or client-key-data")
    pair = certificate + b"\n" + key
    try:
        tls_context(verify=False, key_pair=pair)
    except ssl.SSLError as error:
        is_weak = str(error.reason).endswith(("TOO_SMALL", "TOO_WEAK"))
        problem = "is too weak for OpenSSL; use RSA-2048 and SHA-256, or better" if is_weak else "is damaged"
        raise Invalid(f"the client certificate or key {problem}") from None
    return pair
