"""Prints each figure beside its target. It takes about ten minutes and 10 GB."""

import argparse
import sys

from sandbox.bench import admission, check, daemon, fleet
from sandbox.control_plane import ControlPlane

missed: list[str] = []


def row(what: str, value: float, target: float, detail: str = "") -> None:
    if value > target:
        missed.append(what)
    print(
        f"{what:<44} {value:>8.3g}  target {target:<6g} {'met' if value <= target else 'MISSED':<7}{detail}", flush=True
    )


def compare_with_helm(plane: ControlPlane, title: str, releases: int, cpu: float, memory: float | None) -> check.Cost:
    ours, helms = check.compare(plane, releases)
    print(f"\n{title}\n  guardian check: {ours}\n  helm list:      {helms}")
    row("CPU, as a share of Helm's", ours.cpu / helms.cpu, cpu)
    if memory:
        row("peak memory, as a share of Helm's", ours.megabytes / helms.megabytes, memory)
    return ours


def shallow() -> None:
    with ControlPlane() as plane:
        fleet.load(plane.client, range(1000), 1)
        compare_with_helm(plane, "1,000 releases of 1 revision", 1000, 0.8, None)


def deep(rounds: int) -> None:
    with ControlPlane() as plane:
        kinds = fleet.load(plane.client, range(100), 10)
        small = compare_with_helm(plane, "100 releases of 10 revisions", 100, 0.4, 0.3)
        kinds |= fleet.load(plane.client, range(100, 1000), 10)
        large = compare_with_helm(plane, "1,000 releases of 10 revisions", 1000, 0.125, 0.04)
        row("requests", check.requests(plane), len(kinds) + 10, f"{len(kinds)} kinds")
        row("CPU, over that at 100 releases", large.cpu / small.cpu, 4.5)
        row("peak memory, over that at 100 releases", large.megabytes / small.megabytes, 1.6)
        measure_daemon(plane, rounds)


def measure_daemon(plane: ControlPlane, rounds: int) -> None:
    home = plane.create_namespace("helm-guardian")
    print("\nThe daemon, on that fleet")
    scans = daemon.scans(plane, f"cluster:{home}")
    row("quiet scans: requests for bodies", scans.bodies, 0)
    detail = f"{scans.quiet_cpu:.2f} s of {scans.first_cpu:.2f} s; filling the store, {scans.filling_cpu:.2f} s"
    row("quiet scan: CPU, as a share of the first's", scans.quiet_cpu / scans.first_cpu, 0.25, detail)
    churn = daemon.churn(plane, f"cluster:{home}", rounds)
    row("deletion to webhook, p95 (s)", churn.p95, 2)
    row("peak memory (MB)", max(scans.peak, churn.peak), 150)
    detail = f"{churn.before:.1f} to {churn.after:.1f} MB"
    row(f"memory growth over {rounds} scans (%)", 100 * (churn.after / churn.before - 1), 5, detail)
    print(f"the status page: {churn.page * 1000:.0f} ms")
    for name, latency in admission.deletions(plane, home).items():
        print(f"a deletion, {name}: {latency}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="sandbox.bench", description=__doc__)
    parser.add_argument(
        "--only", choices=["shallow", "deep", "daemon"], help="one revision a release; ten; or just the daemon"
    )
    parser.add_argument("--scans", type=int, default=100, help="rounds of churn, from 2 to 900")
    arguments = parser.parse_args()
    if arguments.only in (None, "shallow"):
        shallow()
    if arguments.only in (None, "deep"):
        deep(arguments.scans)
    if arguments.only == "daemon":
        with ControlPlane() as plane:
            fleet.load(plane.client, range(1000), 10)
            measure_daemon(plane, arguments.scans)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
