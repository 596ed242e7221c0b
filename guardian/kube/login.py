"""Finds the cluster and the credentials, as kubectl would."""

import base64
import hashlib
import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from guardian.core.errors import GuardianError
from guardian.core.fields import Json
from guardian.kube.credentials import Credential, CredentialCache
from guardian.kube.kubeconfig import Cluster, Context, Entry, Kubeconfig, existing_files, load, search_path
from guardian.kube.proxy import Proxy, parse_proxy, proxy_from_environment
from guardian.kube.tls import tls_context
from guardian.kube.user import TokenFile, credential_source, impersonation_headers

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_EXEC_EXTENSION = "client.authentication.k8s.io/exec"


@dataclass(frozen=True)
class Server:
    """An API server, and how to reach and verify it."""

    url: str
    authority: bytes = field(default=b"", repr=False)  # PEM; if it is empty, the system's authorities are trusted
    proxy: Proxy | None = None
    verify: bool = True
    tls_name: str = ""
    compress: bool = True


@dataclass(frozen=True)
class Login:
    """The cluster and the user that a command works with."""

    context: str
    server: Server
    credentials: CredentialCache
    kubeconfig: str = ""  # empty in a pod
    user: str = ""  # the name of the kubeconfig's entry
    impersonation: list[tuple[str, str]] = field(default_factory=list)  # headers
    pod_namespace: str = ""

    @property
    def fingerprint(self) -> str:
        """A hash that identifies the cluster for a user who may not read the UID of kube-system."""
        return hashlib.sha256(self.server.url.encode() + self.server.authority.strip()).hexdigest()[:32]

    def require_same_kubeconfig(self) -> None:
        """Raises unless a program that reads the kubeconfig now would get this login's cluster, proxy and user."""
        if not self.kubeconfig:
            return
        files = existing_files(self.kubeconfig)
        if any(file.is_fifo() for file in files):
            raise GuardianError(f"the kubeconfig {self.kubeconfig} is a pipe, which can be read only once")
        _, cluster, user = _select(load(files), self.context, self.kubeconfig)
        if (_server(cluster), user.name, impersonation_headers(user)) != (self.server, self.user, self.impersonation):
            raise GuardianError(
                f"the context {self.context!r} in {self.kubeconfig} has changed since the guardian started"
            )


class _Selection(NamedTuple):
    context: str
    cluster: Entry
    user: Entry


def log_in(kubeconfig: str | None, context: str | None) -> Login:
    """Returns the login, with its first credential. This is when a credential plugin may prompt the user."""
    search = search_path(kubeconfig)
    files = existing_files(search)
    config = load(files)
    if config == Kubeconfig() and not kubeconfig and not context and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return _in_pod()
    if not files:
        raise GuardianError(f"no kubeconfig at {search}; pass --kubeconfig or set KUBECONFIG")
    where = os.pathsep.join(map(str, files))
    context, cluster, user = _select(config, context, where)
    server, impersonation = _server(cluster), impersonation_headers(user)
    is_encrypted = server.url.startswith("https://")  # client-go sends no credentials over plain HTTP.
    source = credential_source(user, _cluster_info(cluster, server)) if is_encrypted else Credential
    return Login(context, server, CredentialCache(source), where, user.name, impersonation)


def _in_pod() -> Login:
    from guardian.kube import package

    try:
        url = _server_url(package.in_cluster_host(SERVICE_ACCOUNT), "KUBERNETES_SERVICE_HOST or _PORT")
        authority = (SERVICE_ACCOUNT / "ca.crt").read_bytes()
        namespace = (SERVICE_ACCOUNT / "namespace").read_text() if (SERVICE_ACCOUNT / "namespace").exists() else ""
    except OSError as error:
        raise GuardianError(f"cannot read the pod's credentials at {error.filename}: {error.strerror}") from None
    _require_certificates(authority, str(SERVICE_ACCOUNT / "ca.crt"))
    server = Server(url, authority, proxy_from_environment(url, os.environ))
    credentials = CredentialCache(TokenFile(SERVICE_ACCOUNT / "token"))
    return Login("in-cluster", server, credentials, pod_namespace=namespace.strip())


def _select(config: Kubeconfig, name: str | None, where: str) -> _Selection:
    name = name or config.current_context
    if name not in config.contexts:
        problem = f"has no context {name!r}" if name else "sets no current context"
        known = ", ".join(config.contexts) or "none"
        raise GuardianError(f"the kubeconfig {where} {problem}; pass --context (it has: {known})")
    entry = config.contexts[name]
    context = entry.parse(Context)
    if context.cluster not in config.clusters:
        raise GuardianError(f"{entry} names the cluster {context.cluster!r}, which is not defined")
    anonymous = Entry("user", context.user, entry.file, {})
    return _Selection(name, config.clusters[context.cluster], config.users.get(context.user, anonymous))


def _server(entry: Entry) -> Server:
    cluster = entry.parse(Cluster)
    url = _server_url(cluster.server, f"the server of {entry}")
    if cluster.proxy_url:  # It applies whatever NO_PROXY says, and to loopback addresses too.
        proxy: Proxy | None = parse_proxy(cluster.proxy_url, f"the proxy-url of {entry}")
    else:
        proxy = proxy_from_environment(url, os.environ)
    if url.startswith("http://"):
        return Server(url, proxy=proxy, compress=not cluster.disable_compression)
    authority = entry.file_or_data(
        "certificate-authority", cluster.certificate_authority, cluster.certificate_authority_data
    )
    if authority and cluster.insecure_skip_tls_verify:
        raise GuardianError(f"{entry} has both a certificate authority and insecure-skip-tls-verify; keep one")
    _require_certificates(authority, f"the certificate authority of {entry}")
    return Server(
        url,
        authority,
        proxy,
        verify=not cluster.insecure_skip_tls_verify,
        tls_name=cluster.tls_server_name,
        compress=not cluster.disable_compression,
    )


def _server_url(address: str, source: str) -> str:
    """Returns the address without a final slash. For client-go, a bare host:port means plain HTTP."""
    url = (address if "://" in address else f"http://{address}").rstrip("/")
    try:
        is_valid = url.startswith(("https://", "http://")) and urlsplit(url).hostname and urlsplit(url).port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise GuardianError(f"{source} is not an http(s) URL")
    return url


def _require_certificates(authority: bytes, source: str) -> None:
    try:
        if authority:
            tls_context(authority)
    except ssl.SSLError:
        raise GuardianError(f"{source} is damaged: it must be PEM certificates") from None


def _cluster_info(entry: Entry, server: Server) -> Json:
    """Returns what an exec plugin with `provideClusterInfo` is told about the cluster."""
    cluster = entry.parse(Cluster)
    optional = {
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(server.authority).decode(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    config = next((item.extension for item in cluster.extensions if item.name == _EXEC_EXTENSION), None)
    return {"server": cluster.server, "config": config, **{key: value for key, value in optional.items() if value}}
