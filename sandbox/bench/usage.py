"""The CPU time and the memory of a running process, read from /proc so that asking costs the process nothing."""

import os
import time
from pathlib import Path

_IDLE_WINDOW = 2  # seconds
_IDLE_CPU = 0.04  # seconds of CPU in one window


def cpu(pid: int) -> float:
    """Returns the process's user and system time so far, in seconds."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def cpu_once_idle(pid: int, timeout: float = 900) -> float:
    """Waits until the process has gone idle, and returns its CPU time."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        before = cpu(pid)
        time.sleep(_IDLE_WINDOW)
        if cpu(pid) - before < _IDLE_CPU:
            return cpu(pid)
    raise TimeoutError(f"waited {timeout:g}s for process {pid} to go idle")


def memory(pid: int, field: str) -> int:
    """Returns a size in bytes: `VmRSS` is the resident size now, and `VmHWM` is its peak."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024
