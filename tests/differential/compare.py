"""Whether Ferryline's JSON rows are DuckDB's rows."""

import base64
import math
import re
import struct
from collections import Counter
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from oracle import Expected
from queries import Query

TIME = re.compile(r"([+-]?\d+)-(\d\d)-(\d\d)(?:T(\d\d):(\d\d):(\d\d)(?:\.(\d{1,6})0*)?Z?)?")
SHOWN_ROWS = 4


@dataclass(frozen=True)
class WrongType:
    """A JSON value that is not of the column's type. It equals nothing of DuckDB's."""

    json: str


def difference(query: Query, expected: Expected, answer: list[list]) -> str | None:
    if any(len(row) != len(expected.types) for row in answer):
        return f"{len(answer[0])} columns, and DuckDB has {len(expected.types)}"
    theirs = [tuple(map(canonical, row)) for row in expected.rows]
    ours = [tuple(map(read, row, expected.types)) for row in answer]
    if not query.cuts_ties:
        missing, extra = unmatched(theirs, ours, query.inexact)
        if missing or extra:
            return (
                f"{len(ours)} rows, and DuckDB has {len(theirs)}; "
                f"missing {show(missing, expected.types)}; extra {show(extra, expected.types)}"
            )
    if len(ours) != len(theirs):
        return f"{len(ours)} rows, and DuckDB has {len(theirs)}"
    for number, (our, their) in enumerate(zip(ours, theirs), 1):
        if any(our[key] != their[key] for key in query.sorted_by):
            rows = [show([row], expected.types) for row in (our, their)]
            return f"row {number} is {rows[0]}, and DuckDB's is {rows[1]}"
    return None


def canonical(value):
    """Python's -0.0 already equals 0.0, but its NaN does not equal itself."""
    return "NaN" if isinstance(value, float) and math.isnan(value) else value


def read(value, type: str):
    try:
        return None if value is None else canonical(parse(value, type))
    except (ValueError, TypeError, ArithmeticError):
        return WrongType(repr(value))


def parse(value, type: str):
    if type in ("FLOAT", "DOUBLE"):
        if value not in ("NaN", "Infinity", "-Infinity"):
            require(value, int, float)
        return (
            struct.unpack("f", struct.pack("f", float(value)))[0]
            if type == "FLOAT"
            else float(value)
        )
    if type.endswith("INT") or type == "INTEGER":
        return require(value, int, float)
    if type == "BOOLEAN":
        return require(value, bool)
    text = require(value, str)
    if type.startswith("DECIMAL"):
        return Decimal(text)
    if type == "DATE" or type.startswith("TIMESTAMP"):
        return since_1970(text, type == "DATE")
    return base64.b64decode(text, validate=True) if type == "BLOB" else text


def require(value, *types: type):
    if type(value) not in types:
        raise TypeError(value)
    return value


def since_1970(text: str, is_date: bool) -> int:
    found = TIME.fullmatch(text)
    if not found or is_date != (found[4] is None):
        raise ValueError(text)
    # The calendar repeats every 400 years, which brings any year into Python's range.
    cycles, year = divmod(int(found[1]) - 2000, 400)
    day = date(2000 + year, int(found[2]), int(found[3]))
    days = (day - date(1970, 1, 1)).days + cycles * 146_097
    if is_date:
        return days
    seconds = ((days * 24 + int(found[4])) * 60 + int(found[5])) * 60 + int(found[6])
    return seconds * 10**6 + int((found[7] or "").ljust(6, "0"))


def unmatched(theirs: list[tuple], ours: list[tuple], inexact: tuple[int, ...]):
    """The rows that only DuckDB has, and those that only Ferryline has."""
    their_counts, our_counts = Counter(theirs), Counter(ours)
    missing, extra = [], list((our_counts - their_counts).elements())
    for row in (their_counts - our_counts).elements():
        twin = (
            next((other for other in extra if close(row, other, inexact)), None)
            if inexact
            else None
        )
        if twin is None:
            missing.append(row)
        else:
            extra.remove(twin)
    return missing, extra


def close(one: tuple, other: tuple, inexact: tuple[int, ...]) -> bool:
    return all(a == b or (n in inexact and near(a, b)) for n, (a, b) in enumerate(zip(one, other)))


def near(a, b) -> bool:
    floats = isinstance(a, float) and isinstance(b, float)
    return floats and math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-7)


def show(rows: list[tuple], types: list[str]) -> str:
    shown = [f"({', '.join(map(show_value, row, types))})" for row in rows[:SHOWN_ROWS]]
    more = f" and {len(rows) - SHOWN_ROWS} more" if len(rows) > SHOWN_ROWS else ""
    return (" ".join(shown) or "none") + more


def show_value(value, type: str) -> str:
    if isinstance(value, WrongType):
        return f"{value.json} in place of a {type}"
    if value is None or not (type == "DATE" or type.startswith("TIMESTAMP")):
        return "NULL" if value is None else repr(value)
    days, micros = (value, 0) if type == "DATE" else divmod(value, 86_400 * 10**6)
    cycles, days = divmod(days, 146_097)
    day = date.fromordinal(date(1970, 1, 1).toordinal() + days)
    return f"{day.year + 400 * cycles:04}-{day:%m-%d}" + (f" +{micros / 1e6}s" if micros else "")
