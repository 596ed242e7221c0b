"""Prints each figure beside its target. A whole run takes about thirty minutes and 10 GB."""

import argparse
import statistics
import sys
from contextlib import ExitStack

from sandbox.bench import admission, backups, check, daemon, edits, fleet, pages, plan, restore, usage, wide, wide_fleet
from sandbox.control_plane import ControlPlane
from sandbox.receiver import RecordingReceiver

missed: list[str] = []


def row(what: str, value: float, target: float, detail: str = "") -> None:
    if value > target:
        missed.append(what)
    figure = f"{value:.3g}" if value < 1000 else f"{value:.0f}"
    print(
        f"{what:<52} {figure:>8}  target {target:<6g} {'met' if value <= target else 'MISSED':<7}{detail}", flush=True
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
        whole = compare_with_helm(plane, "1,000 releases of 1 revision", 1000, 0.8, None)
        edited = edits.edit_a_tenth(plane, 1000)
        cpu = edits.check_cpu(plane, edited)
        row("CPU with a tenth edited, over that with none", cpu / whole.cpu, 1.5, f"{cpu:.2f} s, {edited} objects")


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
    for name, latency in admission.latencies(plane, home).items():
        print(f"{name}: {latency}", flush=True)


def measure_wide_fleet(releases: int) -> None:
    with ControlPlane(controllers=False) as plane:
        wide_fleet.load(plane, releases)
        ours, helm, kubectl = check.compare_on_wide_fleet(plane, releases)
        print(f"\n{releases:,} small releases")
        print(f"  guardian check: {ours}\n  helm list:      {helm}\n  kubectl get:    {kubectl}")
        detail = f"{ours.cpu / helm.cpu:.2f} times Helm's alone"
        row("CPU, as a share of Helm's plus kubectl's", ours.cpu / (helm.cpu + kubectl.cpu), 1.0, detail)
        measure_wide_daemon(plane, releases, check_cpu=ours.cpu)


def measure_wide_daemon(plane: ControlPlane, releases: int, check_cpu: float) -> None:
    print("\nThe daemon, on that fleet", flush=True)
    state = f"cluster:{plane.create_namespace(wide.HOME)}"
    with RecordingReceiver() as receiver, ExitStack() as cleanup:
        rules = {**daemon.notifying(receiver), "backup": []}  # Backups have a part of their own.
        guardian = daemon.new_daemon(plane, plane.kubeconfig(), state, rules=rules)
        cleanup.push(guardian)  # `first_start` starts it.
        start = wide.first_start(plane, guardian, receiver, releases)
        row("first start: CPU, as a multiple of check's", start.cpu / check_cpu, 2.5, f"{start.cpu:.2f} s")
        for what, alert in (("broken before", start.broken_before), ("deleted meanwhile", start.deleted_meanwhile)):
            row(f"{what}: documents at its alert", alert.documents, releases - 1, f"after {alert.seconds:.1f} s")
        quiet = wide.quiet_scan_cpu(guardian)
        row("quiet scan: CPU, as a share of check's", quiet / check_cpu, 0.15, f"{quiet:.2f} s")
        shown = pages.open_pages(guardian)
        detail = f"a page takes {shown.median * 1000:.0f} ms at the median, {shown.slowest * 1000:.0f} at most"
        row(f"{pages.PAGES} open status pages: share of a core", shown.share_of_a_core, 0.15, detail)
        watched = wide.api_cpu_with_daemon(plane, guardian, receiver, releases)
        delays = wide.alert_delays(plane, receiver, releases)
        row("status writes: deletion to webhook, median (s)", statistics.median(delays), 1)
        p95 = statistics.quantiles(delays, n=20, method="inclusive")[-1]
        row("status writes: deletion to webhook, p95 (s)", p95, 2, f"{len(delays)} deletions")
        peak = usage.memory(guardian.process.pid, "VmHWM")
        guardian.terminate()  # The next daemon can then take the Lease at once.
    alone = wide.api_cpu_under_writes(plane, releases)
    detail = f"{watched:.2f} s and {alone:.2f} s, in {wide.WRITE_SECONDS} s"
    row("status writes: API server's CPU, over no daemon", watched / alone, 2.5, detail)
    spent, spent_peak = wide.spent_budget_scan(plane, releases)
    row("spent backup budget: CPU, over a quiet scan's", spent / quiet, 2, f"{spent:.2f} s")
    detail = f"{peak / 2**20:.0f} without backups, {spent_peak / 2**20:.0f} with"
    row("peak memory (MiB)", max(peak, spent_peak) / 2**20, 250, detail)


def measure_backups(releases: int, patience: float) -> None:
    def slowest(when: str, delays: list[float]) -> None:
        detail = f"median {statistics.median(delays):.2f} s, of {len(delays)} deletions"
        row(f"{when}: slowest deletion to webhook (s)", max(delays), 2, detail)

    with ControlPlane(controllers=False) as plane:
        wide_fleet.load(plane, releases)
        first = backups.first_backups(plane, releases, patience)
        print(f"\nBackups of {releases:,} small releases")
        detail = f"after {first.seconds:.0f} s and {first.cpu:.0f} s of CPU; {first.size / 2**20:.1f} MiB are taken"
        row("releases without a backup", releases - first.taken, 0, detail)
        slowest("first backups", first.delays_meanwhile)
        row("peak memory of the first start (MiB)", first.peak / 2**20, 250)
        if first.taken < releases:
            return
        slowest("afterwards", first.delays_later)
        spent = backups.spent_budget(plane)
        row("peak memory of a restart (MiB)", spent.peak / 2**20, 250)
        row("spent budget: missing backups that are miscounted", abs(backups.LOST - spent.missing), 0)


def measure_plan() -> None:
    with ControlPlane(controllers=False) as plane:  # One upgrade's rollouts would slow the next plan.
        for major in (3, 4):
            small, large = (plan.compare(plane, major, objects) for objects in (100, 1000))
            print(f"\nA plan and its upgrade, Helm {major}\n  100 objects:   {small}\n  1,000 objects: {large}")
            row("100 objects: wall time, over the upgrade's", small.plan / small.upgrade, 2)
            row("1,000 objects: wall time, over that for 100", large.plan / small.plan, 12)


def measure_restore() -> None:
    with ControlPlane(controllers=False) as plane:
        small, large = (restore.cpu(plane, objects) for objects in (200, 2000))
        print(f"\nA restore from a backup\n  200 objects:   {small:.2f} s CPU\n  2,000 objects: {large:.2f} s CPU")
        row("2,000 objects: CPU, over that for 200", large / small, 11)


def main() -> int:
    parser = argparse.ArgumentParser(prog="sandbox.bench", description=__doc__)
    parser.add_argument(
        "--only",
        choices=["shallow", "deep", "daemon", "wide", "backups", "plan", "restore"],
        help="1,000 releases of one revision; of ten revisions; only the daemon on those; many small releases;"
        " their backups; guardian plan; or a restore",
    )
    parser.add_argument("--releases", type=int, default=10_000, help="the size of the wide fleet")
    parser.add_argument("--scans", type=int, default=100, help="rounds of churn, from 2 to 900")
    parser.add_argument("--patience", type=float, default=900, help="seconds to wait for the first backups")
    arguments = parser.parse_args()
    if arguments.releases not in range(100, 100_001, wide_fleet.PER_NAMESPACE):
        parser.error(f"--releases must be a multiple of {wide_fleet.PER_NAMESPACE}, from 100 to 100000")
    if arguments.only in (None, "shallow"):
        shallow()
    if arguments.only in (None, "deep"):
        deep(arguments.scans)
    if arguments.only == "daemon":
        with ControlPlane() as plane:
            fleet.load(plane.client, range(1000), 10)
            measure_daemon(plane, arguments.scans)
    if arguments.only in (None, "wide"):
        measure_wide_fleet(arguments.releases)
    if arguments.only in (None, "backups"):
        for releases in (arguments.releases,) if arguments.only else sorted({1000, arguments.releases}):
            measure_backups(releases, arguments.patience)
    if arguments.only in (None, "plan"):
        measure_plan()
    if arguments.only in (None, "restore"):
        measure_restore()
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
