"""SQL as a tree of templates, which can be written out for either engine, and shrunk."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum


class Type(Enum):
    """The type of an expression, as a cast names it."""

    BOOL = "BOOLEAN"
    INT32 = "INT"
    INT64 = "BIGINT"
    FLOAT32 = "REAL"
    FLOAT64 = "DOUBLE"
    # Always of scale 2, since DuckDB drops digits to unite wide decimals of unlike scales.
    DECIMAL = "DECIMAL(12,2)"
    TEXT = "VARCHAR"
    DATE = "DATE"
    TIMESTAMP = "TIMESTAMP"
    BINARY = "BYTEA"


BOOL, INT32, INT64, FLOAT32, FLOAT64, DECIMAL, TEXT, DATE, TIMESTAMP, BINARY = Type
INTEGERS = [INT32, INT64]
FLOATS = [FLOAT32, FLOAT64]
NUMBERS = INTEGERS + FLOATS


@dataclass(frozen=True)
class Sql:
    """`text` has `{0}`, `{1}` and so on for its parts. Shrinking leaves the text itself alone."""

    text: str
    parts: tuple["Sql", ...] = ()
    # Set if any expression of this type could stand in its place.
    type: Type | None = None
    # DuckDB's text, if it is another. Only dialect.py sets it.
    duck: str | None = None
    # It can raise an arithmetic error.
    raises: bool = False
    # Its last digits depend on the order of a sum or on a conversion, so it is only ever output.
    inexact: bool = False
    # The query is valid, and has one right answer, without it.
    optional: bool = False
    is_column: bool = False
    # A column of a table, whose values all come from values.py.
    is_stored: bool = False
    # The JSON to pass as a parameter in place of this literal.
    parameter: str | None = None

    def walk(self) -> Iterator["Sql"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def may_raise(self) -> bool:
        return any(node.raises for node in self.walk())

    def swap(self, old: "Sql", new: "Sql") -> "Sql":
        """Replaces every copy, so that a grouping key stays equal to its uses."""
        if self == old:
            return new
        return replace(self, parts=tuple(part.swap(old, new) for part in self.parts))


NOTHING = Sql("")


def sql(text: str, *parts: Sql) -> Sql:
    return Sql(text, parts)


def typed(type: Type | None, text: str, *parts: Sql, raises: bool = False) -> Sql:
    return Sql(text, parts, type, raises=raises)


def optional(text: str, *parts: Sql) -> Sql:
    return Sql(text, parts, optional=True)


def listed(items: Iterable[Sql], between: str = ", ") -> Sql:
    parts = tuple(items)
    return Sql(between.join(f"{{{n}}}" for n in range(len(parts))), parts)


def smaller(whole: Sql) -> Iterator[Sql]:
    """Trees with one thing less, the largest cuts first. Some are not valid SQL."""
    for node in dict.fromkeys(whole.walk()):
        if node.optional:
            yield whole.swap(node, NOTHING)
        elif node.type and node.parts:
            for other in stand_ins(node, node.type):
                yield whole.swap(node, other)


def stand_ins(node: Sql, type: Type) -> list[Sql]:
    inner = [n for n in node.walk() if n.type == type and n != node and (n.parts or n.is_column)]
    constant = typed(type, "TRUE" if type == BOOL else f"CAST(NULL AS {type.value})")
    return [constant, *list(dict.fromkeys(inner))[:3]]
