"""Guards for the child process and the requests with which the `kubernetes` package gets a credential."""
# mypy: allow-untyped-calls

import json
import os
import shutil
import signal
import ssl
import subprocess
import threading
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from types import FunctionType, SimpleNamespace
from typing import Any
from urllib.parse import quote_plus, urlencode

import msgspec
import urllib3
from kubernetes.config import ConfigException
from kubernetes.config.exec_provider import ExecProvider
from kubernetes.config.kube_config import ConfigNode
from requests_oauthlib import OAuth2Session  # type: ignore[import-untyped]

from guardian.core.errors import GuardianError
from guardian.core.fields import Json, mapping, text
from guardian.core.text import printable
from guardian.core.times import MINUTE
from guardian.kube.transport import describe_failure, open_pool, proxy_from_environment, through

# kubectl waits for ever. Here only the first login does, and only on a terminal, where someone can press Ctrl-C.
LOGIN_TIMEOUT = 5 * MINUTE
RENEWAL_TIMEOUT = MINUTE
ISSUER_TIMEOUT = urllib3.Timeout(connect=5, read=12)
TERMINAL = threading.RLock()  # held while a plugin may prompt, so that the prompts of several clusters do not mix
_ONLY_REDIRECTS = urllib3.Retry(connect=0, read=0, other=0, redirect=3, respect_retry_after_header=False)


class Invalid(Exception):
    """What is wrong with a context. Unlike the package's errors, its text never quotes a secret."""


def using(method: Any, **names: object) -> Callable[..., Any]:
    """Returns a private copy of one of the package's methods, in which some global names mean something else.

    The package has no parameters for its subprocess, its HTTP clients or its temporary files. It is left unchanged.
    """
    if not names.keys() <= set(method.__code__.co_names):  # Otherwise a guard would be dropped in silence.
        raise GuardianError("this version of the `kubernetes` package is not supported; reinstall the guardian")
    return FunctionType(method.__code__, method.__globals__ | names, argdefs=method.__defaults__)


def has_terminal() -> bool:
    """Whether the process has a controlling terminal. A plugin can prompt there even if stdin is redirected."""
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def _plugin_answer(output: bytes) -> Json:
    """Reads a plugin's output. Unlike the package, kubectl reads YAML too, and needs no `kind`."""
    for decode in (json.loads, msgspec.yaml.decode):
        with suppress(ValueError, RecursionError, msgspec.DecodeError):
            return {"kind": "ExecCredential"} | mapping(decode(output))
    return {}


class Plugin(ExecProvider):
    """The package's runner of `exec` entries, with a timeout, and with prompts that show when stdout is piped."""

    def __init__(self, config: Json, folder: str, cluster: Json) -> None:
        # Go reads a null as an empty string.
        args = ["" if arg is None else arg for arg in config.get("args") or ()]
        env = [{"name": item["name"], "value": item.get("value") or ""} for item in config.get("env") or ()]
        super().__init__(ConfigNode("exec", config | {"args": args, "env": env}), None, ConfigNode("cluster", cluster))
        # kubectl stays in the working folder, finds a path from the kubeconfig's folder, and a name on its own PATH.
        command = config["command"]
        self.args[0] = os.path.join(folder, command) if os.sep in command else shutil.which(command) or command
        self._config, self._is_renewal = config, False
        self.interactive = config.get("interactiveMode") != "Never" and os.isatty(0)

    def status(self) -> Any:
        """Runs the plugin, and returns the `status` of its answer."""
        if self._config.get("interactiveMode") == "Always" and not self.interactive:
            raise self.error("has interactiveMode Always, but standard input is not a terminal")
        # The package asks stdout whether the plugin may prompt, and kubectl asks stdin.
        streams = SimpleNamespace(stdout=SimpleNamespace(isatty=lambda: self.interactive), stdin=None, stderr=None)
        processes = SimpleNamespace(Popen=self._start, PIPE=None)
        answers = SimpleNamespace(dumps=json.dumps, loads=_plugin_answer)
        run = using(ExecProvider.run, sys=streams, subprocess=processes, json=answers)
        try:
            return run(self)
        except FileNotFoundError:
            hint = " ".join(text(self._config, "installHint").split())
            raise self.error(f"is not found; {hint}" if hint else "is not found") from None
        except OSError as error:
            raise self.error(f"cannot be run: {error.strerror}") from None
        except ConfigException:
            raise self.error(f"did not print an ExecCredential of {self.api_version}") from None

    def _start(self, args: list[str], env: dict[str, str], **_: object) -> SimpleNamespace:
        """Stands in for `Popen`, and returns once the plugin has ended. Its stderr is the guardian's own."""
        attended = self.interactive or has_terminal()
        timeout = RENEWAL_TIMEOUT if self._is_renewal else None if attended else LOGIN_TIMEOUT
        stdin = None if self.interactive else subprocess.DEVNULL
        group = None if attended else 0  # Only the terminal's own process group can read from it.
        with (
            TERMINAL if attended else nullcontext(),
            subprocess.Popen(args, env=env, stdin=stdin, stdout=subprocess.PIPE, process_group=group) as plugin,
        ):
            try:
                output = plugin.communicate(timeout=timeout)
            except BaseException as error:
                with suppress(OSError):
                    plugin.kill() if attended else os.killpg(plugin.pid, signal.SIGKILL)
                if isinstance(error, subprocess.TimeoutExpired):
                    raise self.error(f"gave no answer in {timeout:g}s") from None
                raise
        if plugin.returncode:
            raise self.error(f"failed with exit code {plugin.returncode}")
        self._is_renewal = True
        return SimpleNamespace(communicate=lambda: output, wait=plugin.wait)

    def error(self, problem: str) -> GuardianError:
        return GuardianError(printable(f"the credential plugin {self._config['command']!r} {problem}", 1000))


class Issuer(OAuth2Session):  # type: ignore[misc]
    """Carries the package's two requests to an OIDC issuer: always verified, with a timeout, by Go's proxy rules.

    The package's own clients do none of that, and after a refusal it goes on with the expired token.
    """

    def __init__(self, tls: ssl.SSLContext, save: Callable[[Mapping[str, str]], None]) -> None:
        super().__init__()
        self._tls, self._save = tls, save

    def call_api(self, method: str, url: str) -> urllib3.BaseHTTPResponse:
        response = self._send(method, url, retries=_ONLY_REDIRECTS)
        steps = response.retries.history if response.retries else ()
        if any((step.redirect_location or "").lower().startswith("http:") for step in steps):
            # Anyone on the way could have written this answer, which says where the refresh token goes.
            raise Invalid("the OIDC issuer redirects to an address that is not an https URL")
        if response.status != 200:
            raise Invalid(f"the OIDC issuer names no token_endpoint ({response.status})")
        return response

    def post(self, url: str, data: Json, auth: tuple[str, str], headers: Json, **_: object) -> SimpleNamespace:
        # The package sends the client's secret twice, which some issuers refuse. Go tries the header, then the form.
        basic = urllib3.make_headers(basic_auth=":".join(map(quote_plus, auth)))
        response = self._send("POST", url, body=urlencode(data), headers=headers | basic, retries=False)
        if response.status != 200:
            form = data | {"client_id": auth[0]} | ({"client_secret": auth[1]} if auth[1] else {})
            response = self._send("POST", url, body=urlencode(form), headers=headers, retries=False)
        if response.status != 200:
            raise Invalid(f"the OIDC issuer refused the refresh token ({response.status}); log in again")
        # The old refresh token is spent, so the new one is saved before the package can find fault with the answer.
        tokens = {name: text(response.json(), name.replace("-", "_")) for name in ("id-token", "refresh-token")}
        self._save({name: token for name, token in tokens.items() if token})
        if not tokens["id-token"]:
            raise Invalid("the OIDC issuer gave no id_token; log in again with the scope 'openid'")
        return SimpleNamespace(status_code=response.status, headers={}, text=response.data.decode())

    def _send(self, method: str, url: str, **options: Any) -> urllib3.BaseHTTPResponse:
        if not url.startswith("https://"):
            raise Invalid("the OIDC issuer has an address that is not an https URL")
        proxy = proxy_from_environment(url, os.environ)  # The cluster's proxy-url is not for its issuer.
        try:
            with open_pool(proxy, self._tls) as pool:
                return pool.request(method, url, timeout=ISSUER_TIMEOUT, **options)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise Invalid(f"the OIDC issuer cannot be reached{through(proxy)}: {describe_failure(error)}") from None
