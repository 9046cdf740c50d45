"""EVERY DIFFERENCE OF DIALECT between Ferryline and DuckDB is bridged or listed in this file.

The generator stays clear of these:

- SIMILAR TO, which Ferryline refuses.
- A default of `lag` that is not a constant, which Ferryline refuses too.
- The text form of a float or a timestamp.
- Text with a fraction, an exponent, `_` or spaces cast to an integer, which DuckDB accepts.
- Text with a time of day compared with a date, where DuckDB drops the time.
- Letters whose other case is longer or depends on their place: ß, İ and Σ.
- A negative start in `substr`, which DuckDB counts from the end.
- `\\w` and `\\b` in regular expressions, which DuckDB keeps to ASCII.

Decimals come as JSON strings and `extract` may give a float, which compare.py allows for.
"""

import json
from dataclasses import replace

from tree import (
    BINARY,
    BOOL,
    DATE,
    DECIMAL,
    FLOAT32,
    FLOATS,
    INT64,
    INTEGERS,
    TIMESTAMP,
    Sql,
    Type,
    typed,
)

# Nulls sort as the largest value.
DUCKDB_SETTINGS = "SET default_null_order = 'nulls_last_on_asc_first_on_desc'"


def for_ferryline(tree: Sql, with_parameters: bool = True) -> tuple[str, list]:
    parameters: list[str] = []

    def write(node: Sql) -> str:
        if node.parameter and with_parameters:
            if node.parameter not in parameters:
                parameters.append(node.parameter)
            return f"${parameters.index(node.parameter) + 1}"
        return node.text.format(*map(write, node.parts)) if node.parts else node.text

    return write(tree), [json.loads(parameter) for parameter in parameters]


def for_duckdb(node: Sql, wide: bool = False) -> str:
    """With `wide`, integers have 128 bits, which gives the true value of what would overflow."""
    text = node.duck or node.text
    if not node.parts:
        return text
    parts = [for_duckdb(part, wide) for part in node.parts]
    return text.format(*parts, widen="::HUGEINT" * wide, narrow="::BIGINT" * (not wide))


def whole_number(number: int) -> Sql:
    """A whole-number literal is int64."""
    return Sql(str(number), type=INT64, duck=f"({number})::BIGINT")


def fraction(digits: str, beside: Type | None, compared: bool) -> Sql:
    """Exact in comparisons and beside decimals, float32 beside one, and otherwise float64."""
    as_in_duckdb = compared or beside in (DECIMAL, FLOAT32)
    return Sql(digits, duck=None if as_in_duckdb else f"'{digits}'::DOUBLE")


def binary(value: bytes) -> Sql:
    """X'..' is binary."""
    return Sql(f"X'{value.hex()}'", type=BINARY, duck=f"from_hex('{value.hex()}')")


def integer_arithmetic(type: Type, operator: str, left: Sql, right: Sql) -> Sql:
    """Integer / integer truncates. As with DuckDB's `//` and `%`, a zero divisor is an error."""
    duck = f"({{0}}{{widen}} {operator.replace('/', '//')} {{1}})"
    return Sql(f"({{0}} {operator} {{1}})", (left, right), type, duck, raises=True)


def integer_sign(function: str, operand: Sql) -> Sql:
    """`-` and `abs` differ only in that they can be made wide."""
    duck = f"({function}({{0}}{{widen}}))"
    return Sql(f"({function}({{0}}))", (operand,), operand.type, duck, raises=True)


def decimal_division(left: Sql, right: Sql) -> Sql:
    """A zero divisor is an error, as with DuckDB's `//`, which keeps a decimal's fraction."""
    return Sql("({0} / {1})", (left, right), duck="({0} // {1})", raises=True, inexact=True)


def integer_sum(call: Sql) -> Sql:
    """The sum of integers is int64, and an error past that."""
    return Sql("{0}", (call,), INT64, "({0}){narrow}", raises=True)


def cast(function: str, operand: Sql, to: Type, raises: bool) -> Sql:
    """A float or a decimal is truncated towards zero to make an integer."""
    node = typed(to, f"{function}({{0}} AS {to.value})", operand, raises=raises)
    if to in INTEGERS and operand.type in (*FLOATS, DECIMAL):
        return replace(node, duck=f"{function}(trunc({{0}}) AS {to.value})")
    return node


def to_milliseconds(operand: Sql) -> Sql:
    """TIMESTAMP(3) drops the further digits, which DuckDB would round."""
    return Sql("CAST({0} AS TIMESTAMP(3))", (operand,), TIMESTAMP, "date_trunc('millisecond', {0})")


def shift_date(date: Sql, by: str) -> Sql:
    """A date plus or minus whole days stays a date."""
    return Sql(f"({{0}} {by})", (date,), DATE, f"({{0}} {by})::DATE", raises=True)


def like(operator: str, text: Sql, pattern: Sql) -> Sql:
    """Backslash is the escape character."""
    form = f"{{0}} {operator} {{1}}"
    return Sql(f"({form})", (text, pattern), BOOL, f"({form} ESCAPE '\\')")


def matches(operator: str, text: Sql, pattern: Sql) -> Sql:
    """`~` and its kin match anywhere in the text."""
    negation, flags = "NOT " * ("!" in operator), "i" if "*" in operator else "c"
    duck = f"({negation}regexp_matches({{0}}, {{1}}, '{flags}'))"
    return Sql(f"({{0}} {operator} {{1}})", (text, pattern), BOOL, duck)


def set_operation(operator: str, left: Sql, right: Sql, outermost: bool) -> Sql:
    """A scalar subquery cannot start with a parenthesis, as in `((SELECT ..) UNION ..)`."""
    return Sql(("({0})" if outermost else "{0}") + f" {operator} ({{1}})", (left, right))
