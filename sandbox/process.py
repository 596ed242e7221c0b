"""Child processes that cannot outlive this one."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol, Self

from sandbox.waiting import wait_until

# prctl(PR_SET_PDEATHSIG, SIGKILL) survives exec. It runs in a launcher, as preexec_fn can deadlock beside threads.
_LAUNCHER = """
import ctypes, os, sys
ctypes.CDLL(None).prctl(1, 9)
if os.getppid() == int(sys.argv[1]):
    os.execvp(sys.argv[2], sys.argv[2:])
"""
# The signal comes when the *thread* that started the child ends, so one lasting thread starts them all.
_parent = ThreadPoolExecutor(1, "sandbox-parent")
_reserved: list[socket.socket] = []
_MOST_RESERVED = 100  # Each takes a file descriptor.


class Child(Protocol):
    pid: int

    def poll(self) -> int | None: ...
    def wait(self, timeout: float | None = None) -> int: ...
    def send_signal(self, number: int, /) -> None: ...


class Running:
    """A program that has been started, and writes to `log`. Leaving its `with` block kills it."""

    def __init__(self, name: str, child: Child, log: Path) -> None:
        self.name, self._child, self.log = name, child, log
        self.pid = child.pid
        self.is_paused = False

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    @property
    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def require_running(self) -> None:
        if not self.running:
            raise ChildProcessError(f"{self.name} exited with {self._child.poll()}:\n{self.output[-3000:]}")

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stops every thread of the process with SIGSTOP, and continues the process after the block."""
        self.require_running()
        self.is_paused = True
        self.signal(signal.SIGSTOP)
        try:
            wait_until(lambda: not self.running or self._has_stopped(), what=f"{self.name} to stop")
            yield
        finally:
            self.signal(signal.SIGCONT)
            self.is_paused = False

    def _has_stopped(self) -> bool:
        try:
            states = [file.read_text().rpartition(") ")[2][0] for file in Path(f"/proc/{self.pid}").glob("task/*/stat")]
        except OSError:  # A thread has just ended.
            return False
        return set(states) == {"T"}

    def wait(self, timeout: float = 60) -> int:
        return self._child.wait(timeout)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self._child.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()


class Process(Running):
    """Starts a program, whose stdout and stderr go to `log`."""

    def __init__(self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None) -> None:
        launch = [sys.executable, "-I", "-S", "-c", _LAUNCHER, str(os.getpid()), *map(str, command)]

        def start() -> subprocess.Popen[bytes]:
            with log.open("ab") as output:
                # Its own session keeps Ctrl-C from reaching it before the parent has tidied up.
                return subprocess.Popen(
                    launch, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env, start_new_session=True
                )

        super().__init__(Path(command[0]).name, _parent.submit(start).result(), log)


def free_ports(count: int) -> list[int]:
    """The ports stay bound, so that the kernel gives them to no one else before a server starts, or starts again.

    They refuse connections until then. A server can listen on one if it sets SO_REUSEADDR, as servers do.
    """
    ports = []
    for _ in range(count):
        _reserved.append(held := socket.socket())
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        ports.append(held.getsockname()[1])
        if len(_reserved) > _MOST_RESERVED:
            _reserved.pop(0).close()
    return ports
