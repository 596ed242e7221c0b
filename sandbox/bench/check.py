"""`guardian check` beside `helm list`."""

import json
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sandbox.control_plane import ControlPlane
from sandbox.helm import private_environment
from sandbox.proxy import Proxy

RUNS = 3
GUARDIAN = [str(Path(sys.executable).with_name("guardian")), "check", "--state=none", "-o", "json"]
# A child's peak memory starts at its parent's, so the parent is a bare Python and not this one.
_METER = """
import os, sys, time
began = time.monotonic()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, time.monotonic() - began, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    cpu: float
    megabytes: float
    wall: float

    def __str__(self) -> str:
        return f"{self.cpu:.2f} s CPU, {self.megabytes:.0f} MB, {self.wall:.1f} s"


def compare(plane: ControlPlane, releases: int) -> tuple[Cost, Cost]:
    """The guardian's and Helm's medians. Each run must have seen the whole fleet."""
    helm = [str(plane.tools.helm[3]), "list", "-A", "-a", "--max", "0"]
    ours, theirs = [], []
    for _ in range(RUNS):
        cost, output = _measure(plane, GUARDIAN)
        report = json.loads(output)
        if (len(report["releases"]), report["findings"]) != (releases, []):
            raise RuntimeError(f"check saw {len(report['releases'])} releases, and {report['findings'][:1]}")
        ours.append(cost)
        cost, output = _measure(plane, helm)
        if len(output.splitlines()) != releases + 1:
            raise RuntimeError("helm did not list every release")
        theirs.append(cost)
    return _median(ours), _median(theirs)


def requests(plane: ControlPlane) -> int:
    with Proxy(plane) as proxy:
        _measure(plane, [*GUARDIAN, f"--kubeconfig={proxy.kubeconfig()}"])
        return len(proxy.requests)


def _measure(plane: ControlPlane, command: Sequence[str]) -> tuple[Cost, str]:
    meter = [sys.executable, "-I", "-S", "-c", _METER, *command]
    done = subprocess.run(meter, env=private_environment(plane), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} exited with {done.returncode}:\n{done.stdout[:1000]}\n{done.stderr}")
    return Cost(*map(float, done.stderr.splitlines()[-1].split())), done.stdout


def _median(costs: list[Cost]) -> Cost:
    return Cost(*(statistics.median(values) for values in zip(*costs, strict=True)))
