"""Compares the cost of `guardian check` with the cost of `helm list` and `kubectl get`."""

import json
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sandbox.bench import wide_fleet
from sandbox.control_plane import ControlPlane
from sandbox.helm import private_environment
from sandbox.proxy import Proxy

RUNS = 3
PROGRAM = str(Path(sys.executable).with_name("guardian"))
GUARDIAN = [PROGRAM, "check", "--state=none", "-o", "json"]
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
    """Returns the medians of `check` and `helm list`. Their runs are interleaved."""
    ours, helm = zip(*((_check(plane, releases), _helm_list(plane, releases)) for _ in range(RUNS)), strict=True)
    return _median(ours), _median(helm)


def compare_on_wide_fleet(plane: ControlPlane, releases: int) -> tuple[Cost, Cost, Cost]:
    """Returns the medians of `check`, `helm list` and `kubectl get`. Their runs are interleaved."""
    runs = [[run(plane, releases) for run in (_check, _helm_list, _kubectl_get)] for _ in range(RUNS)]
    ours, helm, kubectl = map(_median, zip(*runs, strict=True))
    return ours, helm, kubectl


def _check(plane: ControlPlane, releases: int) -> Cost:
    cost, output = measure(plane, GUARDIAN)
    report = json.loads(output)
    if (len(report["releases"]), report["findings"], report["complete"]) != (releases, [], True):
        raise RuntimeError(f"check saw {len(report['releases'])} releases, and {report['findings'][:1]}")
    return cost


def _helm_list(plane: ControlPlane, releases: int) -> Cost:
    cost, output = measure(plane, [str(plane.tools.helm[3]), "list", "-A", "-a", "--max", "0"])
    if len(output.splitlines()) != releases + 1:
        raise RuntimeError("helm did not list every release")
    return cost


def _kubectl_get(plane: ControlPlane, releases: int) -> Cost:
    cost, output = measure(plane, [str(plane.tools.kubectl), "get", ",".join(wide_fleet.PLURALS), "-A"])
    if sum("/app-" in line for line in output.splitlines()) != releases * len(wide_fleet.PLURALS):
        raise RuntimeError("kubectl did not list every object")
    return cost


def requests(plane: ControlPlane) -> int:
    with Proxy(plane) as proxy:
        measure(plane, [*GUARDIAN, f"--kubeconfig={proxy.kubeconfig()}"])
        return len(proxy.requests)


def measure(plane: ControlPlane, command: Sequence[str], exit_codes: Sequence[int] = (0,)) -> tuple[Cost, str]:
    meter = [sys.executable, "-I", "-S", "-c", _METER, *command]
    done = subprocess.run(meter, env=private_environment(plane), capture_output=True, text=True)
    if done.returncode not in exit_codes:
        raise RuntimeError(f"{command[0]} exited with {done.returncode}:\n{done.stdout[:1000]}\n{done.stderr}")
    return Cost(*map(float, done.stderr.splitlines()[-1].split())), done.stdout


def _median(costs: Sequence[Cost]) -> Cost:
    return Cost(*(statistics.median(values) for values in zip(*costs, strict=True)))
