"""Starts `guardian` by forking a Python that has already imported it. The imports are most of what a start costs.

A fork is a process of its own, with its own environment, session and output. It shares the server's hash seed, and it
reads no PYTHON* variable. `Process` is for a start that must differ in those.
"""

import ctypes
import gc
import importlib
import json
import os
import pkgutil
import runpy
import selectors
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from sandbox.process import Running

_PR_SET_PDEATHSIG = 1


class ForkServer:
    """The server, as a context manager. It starts on first use and ends when its stdin closes. Its forks die too."""

    def __init__(self) -> None:
        self._lock, self._cleanup = threading.Lock(), ExitStack()

    def __enter__(self) -> "ForkServer":
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def start(
        self,
        arguments: Sequence[str | Path],
        env: Mapping[str, str],
        stdout: Path,
        stderr: Path,
        stdin: Path = Path(os.devnull),
    ) -> Running:
        stderr.touch()
        with self._lock:
            assert self._server.stdin and self._server.stdout
            request = json.dumps([arguments, env, stdin, stdout, stderr], default=str)
            print(request, file=self._server.stdin, flush=True)
            return Running("guardian", _Fork(int(self._server.stdout.readline())), stderr)

    @cached_property
    def _server(self) -> subprocess.Popen[str]:
        server = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parents[1],
            env={"SSL_CERT_FILE": os.devnull},  # aiohttp would load the system's roots when it is imported.
            text=True,
            start_new_session=True,
        )
        return self._cleanup.enter_context(server)


class _Fork:
    """A child of the server. That reaps no fork, so its pid and its exit status stay in /proc."""

    def __init__(self, pid: int) -> None:
        self.pid = pid

    def poll(self) -> int | None:
        return self._exit_code(0)

    def wait(self, timeout: float | None = None) -> int:
        if (code := self._exit_code(timeout)) is None:
            raise TimeoutError(f"guardian still runs after {timeout} seconds")
        return code

    def send_signal(self, number: int) -> None:
        os.kill(self.pid, number)

    def _exit_code(self, timeout: float | None) -> int | None:
        with open(os.pidfd_open(self.pid)) as exited, selectors.DefaultSelector() as selector:
            selector.register(exited, selectors.EVENT_READ)
            if not selector.select(timeout):
                return None
        return os.waitstatus_to_exitcode(int(Path(f"/proc/{self.pid}/stat").read_text().split()[-1]))


def _preload() -> None:
    """Imports the modules that a daemon imports late too, and has pydantic build the validator of the rules."""
    import guardian
    from guardian.rules.load import default_rules

    for module in pkgutil.walk_packages(guardian.__path__, "guardian."):
        if module.name != "guardian.__main__":
            importlib.import_module(module.name)
    default_rules()


def _serve() -> None:
    gc.disable()
    _preload()
    gc.freeze()
    gc.enable()
    server = os.getpid()
    for request in sys.stdin:
        if pid := os.fork():
            print(pid, flush=True)
        else:
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() == server:
                _become_guardian(*json.loads(request))
            return


def _become_guardian(arguments: list[str], env: dict[str, str], stdin: str, stdout: str, stderr: str) -> None:
    os.setsid()
    for descriptor, (name, mode) in enumerate([(stdin, "rb"), (stdout, "ab"), (stderr, "ab")]):
        with open(name, mode) as file:
            os.dup2(file.fileno(), descriptor)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = arguments
    runpy.run_module("guardian", run_name="__main__")


if __name__ == "__main__":
    _serve()
