"""Judges one query on one path, and shrinks one that fails."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from compare import difference
from dialect import for_duckdb
from oracle import Expected, Oracle
from paths import Path
from queries import Query
from server import Refusal
from tree import smaller

ARITHMETIC = re.compile(
    "overflow|divide by zero|division by zero|out of range|too (large|small) to store|cast",
    re.IGNORECASE,
)
# A source path, or a bug that was reported with the status of a bad request.
NEVER_RIGHT = re.compile(r"\.rs:|internal error|panicked", re.IGNORECASE)
# These print parts of the plan, where a cast would pass for an arithmetic error.
NOT_ARITHMETIC = re.compile("not implemented|schema error", re.IGNORECASE)
PAST_THE_LIMIT = "more than 32 tables, subqueries and unions"


@dataclass(frozen=True)
class Verdict:
    # One of agreed, unoptimized (agreed with DuckDB's second answer), skipped, refused and failed.
    outcome: str
    detail: str = ""
    # What must stay the same while a failing query shrinks.
    symptom: str = ""


class Case:
    """A query, with DuckDB's answers as they come to be needed."""

    def __init__(self, oracle: Oracle, query: Query):
        self.oracle, self.query = oracle, query

    def duckdb_text(self, wide: bool = False) -> str:
        text, table = for_duckdb(self.query.tree, wide), self.query.table
        return f"SELECT id FROM {table.name} WHERE {text}" if table else text

    @cached_property
    def expected(self) -> Expected | None:
        return self.oracle.ask(self.duckdb_text())

    def judge(self, path: Path) -> Verdict:
        try:
            answer = path(self.query)
        except Refusal as refusal:
            return self.judge_refusal(refusal)
        # Where DuckDB overflows, an answer must still be the true one, and not a wrapped one.
        wide = self.expected is None
        expected = self.expected or self.oracle.ask(self.duckdb_text(wide))
        wrong = expected and difference(self.query, expected, answer)
        if not wrong:
            return Verdict("skipped" if wide else "agreed")
        second = self.oracle.ask(self.duckdb_text(wide), optimize=False)
        if second and not difference(self.query, second, answer):
            return Verdict("skipped" if wide else "unoptimized")
        return Verdict("failed", wrong + " (DuckDB with 128-bit integers)" * wide, "rows")

    def judge_refusal(self, refusal: Refusal) -> Verdict:
        message = refusal.message()
        if refusal.status < 500 and not NEVER_RIGHT.search(refusal.body):
            if self.expected is None or PAST_THE_LIMIT in message:
                return Verdict("skipped")
            arithmetic = ARITHMETIC.search(message) and not NOT_ARITHMETIC.search(message)
            if arithmetic and self.query.tree.may_raise():
                return Verdict("refused", message)
        symptom = f"{refusal.status} {re.sub('[^a-zA-Z]', '', message)[:40]}"
        return Verdict("failed", f"error {refusal.status}: {message[:600]}", symptom)


def shrink(case: Case, path: Path, verdict: Verdict, tries: int) -> tuple[Case, Verdict]:
    passed = 0  # The cuts before this one did not help, and seldom do after another cut.
    for _ in range(tries):
        tree = next(islice(smaller(case.query.tree), passed, None), None)
        if tree is None:
            break
        candidate = Case(case.oracle, replace(case.query, tree=tree))
        valid = candidate.expected or not case.expected
        if valid and (found := candidate.judge(path)).symptom == verdict.symptom:
            case, verdict = candidate, found
        else:
            passed += 1
    return case, verdict
