"""Aggregates and window functions, each with one right answer."""

from dataclasses import replace

import dialect
from expressions import condition, value
from literals import literal
from scope import Scope
from tree import (
    BOOL,
    DECIMAL,
    FLOAT64,
    FLOATS,
    INT32,
    INT64,
    INTEGERS,
    NOTHING,
    Sql,
    Type,
    listed,
    optional,
    sql,
    typed,
)

# Huge finite terms would let the order of a float sum decide all of its digits.
WITHOUT_HUGE = (
    "(CASE WHEN abs(CAST({0} AS DOUBLE)) BETWEEN 1e6 AND 1.7976931348623157e308"
    " THEN NULL ELSE {0} END)"
)


def argument(scope: Scope, type: Type) -> Sql:
    return value(scope, type, scope.pick(0, 0, 1))


def suffix(scope: Scope, over: Sql | None) -> Sql:
    wanted = scope.chance(0.15)
    only = optional(" FILTER (WHERE {0})", condition(scope, 0)) if wanted else NOTHING
    return sql("{0} OVER ({1})", only, over) if over else only


def aggregate(scope: Scope, type: Type, over: Sql | None = None) -> Sql:
    # An aggregate of outer columns alone would belong to the outer query.
    scope = scope.local()
    after = suffix(scope, over)
    distinct = "DISTINCT " if not over and scope.chance(0.25) else ""

    def call(result: Type | None, name: str, of: Type) -> Sql:
        return typed(result, f"{name}({distinct}{{0}}){{1}}", argument(scope, of), after)

    if type == INT64 and scope.chance(0.25):
        return typed(INT64, "count(*){0}", after)
    if type == INT64 and scope.chance(0.4):
        return call(INT64, "count", scope.any_type())
    if type == INT64 and scope.chance(0.6):
        return dialect.integer_sum(call(None, "sum", scope.pick(INT32, *INTEGERS)))
    if type == DECIMAL and scope.chance(0.5):
        return replace(call(DECIMAL, "sum", DECIMAL), raises=True)
    if type == FLOAT64 and scope.chance(0.3):
        # A float64 holds any sum of these exactly.
        return call(FLOAT64, "avg", INT32)
    if type == BOOL and scope.chance(0.7):
        return call(BOOL, scope.pick("bool_and", "bool_or"), BOOL)
    return call(type, scope.pick("min", "max"), type)


def inexact_aggregate(scope: Scope, over: Sql | None = None) -> Sql:
    scope = scope.local()
    type = scope.pick(*FLOATS, *FLOATS, INT64, DECIMAL)
    name = scope.pick("sum", "avg") if type in FLOATS else "avg"
    distinct = "DISTINCT " if not over and scope.chance(0.2) else ""
    term = sql(WITHOUT_HUGE if scope.pool.wild else "{0}", argument(scope, type))
    return Sql(f"{name}({distinct}{{0}}){{1}}", (term, suffix(scope, over)), inexact=True)


def direction(scope: Scope) -> str:
    return scope.pick("", " ASC", " DESC", " DESC") + scope.pick(
        "", "", "", " NULLS FIRST", " NULLS LAST"
    )


def order_by(scope: Scope, keys: list[Sql]) -> Sql:
    return sql(" ORDER BY {0}", listed(sql("{0}" + direction(scope), key) for key in keys))


def columns(scope: Scope, count: int) -> list[Sql]:
    return scope.rng.sample(scope.columns, min(count, len(scope.columns)))


def frame(scope: Scope, unit: str) -> str:
    bounds = ["UNBOUNDED PRECEDING", "2 PRECEDING", "1 PRECEDING", "CURRENT ROW"]
    bounds += ["1 FOLLOWING", "3 FOLLOWING", "UNBOUNDED FOLLOWING"]
    start = scope.rng.randrange(len(bounds) - 1)
    return f" {unit} BETWEEN {bounds[start]} AND {scope.pick(*bounds[max(start, 1) :])}"


def specification(scope: Scope, keys: list[Sql], framed: str = "") -> Sql:
    groups = columns(scope, scope.pick(0, 1, 1, 2))
    partition = optional("PARTITION BY {0}", listed(groups)) if groups else NOTHING
    return sql("{0}{1}" + framed, partition, order_by(scope, keys) if keys else NOTHING)


def total_order(scope: Scope) -> list[Sql]:
    return list(dict.fromkeys(columns(scope, scope.pick(0, 1, 1)) + scope.unique))


def aggregate_window(scope: Scope) -> Sql:
    """Only a frame of ROWS tells equal rows apart, so only that needs a total order."""
    if scope.unique and scope.chance(0.35):
        return specification(scope, total_order(scope), frame(scope, "ROWS"))
    if (number := scope.column(scope.pick(*INTEGERS))) and scope.chance(0.2):
        return replace(specification(scope, [number], frame(scope, "RANGE")), raises=True)
    keys = columns(scope, scope.pick(0, 1, 1, 2))
    return specification(scope, keys, frame(scope, "GROUPS") if keys and scope.chance(0.2) else "")


def window(scope: Scope, type: Type) -> Sql:
    scope = scope.local()
    if type in (INT64, FLOAT64) and scope.chance(0.4):
        names = ["rank", "dense_rank"] if type == INT64 else ["percent_rank", "cume_dist"]
        over = specification(scope, columns(scope, scope.pick(1, 2)))
        return typed(type, scope.pick(*names) + "() OVER ({0})", over)
    if scope.unique and scope.chance(0.5):
        return positional(scope, type)
    return aggregate(scope, type, aggregate_window(scope))


def positional(scope: Scope, type: Type) -> Sql:
    over, of = specification(scope, total_order(scope)), argument(scope, type)
    if type == INT64 and scope.chance(0.6):
        return typed(type, scope.pick("row_number()", "ntile(3)") + " OVER ({0})", over)
    if scope.chance(0.1):
        return typed(type, "lag({0}, 1, {1}) OVER ({2})", of, literal(scope, type), over)
    if scope.chance(0.5):
        call = scope.pick("lag({0})", "lead({0})", "lag({0}, 2)", "lead({0}, 3)")
        return typed(type, call + " OVER ({1})", of, over)
    call = scope.pick("first_value({0})", "last_value({0})", "nth_value({0}, 2)")
    return typed(type, f"{call} OVER ({{1}}{scope.pick('', frame(scope, 'ROWS'))})", of, over)
