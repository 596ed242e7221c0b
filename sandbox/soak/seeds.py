"""Several seeds, each with a process and a cluster of its own, and their totals."""

import signal
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sandbox.soak.cluster import HOME
from sandbox.soak.oracle import judge
from sandbox.soak.run import soak
from sandbox.soak.summary import CHECKS, HEADINGS, provoked_checks, summary

LONG_RUN = 1000  # operations, of all seeds together. A run of this length must provoke every check.
_terminated = threading.Event()  # The pool may hand this process a seed that could no longer be cancelled.


@dataclass(frozen=True)
class Tally:
    operations: int
    faults: int
    provoked: Counter[str]
    counts: tuple[int, ...]

    def describe(self, seconds: float) -> str:
        counts = ", ".join(f"{heading}: {count}" for heading, count in zip(HEADINGS, self.counts, strict=True))
        return (
            f"{self.operations} operations, {self.provoked.total()} incidents and {self.faults} faults"
            f" in {seconds:.0f}s ({60 * self.operations / seconds:.0f} operations a minute); {counts}"
        )


def run_seed(seed: int, operations: int, lanes: int, keep: Path | None, *, with_troubles: bool) -> Tally:
    """Runs one soak in this process, and prints its summary. SIGTERM ends it early."""
    if _terminated.is_set():
        return total([])
    began, done = time.monotonic(), threading.Event()

    def end_early(*_: object) -> None:
        _terminated.set()
        done.set()

    signal.signal(signal.SIGTERM, end_early)
    journal, notices = soak(operations, seed, lanes, keep and keep / f"seed-{seed}", done, with_troubles=with_troubles)
    verdict = judge(journal, notices)
    performed = sum(operation.namespace != HOME for operation in journal.operations)
    tally = Tally(performed, len(journal.faults), provoked_checks(journal), verdict.counts)
    last = f"seed {seed}: {tally.describe(time.monotonic() - began)}\n"
    print("\n".join([*summary(journal, notices, verdict), last]), flush=True)
    return tally


def total(tallies: Sequence[Tally]) -> Tally:
    return Tally(
        sum(tally.operations for tally in tallies),
        sum(tally.faults for tally in tallies),
        sum((tally.provoked for tally in tallies), Counter()),
        tuple(sum(tally.counts[column] for tally in tallies) for column in range(len(HEADINGS))),
    )


def failures(tally: Tally, wanted: int) -> Iterator[str]:
    """Yields each reason why a run of `wanted` operations has failed."""
    if any(tally.counts):
        yield "a count is not zero"
    if tally.operations < wanted:
        yield f"only {tally.operations} of {wanted} operations were done"
    if wanted >= LONG_RUN and (unused := [check for check in CHECKS if not tally.provoked[check]]):
        yield f"these checks were never provoked: {', '.join(unused)}"
