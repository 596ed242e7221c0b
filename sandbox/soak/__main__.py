"""Exits 1 unless no incident was missed, no alarm was false and no repair was wrong. SIGTERM ends it early."""

import argparse
import signal
import sys
import threading
import time
from pathlib import Path

from sandbox.soak.oracle import judge
from sandbox.soak.run import soak
from sandbox.soak.summary import summary


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m sandbox.soak", description=__doc__)
    parser.add_argument("--operations", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--lanes", type=int, default=18, help="namespaces worked on at once; 6 cover every variant")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="save the journal and the replicas' logs there")
    options, began = parser.parse_args(), time.monotonic()
    done = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: done.set())
    journal, notices = soak(options.operations, options.seed, options.lanes, options.keep, done)
    verdict = judge(journal, notices)
    print(*summary(journal, notices, verdict), sep="\n")
    print(
        f"seed {options.seed}: {len(journal.operations)} operations and {len(journal.faults)} faults"
        f" in {time.monotonic() - began:.0f}s;",
        "{} missed incidents, {} false alarms, {} wrong repairs".format(*verdict.counts),
    )
    return int(any(verdict.counts) or len(journal.operations) < options.operations)


if __name__ == "__main__":
    sys.exit(main())
