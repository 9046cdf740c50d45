"""One round: new tables in a new store, and the queries on them."""

import json
import shlex
import shutil
import sys
import tempfile
from argparse import Namespace
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from dialect import for_ferryline
from oracle import Oracle
from paths import Paths
from queries import KINDS, make_query
from server import Refusal, serve
from tables import make_tables
from values import Pool
from verdicts import Case, Verdict, shrink

# A query's outcome is the first of these that any of its paths has.
OUTCOMES = ["failed", "skipped", "refused", "unoptimized", "agreed"]


@dataclass
class Tally:
    outcomes: Counter = field(default_factory=Counter)
    kinds: Counter = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        self.outcomes += other.outcomes
        self.kinds += other.kinds
        self.failures += other.failures


class Round:
    def __init__(self, options: Namespace, number: int):
        self.options, self.number = options, number
        rng = Random(f"{options.seed}/{number}")
        self.pool = Pool(rng, wild=number % 3 != 1)
        self.tables = make_tables(rng, self.pool)
        self.writes_from = rng.choice(["main", "indexed"])
        self.tally = Tally()

    def case(self, oracle: Oracle, number: int) -> Case:
        """Each has its own seed, so that it can be made without those before it."""
        rng = Random(f"{self.options.seed}/{self.number}/{number}")
        first = Case(oracle, make_query(rng, self.pool, self.tables, self.options.kind or [*KINDS]))
        if first.expected is None or first.expected.rows:
            return first
        # An empty answer shows little, and a third of all first draws have one.
        return Case(oracle, make_query(rng, self.pool, self.tables, [first.query.kind]))

    def run(self, wanted: int) -> Tally:
        schema = "".join(table.schema() for table in self.tables)
        with tempfile.TemporaryDirectory(prefix="ferryline-differential-") as folder:
            with serve(self.options.binary, Path(folder), schema) as server:
                try:
                    paths = Paths(server, self.tables, self.writes_from)
                except Refusal as refusal:
                    self.tally.failures.append(
                        f"FAILED to fill the store: {refusal}\n  {self.replay(0)}"
                    )
                else:
                    self.check_all(Oracle(self.tables), paths, wanted)
            if self.tally.failures and self.options.keep:
                shutil.rmtree(self.kept(), ignore_errors=True)
                shutil.copytree(folder, self.kept())
        return self.tally

    def kept(self) -> Path:
        return self.options.keep / f"seed-{self.options.seed}-round-{self.number}"

    def check_all(self, oracle: Oracle, paths: Paths, wanted: int) -> None:
        only = self.options.query
        # The bound ends a round in which nearly everything is skipped.
        for number in range(2 * wanted + 20) if only is None else [only]:
            self.check(self.case(oracle, number), paths, number)
            failures = len(self.tally.failures)
            if self.tally.kinds.total() >= wanted or failures >= self.options.max_failures:
                break

    def check(self, case: Case, paths: Paths, number: int) -> None:
        ways = paths.of(case.query, number)
        verdicts = {name: case.judge(path) for name, path in ways.items()}
        outcome = min((verdict.outcome for verdict in verdicts.values()), key=OUTCOMES.index)
        self.tally.outcomes[outcome] += 1
        self.tally.kinds[case.query.kind] += outcome != "skipped"
        names = [name for name, verdict in verdicts.items() if verdict.outcome == outcome]
        verdict = verdicts[names[0]]
        if outcome == "failed":
            small, verdict = shrink(case, ways[names[0]], verdict, self.options.shrink)
            note = "" if small is case else "\n  This is shrunk. --shrink 0 shows the original."
            self.tally.failures.append(self.report(small, number, names, verdict) + note)
        elif self.options.verbose:
            print(self.report(case, number, names, verdict), flush=True)

    def report(self, case: Case, number: int, paths: list[str], verdict: Verdict) -> str:
        text, params = for_ferryline(case.query.tree)
        table = case.query.table
        lines = [
            f"{verdict.outcome.upper()} {case.query.kind} in {', '.join(paths)}",
            "ferryline: " + (f"SELECT id FROM {table.name} WHERE " if table else "") + text,
            f"params:    {json.dumps(params)}" if params else "",
            f"duckdb:    {case.duckdb_text()}",
            f"{paths[0]}: {verdict.detail}" if verdict.detail else "",
            self.replay(number),
            f"store:     {self.kept() / 'store'}" if self.options.keep else "",
        ]
        return "\n  ".join(filter(None, lines))

    def replay(self, query: int) -> str:
        words = [
            "python",
            sys.argv[0],
            "--binary",
            self.options.binary,
            "--seed",
            self.options.seed,
        ]
        words += [word for kind in self.options.kind or [] for word in ("--kind", kind)]
        words += ["--round", self.number, "--query", query]
        return "replay:    " + shlex.join(map(str, words))


def run_round(options: Namespace, number: int, wanted: int) -> Tally:
    return Round(options, number).run(wanted)
