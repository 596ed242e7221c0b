"""Finds the cluster and the credentials, as kubectl would."""

import hashlib
import logging
import os
import ssl
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from kubernetes.client import Configuration
from kubernetes.config import ConfigException
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from guardian.kube.errors import Unauthorized
from guardian.model.errors import GuardianError
from guardian.model.text import printable

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
PLUGIN_TIMEOUT = 20

# The Authorization header, and the time until which it is good.
Credential = tuple[str, float]


@dataclass
class Login:
    context: str
    configuration: Any
    credential: Callable[[], Credential]
    kubeconfig: str = ""  # empty in a pod
    headers: dict[str, str] = field(default_factory=dict)
    pod_namespace: str = ""

    @property
    def fingerprint(self) -> str:
        """A hash that identifies the cluster for a user who may not read the UID of kube-system."""
        authority = self.configuration.ssl_ca_cert
        seed = self.configuration.host.encode() + (Path(authority).read_bytes().strip() if authority else b"")
        return hashlib.sha256(seed).hexdigest()[:32]


def log_in(kubeconfig: str | None, context: str | None) -> Login:
    wanted = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    paths = [path for part in wanted.split(os.pathsep) if part and (path := Path(part).expanduser()).exists()]
    if paths:
        return _from_files(paths, context)
    if not kubeconfig and not context and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return _in_pod()
    raise GuardianError(f"no kubeconfig at {wanted}; pass --kubeconfig or set KUBECONFIG")


def _in_pod() -> Login:
    def read(name: str) -> str:
        try:
            return (SERVICE_ACCOUNT / name).read_text().strip()
        except OSError as error:
            raise Unauthorized(f"cannot read the pod's credentials at {error.filename}: {error.strerror}") from None

    read("ca.crt")
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    configuration = Configuration(host=f"https://{f'[{host}]' if ':' in host else host}:{port}")
    configuration.ssl_ca_cert = str(SERVICE_ACCOUNT / "ca.crt")
    return Login(
        "in-cluster",
        configuration,
        lambda: (f"Bearer {read('token')}", time.time() + 60),  # the kubelet rotates it
        pod_namespace=read("namespace") if (SERVICE_ACCOUNT / "namespace").exists() else "",
    )


def _from_files(paths: list[Path], context: str | None) -> Login:
    where = os.pathsep.join(map(str, paths))
    try:
        merger = KubeConfigMerger(os.pathsep.join(str(path) for path in paths if path.stat().st_size))
        # The library lets the last file choose the context. For kubectl and Helm the first does.
        chosen = (file.get("current-context") for file in merger.config_files.values())
        context = context or next(filter(None, chosen), None)
        known = [entry["name"] for entry in merger.config.value["contexts"]] if merger.config else []
        if context not in known:
            problem = f"has no context {context!r}" if context else "sets no current context"
            raise GuardianError(
                f"the kubeconfig {where} {problem}; pass --context (it has: {', '.join(known) or 'none'})"
            )
        loader = _Loader(
            merger.config, active_context=context, config_base_path=None, temp_file_path=_temporary_folder()
        )
        configuration = Configuration()
        loader.load_and_set(configuration)
        if not configuration.host.startswith(("https://", "http://")) or "host" not in vars(loader):
            raise GuardianError(f"the kubeconfig {where} gives context {context!r} no http(s) server")
        if configuration.cert_file:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(configuration.cert_file, configuration.key_file)
        return Login(str(context), configuration, loader.credential, where, loader.impersonation())
    except yaml.MarkedYAMLError as error:  # its text would quote the line, which may hold a token
        line = f" (line {error.problem_mark.line + 1})" if error.problem_mark else ""
        raise GuardianError(f"the kubeconfig {where} is not valid YAML{line}") from None
    except ssl.SSLError:
        raise GuardianError(f"the client certificate or key in the kubeconfig {where} is damaged") from None
    except OSError as error:
        raise GuardianError(f"cannot read {error.filename or where}: {error.strerror}") from None
    except ConfigException as error:
        # The library's text can embed a whole user entry, token and all, after "in".
        raise GuardianError(f"cannot use the kubeconfig {where}: {str(error).partition(' in ')[0]}") from None
    except (yaml.YAMLError, ValueError, TypeError, KeyError, AttributeError):
        raise GuardianError(f"{where} is not a valid kubeconfig") from None


def _temporary_folder() -> str:
    """Returns where the client library may write a kubeconfig's certificates, even if the disk is full."""
    try:
        return tempfile.gettempdir()
    except FileNotFoundError:  # it could write to none of the usual folders
        return "/dev/shm"


class _Loader(KubeConfigLoader):
    """A kubeconfig loader that raises if a credential plugin fails or hangs.

    The client library only logs the failure, and continues as an anonymous user.
    """

    _fresh = True

    def credential(self) -> Credential:
        if not self._fresh:
            try:
                self._load_authentication()
            except (ConfigException, OSError):
                raise Unauthorized("the credentials that the kubeconfig names can no longer be read") from None
        self._fresh = False
        expiry = getattr(self, "expiry", None)
        return getattr(self, "token", "").strip(), expiry.timestamp() - 10 if expiry else float("inf")

    def impersonation(self) -> dict[str, str]:
        user = self._user.value if self._user else {}
        if user.get("as-groups"):
            raise GuardianError("the kubeconfig impersonates groups ('as-groups'), which is not supported")
        return {"Impersonate-User": str(user["as"])} if user.get("as") else {}

    def _load_from_exec_plugin(self) -> bool:
        if self._user is None or "exec" not in self._user:
            return False
        complaints: list[str] = []
        outcome: list[object] = []

        def swallow(record: logging.LogRecord) -> bool:
            complaints.append(record.getMessage())
            return False

        run = super()._load_from_exec_plugin
        thread = threading.Thread(target=lambda: outcome.append(run()), daemon=True)
        logging.root.addFilter(swallow)
        try:
            thread.start()
            thread.join(None if sys.stdout.isatty() else PLUGIN_TIMEOUT)  # on a terminal, someone may be logging in
        finally:
            logging.root.removeFilter(swallow)
        if any(outcome):
            return True
        why = f"failed: {' '.join(' '.join(complaints).split())}" if outcome else f"gave no answer in {PLUGIN_TIMEOUT}s"
        raise Unauthorized(printable(f"the credential plugin {self._user['exec'].safe_get('command')!r} {why}", 400))
