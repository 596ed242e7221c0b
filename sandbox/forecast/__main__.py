"""Asks `guardian plan` about random Helm operations, and then runs them. Exits 1 if a target is missed."""

import argparse
import sys
import time

from sandbox.forecast.run import forecast
from sandbox.forecast.score import rows, summary


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m sandbox.forecast", description=__doc__)
    parser.add_argument("--operations", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", type=int, nargs="+", metavar="N", help="replay these operations, and show each")
    options, began = parser.parse_args(), time.monotonic()
    if options.operations < 1:
        parser.error("--operations must be at least 1")
    outcomes = forecast(options.seed, sorted(set(options.only or range(1, options.operations + 1))))
    for outcome in outcomes:
        if options.only or outcome.disagreements():
            print(*outcome.details(), "", sep="\n")
    print(*summary(outcomes), sep="\n")
    print(f"seed {options.seed}: {len(outcomes)} operations in {time.monotonic() - began:.0f}s")
    return int(not all(row.met for row in rows(outcomes)))


if __name__ == "__main__":
    sys.exit(main())
