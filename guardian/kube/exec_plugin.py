"""Runs a kubeconfig's `exec` credential plugin."""

import json
import math
import os
import shutil
import signal
import subprocess
import threading
from contextlib import nullcontext, suppress
from datetime import datetime

import msgspec
import yaml

from guardian.core.errors import GuardianError
from guardian.core.fields import Json, mapping, text
from guardian.core.text import printable
from guardian.core.times import MINUTE
from guardian.kube.credentials import Credential, bearer
from guardian.kube.kubeconfig import Entry, Exec, Loader

# client-go waits for ever. Here only the first login does, and only on a terminal, where someone can press Ctrl-C.
LOGIN_TIMEOUT = 5 * MINUTE
RENEWAL_TIMEOUT = MINUTE
_V1, _V1BETA1 = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"
_STDIN = 0
TERMINAL = threading.RLock()  # held while a plugin may prompt, so that the prompts of several clusters do not mix


class ExecPlugin:
    """A source of credentials that runs the plugin each time it is called."""

    def __init__(self, config: Exec, user: Entry, cluster_info: Json) -> None:
        self._config, self._cluster_info, self._is_renewal = config, cluster_info, False
        self._command = str(user.path(config.command)) if os.sep in config.command else config.command
        self._mode = config.interactive_mode or ("IfAvailable" if config.api_version == _V1BETA1 else "")
        if config.api_version not in (_V1, _V1BETA1):
            raise GuardianError(f"{user} needs exec.apiVersion {_V1} or {_V1BETA1}")
        if self._mode not in ("Never", "IfAvailable", "Always"):
            raise GuardianError(f"{user} needs exec.interactiveMode Never, IfAvailable or Always")

    def __call__(self) -> Credential:
        interactive = self._mode != "Never" and os.isatty(_STDIN)
        if self._mode == "Always" and not interactive:
            raise self._error("has interactiveMode Always, but standard input is not a terminal")
        attended = interactive or has_terminal()
        with TERMINAL if attended else nullcontext():
            credential = self._parse(self._run(interactive, attended), interactive)
        self._is_renewal = True
        return credential

    def _run(self, interactive: bool, attended: bool) -> bytes:
        """Returns the plugin's stdout. Its stderr is the guardian's own, so that prompts are seen at once."""
        from guardian.kube import package

        # The package's own run has no timeout, hides prompts when stdout is piped, and leaves the working folder.
        # The guardian's PATH finds the program, and not a PATH in the plugin's `env`.
        program = shutil.which(self._command) or self._command
        arguments, environment = package.plugin_command(msgspec.to_builtins(self._config) | {"command": program})
        timeout = RENEWAL_TIMEOUT if self._is_renewal else None if attended else LOGIN_TIMEOUT
        try:
            plugin = subprocess.Popen(
                arguments,
                env=environment | {"KUBERNETES_EXEC_INFO": self._request(interactive)},
                stdin=None if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                process_group=None if attended else 0,  # Only the terminal's own process group can read from it.
            )
        except FileNotFoundError:
            hint = " ".join(self._config.install_hint.split())
            raise self._error(f"is not found{f'; {hint}' if hint else ''}") from None
        except OSError as error:
            raise self._error(f"cannot be run: {error.strerror}") from None
        except ValueError:
            raise self._error("has `args` or `env` that no program can be given") from None
        with plugin:
            try:
                stdout, _ = plugin.communicate(timeout=timeout)
            except BaseException as error:
                with suppress(OSError):
                    plugin.kill() if attended else os.killpg(plugin.pid, signal.SIGKILL)
                if isinstance(error, subprocess.TimeoutExpired):
                    raise self._error(f"gave no answer in {timeout:g}s") from None
                raise
        if plugin.returncode:
            raise self._error(f"failed with exit code {plugin.returncode}")
        return stdout

    def _request(self, interactive: bool) -> str:
        spec: Json = {"interactive": interactive}
        if self._config.provide_cluster_info:
            spec["cluster"] = self._cluster_info
        request = {"kind": "ExecCredential", "apiVersion": self._config.api_version, "spec": spec}
        return json.dumps(request, default=str)

    def _parse(self, stdout: bytes, interactive: bool) -> Credential:
        try:
            answer = json.loads(stdout) if stdout.lstrip().startswith(b"{") else yaml.load(stdout, Loader)
        except (ValueError, yaml.YAMLError, RecursionError):
            answer = None
        if text(answer, "apiVersion") != self._config.api_version:
            raise self._error(f"did not print an ExecCredential of {self._config.api_version}")
        status = mapping(answer, "status")
        token, certificate, key = (text(status, name) for name in ("token", "clientCertificateData", "clientKeyData"))
        if bool(certificate) != bool(key) or not (token or key):
            raise self._error("must give a token, or both a client certificate and its key")
        key_pair = f"{certificate}\n{key}".encode(errors="replace") if key else b""
        return Credential(bearer(token), key_pair, self._expiry(status), prompted=interactive)

    def _expiry(self, status: Json) -> float:
        stamp = status.get("expirationTimestamp")
        if stamp in (None, "0001-01-01T00:00:00Z"):  # Go's zero time also means that it does not expire.
            return math.inf
        try:
            return datetime.fromisoformat(str(stamp)).timestamp()
        except (ValueError, OverflowError):
            raise self._error("gave an expirationTimestamp that is not an RFC 3339 time") from None

    def _error(self, problem: str) -> GuardianError:
        return GuardianError(printable(f"the credential plugin {self._config.command!r} {problem}", 1000))


def has_terminal() -> bool:
    """Whether the process has a controlling terminal. A plugin can prompt there even if stdin is redirected."""
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True
