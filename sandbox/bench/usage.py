"""The CPU time and the memory of a running process, read from /proc so that asking costs the process nothing."""

import os
import time
from pathlib import Path

_IDLE_WINDOW = 2  # seconds


def cpu(pid: int) -> float:
    """Returns the process's user and system time so far, in seconds."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def cpu_once_idle(pid: int, share: float = 0.02, timeout: float = 300) -> float:
    """Waits until the process uses less than this share of a core, and returns its CPU time."""
    deadline = time.monotonic() + timeout
    while True:
        before = cpu(pid)
        time.sleep(_IDLE_WINDOW)
        if (used := (cpu(pid) - before) / _IDLE_WINDOW) < share:
            return cpu(pid)
        if time.monotonic() > deadline:
            raise TimeoutError(f"process {pid} is not idle after {timeout:g}s: it uses {used:.0%} of a core")


def memory(pid: int, field: str) -> int:
    """Returns a size in bytes: `VmRSS` is the resident size now, and `VmHWM` is its peak."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024
