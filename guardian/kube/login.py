"""The cluster and the user that a command works with. The package is imported late, so that `--help` stays quick."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from guardian.core.errors import GuardianError
from guardian.kube.credentials import CredentialCache
from guardian.kube.kubeconfig import existing_files, search_path
from guardian.kube.transport import Server

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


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
        from guardian.kube.loader import Kubeconfig, Loader

        if not self.kubeconfig:
            return
        files = existing_files(self.kubeconfig)
        if any(file.is_fifo() for file in files):
            raise GuardianError(f"the kubeconfig {self.kubeconfig} is a pipe, which can be read only once")
        now = Loader(Kubeconfig(files), self.context)
        if (now.server, now.user_name, now.impersonation) != (self.server, self.user, self.impersonation):
            raise GuardianError(
                f"the context {self.context!r} in {self.kubeconfig} has changed since the guardian started"
            )


def log_in(kubeconfig: str | None, context: str | None) -> Login:
    """Returns the login, with its first credential. This is when a credential plugin may prompt the user."""
    from guardian.kube.loader import Kubeconfig, Loader, PodLoader

    search = search_path(kubeconfig)
    files = existing_files(search)
    config = Kubeconfig(files)
    if config.is_empty and not kubeconfig and not context and os.environ.get("KUBERNETES_SERVICE_HOST"):
        pod = PodLoader(SERVICE_ACCOUNT)
        return Login("in-cluster", pod.server, CredentialCache(pod.credential), pod_namespace=pod.namespace)
    if not files:
        raise GuardianError(f"no kubeconfig at {search}; pass --kubeconfig or set KUBECONFIG")
    loader = Loader(config, context)
    credentials = CredentialCache(loader.credential)
    return Login(loader.context, loader.server, credentials, config.where, loader.user_name, loader.impersonation)
