"""What an expression may refer to, and the dice that it is made with."""

from dataclasses import dataclass, field, replace
from random import Random
from typing import Protocol

from tree import Sql, Type
from values import Pool


class Subqueries(Protocol):
    def subquery_condition(self, scope: "Scope") -> Sql | None: ...
    def subquery_value(self, scope: "Scope", type: Type) -> Sql | None: ...


@dataclass(frozen=True)
class Scope:
    rng: Random
    pool: Pool
    # Columns, or after grouping the keys and the aggregates.
    columns: list[Sql] = field(default_factory=list)
    # The columns of the enclosing queries.
    outer: list[Sql] = field(default_factory=list)
    # Columns that together tell all rows apart, if there are any.
    unique: list[Sql] = field(default_factory=list)
    subqueries: Subqueries | None = None

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def pick(self, *choices):
        return self.rng.choice(choices)

    def weighted(self, weights: dict):
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def column(self, type: Type) -> Sql | None:
        columns = self.outer if self.outer and self.chance(0.15) else self.columns
        fitting = [column for column in columns if column.type == type]
        return self.rng.choice(fitting) if fitting else None

    def any_type(self) -> Type:
        """Mostly the type of some column."""
        if self.columns and self.chance(0.93):
            return self.pick(*self.columns).type
        return self.pick(*Type)

    def local(self) -> "Scope":
        """Without outer columns and subqueries."""
        return replace(self, outer=[], subqueries=None)

    def seen_from_inside(self) -> list[Sql]:
        return [column for column in self.columns if column.is_column] + self.outer
