"""Runs seeded random SQL on Ferryline and on DuckDB, and fails if their answers differ.

    python tests/differential --binary target/release/ferryline --seed 1 --queries 100000 --jobs 4

It needs the packages duckdb and pyarrow. dialect.py has the differences that are meant.
"""

import argparse
import sys
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from queries import KINDS
from rounds import Tally, run_round

QUERIES_PER_ROUND = 150
# Past these shares of all the queries made, too little is being compared.
MOST = {"skipped": 0.15, "refused": 0.04, "unoptimized": 0.01}
# So that chance does not fail a short run.
SLACK = 5


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "differential", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--binary", type=Path, required=True, help="the ferryline program")
    add("--seed", type=int, default=1)
    add("--queries", type=int, default=600, help="how many to compare, not counting skipped ones")
    add(
        "--jobs", type=int, default=1, help="how many rounds to run at once, each on its own server"
    )
    add("--kind", action="append", choices=KINDS, help="make only this kind of query; may repeat")
    add("--round", type=int, help="run only this round")
    add("--query", type=int, help="run only this query of --round")
    add("--max-failures", type=int, default=10, help="stop after this many")
    add("--shrink", type=int, default=60, metavar="N", help="smaller queries to try on a failure")
    add("--keep", type=Path, metavar="FOLDER", help="copy the stores of failing rounds here")
    add("--verbose", action="store_true", help="print the queries that pass too")
    options = parser.parse_args()
    if options.query is not None and options.round is None:
        parser.error("--query needs --round")
    if not options.binary.is_file():
        parser.error(f"{options.binary} is not a file")
    options.binary = options.binary.absolute()
    return options


def plan(options: argparse.Namespace) -> list[tuple[int, int]]:
    """Each round's number, and how many queries it compares."""
    if options.round is not None:
        return [(options.round, min(QUERIES_PER_ROUND, options.queries))]
    remaining = range(options.queries, 0, -QUERIES_PER_ROUND)
    return [(number, min(QUERIES_PER_ROUND, left)) for number, left in enumerate(remaining)]


def tallies(options: argparse.Namespace) -> Iterator[Tally]:
    """Starts few rounds ahead, since a run that stops early waits for those that have begun."""
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        running: deque[Future] = deque()
        for number, wanted in plan(options):
            running.append(pool.submit(run_round, options, number, wanted))
            if len(running) >= 2 * options.jobs - 1:
                yield running.popleft().result()
        yield from (future.result() for future in running)


def summary(options: argparse.Namespace, tally: Tally, seconds: float) -> str:
    kinds = ", ".join(f"{tally.kinds[kind]} {kind}" for kind in KINDS if tally.kinds[kind])
    outcomes = tally.outcomes
    return (
        f"Seed {options.seed}: {tally.kinds.total()} queries in {seconds:.0f} s ({kinds}), with "
        f"each condition on every path. {len(tally.failures)} failed. Ferryline refused "
        f"{outcomes['refused']} with an arithmetic error, and {outcomes['unoptimized']} agreed only "
        f"with DuckDB's optimizer off. {outcomes['skipped']} more were skipped, as DuckDB failed "
        "or they name too many tables."
    )


def main() -> int:
    options, total, start = parse_options(), Tally(), time.monotonic()
    for tally in tallies(options):
        for failure in tally.failures[: options.max_failures - len(total.failures)]:
            print(failure, end="\n\n", flush=True)
        total.add(tally)
        if len(total.failures) >= options.max_failures:
            break
    print(summary(options, total, time.monotonic() - start))
    made = total.outcomes.total()
    excesses = [name for name, most in MOST.items() if total.outcomes[name] > most * made + SLACK]
    for name in excesses:
        print(f"FAILED: more than {MOST[name]:.0%} of the queries were {name}.")
    return 1 if total.failures or excesses else 0


if __name__ == "__main__":
    sys.exit(main())
