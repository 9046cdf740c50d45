"""Literals, some of which are passed as parameters."""

import json
import math
from dataclasses import replace

import dialect
from scope import Scope
from tree import (
    BINARY,
    BOOL,
    DATE,
    DECIMAL,
    FLOAT64,
    FLOATS,
    INT32,
    INT64,
    INTEGERS,
    NUMBERS,
    TEXT,
    TIMESTAMP,
    Sql,
    Type,
    typed,
)

FRACTIONS = ["0.0", "0.1", "0.5", "0.7", "0.7", "1.0", "1.5", "2.5", "-0.7", "-2.5", "100.25"]
# A float64 cannot tell most of these from their neighbours.
LONG_FRACTIONS = [
    "2147483647.5",
    "-2147483648.5",
    "9007199254740992.5",
    "9007199254740993.0",
    "9223372036854775806.5",
    "1.00000000000000001",
]
LIKE_PIECES = [
    "%",
    "%",
    "%",
    "_",
    "_",
    "a",
    "a",
    "A",
    "b",
    "c",
    "é",
    "\\%",
    "\\_",
    "\\\\",
    ".",
    "'",
]
REGEXES = [
    *["", "a", "^a", "c$", "^ab$", "^$", "a.c", "^.$", ".*", "a|b", "^(a|ab)$", "^a|b$", "^a.*"],
    *["[a-c]{2}", "[^a]", "^-?[0-9]+$", "%", "_", "^a_c$", "a%", "\\\\", "\\.", "é", "(?i)^A"],
]


def sometimes_parameter(scope: Scope, node: Sql, value) -> Sql:
    return replace(node, parameter=json.dumps(value)) if scope.chance(0.1) else node


def string(scope: Scope, text: str, type: Type | None = None) -> Sql:
    return sometimes_parameter(scope, typed(type, "'" + text.replace("'", "''") + "'"), text)


def whole(scope: Scope, type: Type = INT64) -> Sql:
    number = scope.pool.pick(scope.rng, type)
    return sometimes_parameter(scope, dialect.whole_number(number), number)


def fraction(scope: Scope, beside: Type | None, compared: bool = False) -> Sql:
    if compared and beside in (*INTEGERS, DECIMAL) and scope.pool.wild and scope.chance(0.3):
        return dialect.fraction(scope.pick(*LONG_FRACTIONS), beside, compared)
    digits = scope.pick(*FRACTIONS, *["-0.0"] * compared)
    return sometimes_parameter(scope, dialect.fraction(digits, beside, compared), float(digits))


def literal(scope: Scope, type: Type) -> Sql:
    """A constant that has this type wherever it stands."""
    value = scope.pool.pick(scope.rng, type)
    if scope.chance(0.06):
        return typed(type, f"CAST(NULL AS {type.value})")
    if type == BOOL:
        return sometimes_parameter(scope, typed(BOOL, str(value).upper()), value)
    if type == INT64:
        return whole(scope)
    if type == TEXT:
        return string(scope, value, TEXT)
    if type == BINARY:
        return dialect.binary(value)
    if type in (DATE, TIMESTAMP):
        return typed(type, f"{type.value} '{value}'")
    text = str(value) if type == INT32 else f"'{value}'"
    return typed(type, f"CAST({text} AS {type.value})", raises=type == DECIMAL)


def comparand(scope: Scope, type: Type) -> Sql:
    """A constant as people write it in a comparison, where the other side gives it its type."""
    value = scope.pool.pick(scope.rng, type)
    if type == FLOAT64 and math.isfinite(value) and scope.chance(0.2):
        return Sql(f"{value:.17e}")
    if type in (*NUMBERS, DECIMAL) and scope.chance(0.85):
        if scope.chance(0.25 if type in INTEGERS else 0.65):
            return fraction(scope, type, compared=True)
        return whole(scope, type if type in INTEGERS and scope.chance(0.8) else INT64)
    if type in (DATE, TIMESTAMP) and scope.chance(0.7):
        return string(scope, str(value if scope.chance(0.7) else scope.pool.pick(scope.rng, DATE)))
    return literal(scope, type)


def operand(scope: Scope, beside: Type) -> Sql:
    """A constant that takes the type `beside` from the operand next to it."""
    if beside in (*FLOATS, DECIMAL):
        return fraction(scope, beside) if scope.chance(0.7) else replace(whole(scope), type=None)
    return literal(scope, beside)


def like_pattern(scope: Scope) -> Sql:
    if scope.chance(0.5):
        return string(scope, "".join(scope.rng.choices(LIKE_PIECES, k=scope.rng.randint(0, 3))))
    text = scope.pool.pick(scope.rng, TEXT)[: scope.pick(1, 2, 9)]
    for special in "\\%_" if scope.chance(0.7) else "\\":
        text = text.replace(special, "\\" + special)
    return string(scope, scope.pick("", "", "%", "_") + text + scope.pick("", "%", "%", "_"))


def regex(scope: Scope) -> Sql:
    return string(scope, scope.pick(*REGEXES))
