"""Exits 1 unless all five counts are zero, and a long run has provoked every check. SIGTERM ends it early."""

import argparse
import multiprocessing
import signal
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from sandbox.soak.seeds import failures, run_seed, total


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m sandbox.soak", description=__doc__)
    parser.add_argument("--operations", type=int, default=1000, help="of each seed")
    parser.add_argument("--seed", type=int, nargs="+", default=[1], help="one or more")
    parser.add_argument("--parallel", type=int, default=2, help="seeds that run at once")
    parser.add_argument("--lanes", type=int, default=18, help="namespaces worked on at once; 6 cover every variant")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="save the journal and the replicas' logs there")
    options, began = parser.parse_args(), time.monotonic()
    with ProcessPoolExecutor(options.parallel, multiprocessing.get_context("spawn")) as pool:
        runs = [
            pool.submit(run_seed, seed, options.operations, options.lanes, options.keep, with_troubles=index == 0)
            for index, seed in enumerate(options.seed)
        ]

        def end_early(*_: object) -> None:
            for run in runs:
                run.cancel()
            for process in multiprocessing.active_children():
                process.terminate()

        signal.signal(signal.SIGTERM, end_early)
    tallies = []
    for run in (run for run in runs if not run.cancelled()):
        if error := run.exception():
            traceback.print_exception(error)
        else:
            tallies.append(run.result())
    whole = total(tallies)
    print(f"total: {whole.describe(time.monotonic() - began)}")
    reasons = list(failures(whole, options.operations * len(options.seed)))
    for reason in reasons:
        print(f"failed: {reason}")
    return int(bool(reasons))


if __name__ == "__main__":
    sys.exit(main())
