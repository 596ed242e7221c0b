"""One soak, from an empty cluster to the last notice."""

import json
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from random import Random

from sandbox.control_plane import ControlPlane
from sandbox.kubelet import Kubelet
from sandbox.soak import faults, troubles
from sandbox.soak.cluster import SoakCluster
from sandbox.soak.lane import Lane, rules
from sandbox.soak.operations import inspect_at_the_end, perform_one
from sandbox.soak.oracle import Journal, ReceivedNotice
from sandbox.waiting import wait_until


def soak(
    operations: int,
    seed: int,
    lane_count: int,
    keep: Path | None = None,
    done: threading.Event | None = None,
    *,
    with_troubles: bool = False,
) -> tuple[Journal, list[ReceivedNotice]]:
    """Runs a soak. The seed fixes the choices and the faults, but not their timing. Set `done` to end early.

    `with_troubles` also provokes each finding about the guardian itself. That takes minutes, so it comes first.
    """
    done = done or threading.Event()
    with ControlPlane() as plane, Kubelet(plane.client), ExitStack() as stack:
        plane.create_namespace(troubles.SPARE)
        cluster = SoakCluster(plane, rules(lane_count), stack)
        if keep:
            stack.callback(_keep, cluster, keep)
        lanes = [Lane(cluster, number, Random(f"{seed} lane {number}")) for number in range(lane_count)]
        numbers = count(1)

        def drive(lane: Lane) -> None:
            try:
                while not done.is_set() and (number := next(numbers)) <= operations:
                    if number % 100 == 0:
                        print(f"seed {seed}: operation {number} of {operations}", file=sys.stderr)
                    if not perform_one(lane):
                        return
            except BaseException:
                done.set()
                raise
            done.set()

        def disturb() -> None:
            if with_troubles:
                troubles.provoke_all(cluster)
            faults.inject(cluster, Random(f"{seed} faults"), done)

        with ThreadPoolExecutor(lane_count + 1) as pool:
            injector = pool.submit(disturb)
            injector.add_done_callback(lambda _: done.set())
            try:
                list(pool.map(drive, lanes))
            finally:
                done.set()
            injector.result()
        _run_last_scan(cluster)
        for lane in lanes:
            inspect_at_the_end(lane)
        return cluster.journal, cluster.notices()


def _run_last_scan(cluster: SoakCluster) -> None:
    """Runs one more full scan, so that a false alarm about the last operations reaches the receiver too."""
    leader = cluster.leader()
    scans = leader.metric("guardian_scans_total", result="complete")
    leader.process.signal(signal.SIGHUP)
    wait_until(lambda: leader.metric("guardian_scans_total", result="complete") != scans, what="a last scan")
    wait_until(lambda: not leader.metric("guardian_notifications_pending"), what="the last notices")


def _keep(cluster: SoakCluster, folder: Path) -> None:
    for number, daemon in enumerate(cluster.replicas):
        shutil.copytree(daemon.folder, folder / f"replica-{number}", dirs_exist_ok=True)
    journal, notices = cluster.journal, cluster.notices()
    lines = [(span.began, repr(span)) for span in (*journal.operations, *journal.faults)]
    lines += [(write.time, repr(write)) for write in journal.writes]
    lines += [(notice.arrived, json.dumps(notice.body)) for notice in notices]
    (folder / "journal").write_text("".join(f"{time:.2f} {line}\n" for time, line in sorted(lines)))
